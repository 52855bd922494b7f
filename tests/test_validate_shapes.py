import csv
import gzip
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

RESULT = ("query", "item_id", "position", "clicked", "weight")
PAGE = [("mug", "C", 1, False, 0), ("mug", "A", 2, True, 1), ("mug", "B", 3, True, 4)]


@pytest.fixture
def shop(empty):
    return empty.write("catalog/c.csv", "item_id,title\nA,mug\nB,cup\nC,jug\n7,pot\nD 1,pan\n")


def as_csv(*rows):
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()


def as_json(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def test_every_spelling_of_a_list_gives_a_row_for_each_item(shop):
    spellings = [
        '["C", "A", "B"]',
        "['C', 'A', 'B']",
        "['C' 'A' 'B']",
        "{C,A,B}",
        "C|A|B",
        "C; A; B",
        "C A B",
    ]
    spellings.append("C，A，B")
    lists = {
        "query": ["mug"],
        "shown_ids": [["C", "A", "B"]],
        "clicked_ids": [["A"]],
        "purchased_ids": [["B"]],
    }
    pq.write_table(pa.table(lists), parquet := io.BytesIO())
    shop.write("clicks/a.csv", as_csv(lists, *(("mug", shown, "A|B", "[B]") for shown in spellings)))
    shop.write("clicks/b.parquet.gz", gzip.compress(parquet.getvalue())).run()
    searches = {}
    for search, *row in shop.rows("clicks", "search_id", *RESULT):
        searches.setdefault(search, []).append(tuple(row))
    assert list(searches.values()) == [PAGE] * 9


def test_lists_with_numbers_unknown_items_and_nothing_in_them(shop):
    searches = [
        {"query": "pot", "results": [7, "gone", "A"], "clicked": [7, "B"]},
        {"query": "pan", "results": None, "clicked": "D 1"},
        {"query": "nothing", "results": [], "clicked": []},
    ]
    columns = {"clicks": {"shown_ids": "results", "clicked_ids": "clicked"}}
    shop.write("clicks/a.jsonl", as_json(*searches)).run(columns=columns)
    assert set(shop.rows("clicks", *RESULT)) == {
        ("pan", "D 1", None, True, 1),
        ("pot", "7", 1, True, 1),
        ("pot", "A", 3, False, 0),
        ("pot", "B", None, True, 1),
    }
    assert shop.rows("rejected", "line", "reason") == [(1, "unknown item"), (3, "search without items")]


def test_carts_and_purchases_weigh_what_the_settings_say(shop):
    log = "query,item_id,clicked,carted,purchased\na,A,0,0,0\nb,A,1,0,\nc,A,1,yes,0\nd,A,0,1,2\n"
    shop.write("clicks/a.csv", log).run(cart_weight=3, purchase_weight=10)
    assert shop.rows("clicks", "clicked", "weight") == [(False, 0), (True, 1), (True, 3), (True, 10)]


@pytest.mark.parametrize("owner", ["search_id", "user_id"])
def test_the_events_on_one_result_become_one_row(shop, owner, caplog):
    events = [("曝光", "C", 1), ("view", "A", 2), ("Impression", "B", 3), ("click", "A", ""), ("tap", "B", 3)]
    events += [("Add To Cart", "B", ""), ("purchase", "B", ""), ("it's'); --", "A", ""), ("click", "A", 2)]
    rows = [(f"2026-01-02 08:05:{max(n, 2):02}", "x", "mug", *event) for n, event in enumerate(events)]
    header = ("timestamp", owner, "query", "event", "item_id", "position")
    shop.write("clicks/a.csv", as_csv(header, *rows)).run(events={"Tap": "click"})
    assert shop.rows("clicks", *RESULT) == [*PAGE, ("mug", "A", 2, True, 1)]
    assert shop.set_aside() == {"merged event": 4, "other event": 1}
    assert "Unknown events are set aside: \"it's'); --\"" in caplog.text


def test_views_are_clicks_in_a_log_that_has_no_others(shop):
    shop.write("clicks/a.csv", "query,item_id,event\nmug,A,view\ncup,B,buy\n,B,buy\n").run()
    assert shop.rows("clicks", "item_id", "weight") == [("B", 4), ("A", 1)]
    assert shop.set_aside() == {"event outside a search": 1}


def test_an_event_column_takes_nothing_from_a_clicked_column(shop):
    shop.write("clicks/a.csv", "query,item_id,clicked,event\na,A,1,search\nb,A,0,view\nc,A,1,buy\n").run()
    assert shop.rows("clicks", "clicked", "weight") == [(True, 1), (False, 0), (True, 4)]


def test_a_log_whose_clicks_have_an_unknown_name_asks_for_it(shop):
    message = shop.write("clicks/a.csv", "query,item_id,event\nmug,A,tap\nmug,A,buy\n").fails()
    assert "unknown: 'tap'. Say what they mean in data.events" in message


QUERY = {
    "query_id": "q1",
    "user_query": "mug",
    "query": '{"match": {"title": "mug"}}',
    "client_id": "browser",
    "timestamp": "2026-01-02T08:05:00Z",
    "query_response_hit_ids": ["C", "A", "B"],
}


def event(action, item, ordinal):
    attributes = {"object": {"object_id": item}, "position": {"ordinal": ordinal}}
    when = "2026-01-02T08:05:30Z"
    return {"action_name": action, "query_id": "q1", "timestamp": when, "event_attributes": attributes}


def test_ubi_queries_and_events_are_joined(shop):
    events = [
        event("impression", "C", 0),
        event("click", "A", 1),
        event("purchase", "B", 2) | {"user_id": "u"},
    ]
    events.append({"action_name": "page_exit", "query_id": "q1", "timestamp": "2026-01-02T08:06:00Z"})
    shop.write("clicks/ubi_queries.json", as_json({"_index": "ubi_queries", "_source": QUERY}))
    shop.write("clicks/ubi_events.jsonl", as_json(*events)).write(
        "clicks/again.jsonl", as_json(*events[1:])
    ).run()
    assert shop.rows("clicks", *RESULT) == PAGE
    assert set(shop.rows("clicks", "user_id", "search_id")) == {("u", "q1")}
    assert shop.set_aside() == {"merged event": 3, "other event": 2, "repeated row": 2}


def test_ubi_in_one_file_with_old_ordinals_and_no_hits(shop):
    query = {name: value for name, value in QUERY.items() if name != "query_response_hit_ids"}
    events = [event("impression", "A", {"index": 1}), event("click_through", 7, {"index": 2})]
    shop.write("clicks/ubi.jsonl", as_json(query, *events)).run()
    assert shop.rows("clicks", "user_id", *RESULT) == [
        ("browser", "mug", "A", 1, False, 0),
        ("browser", "mug", "7", 2, True, 1),
    ]


def test_ubi_events_without_their_queries_stop_the_run(shop):
    assert "missing query" in shop.write("clicks/e.jsonl", as_json(event("click", "A", 1))).fails()
