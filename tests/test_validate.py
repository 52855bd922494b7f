import csv
import gzip
import io
import json
import logging
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clicktower.errors import InputError
from clicktower.settings import Data, Settings, Validate
from clicktower.tasks.database import connect
from clicktower.tasks.validate import check_inputs, read, run
from clicktower.tasks.validate.headers import find_sources
from clicktower.tasks.validate.sift import sift
from clicktower.tasks.validate.tables import CATALOG
from clicktower.workspace import Workspace

ITEMS = "item_id,title\nA,mug\nB,cup\n"
TABLES = ("catalog", "clicks", "labels", "users")


@dataclass
class Shop:
    """A workspace with a folder for each table."""

    root: Path

    def __post_init__(self):
        for table in TABLES:
            (self.root / table).mkdir(parents=True)

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict):
            with path.open("wb") as stream:
                pq.write_table(pa.table(content), stream)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return self

    def data(self, **data):
        return Data(**{table: table for table in TABLES} | data)

    def run(self, limits=None, **data):
        run(Workspace(self.root), Settings(data=self.data(**data), validate=Validate(**limits or {})))
        return self

    def fails(self, limits=None, **data):
        with pytest.raises(InputError) as error:
            self.run(limits, **data)
        return str(error.value)

    def output(self, name):
        return (self.root / "data" / "validate" / name).read_bytes()

    def table(self, name):
        return pq.read_table(pa.BufferReader(self.output(f"{name}.parquet")))

    def rows(self, name, *columns):
        table = self.table(name)
        return [tuple(row.values()) for row in table.select(columns or table.column_names).to_pylist()]

    def read_catalog(self, name, content, **data):
        """The catalog alone, unjudged: its (id, title) rows, and (line, reason) of those set aside."""
        self.write(f"catalog/{name}", content)
        workspace, data = Workspace(self.root), self.data(**data)
        with connect(workspace) as db:
            path = workspace.output("validate") / "catalog.parquet"
            sift(db, CATALOG, find_sources(self.root, CATALOG, data), data, path)
            rejected = db.execute("SELECT line, reason FROM rejected").fetchall()
        return self.rows("catalog", "item_id", "title"), rejected


@pytest.fixture
def empty(tmp_path):
    return Shop(tmp_path)


@pytest.fixture
def shop(empty):
    return empty.write("catalog/items.csv", ITEMS)


def clicks_at(*times):
    return "query,item_id,timestamp\n" + "".join(f'q{n:03},A,"{time}"\n' for n, time in enumerate(times))


# Outputs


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
        ("mug", "A", datetime(2026, 1, 1), None, None, None, True),
        ("杯子", "A", datetime(2026, 1, 2, 8, 5), "007", "s1", 1, True),
        ("杯子", "B", datetime(2026, 1, 2, 8, 5), "007", "s1", 2, False),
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
        "search_id string, position int32, clicked bool",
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


# Text files

TITLES = [("007", "苹果手机壳 透明防摔"), ("12E3", "夏季新款连衣裙"), ("3", '27" monitor, black')]
CLEAN = 'item_id,title\n007,苹果手机壳 透明防摔\n12E3,夏季新款连衣裙\n3,"27"" monitor, black"\n'
UNQUOTED = "item_id\ttitle\n" + "".join(f"{item}\t{title}\n" for item, title in TITLES)


def saved_with(**dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([("item_id", "title"), *TITLES])
    return text.getvalue()


SAVED_AS = {
    "bom": CLEAN.encode("utf-8-sig"),
    "gbk": CLEAN.encode("gbk"),
    "utf-16": saved_with(delimiter="\t").encode("utf-16"),
    "utf-16, big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "gzip": gzip.compress(CLEAN.encode("gb18030")),
    "cr": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2).rstrip(),
    "semicolons": "sep=;\n" + saved_with(delimiter=";"),
    "pipes": UNQUOTED.replace("\t", "|"),
    "tabs without quoting": UNQUOTED,
    "tabs, all quoted": saved_with(delimiter="\t", quoting=csv.QUOTE_ALL),
    "spaces after separators": saved_with(quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "header in words": CLEAN.replace("item_id,title", " Item ID ,TITLE"),
    "no-break spaces": CLEAN.replace(" ", "\xa0").replace("007", "\xa0007\u3000"),
    "title rows": "Catalog export,\nDate,2026-01-02\n,\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", '\n\n,\n  \n"",""\n'),
    "separator after every line": CLEAN.replace("\n", ",\n"),
    "separator after rows only": CLEAN.replace("\n", ",\n").replace("title,", "title"),
}


