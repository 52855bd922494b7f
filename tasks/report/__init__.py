"""The morning report: one self-contained page for each run."""

from pathlib import Path

from clicktower.tasks.report.archive import LATEST, Archive, Record
from clicktower.tasks.report.findings import gather
from clicktower.tasks.report.night import Night, StageRun
from clicktower.tasks.report.page import render
from clicktower.workspace import Workspace

__all__ = ["LATEST", "Night", "StageRun", "write_report"]


def write_report(workspace: Workspace, night: Night) -> Path:
    """Write the run's page, also under the name LATEST, and return the path that is the run's own.

    A stage output that is missing or damaged leaves a gap in the page. A full disk raises OSError.
    """
    archive = Archive(workspace.reports)
    archive.make_room()
    findings = gather(workspace, night)
    record = Record.of(night, findings)
    return archive.add(record, render(night, findings, [*archive.before(record), record]))
