"""What the start of each file says: its format, its header and its separator."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from clicktower.errors import InputError
from clicktower.settings import Data
from clicktower.tasks.validate.files import File, find_files
from clicktower.tasks.validate.tables import CATALOG, TABLES, Table, fold, listing
from clicktower.tasks.validate.workbook import read_sheets

if TYPE_CHECKING:
    from pyarrow.parquet import ParquetFile

HEAD_LINES = 100
WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
# What a dump of an Elasticsearch or OpenSearch index wraps each row in.
ENVELOPE = "_source"
SEPARATORS = ",\t;|"
UNSUPPORTED = {
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\xfd7zX": "compressed with xz",
}


@dataclass(frozen=True)
class Source:
    file: File
    format: Literal["delimited", "jsonl", "parquet", "empty"]
    names: tuple[str, ...] = ()
    encoding: str = "utf-8"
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
    sources = [source for file in find_files(root, table, data) for source in inspect(file, table, data)]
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


def inspect(file: File, table: Table, data: Data) -> list[Source]:
    """One source, or for a workbook one for each sheet that holds the table."""
    with file.binary() as stream:
        magic = stream.read(4)
    if magic == b"PAR1":
        with open_parquet(file) as parquet:
            return [Source(file, "parquet", tuple(parquet.schema_arrow.names))]
    if magic in WORKBOOKS:
        return _workbook(file, table, data)
    if magic in UNSUPPORTED:
        raise InputError(f"{file.name} is {UNSUPPORTED[magic]}. Unpack it, or compress it with gzip.")
    return [_text(file, table, data)]


def _text(file: File, table: Table, data: Data) -> Source:
    encoding = file.encoding(data.encoding)
    blocks = file.blocks(encoding)
    lines = (first := next(blocks, "")).split("\n", HEAD_LINES)[:HEAD_LINES]
    if not first.strip() and not any(block.strip() for block in blocks):
        return Source(file, "empty")
    start = "".join(lines).lstrip()
    if start.startswith("{") or {".jsonl", ".ndjson", ".json"} & set(Path(file.path.name.lower()).suffixes):
        return _json_lines(file, encoding, lines)
    return _delimited(file, encoding, lines, table, data)


def _workbook(file: File, table: Table, data: Data) -> list[Source]:
    """The sheet named like the table, or else all that have its columns, as when a log has a sheet a day."""
    sheets = read_sheets(file)
    sheets = [sheet for sheet in sheets if fold(sheet.title) == table.name] or sheets
    filled = [source for sheet in sheets if (source := _text(sheet, table, data)).format != "empty"]
    fitting = [source for source in filled if not table.lacks(source.names, data)]
    if len({frozenset(map(fold, source.names)) for source in fitting}) > 1:
        raise InputError(
            f"Sheets with different columns could each be the {table.name} table: "
            f"{', '.join(source.file.name for source in fitting)}. Name the right one {table.name!r}."
        )
    nearest = sorted(filled, key=lambda source: (len(table.lacks(source.names, data)), -len(source.names)))
    return fitting or nearest[:1] or [Source(file, "empty")]


@contextmanager
def open_parquet(file: File) -> Iterator["ParquetFile"]:
    import pyarrow
    import pyarrow.parquet

    try:
        with file.binary() as stream:
            parquet = pyarrow.parquet.ParquetFile(stream if stream.seekable() else io.BytesIO(stream.read()))
            file.check_expansion(parquet.metadata.num_rows)
            yield parquet
    except pyarrow.ArrowException as error:
        raise file.unreadable(error) from None


def _json_lines(file: File, encoding: str, lines: list[str]) -> Source:
    names: dict[str, object] = {}
    for line in lines:
        with suppress(ValueError, RecursionError):
            if isinstance(row := json.loads(line), dict):
                names |= row[ENVELOPE] if isinstance(row.get(ENVELOPE), dict) else row
    if not names or re.match(r"\s*\[\s*\{", "".join(lines)):
        raise InputError(
            f"{file.name} is not JSON Lines: expected one whole object on each line, in no list."
        )
    return Source(file, "jsonl", tuple(names), encoding)


def _delimited(file: File, encoding: str, lines: list[str], table: Table, data: Data) -> Source:
    """The header is the first line with every required column, or failing that the nearest miss."""

    def distance(choice: tuple[int, str]) -> tuple[int, bool, int, int]:
        index, separator = choice
        names = [name for name in _cells(lines[index], separator) if name]
        lacking = len(table.lacks(names, data))
        return lacking, lacking > 0 and len(names) < 2, index, -len(names)

    best = (0, SEPARATORS[0])
    for index in range(len(lines)):
        best = min(best, *((index, separator) for separator in SEPARATORS), key=distance)
        if not distance(best)[0]:
            break
    index, separator = best
    names, *rows = (_cells(line, separator) for line in lines[index:])
    named = max((place + 1 for place, name in enumerate(names) if name), default=0)
    # Exports may end the header, the rows or both with a separator, so the rows have a say.
    widths = Counter({len(names): 0})
    widths.update(len(row) for row in rows if any(row) and len(row) >= named and not any(row[len(names) :]))
    width = widths.most_common(1)[0][0]
    return Source(
        file, "delimited", tuple(names[:named]), encoding, separator, lines[index], index + 1, width
    )


def _cells(line: str, separator: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    except csv.Error:
        return []
