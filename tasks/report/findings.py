"""What a run found, read from its stages' outputs. What an earlier run left there is not read."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeVar

from pydantic import TypeAdapter

from clicktower.errors import ClicktowerError
from clicktower.registry import Registry
from clicktower.tasks.report.negatives import Negatives, read_negatives
from clicktower.tasks.report.night import Night
from clicktower.tasks.verdict import Outcome, Verdict
from clicktower.workspace import Workspace

T = TypeVar("T")
Tone = Literal["good", "warning", "bad"]

HEADLINES: dict[Outcome, tuple[str, Tone]] = {
    Outcome.PUBLISHED: ("Published", "good"),
    Outcome.ALREADY_LIVE: ("Up to date", "good"),
    Outcome.REFUSED: ("Refused by the gate", "warning"),
    Outcome.FORCED: ("Published by force", "warning"),
    Outcome.PINNED: ("Held back by the pin", "warning"),
    Outcome.AWAITING_PROMOTION: ("Awaiting promotion", "warning"),
    Outcome.EXPERIMENT: ("An experiment, not published", "good"),
}


@dataclass(frozen=True)
class Rows:
    read: int
    kept: int
    set_aside: dict[str, int]


@dataclass(frozen=True)
class Expectation:
    table: str
    counts: str
    observed: int
    at_least: int | None
    at_most: int | None
    setting: str | None
    success: bool


@dataclass(frozen=True)
class Unmet:
    expectation: str
    critical: bool


@dataclass(frozen=True)
class Day:
    day: str
    clicks: int
    failures: list[str]
    warnings: list[str]


@dataclass(frozen=True)
class Health:
    """The validate stage's report.json."""

    success: bool
    tables: dict[str, Rows]
    switched_off: list[str]
    expectations: list[Expectation]
    unmet: list[Unmet]
    days: list[Day]


@dataclass(frozen=True)
class Scores:
    """The evaluate stage's metrics.json."""

    test_searches: int
    blend: str
    hybrid: dict[str, float] = field(default_factory=dict)
    dense: dict[str, float] = field(default_factory=dict)
    bm25: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Findings:
    headline: str
    tone: Tone
    live: str | None
    verdict: Verdict | None
    health: Health | None
    scores: Scores | None
    negatives: Negatives | None


def _if_readable(read: Callable[[], T]) -> T | None:
    try:
        return read()
    except (OSError, EOFError, ValueError, LookupError, ClicktowerError):
        return None


def _output(night: Night, stage: str, path: Path, kind: type[T], up_to_date: bool = True) -> T | None:
    """A stage that failed may have written the file, or left an earlier night's: its time tells which."""

    def read() -> T | None:
        outcome = night.outcome(stage)
        vouched = up_to_date and outcome in ("done", "skipped")
        if outcome and (vouched or path.stat().st_mtime >= night.started.timestamp()):
            return TypeAdapter(kind).validate_json(path.read_bytes())
        return None

    return _if_readable(read)


def _headline(night: Night, verdict: Verdict | None) -> tuple[str, Tone]:
    if night.exit_status not in (0, 3):
        stage = next((run.name for run in night.stages if run.outcome == "failed"), None)
        # From 128 on, the status is that of a signal.
        what = "Cancelled" if night.exit_status >= 128 else "Failed"
        return f"{what} in {stage}" if stage else what, "bad"
    if verdict:
        return HEADLINES[verdict.outcome]
    return ("Not published", "warning") if night.exit_status else ("Done", "good")


def gather(workspace: Workspace, night: Night) -> Findings:
    # The verdict is no DVC output, so nothing but its time vouches for it.
    verdict = _output(night, "publish", workspace.verdict, Verdict, up_to_date=False)
    mined = night.outcome("mine") in ("done", "skipped")
    return Findings(
        *_headline(night, verdict),
        live=_if_readable(Registry(workspace.releases).live),
        verdict=verdict,
        health=_output(night, "validate", workspace.stage("validate") / "report.json", Health),
        scores=_output(night, "evaluate", workspace.metrics, Scores),
        negatives=_if_readable(lambda: read_negatives(workspace)) if mined else None,
    )
