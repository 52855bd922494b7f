"""The mine stage: most-skipped items, and what people have said, for training and for searching."""

import logging

import numpy as np
import pyarrow as pa
from duckdb import DuckDBPyConnection

from clicktower import release
from clicktower.catalog import Catalog
from clicktower.corrections import MISSING, RIGHT, WRONG
from clicktower.settings import Mine, Settings
from clicktower.tasks.database import connect, read_parquet
from clicktower.tasks.knowledge import KNOWLEDGE_FILE, Knowledge
from clicktower.tasks.mine.holding import Holding, Label, synonyms_of
from clicktower.tasks.mine.skips import find_most_skipped
from clicktower.tasks.tables import Clicks, Split, Supervision
from clicktower.workspace import Workspace

log = logging.getLogger(__name__)

PROBLEMS_FILE = "problems.txt"


def supervision(db: DuckDBPyConnection, settings: Mine) -> Supervision:
    """From the tables `pages`, `clicks`, `labels` and `groups`.

    The last label outranks everything. A rule's pairs have no line, and its positives yield to skips.
    """
    find_most_skipped(db, settings)
    columns = db.sql("""
        WITH judged AS (
            SELECT query, item, coalesce(arg_max(label, line), min(label)) > 0 AS relevant FROM labels
            WHERE line IS NOT NULL OR label = 0 OR (query, item) NOT IN (SELECT (query, item) FROM skipped)
            GROUP BY query, item
        )
        SELECT query AS queries, item AS items, coalesce(relevant, false) AS relevant,
               judged.relevant IS NOT NULL AS human
        FROM judged FULL JOIN skipped USING (query, item) ORDER BY queries, items
    """).fetchnumpy()
    return Supervision(**{name: np.asarray(column) for name, column in columns.items()})


def hold(db: DuckDBPyConnection, workspace: Workspace, catalog: Catalog) -> None:
    """Write the parts of the release that enforce what people said, and the list of what they cannot."""
    validated, out = workspace.stage("validate"), workspace.output("mine")
    for table in ("catalog", "label_origins"):
        read_parquet(db, validated / f"{table}.parquet").create_view(table)
    rows = db.execute(f"""
        SELECT key, query, item_id, catalog.file_row_number,
               CASE WHEN label = 0 THEN {WRONG} WHEN source = 'bad_case' THEN {MISSING} ELSE {RIGHT} END,
               origin
        FROM label_origins LEFT JOIN (SELECT item_id, file_row_number FROM catalog) AS catalog USING (item_id)
        ORDER BY label_origins.file_row_number
    """).fetchall()
    knowledge = Knowledge.load(validated / KNOWLEDGE_FILE)
    holding = Holding([Label(*row) for row in rows], knowledge.rules, catalog)
    for name, part in (
        (release.CORRECTIONS, holding.corrections()),
        (release.SYNONYMS, synonyms_of(knowledge)),
    ):
        if part:
            part.save(out / name)
    if holding.problems:
        path = out / PROBLEMS_FILE
        path.write_text("".join(f"{problem}\n" for problem in holding.problems), encoding="utf-8")
        log.warning(
            f"{len(holding.problems):,} labels or rules conflict or cannot hold: "
            f"see {path.relative_to(workspace.root)}"
        )


def run(workspace: Workspace, settings: Settings) -> None:
    prepared = workspace.stage("prepare")
    catalog = Catalog.load(prepared / release.CATALOG)
    with connect(workspace) as db:
        items = np.arange(len(catalog), dtype=np.int32)
        db.register("groups", pa.table({"item": items, "product": catalog.groups}))
        for through, wanted in ((Split.TRAIN, "NOT held_out"), (Split.TEST, "true")):
            for table in ("pages", "labels"):
                read_parquet(db, prepared / "evidence" / f"{table}.parquet").filter(wanted).create_view(table)
            clicks = Clicks.load(prepared / "clicks" / through.folder)
            db.register(
                "clicks", pa.table({"query": clicks.queries, "item": clicks.items, "weight": clicks.shoppers})
            )
            pairs = supervision(db, settings.mine)
            pairs.save(workspace.output("mine") / through.folder)
        log.info(
            f"{(~pairs.human).sum():,} most-skipped pairs; labels and rules make "
            f"{pairs.relevant.sum():,} relevant and {(pairs.human & ~pairs.relevant).sum():,} irrelevant"
        )
        hold(db, workspace, catalog)
