"""The releases of a workspace, and which of them is live."""

import json
import os
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from clicktower.errors import ReleaseError


def flush(path: Path) -> None:
    """Wait until a file, or a folder's list of names, is on the disk."""
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


Entry = dict[str, Any]


@dataclass
class State:
    """What `live.json` holds.

    A model is named by the release that trained it. A refresh makes a new release of the same model.
    """

    live: str | None = None
    before: str | None = None  # the release that was live before it
    pinned: str | None = None  # a model, which nights may refresh but not replace
    waiting: str | None = None  # a release that awaits promotion
    # Newest first. Each has `id`, `model` and `published_at`, which is None until it first goes live.
    releases: list[Entry] = field(default_factory=list)

    def entry(self, release: str | None) -> Entry | None:
        return next((entry for entry in self.releases if entry["id"] == release), None)

    @property
    def model(self) -> str | None:
        """The live release's."""
        return entry["model"] if (entry := self.entry(self.live)) else self.live

    def add(self, release: str, record: Entry) -> Entry:
        """Put a release first in the list, with these details over any that it had."""
        entry = (self.entry(release) or {"id": release, "model": release, "published_at": None}) | record
        self.releases = [entry, *(other for other in self.releases if other["id"] != release)]
        return entry

    def switch(self, release: str, record: Entry) -> None:
        """Make a release live, and note which model it took over from."""
        model = self.model
        entry = self.add(release, record | {"published_at": datetime.now(UTC).isoformat(timespec="seconds")})
        if entry["model"] != model:
            entry["replaced"] = model
        self.point_at(release)

    def point_at(self, release: str) -> None:
        if release != self.live:
            self.live, self.before = release, self.live


@dataclass(frozen=True)
class Registry:
    """`releases/ID/` for each release, and `releases/live.json`, which is only ever replaced whole."""

    folder: Path

    @property
    def _pointer(self) -> Path:
        return self.folder / "live.json"

    def read(self) -> State:
        try:
            found = json.loads(self._pointer.read_bytes())
            entries = [{"model": entry["id"], **entry} for entry in found["releases"]]
            return State(
                found["live"], found.get("before"), found.get("pinned"), found.get("waiting"), entries
            )
        except FileNotFoundError:
            return State()
        except (ValueError, KeyError, TypeError):
            raise ReleaseError(f"{self._pointer} is damaged. Delete it and run `clicktower run`.") from None

    def write(self, state: State) -> None:
        """In one step. The caller keeps other writers out."""
        draft = self.folder / ".live.json"
        draft.write_text(json.dumps(asdict(state), indent=2) + "\n")
        flush(draft)
        draft.replace(self._pointer)
        flush(self.folder)

    def live(self) -> str | None:
        return self.read().live

    def releases(self) -> list[Entry]:
        """Those still on disk, newest first."""
        state = self.read()
        return [
            {
                "id": entry["id"],
                "live": entry["id"] == state.live,
                "pinned": entry["model"] == state.pinned,
                "waiting": entry["id"] == state.waiting,
                **entry,
            }
            for entry in state.releases
            if (self.folder / entry["id"]).is_dir()
        ]

    def switch(self, release: str, record: Entry) -> None:
        """Make a release live in one step. The caller keeps other writers out."""
        state = self.read()
        state.switch(release, record)
        self.write(state)
