"""The releases of a workspace, and which of them is live."""

import json
import os
from dataclasses import dataclass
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


@dataclass(frozen=True)
class Registry:
    """`releases/ID/` for each release, and `releases/live.json`, which is only ever replaced whole."""

    folder: Path

    @property
    def _pointer(self) -> Path:
        return self.folder / "live.json"

    def _read(self) -> dict[str, Any]:
        try:
            state = json.loads(self._pointer.read_bytes())
            return {"live": state["live"], "releases": list(state["releases"])}
        except FileNotFoundError:
            return {"live": None, "releases": []}
        except (ValueError, KeyError, TypeError):
            raise ReleaseError(f"{self._pointer} is damaged. Delete it and run `clicktower run`.") from None

    def live(self) -> str | None:
        return self._read()["live"]

    def releases(self) -> list[dict[str, Any]]:
        """Those still on disk, the last published first."""
        state = self._read()
        present = (entry for entry in state["releases"] if (self.folder / entry["id"]).is_dir())
        return [{"id": entry["id"], "live": entry["id"] == state["live"], **entry} for entry in present]

    def switch(self, release: str, record: dict[str, Any]) -> None:
        """Make a release live in one step. The caller keeps other writers out."""
        entry = {"id": release, "published_at": datetime.now(UTC).isoformat(timespec="seconds"), **record}
        others = [other for other in self._read()["releases"] if other["id"] != release]
        draft = self.folder / ".live.json"
        draft.write_text(json.dumps({"live": release, "releases": [entry, *others]}, indent=2) + "\n")
        flush(draft)
        draft.replace(self._pointer)
        flush(self.folder)
