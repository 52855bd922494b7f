"""The review sheet: the pairs most worth a person's judgement, as a workbook that is read back as labels."""

import io
import math
import re
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

import pyarrow.parquet as pq
import xlsxwriter
from filelock import FileLock

from clicktower import release
from clicktower.catalog import Catalog
from clicktower.corrections import PAGE
from clicktower.errors import InputError
from clicktower.search import Searcher
from clicktower.settings import Data
from clicktower.tasks.database import connect, read_parquet
from clicktower.tasks.tables import Split, Supervision
from clicktower.tasks.validate.headers import find_sources
from clicktower.tasks.validate.read import read
from clicktower.tasks.validate.tables import LABELS, SHEET_MARK
from clicktower.text import query_key
from clicktower.workspace import Workspace

ROWS_PER_QUERY = 3
WIDTHS = {"query": 24, "title": 60, "label": 10, "item_id": 24, SHEET_MARK: 50}


class Doubt(NamedTuple):
    worth: float
    query: str
    title: str
    item_id: str
    why: str


def _skipped(workspace: Workspace) -> set[tuple[int, str]]:
    prepared, mined = (
        workspace.stage("prepare"),
        Supervision.load(workspace.stage("mine") / Split.TEST.folder),
    )
    keys = pq.ParquetFile(prepared / "queries.parquet").read(["key"])["key"].to_numpy()
    ids = Catalog.load(prepared / release.CATALOG).cells(mined.items[~mined.human], 0)
    return set(zip(keys[mined.queries[~mined.human]].tolist(), ids, strict=True))


def find_doubts(workspace: Workspace, data: Data, count: int) -> list[Doubt]:
    """First-page results that no click or label vouches for, by how many shoppers meet them.

    One that shoppers skip counts threefold. Pairs that wait on an earlier sheet are left out.
    """
    searcher, log = Searcher.open(workspace.root), workspace.stage("validate") / "clicks.parquet"
    if not (log.is_file() and workspace.stage("mine").is_dir()):
        raise InputError("The last run's data is not in this workspace. Use `clicktower run` first.")
    with connect(workspace) as db:
        read(db, LABELS, find_sources(workspace.root, LABELS, data), data)
        labelled = db.execute("SELECT coalesce(query, ''), item_id FROM raw").fetchall()
        read_parquet(db, log).create_view("log")
        logged = db.execute(f"""
            WITH commonest AS (
                SELECT query, count(DISTINCT coalesce(user_id, search_id, file_row_number::VARCHAR))
                    AS shoppers
                FROM log GROUP BY query ORDER BY shoppers DESC, query LIMIT {10 * count + len(labelled)}
            ), chosen AS (
                SELECT DISTINCT query, item_id FROM log SEMI JOIN commonest USING (query) WHERE clicked
            )
            SELECT query, shoppers, list(item_id) FROM commonest LEFT JOIN chosen USING (query)
            GROUP BY query, shoppers ORDER BY shoppers DESC, query
        """).fetchall()
    settled, skipped = {(query_key(query), item) for query, item in labelled}, _skipped(workspace)
    shoppers: Counter[int] = Counter()
    texts: dict[int, str] = {}
    clicked = defaultdict(set)
    for query, number, items in logged:
        texts.setdefault(key := query_key(query), query)
        shoppers[key] += number
        clicked[key].update(items)

    doubts: list[Doubt] = []
    keys = [key for key, _ in shoppers.most_common(10 * count)]
    for key, results in zip(keys, searcher.search_many([texts[key] for key in keys], PAGE), strict=True):
        own = []
        for rank, result in enumerate(results, 1):
            is_skipped = (key, result.item_id) in skipped
            if (key, result.item_id) not in settled and (is_skipped or result.item_id not in clicked[key]):
                worth = shoppers[key] / math.log2(rank + 1) * (3 if is_skipped else 1)
                fate = "often skipped" if is_skipped else "never clicked"
                why = f"result {rank}, {fate}; searched by {shoppers[key]:,}"
                own.append(Doubt(worth, texts[key], result.title, result.item_id, why))
        doubts += sorted(own, reverse=True)[:ROWS_PER_QUERY]
    return sorted(doubts, reverse=True)[:count]


def workbook(doubts: list[Doubt]) -> bytes:
    """Every cell is typed and formatted as text, so none is a formula or a number, even once edited."""
    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"in_memory": True}) as book:
        sheet, text = book.add_worksheet(LABELS.name), book.add_format({"num_format": "@"})
        rows = [(each.query, each.title, "", each.item_id, each.why) for each in doubts]
        for row, cells in enumerate([tuple(WIDTHS), *rows]):
            for column, cell in enumerate(cells):
                # XlsxWriter takes <r>...</r> for its own markup. The space is dropped on reading.
                sheet.write_string(row, column, cell + " " * cell.endswith("</r>"), text)
        for column, width in enumerate(WIDTHS.values()):
            sheet.set_column(column, column, width, text)
        label = list(WIDTHS).index("label")
        sheet.data_validation(1, label, len(rows), label, {"validate": "list", "source": ["good", "bad"]})
        sheet.freeze_panes(1, 0)
    return content.getvalue()


def write_sheet(workspace: Workspace, doubts: list[Doubt]) -> Path:
    """A new file, numbered after those that exist."""
    for folder in (workspace.corrections, workspace.state):
        folder.mkdir(exist_ok=True)
    with FileLock(workspace.state / "label.lock"):
        taken = (re.match(r"(?i)review-(\d+)", path.name) for path in workspace.corrections.iterdir())
        number = max((int(found[1]) for found in taken if found), default=0) + 1
        # Hidden until it is whole, since a run may be reading the folder.
        draft = workspace.corrections / ".review"
        draft.write_bytes(workbook(doubts))
        return draft.rename(workspace.corrections / f"review-{number:04}.xlsx")
