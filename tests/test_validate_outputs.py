import gzip
import json
import logging
import subprocess
import sys
from datetime import datetime

import pytest
from inputs import TABLES, Shop

from clicktower.errors import InputError
from clicktower.tasks.validate import check_inputs


def test_all_tables_are_written_with_exact_values(empty):
    empty.write("catalog/c.csv", "title,item_id,brand,group_id\ncup,B,,\nmug,A,Acme,g\n")
    empty.write(
        "clicks/2026/01/02.csv",
        "timestamp,user_id,search_id,query,item_id,position,clicked\n"
        "2026-01-02 08:05:00,007,s1,杯子,B,2,0\n2026-01-02 08:05:00,007,s1,杯子,A,1,TRUE\n"
        "2026-01-01 00:00:00,\\N,,mug,A,,1\n",
    )
    empty.write("labels/b.csv", "query,item_id,label,source\nmug,A,0,Bad case\n")
    empty.write("labels/a.csv", 'query,item_id,label\nmug,B,"1,5"\nmug,A,2\n')
    empty.write("users/u.csv", "user_id,Purchase Power,gender\nu2,3,\n007,1,f\n").run()

    assert empty.table("catalog").to_pylist() == [
        {"item_id": "A", "title": "mug", "group_id": "g", "brand": "Acme"},
        {"item_id": "B", "title": "cup", "group_id": None, "brand": None},
    ]
    assert empty.rows("clicks") == [
        ("mug", "A", datetime(2026, 1, 1), None, None, None, True, 1),
        ("杯子", "A", datetime(2026, 1, 2, 8, 5), "007", "s1", 1, True, 1),
        ("杯子", "B", datetime(2026, 1, 2, 8, 5), "007", "s1", 2, False, 0),
    ]
    assert empty.rows("labels") == [
        ("mug", "B", 1.5, "label"),
        ("mug", "A", 2.0, "label"),
        ("mug", "A", 0.0, "bad_case"),
    ]
    assert empty.table("users").to_pylist() == [
        {"user_id": "007", "gender": "f", "purchase_power": "1"},
        {"user_id": "u2", "gender": None, "purchase_power": "3"},
    ]
    assert empty.rows("rejected") == []


@pytest.mark.parametrize("log", [None, "", "query,item_id\n"])
def test_a_shop_without_clicks_gets_empty_typed_tables(shop, log):
    shop.write("labels/.gitkeep", "").write("users/_SUCCESS", "").write("clicks/~$day.xlsx", "lock")
    if log is not None:
        shop.write("clicks/day.csv", log)
    shop.run()
    schemas = {name: [f"{field.name} {field.type}" for field in shop.table(name).schema] for name in TABLES}
    assert {name: ", ".join(schema) for name, schema in schemas.items()} == {
        "catalog": "item_id string, title string, group_id string",
        "clicks": "query string, item_id string, timestamp timestamp[us], user_id string, "
        "search_id string, position int32, clicked bool, weight float",
        "labels": "query string, item_id string, label double, source string",
        "users": "user_id string",
    }
    assert [len(shop.table(name)) for name in TABLES] == [2, 0, 0, 0]


def test_bytes_do_not_depend_on_format_names_or_folder(tmp_path):
    plain = Shop(tmp_path / "plain").write("catalog/c.csv", "item_id,title\n1,mug\n2,cup\n")
    plain.write("clicks/a.csv", "query,item_id,timestamp\nmug,1,2026-01-02 08:00\ncup,2,2026-01-01\n").run()
    odd = Shop(tmp_path / "it's [a] *shop?").write(
        "catalog/o'brien [1]*.parquet", {"Title": ["cup", "mug"], "Item ID": [2.0, 1.0]}
    )
    row = b'{"query": "mug", "itemId": 1.0, "user_id": NaN, "timestamp": 1767340800}'
    odd.write("clicks/day=1/{x}.jsonl.gz", gzip.compress(row))
    odd.write("clicks/day=2/#1", {"query": ["cup"], "item_id": [2], "timestamp": [datetime(2026, 1, 1)]})
    odd.run()
    for name in TABLES:
        assert odd.output(f"{name}.parquet") == plain.output(f"{name}.parquet")


