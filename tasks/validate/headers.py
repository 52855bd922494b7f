"""What the start of each file says: its format, its header and its separator."""

import csv
import json
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Literal

from clicktower.errors import InputError
from clicktower.settings import Data
from clicktower.tasks.validate.files import File, find_files
from clicktower.tasks.validate.tables import CATALOG, TABLES, Table, fold, listing

HEAD_LINES = 100
SEPARATORS = ",\t;|"
UNSUPPORTED = {
    b"PK\x03\x04": "an Excel workbook or a zip archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\xfd7zX": "compressed with xz",
}


@dataclass(frozen=True)
class Source:
    file: File
    format: Literal["delimited", "jsonl", "parquet", "empty"]
    names: tuple[str, ...] = ()
    encoding: str = "utf_8"
    separator: str = ","
    header: str = ""
    header_line: int = 0
    width: int = 0
    """Cells in a whole row."""


def check_inputs(root: Path, data: Data) -> None:
    """Raise InputError unless every path exists and every header holds the required columns."""
    for table in TABLES:
        find_sources(root, table, data)


def find_sources(root: Path, table: Table, data: Data) -> list[Source]:
    sources = [inspect(file, table, data) for file in find_files(root, table, data)]
    if table is CATALOG and not sources:
        raise InputError(f"data.catalog is {data.catalog!r}, but that folder holds no files.")
    for source in sources:
        if source.format != "empty":
            table.locate(source.names, data, source.file.name)
    # A JSON key may first appear on any line, so only the other formats show every name at the top.
    if any(source.names for source in sources) and all(source.format != "jsonl" for source in sources):
        check_named_columns(table, data, [name for source in sources for name in source.names])
    return sources


def check_named_columns(table: Table, data: Data, names: list[str]) -> None:
    """An optional column that params.yaml names must be in some file, or a typo would switch it off."""
    named = dict.fromkeys(table.mapping(data).values(), f"data.columns.{table.name}")
    if table is CATALOG:
        named |= dict.fromkeys(data.fields or (), "data.fields")
    found = set(map(fold, names))
    for name, setting in named.items():
        if fold(name) not in found:
            raise InputError(
                f"{setting} names the column {name!r}, which no {table.name} file has. "
                f"Columns found: {listing(list(dict.fromkeys(names)))}."
            )


def inspect(file: File, table: Table, data: Data) -> Source:
    with file.binary() as stream:
        magic = stream.read(4)
    if magic == b"PAR1":
        return _parquet(file)
    if magic in UNSUPPORTED:
        raise InputError(f"{file.name} is {UNSUPPORTED[magic]}. Save it as CSV, TSV, JSON Lines or Parquet.")
    encoding = data.encoding or file.detect_encoding()
    with file.text(encoding) as text:
        lines = [line.lstrip("\ufeff").rstrip("\n") for line in islice(text, HEAD_LINES)]
        start = "".join(lines).lstrip()
        if not start and not any(line.strip() for line in text):
            return Source(file, "empty")
    if start.startswith("{") or {".jsonl", ".ndjson", ".json"} & set(Path(file.name.lower()).suffixes):
        return _json_lines(file, encoding, lines)
    return _delimited(file, encoding, lines, table, data)


def _parquet(file: File) -> Source:
    import pyarrow
    import pyarrow.parquet

    try:
        with file.path.open("rb") as stream:
            return Source(file, "parquet", tuple(pyarrow.parquet.read_schema(stream).names))
    except (pyarrow.ArrowException, OSError) as error:
        raise file.unreadable(error) from None


def _json_lines(file: File, encoding: str, lines: list[str]) -> Source:
    names: dict[str, object] = {}
    for line in lines:
        with suppress(ValueError, RecursionError):
            if isinstance(row := json.loads(line), dict):
                names |= row
    if not names or re.match(r"\s*\[\s*\{", "".join(lines)):
        raise InputError(
            f"{file.name} is not JSON Lines: expected one whole object on each line, in no list."
        )
    return Source(file, "jsonl", tuple(names), encoding)


def _delimited(file: File, encoding: str, lines: list[str], table: Table, data: Data) -> Source:
    """The header is the first line with every required column, or failing that the nearest miss."""
    rows = {separator: [_cells(line, separator) for line in lines] for separator in SEPARATORS}

    def distance(choice: tuple[int, str]) -> tuple[int, bool, int, int]:
        index, separator = choice
        names = [name for name in rows[separator][index] if name]
        lacking = len(table.lacks(names, data))
        return lacking, lacking > 0 and len(names) < 2, index, -len(names)

    choices = [(index, separator) for index in range(len(lines)) for separator in SEPARATORS]
    index, separator = min(choices, key=distance)
    names = rows[separator][index]
    named = max((place + 1 for place, name in enumerate(names) if name), default=0)
    # Exports may end the header, the rows or both with a separator, so the rows have a say.
    widths = Counter({len(names): 0})
    widths.update(
        len(row)
        for row in rows[separator][index + 1 :]
        if any(row) and len(row) >= named and not any(row[len(names) :])
    )
    width = widths.most_common(1)[0][0]
    return Source(
        file, "delimited", tuple(names[:named]), encoding, separator, lines[index], index + 1, width
    )


def _cells(line: str, separator: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    except csv.Error:
        return []
