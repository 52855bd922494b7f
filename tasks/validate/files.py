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
from typing import Any

import chardet

from clicktower.errors import InputError
from clicktower.settings import Data
from clicktower.tasks.validate.limits import FREE_EXPANSION_BYTES, MAX_EXPANSION, MAX_LINE_CHARACTERS
from clicktower.tasks.validate.tables import LABELS, Table
from clicktower.workspace import Workspace

# Unicode reserves this code point for a program's own use, so it is never part of a shop's text.
UNDECODABLE = "\uffff"
codecs.register_error("clicktower", lambda error: (UNDECODABLE, getattr(error, "end", 0)))

# Not Windows-1252: nearly any bytes fit it, so it would win over damaged UTF-8 and over GBK among English.
ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "gb18030", "big5"]
DETECTED_BYTES = 1 << 20
# UTF-8 with a damaged byte may be valid GBK or Big5. It then scores lower than one real word does.
LEAST_CONFIDENCE = 0.03
BLOCK_BYTES = 1 << 20
# What `label` writes. Its name sorts after the review sheets, so that it outranks them.
VERDICTS_FILE = "verdicts.jsonl"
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
    title: str = ""
    """Of a workbook's sheet."""
    workspace: Workspace | None = None
    """Whose cache may keep what is made of it."""

    def open(self) -> io.BufferedReader:
        return self.path.open("rb")

    @contextmanager
    def binary(self) -> Iterator[io.BufferedReader]:
        """The content, unpacked if gzipped."""
        try:
            with self.open() as stream:
                gzipped = stream.peek(2)[:2] == b"\x1f\x8b"
                yield io.BufferedReader(_Unpacked(self, stream), 1 << 16) if gzipped else stream
        except (OSError, EOFError, zlib.error, UnicodeError) as error:
            raise self.unreadable(error) from None

    def blocks(self, encoding: str, strict: bool = False, size: int | None = None) -> Iterator[str]:
        """Whole lines, each ended by a newline. Unless strict, bad bytes are UNDECODABLE."""
        with self.binary() as stream:
            text = io.TextIOWrapper(stream, encoding, errors="strict" if strict else "clicktower")
            try:
                while block := text.read(size or BLOCK_BYTES):
                    block += text.readline(MAX_LINE_CHARACTERS + 1)
                    if len(block.removesuffix("\n").rpartition("\n")[2]) > MAX_LINE_CHARACTERS:
                        raise InputError(
                            f"{self.name} has a line past the limit of {MAX_LINE_CHARACTERS:,} characters."
                        )
                    # Files that were joined end to end have a byte-order mark at each seam.
                    yield block.replace("\ufeff", "") + "\n" * (block[-1] != "\n")
            except UnicodeError:
                raise self.unknown_encoding() from None

    def encoding(self, given: str | None) -> str:
        if given:
            return given
        with self.binary() as stream:
            # One byte more, by which chardet knows that the file goes on and may be cut inside a character.
            start = stream.read(DETECTED_BYTES + 1)
        found = chardet.detect(
            start,
            max_bytes=DETECTED_BYTES,
            include_encodings=ENCODINGS,
            no_match_encoding=None,
            compat_names=False,
        )
        if found["encoding"] is None or found["confidence"] < LEAST_CONFIDENCE:
            raise self.unknown_encoding()
        return found["encoding"].replace("ascii", "utf-8")

    def check_expansion(self, unpacked_bytes: int, packed_bytes: int | None = None) -> None:
        packed_bytes = packed_bytes or self.path.stat().st_size
        if unpacked_bytes > max(FREE_EXPANSION_BYTES, MAX_EXPANSION * packed_bytes):
            raise InputError(
                f"{self.name} unpacks to more than the limit of {MAX_EXPANSION} times its size. "
                "If it really holds the shop's data, give it as uncompressed text."
            )

    def unknown_encoding(self) -> InputError:
        return InputError(f"Cannot tell the encoding of {self.name}: {self.remedy}.")

    def unreadable(self, error: Exception) -> InputError:
        return InputError(f"Cannot read {self.name}: {printable(str(error).splitlines()[0])}")


class _Verdicts(File):
    def encoding(self, given: str | None) -> str:
        return "utf-8"


class _Unpacked(io.RawIOBase):
    """A gzip stream that stops at the limit of expansion."""

    def __init__(self, file: File, packed: io.BufferedReader) -> None:
        self.file, self.packed, self.content = file, packed, gzip.GzipFile(fileobj=packed)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self.file.check_expansion(self.content.tell(), self.packed.tell())
        return self.content.readinto(buffer)


def printable(text: str) -> str:
    """A name for a message, with nothing in it that a terminal would obey."""
    return "".join(each if each.isprintable() or each == "\u3000" else ascii(each)[1:-1] for each in text)


def find_files(root: Path, table: Table, data: Data) -> list[File]:
    """The table's file, or the files under its folder in order of their paths; after labels, our own."""
    advice = " Point it at an empty folder if there is no such table." * table.may_be_absent
    files = _named_files(root, table.name, data, advice)
    if table is LABELS and (folder := Workspace(root).corrections).is_dir():
        ours = {path: (_Verdicts if path.name == VERDICTS_FILE else File) for path in _walk(folder, set())}
        files = [file for file in files if file.path not in ours]
        files += [kind(path, _name(root, path), workspace=Workspace(root)) for path, kind in ours.items()]
    return files


def optional_files(root: Path, setting: str, data: Data) -> list[File]:
    return (
        _named_files(root, setting, data, " Set it to null if there is none.")
        if getattr(data, setting)
        else []
    )


def _named_files(root: Path, setting: str, data: Data, advice: str) -> list[File]:
    path = root / getattr(data, setting)
    try:
        if not path.exists():
            raise InputError(
                f"data.{setting} is {getattr(data, setting)!r}, but {path} does not exist.{advice}"
            )
        paths = list(_walk(path, set())) if path.is_dir() else [path]
    except OSError as error:
        raise InputError(f"Cannot read data.{setting}: {error}") from None
    return [File(each, _name(root, each), workspace=Workspace(root)) for each in paths]


def _name(root: Path, path: Path) -> str:
    shown = path.relative_to(root) if path.is_relative_to(root) else path
    return printable(os.fsencode(shown).decode(errors="replace"))


def _walk(folder: Path, visited: set[Path]) -> Iterator[Path]:
    visited.add(folder.resolve())
    for path in sorted(folder.iterdir()):
        if IGNORED.fullmatch(path.name):
            continue
        if not path.is_dir():
            yield path
        elif path.resolve() not in visited:
            yield from _walk(path, visited)
