"""The stage from start to end."""

import logging
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from clicktower.errors import InputError
from clicktower.settings import Settings
from clicktower.tasks.allocation import keep_freed_memory
from clicktower.tasks.cache import Cache
from clicktower.tasks.database import connect, spill_folder
from clicktower.tasks.knowledge import KNOWLEDGE_FILE
from clicktower.tasks.validate import report
from clicktower.tasks.validate.checks import checks_for, failing
from clicktower.tasks.validate.cutting import cut_log
from clicktower.tasks.validate.headers import Source, find_sources
from clicktower.tasks.validate.knowledge import read_knowledge
from clicktower.tasks.validate.labels import review_labels
from clicktower.tasks.validate.log import Log
from clicktower.tasks.validate.ordering import write_log
from clicktower.tasks.validate.review import Review, review_log
from clicktower.tasks.validate.shapes import reshape
from clicktower.tasks.validate.sift import Tally, sift, write
from clicktower.tasks.validate.sql import Database, literal
from clicktower.tasks.validate.suite import Judge
from clicktower.tasks.validate.tables import CLICKS, LABELS, TABLES
from clicktower.workspace import Workspace

log = logging.getLogger(__name__)


def run(workspace: Workspace, settings: Settings) -> None:
    outcome, problem = validate(workspace, settings, workspace.output("validate"))
    for level, message in report.remarks(outcome):
        log.log(level, message)
    if problem:
        raise InputError(problem)


def _check_log(
    db: Database, cache: Cache, sources: list[Source], settings: Settings, judge: Judge, path: Path
) -> tuple[Tally, Review]:
    """As `sift` and `write` do for the other tables, but from disk to disk."""
    parts, columns = cut_log(db, cache, sources, settings.data)
    parts = reshape(db, parts, columns, settings.data, spill_folder(db))
    items = db.sql("FROM items ORDER BY item_id").to_arrow_table()[0].combine_chunks()
    rows = Log(db, parts, [source.file.name for source in sources], items, settings.data, spill_folder(db))
    review = review_log(rows, settings, judge)
    rows.record_rejects()
    clicks, set_aside = write_log(rows, path), rows.tally()
    db.unregister("sifted")
    kept = len(rows.reasons) - sum(set_aside.values())
    return Tally(CLICKS, kept, set_aside, tuple(sorted(rows.faults)), rows.present, clicks), review


def validate(workspace: Workspace, settings: Settings, folder: Path) -> tuple[report.Report, str | None]:
    """Write the outputs to `folder` whatever the verdict. Returns the report and, if it fails, why."""
    # Each block of a file would otherwise get fresh pages from the system, which is slow.
    keep_freed_memory()
    pa.set_memory_pool(pa.system_memory_pool())
    judge, review, cache = Judge(), Review(), Cache(workspace)
    sources = {table: find_sources(workspace.root, table, settings.data) for table in TABLES}
    read_knowledge(workspace.root, settings.data).save(folder / KNOWLEDGE_FILE)
    tallies, findings = [], []
    with connect(workspace) as db:
        for table in TABLES:
            path = folder / f"{table.name}.parquet"
            if table is CLICKS:
                tally, review = _check_log(db, cache, sources[table], settings, judge, path)
            else:
                sifted = sift(db, table, sources[table], settings.data)
                if table is LABELS:
                    review_labels(db, sources[table], folder / "label_origins.parquet")
                tally = write(db, sifted, path)
            tallies.append(tally)
            log.info(report.describe(tally))
            if own := getattr(settings.validate.expectations, table.name):
                findings += judge(table.name, pq.ParquetFile(path).read().to_pandas(), own, list_rows=False)
        cache.prune()
        rejected = folder / "rejected.parquet"
        db.execute(f"COPY rejected TO {literal(rejected)}")

        checks = [
            check for tally in tallies for check in checks_for(tally, review.verdicts, settings.validate)
        ]
        outcome = report.Report(tallies, checks, failing(checks, judge), review, findings + review.findings)
        report.write_report(folder / "report.json", outcome)
        if outcome.success:
            return outcome, None
        return outcome, report.explain(db, outcome, rejected.relative_to(workspace.root))
