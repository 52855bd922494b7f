"""What one night keeps for the next. It is keyed by content, so deleting any of it changes no result."""

import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import xxhash

from clicktower.tasks.hashing import checksum, fingerprint
from clicktower.workspace import Workspace

# A file's times tick this coarsely on some disks, so a newer file may change again without showing it.
SETTLED_S = 2
# Another command may still be reading an entry that was used this lately.
SPARED_S = 3600
ABANDONED_S = 86_400
SIZES_FILE = "sizes.json"

_code = cache(fingerprint)


class Cache:
    def __init__(self, workspace: Workspace) -> None:
        self.folder = workspace.state / "cache"
        self.opened = time.time()

    def key(self, task: str, *inputs: object) -> str:
        """The name for what the code of that module of `tasks` makes of the inputs."""
        return xxhash.xxh3_128_hexdigest(ascii((_code(task), inputs)).encode())

    def find(self, key: str) -> Path | None:
        """The entry's folder, if it is there and whole."""
        entry = self.folder / key
        try:
            if json.loads((entry / SIZES_FILE).read_bytes()) == _sizes(entry):
                os.utime(entry)
                return entry
        except (OSError, ValueError):
            pass
        return None

    @contextmanager
    def adding(self, key: str) -> Iterator[Path]:
        """An empty folder, which becomes the entry in one step when the block ends well."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="draft-", dir=self.folder) as name:
            (draft := Path(name, key)).mkdir()
            yield draft
            (draft / SIZES_FILE).write_text(json.dumps(_sizes(draft)))
            if not self.find(key):
                shutil.rmtree(self.folder / key, ignore_errors=True)
                with suppress(OSError):  # another command was quicker
                    draft.rename(self.folder / key)

    def checksum(self, path: Path) -> str:
        """A file's hash. It is read again only if its size, inode or times have changed."""
        stat = path.stat()
        stamp = (stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
        if time.time() - stat.st_ctime < SETTLED_S:
            return checksum(path)
        key = self.key("cache", path, stamp)
        if entry := self.find(key):
            return (entry / "checksum").read_text()
        digest = checksum(path)
        with self.adding(key) as draft:
            (draft / "checksum").write_text(digest)
        return digest

    def prune(self) -> None:
        """Delete what has not been used since shortly before the cache was opened."""
        # A stage that was killed leaves what it had spilled, which may be gigabytes.
        spills = [(folder, ABANDONED_S) for folder in self.folder.parent.glob("duckdb-*")]
        for folder, age_s in [*((entry, SPARED_S) for entry in self.folder.glob("*")), *spills]:
            with suppress(OSError):
                if folder.stat().st_mtime < self.opened - age_s:
                    shutil.rmtree(folder)


def _sizes(folder: Path) -> dict[str, int]:
    return {path.name: path.stat().st_size for path in folder.iterdir() if path.name != SIZES_FILE}
