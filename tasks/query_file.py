"""The file of queries for `clicktower search --queries`, read as the shop's own files are."""

import os
import tempfile
from pathlib import Path

from clicktower.errors import InputError
from clicktower.settings import Settings
from clicktower.tasks.validate.files import File, printable
from clicktower.tasks.validate.rows import read_rows
from clicktower.tasks.validate.tables import Table

QUERIES = Table("queries", ("query_id", "query"), ("user_id",))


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
    rows = read_rows(file, QUERIES, Settings().data, "query_id, coalesce(words(query), ''), stated(user_id)")
    if rows is None:
        raise InputError(f"{file.name} is empty. {QUERIES.expected}")
    lines: dict[str, int] = {}
    for line, query_id, _, _ in rows:
        if query_id is None:
            raise InputError(f"{file.name} line {line}: missing query_id.")
        if (first := lines.setdefault(query_id, line)) != line:
            raise InputError(f"{file.name} line {line}: query_id {query_id!r} is already on line {first}.")
    return [row[1:] for row in rows]
