"""The stage from start to end."""

import logging
from pathlib import Path

import pyarrow.parquet as pq

from clicktower.errors import InputError
from clicktower.settings import Settings
from clicktower.tasks.database import connect
from clicktower.tasks.knowledge import KNOWLEDGE_FILE
from clicktower.tasks.validate import report
from clicktower.tasks.validate.checks import checks_for, failing
from clicktower.tasks.validate.headers import find_sources
from clicktower.tasks.validate.knowledge import read_knowledge
from clicktower.tasks.validate.labels import review_labels
from clicktower.tasks.validate.review import Review, review_log
from clicktower.tasks.validate.sift import sift, write
from clicktower.tasks.validate.sql import literal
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


def validate(workspace: Workspace, settings: Settings, folder: Path) -> tuple[report.Report, str | None]:
    """Write the outputs to `folder` whatever the verdict. Returns the report and, if it fails, why."""
    sources = {table: find_sources(workspace.root, table, settings.data) for table in TABLES}
    read_knowledge(workspace.root, settings.data).save(folder / KNOWLEDGE_FILE)
    judge, review = Judge(), Review()
    tallies, findings = [], []
    with connect(workspace) as db:
        for table in TABLES:
            path = folder / f"{table.name}.parquet"
            sifted = sift(db, table, sources[table], settings.data)
            if table is CLICKS:
                review = review_log(db, sifted, settings, judge)
            if table is LABELS:
                review_labels(db, sources[table], folder / "label_origins.parquet")
            tallies.append(write(db, sifted, path))
            log.info(report.describe(tallies[-1]))
            if own := getattr(settings.validate.expectations, table.name):
                findings += judge(table.name, pq.ParquetFile(path).read().to_pandas(), own, list_rows=False)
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