@pytest.mark.parametrize("way", SAVED_AS)
def test_a_file_as_people_save_it_reads_like_a_clean_one(empty, way):
    assert empty.read_catalog("items.csv", SAVED_AS[way]) == (TITLES, [])


@pytest.mark.parametrize(
    ("title", "encoding"),
    [
        ("Müller™ drill 20°", "utf-8"),
        ("§★Ã©½ß!!\x1b[0m", "utf-8"),
        ('<meta charset="gbk">苹果手机', "utf-8"),
        ("+AGE- ~{ab~}", "utf-8"),
        ("连衣裙", "gbk"),
        ("𠮷野家牛肉饭", "gb18030"),
        ("蘋果手機殼", "big5"),
        ("mug", "utf-16"),
        ("连衣裙", "utf-32"),
    ],
)
def test_files_of_one_row_are_decoded(empty, title, encoding):
    assert empty.read_catalog("c.csv", f"item_id,title\n1,{title}\n".encode(encoding)) == ([("1", title)], [])


@pytest.mark.parametrize("encoding", ["utf-8", "gbk"])
@pytest.mark.parametrize("english", [50, 3000, 30_000])
def test_a_few_chinese_titles_after_english_ones_are_decoded(empty, english, encoding):
    text = CLEAN.replace("\n", "\n" + "".join(f"a{n},plain white mug\n" for n in range(english)), 1)
    rows, _ = empty.read_catalog("c.csv", text.encode(encoding))
    assert rows[:2] == TITLES[:2]


@pytest.mark.parametrize("title", ["a\x0bb", "a\x7fbc", "a\x1b[0mb"])
def test_ascii_with_a_control_character_is_decoded(empty, title):
    rows = [(f"{n:02}", "plain white mug") for n in range(50)] + [("99", title)]
    text = "item_id,title\n" + "".join(f"{item},{title}\n" for item, title in rows)
    assert empty.read_catalog("c.csv", text) == (rows, [])


def test_windows_1252_needs_the_encoding(empty):
    rows = [("1", "Men’s crème jacket"), ("2", "café table")]
    content = "item_id,title\n1,Men’s crème jacket\n2,café table\n".encode("cp1252")
    with pytest.raises(InputError, match=r"encoding of catalog/c.csv.*data\.encoding.*cp1252"):
        empty.read_catalog("c.csv", content)
    assert empty.read_catalog("c.csv", content, encoding="cp1252") == (rows, [])


def test_bytes_that_are_no_text_name_the_setting(empty):
    with pytest.raises(InputError, match=r"encoding of catalog/c.csv.*data\.encoding"):
        empty.read_catalog("c.csv", bytes(range(256)))


def test_a_stray_byte_needs_the_encoding_and_then_costs_one_row(empty):
    content = CLEAN.encode() + b"4,\xe8\x8b\n"
    with pytest.raises(InputError, match=r"encoding of catalog/c.csv.*data\.encoding"):
        empty.read_catalog("c.csv", content)
    rejected = [(5, "not utf-8 text (see data.encoding)")]
    assert empty.read_catalog("c.csv", content, encoding="utf-8") == (TITLES, rejected)


@pytest.mark.parametrize("encoding", ["utf-8", "gb18030", "utf-16"])
def test_files_longer_than_a_block_keep_their_rows_and_lines(empty, monkeypatch, encoding):
    monkeypatch.setattr(read, "BLOCK_CHARACTERS", 50)
    rows = [(f"{n:02}", "苹果手机壳\n透明") for n in range(40)]
    text = "item_id,title\n" + "".join(f'{item},"{title}"\n\n' for item, title in rows) + "x\n"
    assert empty.read_catalog("c.csv", text.encode(encoding)) == (rows, [(122, "too few cells")])


def test_ids_stay_as_typed_after_many_numeric_ones(empty):
    ids = [str(10**18 + n) for n in range(60_000)] + ["007", "12E3", "7.0", "NULL"]
    rows, _ = empty.read_catalog("c.csv", "item_id,title\n" + "".join(f"{item},mug\n" for item in ids))
    assert [item for item, _ in rows] == sorted(ids)


