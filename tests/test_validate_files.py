import csv
import gzip
import io
import json
import tempfile
from datetime import UTC, datetime
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from inputs import Shop

from clicktower.errors import InputError
from clicktower.tasks.validate import check_inputs, files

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
    "big rows above the header": "x" * 200_000 + "\n" + CLEAN,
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
        ("新款 连衣裙 😀 保温杯 进口", "utf-16"),
        ("red mug", "utf-16-le"),
        ("连衣裙", "utf-32"),
    ],
)
def test_files_of_one_row_are_decoded(empty, title, encoding):
    assert empty.read_catalog("c.csv", f"item_id,title\n1,{title}\n".encode(encoding)) == ([("1", title)], [])


@pytest.mark.parametrize(("english", "encoding"), [(10, "gbk"), (50, "utf-8"), (3000, "utf-8")])
def test_a_few_chinese_titles_after_english_ones_are_decoded(empty, english, encoding):
    text = CLEAN.replace("\n", "\n" + "".join(f"a{n},plain white mug\n" for n in range(english)), 1)
    rows, _ = empty.read_catalog("c.csv", text.encode(encoding))
    assert rows[:2] == TITLES[:2]


@pytest.mark.parametrize("title", ["a\x0bb", "a\x7fbc", "a\x1b[0mb"])
def test_ascii_with_a_control_character_is_decoded(empty, title):
    rows = [(f"{n:02}", "plain white mug") for n in range(50)] + [("99", title)]
    text = "item_id,title\n" + "".join(f"{item},{title}\n" for item, title in rows)
    assert empty.read_catalog("c.csv", text) == (rows, [])


@pytest.mark.parametrize(
    ("titles", "encoding", "english"),
    [
        (["Men’s crème jacket", "café table"], "cp1252", 0),
        (["Müller saw"], "cp1252", 2000),
        (["红色连衣裙", "保温杯"], "gbk", 3000),
    ],
)
def test_an_encoding_in_doubt_is_asked_for_and_never_misread(empty, titles, encoding, english):
    rows = [(f"{n:05}", title) for n, title in enumerate(["plain white mug"] * english + titles)]
    content = ("item_id,title\n" + "".join(f"{item},{title}\n" for item, title in rows)).encode(encoding)
    with pytest.raises(InputError, match=r"encoding of catalog/c.csv.*data\.encoding"):
        empty.read_catalog("c.csv", content)
    assert empty.read_catalog("c.csv", content, encoding=encoding) == (rows, [])


@pytest.mark.parametrize("before", [0, 200])
@pytest.mark.parametrize("title", ["crème brûlée", "红色连衣裙"])
def test_a_damaged_byte_does_not_turn_utf_8_into_another_encoding(empty, title, before):
    row = f"1,{title}\n".encode()
    with pytest.raises(InputError, match=r"encoding of catalog/c.csv.*data\.encoding"):
        empty.read_catalog("c.csv", b"item_id,title\n" + row * before + b"2,caf\xc3\n" + row * 5)


@pytest.mark.parametrize(
    ("title", "other"), [("crème cr\udcc3me", "big5"), ("红色连衣\udce8\udca3A", "gb18030")]
)
def test_damaged_utf_8_is_not_read_as_an_encoding_that_it_happens_to_fit(empty, title, other):
    content = f"item_id,title\n1,{title}\n".encode(errors="surrogateescape")
    assert content.decode(other)
    with pytest.raises(InputError, match=r"encoding of catalog/c.csv.*data\.encoding"):
        empty.read_catalog("c.csv", content)


def test_detection_may_end_inside_a_character(empty, monkeypatch):
    for size in range(32, 35):
        monkeypatch.setattr(files, "DETECTED_BYTES", size)
        assert empty.read_catalog("c.csv", CLEAN) == (TITLES, [])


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
    monkeypatch.setattr(files, "BLOCK_BYTES", 50)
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


def test_parquet_that_is_damaged_in_the_middle_is_refused_by_name(empty):
    empty.write("catalog/c.parquet", {"item_id": [str(n) for n in range(500)], "title": ["mug"] * 500})
    content = (empty.root / "catalog/c.parquet").read_bytes()
    with pytest.raises(InputError, match=r"Cannot read catalog/c\.parquet"):
        empty.read_catalog("c.parquet", content[:4] + b"\xff" * 100 + content[104:])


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
