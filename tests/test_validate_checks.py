import json
from pathlib import Path

import pytest
from inputs import clicks_at


def test_a_failed_expectation_explains_itself_and_leaves_its_evidence(shop):
    shop.write("clicks/day.csv", "query,item_id\n" + "mug,A\n" * 69 + "mug,Z\n" * 31)
    assert shop.fails().splitlines() == [
        "The data did not pass validation.",
        "- clicks, column item_id: unknown item in 31 of 100 rows (31.0%), expected at most 30 "
        "(validate.max_unknown_items is 0.3)",
        *[f"    clicks/day.csv line {line}: unknown item: 'mug,Z'" for line in (71, 72, 73)],
        f"Every row that was set aside is in {Path('data/validate/rejected.parquet')}.",
    ]
    assert len(shop.table("rejected")) == 31
    assert json.loads(shop.output("report.json"))["success"] is False
    assert len(shop.run({"max_unknown_items": 0.31}).table("clicks")) == 69


@pytest.mark.parametrize(
    ("name", "content", "limits", "message"),
    [
        ("clicks/d.csv", "query,item_id\nmug,A\nmug\n", {"max_malformed": 0}, "malformed in 1 of 2 rows"),
        ("clicks/d.csv", "query,item_id\n,A\n,A\n", {}, "column query: missing query in 2 of 2 rows"),
        ("clicks/d.csv", "query,item_id\n,A\nmug,Z\n", {}, "clicks: 0 usable rows"),
        ("clicks/d.csv", "query,item_id,clicked\nmug,A,maybe\n", {}, "validate.max_invalid"),
        (
            "clicks/d.csv",
            "query,item_id,clicked\nmug,A,0\n",
            {"min_clicks": 1},
            "0 clicks, expected at least 1",
        ),
        ("labels/l.csv", "query,item_id,label\na,A,nan\nb,A,-1\nc,A,inf\n", {}, "invalid label in 3 of 3"),
        ("catalog/items.csv", "item_id,title\nA,a\nA,b\nA,c\n", {}, "validate.max_duplicate_items"),
        ("catalog/items.csv", "item_id,title\n", {}, "catalog: 0 items, expected at least 1"),
    ],
)
def test_too_much_wrong_stops_the_run(shop, name, content, limits, message):
    assert message in shop.write(name, content).fails(limits)


def test_an_expectation_that_needs_a_deferred_library_is_judged(shop):
    shop.write("clicks/day.csv", "query,item_id\n" + "mug,A\n" * 9 + "mug,B\n")
    halves = {"values": ["A", "B"], "weights": [0.5, 0.5]}
    expectation = {
        "type": "expect_column_kl_divergence_to_be_less_than",
        "kwargs": {"column": "item_id", "partition_object": halves, "threshold": 0.1},
    }
    assert "found 0.368" in shop.fails({"expectations": {"clicks": [expectation]}})


def test_labels_on_unknown_items_block_nothing(shop):
    shop.write("labels/l.csv", "query,item_id,label\n" + "mug,Z,1\n" * 20).run()
    assert shop.rows("labels") == []
    assert shop.rows("rejected", "reason") == [("unknown item",)] * 20


def test_a_file_without_timestamps_in_a_timed_log_is_set_aside(shop):
    shop.write("clicks/1.csv", "query,item_id\ncup,B\n").write("clicks/2.csv", clicks_at("2026-01-02")).run()
    assert shop.rows("clicks", "item_id") == [("A",)]
    assert shop.rows("rejected", "file", "reason") == [("clicks/1.csv", "missing timestamp")]
