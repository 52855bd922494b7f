"""Finding a table's files and opening them as text."""

import codecs
import gzip
import io
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import chardet

from clicktower.errors import InputError
from clicktower.settings import Data
from clicktower.tasks.validate.tables import Table

# Unicode reserves this code point for a program's own use, so it is never part of a shop's text.
UNDECODABLE = "\uffff"
codecs.register_error("clicktower", lambda error: (UNDECODABLE, getattr(error, "end", 0)))

# Windows-1252 is left out: almost any bytes are valid in it, so it would claim mostly English GBK files.
ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-32", "gb18030", "big5"]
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
    remedy: str = "save it as UTF-8, or set data.encoding in params.yaml (such as utf-8, gb18030 or cp1252)"
    """For messages: what to do when its encoding is in doubt."""

    @contextmanager
    def binary(self) -> Iterator[io.BufferedReader | gzip.GzipFile]:
        """The content, unpacked if gzipped."""
        try:
            with self.path.open("rb") as stream:
                yield gzip.GzipFile(fileobj=stream) if stream.peek(2)[:2] == b"\x1f\x8b" else stream
        except (OSError, EOFError, zlib.error, UnicodeError) as error:
            raise self.unreadable(error) from None

    @contextmanager
    def text(self, encoding: str, strict: bool = False) -> Iterator[io.TextIOWrapper]:
        """The content with every kind of line end as a newline. Unless strict, bad bytes are UNDECODABLE."""
        with self.binary() as stream:
            try:
                yield io.TextIOWrapper(stream, encoding, errors="strict" if strict else "clicktower")
            except UnicodeDecodeError:
                raise self.unknown_encoding() from None

    def detect_encoding(self) -> str:
        # All of the file is read, since its first byte beyond ASCII may be anywhere.
        with self.binary() as stream:
            content = stream.read()
        encoding = chardet.detect(
            content,
            max_bytes=len(content) + 1,
            include_encodings=ENCODINGS,
            no_match_encoding="gb18030",
            compat_names=False,
        )["encoding"]
        if encoding is None:
            raise self.unknown_encoding()
        return encoding

    def unknown_encoding(self) -> InputError:
        return InputError(f"Cannot tell the encoding of {self.name}: {self.remedy}.")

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
