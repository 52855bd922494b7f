"""What the flow knows of a run when it ends."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

Outcome = Literal["done", "skipped", "failed"]


@dataclass(frozen=True)
class StageRun:
    name: str
    outcome: Outcome
    """`skipped` means up to date. A stage that was refused or cancelled has `failed`."""
    seconds: float


@dataclass(frozen=True)
class Night:
    started: datetime
    """With the time zone that the report should show."""
    exit_status: int
    message: str = ""
    """How the run ended, as the terminal and the alert have it."""
    stages: tuple[StageRun, ...] = ()
    """In running order, without those that the run did not reach."""
    refresh: str = ""
    """A sentence on what the catalog refresh did or why it could not; empty if none was tried."""

    def outcome(self, stage: str) -> Outcome | None:
        return next((run.outcome for run in self.stages if run.name == stage), None)
