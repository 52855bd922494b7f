"""The stage from start to end."""

import logging
from concurrent.futures import ThreadPoolExecutor

from clicktower.errors import InputError
from clicktower.settings import Settings
from clicktower.tasks.database import connect
from clicktower.tasks.validate import report, suite
from clicktower.tasks.validate.headers import find_sources
from clicktower.tasks.validate.sift import sift
from clicktower.tasks.validate.sql import literal
from clicktower.tasks.validate.tables import TABLES
from clicktower.workspace import Workspace

log = logging.getLogger(__name__)


def validate(workspace: Workspace, settings: Settings) -> None:
    sources = {table: find_sources(workspace.root, table, settings.data) for table in TABLES}
    folder = workspace.output("validate")
    rejected = folder / "rejected.parquet"
    with ThreadPoolExecutor(1) as pool, connect(workspace) as db:
        gx = pool.submit(suite.import_great_expectations)
        tallies = []
        for table in TABLES:
            tallies.append(sift(db, table, sources[table], settings.data, folder / f"{table.name}.parquet"))
            log.info(report.describe(tallies[-1]))
        if features := report.switched_off(*tallies):
            log.info("Switched off: %s", "; ".join(features))
        db.execute(f"COPY rejected TO {literal(rejected)}")

        checks = [check for tally in tallies for check in suite.checks_for(tally, settings.validate)]
        passed = suite.judge(gx.result(), checks)
        report.write_report(folder / "report.json", tallies, checks, passed)
        if failed := [check for check, success in zip(checks, passed, strict=True) if not success]:
            raise InputError(report.explain(db, failed, rejected.relative_to(workspace.root)))