def test_tsv_quotes_are_kept(empty):
    titles = ['"Big mug', "cup", 'screen 27"', '27" monitor', '"Best" pan', '"Hello"', '"open']
    text = "item_id\ttitle\tbrand\n" + "".join(f"{n}\t{title}\tx\n" for n, title in enumerate(titles))
    assert empty.read_catalog("c.tsv", text) == ([(str(n), title) for n, title in enumerate(titles)], [])


def test_bad_rows_are_set_aside_at_their_physical_lines(empty):
    text = 'Export\nitem_id,title\n1,"two\n\nlines"\n\n2\n3,a,b\n4,"open\n5,cup\n6,"a,b"\n7,\n8,"Best" pan\n'
    assert empty.read_catalog("c.csv", text) == (
        [("1", "two\n\nlines"), ("5", "cup"), ("6", "a,b"), ("8", '"Best" pan')],
        [(7, "too few cells"), (8, "too many cells"), (9, "unclosed quote"), (12, "missing title")],
    )


CELLS = st.text('ab鞋 ,;|"\n', max_size=6)


@settings(derandomize=True, deadline=None, max_examples=30, database=None)
@given(
    rows=st.lists(st.tuples(CELLS, CELLS, st.booleans()), min_size=10, max_size=30),
    delimiter=st.sampled_from(",;|\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_a_csv_writer_wrote_is_read_back(rows, delimiter, quoting):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, quoting=quoting)
    writer.writerow(["title", "item_id", "note"])
    kept, rejected = [], []
    for n, (title, note, too_long) in enumerate(rows):
        line = text.getvalue().count("\n") + 1
        writer.writerow([title, f"{n:02}", note] + ["extra"] * too_long)
        if too_long or not title.strip():
            rejected.append((line, "too many cells" if too_long else "missing title"))
        else:
            kept.append((f"{n:02}", title.strip()))
    with tempfile.TemporaryDirectory() as folder:
        assert Shop(Path(folder)).read_catalog("c.csv", text.getvalue()) == (kept, rejected)


# JSON Lines and Parquet


def test_json_lines_keep_large_ids_late_keys_and_line_numbers(empty):
    lines = [json.dumps({"item_id": 10**25 + n, "title": "mug"}) for n in range(120)]
    lines += ["", '{"item_id": 1, "ti', "[1]", '{"item_id": "007", "title": "cup", "Brand": "Acme"}']
    rows, rejected = empty.read_catalog("c.jsonl", "\n".join(lines))
    assert rows[:2] == [("007", "cup"), ("10000000000000000000000000", "mug")]
    assert rejected == [(122, "not a JSON object"), (123, "not a JSON object")]
    assert empty.rows("catalog", "brand")[:2] == [("Acme",), (None,)]


def test_parquet_types_and_row_numbers(shop):
    noon = datetime(2026, 1, 2, 12, tzinfo=UTC)
    log = {
        "query": ["mug", None, "mug"],
        "item_id": [b"A", b"A", b"B"],
        "user_id": [123456789012345.0, 1.0, float("nan")],
        "timestamp": [noon] * 3,
        "clicked": [True, True, False],
    }
    shop.write("clicks/day.parquet", log).run(timezone="Asia/Shanghai")
    assert shop.rows("clicks", "item_id", "user_id", "timestamp", "clicked") == [
        ("A", "123456789012345", datetime(2026, 1, 2, 12), True),
        ("B", None, datetime(2026, 1, 2, 12), False),
    ]
    [(line, reason, text)] = shop.rows("rejected", "line", "reason", "text")
    assert (line, reason, json.loads(text)["item_id"]) == (2, "missing query", "A")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("c.xlsx", b"PK\x03\x04...", "Excel workbook"),
        ("c.parquet", b"PAR1 cut short", "Cannot read catalog/c.parquet"),
        ("c.csv.gz", gzip.compress(CLEAN.encode())[:-12], "Cannot read catalog/c.csv.gz"),
        ("c.json", '[\n {"item_id": 1, "title": "a"},\n{"item_id": 2, "title": "b"}\n]', "not JSON Lines"),
        ("c.csv", "item_id,title,Title\n1,a,b\n", "more than one column named 'title'"),
        (
            "c.csv",
            "Export,,\nsku,name,price\n1,a,2\n",
            "found: 'sku', 'name', 'price'. .*data.columns.catalog",
        ),
    ],
    ids=range(6),
)
def test_unreadable_files_are_refused_by_name(empty, name, content, message):
    with pytest.raises(InputError, match=message):
        check_inputs(empty.write(f"catalog/{name}", content).root, empty.data())


