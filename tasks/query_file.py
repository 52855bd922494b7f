"""The file of queries for `clicktower search --queries`, read as the shop's own files are."""

import os
import tempfile
from pathlib import Path

from clicktower.errors import InputError
from clicktower.settings import Settings
from clicktower.tasks.database import connect
from clicktower.tasks.validate.files import File, printable
from clicktower.tasks.validate.headers import inspect
from clicktower.tasks.validate.read import read
from clicktower.tasks.validate.reasons import REPEATED_HEADER
from clicktower.tasks.validate.tables import Table, listing

QUERIES = Table("queries", ("query_id", "query"), ("user_id",))
EXPECTED = "Expected a header with query_id, query and optionally user_id."


def read_queries(path: Path) -> list[tuple[str, str, str | None]]:
    """Each row's query_id, query and user_id, in order. One bad row raises InputError."""
    name = printable(os.fsencode(path).decode(errors="replace"))
    with tempfile.TemporaryDirectory() as folder:
        # The reader opens its file several times, which a pipe does not allow.
        file = File(Path(folder, "queries"), name, remedy="save it as UTF-8")
        try:
            file.path.write_bytes(path.read_bytes())
        except OSError as error:
            raise InputError(f"Cannot read {name}: {error.strerror}") from None
        return _read(file)


def _read(file: File) -> list[tuple[str, str, str | None]]:
    data = Settings().data
    source, *others = inspect(file, QUERIES, data)
    if others:
        raise InputError(f"{file.name} has several sheets of queries. Name the right one {QUERIES.name!r}.")
    if source.format == "empty":
        raise InputError(f"{file.name} is empty. {EXPECTED}")
    if lacking := QUERIES.lacks(source.names, data):
        raise InputError(
            f"{file.name} line {source.header_line or 1}: no column {' or '.join(map(repr, lacking))}. "
            f"Columns found: {listing(source.names)}. {EXPECTED}"
        )
    with connect() as db:
        read(db, QUERIES, [source], data)
        rows = db.execute(
            "SELECT line, fault, query_id, coalesce(words(query), ''), stated(user_id) FROM raw "
            f"WHERE fault IS DISTINCT FROM '{REPEATED_HEADER}' ORDER BY line"
        ).fetchall()
    lines: dict[str, int] = {}
    for line, fault, query_id, _, _ in rows:
        if fault:
            raise InputError(f"{file.name} line {line}: {fault}. The columns are {listing(source.names)}.")
        if query_id is None:
            raise InputError(f"{file.name} line {line}: missing query_id.")
        if (first := lines.setdefault(query_id, line)) != line:
            raise InputError(f"{file.name} line {line}: query_id {query_id!r} is already on line {first}.")
    return [row[2:] for row in rows]
