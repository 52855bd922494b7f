"""The block list: items that no search returns, whichever release is live."""

import json
import logging
import time
from collections.abc import Iterable
from pathlib import Path

from clicktower.checksums import stamp
from clicktower.errors import InputError
from clicktower.registry import flush

log = logging.getLogger(__name__)

BLOCKED_FILE = "blocked.txt"
CHECK_SECONDS = 1.0


def read_blocked(releases: Path) -> list[str]:
    """The ids in the file, one a line."""
    path = releases / BLOCKED_FILE
    try:
        content = path.read_bytes()
        text = content.decode(json.detect_encoding(content))
    except FileNotFoundError:
        return []
    except UnicodeDecodeError:
        raise InputError(
            f"{path} is not UTF-8 or UTF-16 text. Save it as UTF-8, one item id a line."
        ) from None
    return list(dict.fromkeys(filter(None, map(str.strip, text.splitlines()))))


def change_blocked(releases: Path, add: Iterable[str] = (), remove: Iterable[str] = ()) -> None:
    """The file is replaced whole, so a reader never meets half of it."""
    from filelock import FileLock

    added, removed = [item_id.strip() for item_id in add], set(map(str.strip, remove))
    for item_id in added:
        if len(item_id.splitlines()) != 1 or item_id.encode(errors="ignore").decode() != item_id:
            raise InputError(f"{item_id!r} is no item id: expected one line of text.")
    releases.mkdir(exist_ok=True)
    with FileLock(releases / ".blocked.lock"):
        ids = dict.fromkeys([*read_blocked(releases), *added])
        draft = releases / f".{BLOCKED_FILE}"
        draft.write_text("".join(f"{item_id}\n" for item_id in ids if item_id not in removed), "utf-8")
        flush(draft)
        draft.replace(releases / BLOCKED_FILE)
        flush(releases)


class BlockList:
    """Follows the file. If it becomes unreadable, the ids last read stay blocked and `problem` says why."""

    def __init__(self, releases: Path) -> None:
        self._releases, self._due = releases, time.monotonic() + CHECK_SECONDS
        self._stamp: tuple[int, ...] | None = stamp(releases / BLOCKED_FILE)
        self._ids = frozenset(read_blocked(releases))
        self.problem: str | None = None

    def _read_if_changed(self) -> None:
        if (current := stamp(self._releases / BLOCKED_FILE)) == self._stamp:
            return
        ids = frozenset(read_blocked(self._releases))
        # `cp` empties a file before it fills it, so ids leave only once the file has lain still.
        if current and abs(time.time() - current[-1] / 1e9) < CHECK_SECONDS:
            self._ids, self._stamp = self._ids | ids, None
        else:
            self._ids, self._stamp = ids, current

    def ids(self) -> frozenset[str]:
        if (now := time.monotonic()) >= self._due:
            self._due = now + CHECK_SECONDS
            try:
                self._read_if_changed()
                self.problem = None
            except (InputError, OSError) as error:
                if self.problem != str(error):
                    log.error(f"The earlier block list still holds. {error}")
                self.problem = str(error)
        return self._ids
