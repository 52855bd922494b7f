"""What the gate found and what became of the candidate, as reports read it from `Workspace.verdict`."""

from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from pydantic import TypeAdapter

# Set to 1, it publishes a candidate that the gate would refuse.
FORCE_VARIABLE = "CLICKTOWER_FORCE"


class Outcome(StrEnum):
    PUBLISHED = "published"
    ALREADY_LIVE = "already live"
    REFUSED = "refused"  # exit status 3
    FORCED = "forced"  # live, although a check failed
    PINNED = "pinned"  # held back by a rollback; exit status 3
    AWAITING_PROMOTION = "awaiting promotion"
    EXPERIMENT = "experiment"  # judged, but never published


class Status(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"


@dataclass(frozen=True)
class Check:
    name: str
    status: Status
    detail: str  # one sentence with the figures, without its full stop


@dataclass(frozen=True)
class Comparison:
    """The candidate and one baseline on the same searches. Each baseline may have other searches."""

    searches: int
    candidate: dict[str, float]  # such as {"ndcg@10": 0.61, "mrr@10": 0.55}
    baseline: dict[str, float]
    gain: float  # in nDCG@10
    standard_error: float


@dataclass(frozen=True)
class QueryChange:
    """One test query, with each side's mean nDCG@10 and first titles. Its text is the shop's: escape it."""

    query: str
    searches: int
    candidate_ndcg: float
    baseline_ndcg: float
    candidate_titles: list[str]
    baseline_titles: list[str]


@dataclass
class Findings:
    """A verdict's evidence, under the same names."""

    checks: list[Check] = field(default_factory=list)
    metrics: dict[str, Comparison] = field(default_factory=dict)
    changes_against: str | None = None
    won: list[QueryChange] = field(default_factory=list)
    lost: list[QueryChange] = field(default_factory=list)

    @property
    def failures(self) -> str:
        return "; ".join(check.detail for check in self.checks if check.status == Status.FAILED)

    @property
    def headline(self) -> str:
        """How it did beside BM25, and beside the live release if they were compared."""
        return "; ".join(
            check.detail for check in self.checks if check.name == "bm25" or check.name in self.metrics
        )


@dataclass(frozen=True)
class Verdict:
    """`publish` deletes the last one as it starts, so a stage that crashes leaves none."""

    candidate: str
    live_before: str | None
    live_after: str | None
    outcome: Outcome
    summary: str  # the outcome and its reasons, in a few sentences
    checks: list[Check]
    # By baseline, where one was compared: `bm25`, `live` and `trec`.
    metrics: dict[str, Comparison] = field(default_factory=dict)
    # The baseline of `won` and `lost`: `live`, or else `bm25`. The largest changes come first.
    changes_against: str | None = None
    won: list[QueryChange] = field(default_factory=list)
    lost: list[QueryChange] = field(default_factory=list)

    def save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{path.name}")
        draft.write_bytes(TypeAdapter(Verdict).dump_json(self, indent=2) + b"\n")
        draft.replace(path)

    @classmethod
    def load(cls, path: Path) -> "Verdict":
        return TypeAdapter(cls).validate_json(path.read_bytes())
