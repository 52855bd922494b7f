"""A small table as rows in Python, where one bad row is an error."""

from clicktower.errors import InputError
from clicktower.settings import Data
from clicktower.tasks.database import connect
from clicktower.tasks.validate.files import File
from clicktower.tasks.validate.headers import inspect
from clicktower.tasks.validate.read import read
from clicktower.tasks.validate.reasons import REPEATED_HEADER
from clicktower.tasks.validate.tables import Table, listing


def read_rows(file: File, table: Table, data: Data, cells: str) -> list[tuple] | None:
    """Each row's line and then the `cells`, which are SQL. None for an empty file."""
    source, *others = inspect(file, table, data)
    if others:
        raise InputError(
            f"{file.name} has several sheets of {table.name}. Name the right one {table.name!r}."
        )
    if source.format == "empty":
        return None
    if lacking := table.lacks(source.names, data):
        raise InputError(
            f"{file.name} line {source.header_line or 1}: no column {' or '.join(map(repr, lacking))}. "
            f"Columns found: {listing(source.names)}. {table.expected}"
        )
    with connect() as db:
        read(db, table, [source], data)
        rows = db.execute(
            f"SELECT fault, line, {cells} FROM raw "
            f"WHERE fault IS DISTINCT FROM '{REPEATED_HEADER}' ORDER BY line"
        ).fetchall()
    for fault, line, *_ in rows:
        if fault:
            raise InputError(f"{file.name} line {line}: {fault}. The columns are {listing(source.names)}.")
    return [row[1:] for row in rows]
