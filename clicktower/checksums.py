"""Remembering the checksums of big files, so that opening a release need not read gigabytes each time.

An entry holds while its file keeps its inode, size and times; no program can set the change time back. So any
write or replacement is noticed at once, and a fault of the disk itself when the entry expires.
"""

import time
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from clicktower.release import checksum

MIN_BYTES = 2**25
LIFE_SECONDS = 24 * 3600
# Some file systems keep times to two seconds, so a younger file could change again and look the same.
SETTLE_SECONDS = 2


def stamp(path: Path) -> tuple[int, ...]:
    """Changes whenever the file does. Empty where there is no file."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return ()
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def remembered_checksum(path: Path) -> str:
    status, now = path.stat(), time.time()
    if status.st_size < MIN_BYTES or now - max(status.st_ctime, status.st_mtime) < SETTLE_SECONDS:
        return checksum(path)
    cache = user_cache_path("clicktower") / "checksums"
    entry = cache / "-".join(map(str, stamp(path)))
    with suppress(OSError):
        if now - entry.stat().st_mtime < LIFE_SECONDS and (known := entry.read_text()).endswith("\n"):
            return known.strip()
    found = checksum(path)
    with suppress(OSError):  # without a cache, opening is only slower
        cache.mkdir(parents=True, exist_ok=True)
        entry.write_text(found + "\n")
        for other in cache.iterdir():
            if now - other.stat().st_mtime >= LIFE_SECONDS:
                other.unlink()
    return found
