"""Finding a table's files and opening them as text."""

import codecs
import gzip
import io
import math
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import filterfalse
from pathlib import Path

import charset_normalizer

from clicktower.errors import InputError
from clicktower.settings import Data
from clicktower.tasks.validate.tables import Table

# Unicode reserves this code point for a program's own use, so it is never part of a shop's text.
UNDECODABLE = "\uffff"
codecs.register_error("clicktower", lambda error: (UNDECODABLE, getattr(error, "end", 0)))

ENCODINGS = ["utf_8", "utf_16", "utf_32", "gb18030", "cp1252"]
SAMPLE_BYTES = 8 << 20
# Hidden files, and what editors, file managers and Spark leave beside the data.
IGNORED = re.compile(
    r"\..*|~\$.*|#.*#|.*~|Thumbs\.db|desktop\.ini|__MACOSX"
    r"|_(SUCCESS|temporary|metadata|common_metadata|started_.*|committed_.*)"
)


@dataclass(frozen=True)
class File:
    path: Path
    name: str
    """For messages: relative to the workspace where the file is inside it."""

    @contextmanager
    def binary(self) -> Iterator[io.BufferedReader | gzip.GzipFile]:
        """The content, unpacked if gzipped."""
        try:
            with self.path.open("rb") as stream:
                yield gzip.GzipFile(fileobj=stream) if stream.peek(2)[:2] == b"\x1f\x8b" else stream
        except (OSError, EOFError, zlib.error, UnicodeError) as error:
            raise self.unreadable(error) from None

    @contextmanager
    def text(self, encoding: str) -> Iterator[io.TextIOWrapper]:
        """The content with every kind of line end as a newline."""
        with self.binary() as stream:
            yield io.TextIOWrapper(stream, encoding, errors="clicktower")

    def detect_encoding(self) -> str:
        with self.binary() as stream:
            sample = stream.read(SAMPLE_BYTES)
        if len(sample) == SAMPLE_BYTES:
            sample = sample.rpartition(b"\n")[0]
        # The library looks at a few short stretches, and plain ASCII ones tell it nothing.
        *lines, last = sample.split(b"\n")
        sample = b"\n".join([*filterfalse(bytes.isascii, lines), last])
        matches = charset_normalizer.from_bytes(
            sample, threshold=math.inf, cp_isolation=ENCODINGS, preemptive_behaviour=False
        )
        # The library ranks by how much a reading looks like prose, which short UTF-8 tables can lose.
        for match in sorted(matches, key=lambda match: match.encoding != "utf_8"):
            if match.encoding.startswith("utf") or match.chaos < 0.2:
                return match.encoding
        raise InputError(
            f"Cannot tell the encoding of {self.name}. Save it as UTF-8, or set data.encoding in params.yaml "
            "(such as utf-8, gb18030, big5 or cp1252); rows that do not fit it are then set aside."
        )

    def unreadable(self, error: Exception) -> InputError:
        return InputError(f"Cannot read {self.name}: {str(error).splitlines()[0]}")


def find_files(root: Path, table: Table, data: Data) -> list[File]:
    """The table's file, or the files anywhere under its folder in order of their paths."""
    setting = getattr(data, table.name)
    path = root / setting
    try:
        if not path.exists():
            advice = " Point it at an empty folder if there is no such table." * table.may_be_absent
            raise InputError(f"data.{table.name} is {setting!r}, but {path} does not exist.{advice}")
        paths = list(_walk(path, set())) if path.is_dir() else [path]
    except OSError as error:
        raise InputError(f"Cannot read data.{table.name}: {error}") from None
    names = (each.relative_to(root) if each.is_relative_to(root) else each for each in paths)
    return [
        File(each, os.fsencode(name).decode(errors="replace"))
        for each, name in zip(paths, names, strict=True)
    ]


def _walk(folder: Path, visited: set[Path]) -> Iterator[Path]:
    visited.add(folder.resolve())
    for path in sorted(folder.iterdir()):
        if IGNORED.fullmatch(path.name):
            continue
        if not path.is_dir():
            yield path
        elif path.resolve() not in visited:
            yield from _walk(path, visited)