# Timestamps


def test_timestamp_spellings_give_the_right_instant(shop):
    same_minute = [
        "2026-01-02 08:05:00",
        "2026/1/2 8:05",
        "2026.01.02 08:05",
        "2026年1月2日 8时05分",
        "2026/1/2 上午8:05:00",
        "２０２６／１／２ ８：０５",
        "202601020805",
        "20260102080500",
        "20260102 08:05",
        "20260102T000500Z",
        "2 Jan 2026 8:05 AM",
        "January 2, 2026, 08:05",
        "02-Jan-26 08:05",
        "Fri, 02 Jan 2026 00:05:00 GMT",
        "02/Jan/2026:08:05:00 +0800",
        "2026-01-02T00:05:00Z",
        "2026-01-02T05:35:00.000+05:30",
        "2026-01-01 7:05 pm -05",
        "2026-01-02 09:05 Asia/Tokyo",
        "1767312300",
        "1767312300.0",
        "1767312300000",
        "1767312300000000000",
        "46024.3368055556",
    ]
    midnight = ["2026-01-02", "2026年1月2日", "20260102", "2026-01-02 12:00 AM"]
    invalid = [
        "yesterday",
        "2026-02-30",
        "0",
        "1970-01-01 00:00:00",
        "2026-01-02 08:05 CST",
        "2026-1-2 25:00",
    ]
    invalid += ["2026-01-02 08:05 No/Where", "infinity", "1.76731E+12"]
    shop.write("clicks/day.csv", clicks_at(*same_minute, *midnight, *invalid, ""))
    shop.run({"max_invalid": 0.5}, timezone="Asia/Shanghai")
    assert shop.rows("rejected", "reason") == [("invalid timestamp",)] * len(invalid) + [
        ("missing timestamp",)
    ]
    assert [time for _, time in sorted(shop.rows("clicks", "query", "timestamp"))] == [
        *[datetime(2026, 1, 2, 0, 5)] * len(same_minute),
        *[datetime(2026, 1, 1, 16)] * len(midnight),
    ]


@pytest.mark.parametrize(
    ("dates", "order", "first"),
    [
        (["01/02/26", "25/02/26", "31/02/26"], None, (2026, 2, 1)),
        (["1/2/2026", "1/13/2026"], None, (2026, 1, 2)),
        (["26/01/02", "26/01/03", "26/01/20"], None, (2026, 1, 2)),
        (["01/02/26"], "mdy", (2026, 1, 2)),
    ],
)
def test_date_order_comes_from_the_column_or_the_setting(shop, dates, order, first):
    shop.write("clicks/day.csv", clicks_at(*dates)).run(date_order=order)
    assert shop.rows("clicks", "timestamp")[0] == (datetime(*first),)


@pytest.mark.parametrize("dates", [["01/02/26"], ["01/02/26", "12/03/26"], ["13/01/2026", "01/13/2026"]])
def test_unsettled_date_order_names_the_column_and_the_setting(shop, dates):
    message = shop.write("clicks/day.csv", clicks_at(*dates)).fails()
    for part in ("column timestamp", f"'{dates[0]}' (clicks/day.csv line 2)", "data.date_order"):
        assert part in message


# Repeats, fields and names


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


# Expectations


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


def test_labels_on_unknown_items_block_nothing(shop):
    shop.write("labels/l.csv", "query,item_id,label\n" + "mug,Z,1\n" * 20).run()
    assert shop.rows("labels") == []
    assert shop.rows("rejected", "reason") == [("unknown item",)] * 20


def test_a_file_without_timestamps_in_a_timed_log_is_set_aside(shop):
    shop.write("clicks/1.csv", "query,item_id\ncup,B\n").write("clicks/2.csv", clicks_at("2026-01-02")).run()
    assert shop.rows("clicks", "item_id") == [("A",)]
    assert shop.rows("rejected", "file", "reason") == [("clicks/1.csv", "missing timestamp")]
