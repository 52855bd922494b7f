"""The catalog and the labels, validated as a night would, but without reading the click log."""

import logging
import shutil
from pathlib import Path

import pyarrow.parquet as pq

from clicktower.errors import InputError
from clicktower.registry import Registry
from clicktower.settings import Settings
from clicktower.tasks.database import connect
from clicktower.tasks.knowledge import KNOWLEDGE_FILE
from clicktower.tasks.validate import report
from clicktower.tasks.validate.checks import Check, checks_for, failing
from clicktower.tasks.validate.headers import find_sources
from clicktower.tasks.validate.knowledge import read_knowledge
from clicktower.tasks.validate.labels import review_labels
from clicktower.tasks.validate.review import Review
from clicktower.tasks.validate.sift import sift, write
from clicktower.tasks.validate.sql import Database, literal
from clicktower.tasks.validate.suite import Judge
from clicktower.tasks.validate.tables import CATALOG, LABELS, Table
from clicktower.workspace import Workspace

log = logging.getLogger(__name__)

ORIGINS_FILE = "label_origins.parquet"


def _within_bounds(check: Check) -> bool:
    return (check.at_least or 0) <= check.observed and (
        check.at_most is None or check.observed <= check.at_most
    )


def _validate(db: Database, workspace: Workspace, table: Table, settings: Settings, out: Path) -> None:
    sources, path = find_sources(workspace.root, table, settings.data), out / f"{table.name}.parquet"
    sifted = sift(db, table, sources, settings.data)
    if table is LABELS:
        review_labels(db, sources, out / ORIGINS_FILE)
    tally = write(db, sifted, path)
    log.info(report.describe(tally))
    own = getattr(settings.validate.expectations, table.name)
    checks = checks_for(tally, [], settings.validate)
    # Great Expectations takes longer to import than a small refresh takes, so it judges only what needs it.
    if not own and all(map(_within_bounds, checks)):
        return
    judge = Judge()
    findings = judge(table.name, pq.ParquetFile(path).read().to_pandas(), own, list_rows=False) if own else []
    outcome = report.Report([tally], checks, failing(checks, judge) if checks else [], Review(), findings)
    if not outcome.success:
        rejected = workspace.state / "refresh-rejected.parquet"
        db.execute(f"COPY rejected TO {literal(rejected)}")
        raise InputError(report.explain(db, outcome, rejected.relative_to(workspace.root)))


def _fall_back(workspace: Workspace, error: InputError, out: Path, *names: str) -> None:
    """A mistake in the labels or rules must not keep delisted items on sale."""
    kept = (
        workspace.retained / entry["id"] / "validate" for entry in Registry(workspace.releases).releases()
    )
    folder = next((folder for folder in kept if all((folder / name).is_file() for name in names)), None)
    if folder is None:
        raise error
    log.warning(f"{error}\nThe last ones that were published stay in force.")
    for name in names:
        shutil.copyfile(folder / name, out / name)


def read_inputs(workspace: Workspace, settings: Settings, out: Path) -> None:
    """Write these tables to `out` under the validate stage's names. A bad catalog raises InputError."""
    with connect(workspace) as db:
        _validate(db, workspace, CATALOG, settings, out)
        try:
            _validate(db, workspace, LABELS, settings, out)
        except InputError as error:
            _fall_back(workspace, error, out, "labels.parquet", ORIGINS_FILE)
    try:
        read_knowledge(workspace.root, settings.data).save(out / KNOWLEDGE_FILE)
    except InputError as error:
        _fall_back(workspace, error, out, KNOWLEDGE_FILE)