def test_every_row_is_accounted_for(shop, caplog):
    rows = ["mug,A,1"] * 6 + ["mug,Z,1", ",A,1", "mug,A,-1", "mug,A,1.5", "mug", "query,item_id,position"]
    with caplog.at_level(logging.INFO, "clicktower"):
        shop.write("clicks/day.csv", "query,item_id,position\n" + "\n".join(rows)).run()
    assert shop.rows("rejected") == [
        ("clicks", "clicks/day.csv", 8, "unknown item", "mug,Z,1"),
        ("clicks", "clicks/day.csv", 9, "missing query", ",A,1"),
        ("clicks", "clicks/day.csv", 10, "invalid position", "mug,A,-1"),
        ("clicks", "clicks/day.csv", 11, "invalid position", "mug,A,1.5"),
        ("clicks", "clicks/day.csv", 12, "too few cells", "mug"),
        ("clicks", "clicks/day.csv", 13, "repeated header", "query,item_id,position"),
    ]
    report = json.loads(shop.output("report.json"))
    clicks = report["tables"]["clicks"]
    assert (clicks["read"], clicks["kept"], sum(clicks["set_aside"].values())) == (12, 6, 6)
    [invalid] = [check for check in report["expectations"] if check["counts"] == "invalid position"]
    assert (invalid["observed"], invalid["at_most"], invalid["success"]) == (2, 5, True)
    assert caplog.messages[1].startswith("clicks: 12 rows read, 6 kept, 6 set aside (2 invalid position, ")
    assert "(no timestamp)" in caplog.messages[4]
    assert "(no position)" not in caplog.messages[4]


def test_a_file_delivered_twice_counts_once_and_repeated_clicks_stay(shop):
    shop.write("clicks/1.csv", "query,item_id\nmug,A\nmug,A\n").write(
        "clicks/2.csv", "query,item_id\nmug,A\ncup,B"
    )
    shop.write("clicks/1 (copy).tsv.gz", gzip.compress(b"item_id\tquery\r\nA\tmug\r\nA\tmug\r\n")).run()
    assert shop.rows("clicks", "query", "clicked") == [("cup", True)] + [("mug", True)] * 3
    assert shop.rows("rejected", "reason") == [("repeated file",)] * 2


def test_the_first_row_for_an_item_wins(empty):
    assert empty.read_catalog("c.csv", "item_id,title\nB,cup\nA,mug\nB,cup\nB,jug\n") == (
        [("A", "mug"), ("B", "cup")],
        [(4, "repeated row"), (5, "conflicting item_id")],
    )


@pytest.mark.parametrize(("fields", "expected"), [(None, ["size", "颜色"]), (["Price"], ["price"]), ([], [])])
def test_categorical_fields_are_found_or_named(empty, fields, expected):
    rows = [
        f"{n},mug,{'红蓝'[n % 2]},{n % 2}9,{n % 2}.99,ean{n},{38 + n % 3},{'ab'[n % 2] * 60},c,x"
        for n in range(12)
    ]
    header = "item_id,title,颜色,price,rrp,barcode,size,blurb,category,shop\n"
    empty.read_catalog("c.csv", header + "\n".join(rows), fields=fields)
    assert empty.table("catalog").column_names == ["item_id", "title", "group_id", "category", *expected]


def test_a_shops_own_column_names_are_only_text(empty):
    heading = 'it\'s "a/b"; --'
    empty.write("catalog/c.jsonl", json.dumps({"商品ID": "A", heading: "mug", "title": "unused"}))
    empty.write("users/u.csv", "user_id,line,reason,#,clicked\nu,1,2,3,\n")
    empty.run(columns={"catalog": {"item_id": "商品id", "title": heading}})
    assert empty.rows("catalog") == [("A", "mug", None)]
    assert empty.table("users").to_pylist() == [
        {"user_id": "u", "#": "3", "clicked": None, "line": "1", "reason": "2"}
    ]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"clicks": "https://shop.invalid/log.csv"}, "data.clicks is .* does not exist"),
        ({"catalog": "users"}, "holds no files"),
        ({"fields": ["colour"]}, "data.fields names the column 'colour'"),
        ({"columns": {"catalog": {"brand": "maker"}}}, "data.columns.catalog names the column 'maker'"),
    ],
)
def test_settings_that_name_nothing_are_refused(shop, data, message):
    with pytest.raises(InputError, match=message):
        check_inputs(shop.root, shop.data(**data))


def test_checking_inputs_loads_no_heavy_library(shop):
    script = (
        "import pathlib, sys; from clicktower.settings import Data;"
        "from clicktower.tasks.validate import check_inputs;"
        f"check_inputs(pathlib.Path(), Data(**{ {table: table for table in TABLES} }));"
        "print({'great_expectations', 'prefect', 'pandas', 'duckdb'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=shop.root, text=True) == "set()\n"
