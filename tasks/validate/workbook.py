"""The sheets of an Excel workbook, each as the CSV file that holds its exact values."""

import csv
import io
import json
import re
import zipfile
import zlib
from dataclasses import dataclass, field
from functools import reduce

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from clicktower.errors import InputError
from clicktower.tasks.cache import Cache
from clicktower.tasks.validate.files import BLOCK_BYTES, File, printable
from clicktower.tasks.validate.limits import MAX_SHEET_CELLS

FILLED_CELL = re.compile(rb"""[<:]c\s(?:[^<>]{0,200}?\s)?r=["']([A-Z]{1,9})(\d{1,9})["'][^<>/]*>""")
# Excel keeps 15 digits of a number, and writes zeros for the rest.
EXACT_BELOW = 1e15
SHEETS_FILE = "sheets.json"


@dataclass(frozen=True)
class Sheet(File):
    content: bytes = field(default=b"", repr=False)

    def open(self) -> io.BufferedReader:
        return io.BufferedReader(io.BytesIO(self.content))

    def encoding(self, given: str | None) -> str:
        return "utf-8"


def read_sheets(file: File) -> list[Sheet]:
    """The visible worksheets, in order. A workspace parses a workbook once, whoever asks."""
    if file.workspace is None:
        texts = _parse(file)
    else:
        cache = Cache(file.workspace)
        key = cache.key("validate.workbook", cache.checksum(file.path))
        if entry := cache.find(key):
            texts = json.loads((entry / SHEETS_FILE).read_bytes())
        else:
            with cache.adding(key) as draft:
                (draft / SHEETS_FILE).write_text(json.dumps(texts := _parse(file)))
    return [
        Sheet(file.path, f"{file.name} [{printable(title)}]", title=title, content=text.encode())
        for title, text in texts.items()
    ]


def _parse(file: File) -> dict[str, str]:
    """Each sheet as CSV, by its title."""
    with file.binary() as stream:
        content = io.BytesIO(stream.read())
    try:
        if zipfile.is_zipfile(content):
            _check_size(file, zipfile.ZipFile(content))
        content.seek(0)
        workbook = CalamineWorkbook.from_filelike(content)
        sheets = {}
        for sheet in workbook.sheets_metadata:
            if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible:
                rows = _rows(workbook.get_sheet_by_name(sheet.name, load_merged_cells=True))
                text = io.StringIO()
                csv.writer(text, quoting=csv.QUOTE_ALL).writerows(map(_as_text, row) for row in rows)
                sheets[sheet.name] = text.getvalue()
    except (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(
            f"Cannot read {file.name} as an Excel workbook ({printable(str(error))}). "
            "If it is a zip archive, unpack it; if it has a password, save it without."
        ) from None
    return sheets


def _rows(sheet: CalamineSheet) -> list[list]:
    """A cell that is merged over several rows, as a query beside its results, holds for each of them."""
    rows = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, _) in sheet.merged_cell_ranges:
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _check_size(file: File, archive: zipfile.ZipFile) -> None:
    """calamine allocates the whole rectangle around a sheet's cells, and aborts the process if it cannot."""
    file.check_expansion(sum(member.file_size for member in archive.infolist()))
    for member in archive.infolist():
        rows, columns, block = 0, 0, b""
        with archive.open(member) as stream:
            while fresh := stream.read(BLOCK_BYTES):
                block = block[-1000:] + fresh
                if cells := FILLED_CELL.findall(block):
                    letters, numbers = map(set, zip(*cells, strict=True))
                    rows, columns = max(rows, *map(int, numbers)), max(columns, *map(_column, letters))
        if rows * columns > MAX_SHEET_CELLS:
            raise InputError(
                f"{file.name} has a sheet of {rows:,} rows by {columns:,} columns, past the limit of "
                f"{MAX_SHEET_CELLS:,} cells. Delete any stray cells far from the table, or save it as CSV."
            )


def _column(letters: bytes) -> int:
    return reduce(lambda number, letter: 26 * number + letter - ord("A") + 1, letters, 0)


def _as_text(value: object) -> str:
    if not isinstance(value, int | float) or isinstance(value, bool):
        return str(value)
    if abs(value) < EXACT_BELOW:
        return f"{value:.15g}"
    return f"{value:.14E}"
