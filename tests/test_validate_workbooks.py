import gzip
from datetime import datetime

import pytest
from inputs import workbook

from clicktower.errors import InputError
from clicktower.tasks.query_file import read_queries

HEADER = ["item_id", "title"]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_sheet_reads_like_a_clean_file(empty, pack):
    rows = [["商品导出"], [], ["", " Item ID", "Title"], ["", 6901234567890, '27" 显示器\n黑色'], []]
    rows += [["", "007", 1.5], ["", 999_999_999_999_999, "=1+1"]]
    content = pack(workbook(Notes=[["made by hand", "in March"]], Items=rows))
    expected = [("007", "1.5"), ("6901234567890", '27" 显示器\n黑色'), ("999999999999999", "=1+1")]
    assert empty.read_catalog("c.xlsx", content, encoding="gb18030") == (expected, [])


def test_a_log_may_have_a_sheet_a_day_with_dates_and_truth_values(shop):
    header = ["query", "item_id", "timestamp", "clicked"]
    first, second = datetime(2026, 1, 2, 8, 5, 7), datetime(2026, 1, 3)
    book = workbook(Fri=[header, ["mug", "A", first, True]], Sat=[header, ["cup", "B", second, False], ["x"]])
    shop.write("clicks/log.xlsx", book).run(timezone="Asia/Shanghai")
    assert shop.rows("clicks", "timestamp", "clicked") == [
        (datetime(2026, 1, 2, 0, 5, 7), True),
        (datetime(2026, 1, 2, 16), False),
    ]
    assert shop.rows("rejected", "file", "line") == [("clicks/log.xlsx [Sat]", 3)]


def test_labels_in_the_same_workbook_are_never_taken_for_clicks(shop):
    log, labels = [["query", "item_id"], ["mug", "A"]], [["query", "item_id", "label"], ["mug", "B", 0]]
    message = shop.write("clicks/all.xlsx", workbook(Log=log, Judged=labels)).fails()
    assert "[Log], clicks/all.xlsx [Judged]. Name the right one 'clicks'" in message
    shop.write("clicks/all.xlsx", workbook(Clicks=log, Judged=labels)).run(labels="clicks")
    assert (shop.rows("clicks", "item_id"), shop.rows("labels", "item_id")) == ([("A",)], [("B",)])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("c.xlsx", workbook(Items=[HEADER, [7, "cup"], [1.23456789012346e17, "mug"]])),
        ("c.csv", "item_id,title\n7,cup\n1.23E+17,mug\n"),
        ("c.parquet", {"item_id": [7.0, 123456789012345678.0], "title": ["cup", "mug"]}),
    ],
    ids=["xlsx", "csv", "parquet"],
)
def test_ids_that_were_rounded_stop_the_run(empty, name, content):
    message = empty.write(f"catalog/{name}", content).fails()
    assert "item_id rounded by a spreadsheet in 1 of 2 rows" in message
    assert "formatted as text" in message


def test_a_stray_cell_in_the_far_corner_is_refused_before_the_sheet_is_loaded(empty):
    with pytest.raises(InputError, match="1,048,576 rows by 16,384 columns, past the limit"):
        empty.read_catalog("c.xlsx", workbook(Items={"A1": "item_id", "B1": "title", "XFD1048576": 1}))


def test_a_cell_merged_over_rows_holds_for_each(empty):
    content = workbook(merged="B2:B3", Items=[HEADER, [1, "mug"], [2], [3]])
    assert empty.read_catalog("c.xlsx", content) == ([("1", "mug"), ("2", "mug")], [(4, "missing title")])


def test_a_query_file_may_be_a_workbook(tmp_path):
    (path := tmp_path / "q.xlsx").write_bytes(workbook(Sheet1=[["query_id", "query"], [1, "mug"]]))
    assert read_queries(path) == [("1", "mug", None)]
