import sys
from pathlib import Path

import pyarrow.parquet as pq
from shops import run_stages, write_shop, write_table

from clicktower.tasks.tables import Supervision

sys.path.append(str(Path(__file__).parents[1]))  # benchmarks/ is not installed

from benchmarks import skips

CATALOG = [(name, f"item {name}", "dress" if name in "SM" else "") for name in "ABCDEFMS"]


def mined_pairs(workspace):
    pairs = Supervision.load(workspace.stage("mine") / "test")
    queries = pq.read_table(workspace.stage("prepare") / "queries.parquet")["text"].take(pairs.queries)
    items = pq.read_table(workspace.stage("validate") / "catalog.parquet")["item_id"].take(pairs.items)
    return set(zip(queries.to_pylist(), items.to_pylist(), pairs.relevant, pairs.human, strict=True))


def mine(root, pages, labels=(), user=None):
    """A page is (query, items from the top, the clicked ones)."""
    rows = [
        (search, user or search, query, item, position, int(item in clicked))
        for search, (query, items, clicked) in enumerate(pages)
        for position, item in enumerate(items, 1)
    ]
    header = "search_id,user_id,query,item_id,position,clicked"
    shop = write_shop(root, CATALOG, rows, labels, catalog_header="item_id,title,group_id", header=header)
    return mined_pairs(run_stages(shop, last="mine"))


def test_an_item_above_the_click_is_skipped_and_one_below_is_no_evidence(tmp_path):
    assert mine(tmp_path, [("phone", "ABC", "B")] * 20) == {("phone", "A", False, False)}


def test_pages_without_a_click_are_no_evidence(tmp_path):
    assert mine(tmp_path, [("phone", "ABC", "")] * 50 + [("case", "DE", "D")] * 50) == set()


def test_a_few_skips_are_not_enough(tmp_path):
    assert mine(tmp_path, [("phone", "AB", "B")] * 4 + [("case", "DE", "D")] * 50) == set()


def test_one_shoppers_many_skips_count_once(tmp_path):
    assert mine(tmp_path, [("phone", "AB", "B")] * 50, user="robot") == set()


def test_many_skips_do_not_condemn_an_item_clicked_as_its_position_predicts(tmp_path):
    pages = [
        (query, items, items[n % 5 > 0])
        for query, items in (("phone", "AB"), ("case", "DE"))
        for n in range(100)
    ]
    assert mine(tmp_path, pages) == set()


def test_searches_that_cannot_be_told_apart_are_no_evidence(tmp_path):
    pages = [(day, "A" if n else "C") for day in range(1, 29) for n in range(5)]
    rows = [
        (f"2026-01-{day:02}", "phone", item, position, int(item == clicked))
        for day, clicked in pages
        for position, item in enumerate("ABC", 1)
    ]
    catalog = [row[:2] for row in CATALOG]
    shop = write_shop(tmp_path, catalog, rows, header="timestamp,query,item_id,position,clicked")
    assert mined_pairs(run_stages(shop, last="mine")) == set()


def test_a_size_is_not_condemned_by_clicks_on_another_size(tmp_path):
    assert mine(tmp_path, [("dress", "SM", "M")] * 30) == set()


def test_clicks_outrank_skips_even_without_positions(tmp_path):
    shop = write_shop(tmp_path, [row[:2] for row in CATALOG], [("phone", "A")] * 5)
    rows = [(n, "phone", item, place, place - 1) for n in range(20) for place, item in enumerate("AB", 1)]
    write_table(tmp_path / "data/raw/clicks/pages.csv", rows, "search_id,query,item_id,position,clicked")
    assert mined_pairs(run_stages(shop, last="mine")) == set()


def test_position_bias_alone_condemns_no_good_item(tmp_path):
    assert skips.bias_alone(tmp_path, queries=12, searches=250) == (0, 12)


def test_labels_of_both_signs_outrank_skips_and_earlier_labels(tmp_path):
    labels = [("phone", "A", 2), ("phone", "C", 1), ("Phone", "C", 0), ("never searched", "D", 0)]
    assert {
        (query.lower(), *rest) for query, *rest in mine(tmp_path, [("phone", "AB", "B")] * 20, labels)
    } == {
        ("phone", "A", True, True),
        ("phone", "C", False, True),
        ("never searched", "D", False, True),
    }


def test_simulated_skips_are_truly_wrong_items(tmp_path):
    wrong, mined = skips.precision(tmp_path, searches=10_000)
    assert mined >= 10
    assert wrong >= 0.9 * mined
