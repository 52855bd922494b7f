"""The log in parts: the quick way of cutting lines, the order of rows, and what is kept between nights."""

import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from inputs import workbook

from clicktower.errors import InputError
from clicktower.settings import Data
from clicktower.tasks import cache
from clicktower.tasks.cache import Cache
from clicktower.tasks.database import connect
from clicktower.tasks.validate import check_inputs, cutting, ordering, plain
from clicktower.tasks.validate import workbook as workbooks
from clicktower.tasks.validate.files import File
from clicktower.tasks.validate.headers import inspect
from clicktower.tasks.validate.read import read
from clicktower.tasks.validate.tables import CLICKS
from clicktower.workspace import Workspace

CELLS = st.sampled_from(
    ["a", "鞋", "", "", " b ", "\u3000", '"c"', '""', '" d"', '"e,f"', '27" g', '"h', 'i"', "query", '"j""k"']
)
LINES = st.lists(
    st.one_of(*[st.lists(CELLS, min_size=3, max_size=3)] * 3, st.lists(CELLS, max_size=4)), min_size=25
)
HEADERS = [
    "query,note,item_id",
    '"query","note","item_id"',
    "\ufeffExport\nquery,item_id,note",
    "query,item_id",
]


@settings(max_examples=12)
@given(
    LINES, st.sampled_from(HEADERS), st.sampled_from(",;\t"), st.sampled_from(["\n", "\r\n"]), st.booleans()
)
@example([["a", "b", "c"], ["query", "note", "item_id"], ["a\rb", "c", "d"]], HEADERS[0], ",", "\n", False)
@example(
    [["a", "b", "c"], ['"h'], ["a", "b", "c"], ['i"', "b", "c"], ["a", "b", ""]], HEADERS[0], ",", "\n", False
)
@example([["a", "b", ""], ["a", "b", "c"], ["\ufeffa", "b", ""]], HEADERS[3], ",", "\r\n", False)
def test_plain_lines_are_cut_as_any_other_would_be(lines, header, separator, newline, small_blocks):
    names = ["line", "fault", "query", "item_id", "clicked", "text"]
    text = "\n".join([header, *map(",".join, lines)]).replace(",", separator).replace("\n", newline)
    with tempfile.TemporaryDirectory() as folder, connect() as db, pytest.MonkeyPatch.context() as patch:
        patch.setattr(plain, "BLOCK_BYTES", 90 if small_blocks else 10_000)
        (path := Path(folder, "log")).write_bytes(text.encode())
        data = Data(encoding="utf-8")
        sources = inspect(File(path, "log"), CLICKS, data)
        parts, _ = cutting.cut_log(db, Cache(Workspace(Path(folder))), sources, data)
        read(db, CLICKS, sources, data)
        general = db.sql(
            f"SELECT {', '.join(names)} FROM raw JOIN lines USING (line) ORDER BY line"
        ).fetchall()
        assert (
            sorted(tuple(row.values()) for part in parts for row in part.read(names).to_pylist()) == general
        )


@given(st.lists(st.tuples(*[st.sampled_from([0, 1, 2, 2**30, 2**62])] * 4), min_size=1))
def test_rows_are_sorted_by_all_their_keys(rows):
    assert [rows[at] for at in ordering.sorting(list(np.array(rows).T))] == sorted(rows)


def day(number, query="mug"):
    rows = (
        f"2026-03-0{number} 08:{n:02}:00,u{n % 3},{query},{'ABZ'[n // 2 % 3 if n < 5 else 0]}"
        for n in range(30)
    )
    return "timestamp,user_id,query,item_id\n" + "\n".join(rows)


def test_a_night_cuts_only_new_files_and_the_cache_changes_no_result(shop, monkeypatch):
    cut, cut_files = [], cutting._cut_files

    def night(**data):
        cut.clear()
        shop.run(**data)
        return [shop.output(name) for name in ("clicks.parquet", "rejected.parquet", "report.json")]

    def watched(db, drafts, data):
        cut.extend(source.file.path.name for source in drafts.values())
        cut_files(db, drafts, data)

    monkeypatch.setattr(cutting, "_cut_files", watched)
    shop.write("clicks/1.csv", day(1)).write("clicks/2.csv", day(2)).write("clicks/3.csv", day(3)).run()
    shop.write("clicks/0.csv", day(4)).write("clicks/2.csv", day(2, "cup"))
    shop.write("catalog/more.csv", "item_id,title\nZ,jug\n")
    cached = night(timezone="Asia/Tokyo")
    assert cut == ["0.csv", "2.csv"]
    assert shop.report()["tables"]["clicks"]["kept"] == 120

    shutil.rmtree(shop.root / ".clicktower")
    monkeypatch.setattr(plain, "BLOCK_BYTES", 200)
    assert night(timezone="Asia/Tokyo") == cached
    assert len(cut) == 4


def test_a_damaged_entry_is_not_used_and_an_unused_one_is_deleted(tmp_path):
    kept = Cache(Workspace(tmp_path))
    for key in ("used", "unused", "damaged"):
        with kept.adding(key) as draft:
            (draft / "rows").write_text("abc")
        os.utime(kept.folder / key, (0, 0))
    with pytest.raises(InputError), kept.adding("failed"):
        raise InputError("half way")
    (kept.folder / "damaged" / "rows").write_text("a")
    assert [bool(kept.find(key)) for key in ("used", "damaged", "failed")] == [True, False, False]
    for spill in ("duckdb-killed", "duckdb-busy"):
        (kept.folder.parent / spill).mkdir()
    os.utime(kept.folder.parent / "duckdb-killed", (0, 0))
    kept.prune()
    assert sorted(path.name for path in kept.folder.parent.iterdir()) == ["cache", "duckdb-busy"]
    assert [entry.name for entry in kept.folder.iterdir()] == ["used"]


def test_a_file_is_hashed_again_only_once_it_has_changed(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "SETTLED_S", 0)
    kept, path = Cache(Workspace(tmp_path)), tmp_path / "day.csv"
    path.write_text("a")
    first, before = kept.checksum(path), path.stat()
    with monkeypatch.context() as patch:
        patch.setattr(cache, "checksum", None)
        assert kept.checksum(path) == first
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        path.write_text("b")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert kept.checksum(path) != first


def test_a_workbook_is_parsed_once(empty, monkeypatch):
    empty.write("catalog/c.xlsx", workbook(Items=[["item_id", "title"], ["A", "杯子"]]))
    check_inputs(empty.root, empty.data())
    monkeypatch.setattr(workbooks, "CalamineWorkbook", None)
    assert empty.run().rows("catalog", "item_id", "title") == [("A", "杯子")]
