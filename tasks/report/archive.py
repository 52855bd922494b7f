"""The reports folder: a page and a few figures for each of the latest runs."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC
from pathlib import Path

from pydantic import AwareDatetime, TypeAdapter

from clicktower.tasks.report.findings import Findings, Tone
from clicktower.tasks.report.night import Night

LATEST = "latest.html"
KEPT = 60
_STAMP = "%Y-%m-%dT%H%M%SZ"
_ANY_STAMP = "DDDD-DD-DDTDDDDDDZ".replace("D", "[0-9]")


@dataclass(frozen=True)
class Record:
    """One run's points on the trends. A figure that the run did not itself measure is None."""

    started: AwareDatetime
    headline: str
    tone: Tone
    minutes: float
    items: int | None = None
    clicks: int | None = None
    hybrid: float | None = None  # nDCG@10
    bm25: float | None = None

    @classmethod
    def of(cls, night: Night, found: Findings) -> "Record":
        health = found.health if night.outcome("validate") != "skipped" else None
        scores = found.scores if night.outcome("evaluate") != "skipped" else None
        kept = {name: rows.kept for name, rows in health.tables.items()} if health else {}
        return cls(
            night.started if night.started.tzinfo else night.started.astimezone(),
            found.headline,
            found.tone,
            round(sum(run.seconds for run in night.stages) / 60, 2),
            kept.get("catalog"),
            kept.get("clicks"),
            scores.hybrid.get("ndcg@10") if scores else None,
            scores.bm25.get("ndcg@10") if scores else None,
        )

    @property
    def name(self) -> str:
        return self.started.astimezone(UTC).strftime(_STAMP)


_RECORD = TypeAdapter(Record)


@dataclass(frozen=True)
class Archive:
    folder: Path

    def _named(self, suffix: str) -> list[Path]:
        """Our own files, the oldest first."""
        return sorted(self.folder.glob(_ANY_STAMP + suffix))

    def make_room(self) -> None:
        """LATEST goes too: if tonight's page cannot be written, an earlier one must not pass for it."""
        self.folder.mkdir(exist_ok=True)
        for path in (*self._named(".html")[: 1 - KEPT], *self._named(".json")[: 1 - KEPT]):
            path.unlink(missing_ok=True)
        (self.folder / LATEST).unlink(missing_ok=True)

    def before(self, record: Record) -> list[Record]:
        records = []
        for path in self._named(".json"):
            with suppress(OSError, ValueError):
                if path.stem < record.name:
                    records.append(_RECORD.validate_json(path.read_bytes()))
        return records

    def add(self, record: Record, page: str) -> Path:
        path, draft = self.folder / f"{record.name}.html", self.folder / ".draft"
        content = page.encode(errors="replace")  # a file name in a message may hold stray bytes
        files = {
            path: content,
            self.folder / LATEST: content,
            path.with_suffix(".json"): _RECORD.dump_json(record),
        }
        for target, written in files.items():
            draft.write_bytes(written)
            draft.replace(target)
        return path
