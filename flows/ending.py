"""Accounting for a night: its report and its alert, also for a run that was killed before it could."""

import shutil
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from uuid import UUID

from pydantic import TypeAdapter

from clicktower.errors import ClicktowerError
from clicktower.flows.alerts import send_alert
from clicktower.flows.processes import say
from clicktower.tasks.report import Night, StageRun, write_report
from clicktower.workspace import Workspace


def journal_file(workspace: Workspace) -> Path:
    return workspace.state / "running.json"


@dataclass
class Journal:
    """How far a run has come. It is on disk while the run lasts, so one that is left means a kill."""

    started: datetime
    stages: list[StageRun] = field(default_factory=list)
    at_work: str | None = None
    flow_run: UUID | None = None

    def begin(self, workspace: Workspace, work: str | None) -> None:
        self.at_work = work
        with suppress(OSError):
            draft = workspace.state / ".running.json"
            draft.write_bytes(TypeAdapter(Journal).dump_json(self))
            draft.replace(journal_file(workspace))


def alert(workspace: Workspace, subject: str, *parts: str) -> None:
    try:
        if send_alert(workspace, subject, *parts):
            say("An alert was sent.")
    except ClicktowerError as error:
        say(f"clicktower: {error}")
    except Exception as error:  # its text might quote the URL
        say(f"clicktower: The alert was not delivered ({type(error).__name__}).")


def announce(workspace: Workspace, night: Night, subject: str | None) -> None:
    """Write the report and, given a subject, send an alert. Neither can change how the night ended."""
    try:
        report = f"Report: {write_report(workspace, night)}"
    except Exception as error:
        report = f"The report could not be written ({type(error).__name__}: {error})."
    say(report)
    if subject:
        alert(workspace, subject, night.message, night.refresh, report)
    with suppress(OSError):
        journal_file(workspace).unlink()


def account_for_killed_run(workspace: Workspace) -> UUID | None:
    """If the last run never ended, clear up, announce it and name its flow run. The caller holds the lock."""
    try:
        journal = TypeAdapter(Journal).validate_json(journal_file(workspace).read_bytes())
    except (OSError, ValueError):
        return None
    for spill in workspace.state.glob("duckdb-*"):
        shutil.rmtree(spill, ignore_errors=True)
    stages = journal.stages
    if journal.at_work and all(stage.name != journal.at_work for stage in stages):
        stages.append(StageRun(journal.at_work, "failed", 0))
    during = f" during {journal.at_work}" if journal.at_work else ""
    message = f"The run of {journal.started:%Y-%m-%d %H:%M} was killed{during}, or the machine went down."
    say(f"clicktower: {message}")
    announce(workspace, Night(journal.started, 1, message, tuple(stages)), "killed")
    return journal.flow_run
