"""A log as Arrow files of some hundred thousand rows each, so that none of it has to stay in memory.

Text is held as a dictionary of values and a number for each row, and an empty cell is a null in the
dictionary. Logs repeat themselves, so work on the dictionary is a small share of work on the rows.
"""

import json
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clicktower.arrays import Array

Given = TypeVar("Given")
Made = TypeVar("Made")

TEXT = pa.dictionary(pa.int32(), pa.string())
# The columns of a part that are not TEXT.
PLAIN = {"file": pa.int32(), "line": pa.uint32(), "weight": pa.float32(), "text": pa.string()}
# From DuckDB. With more, long lines could pass the 2 GB that one Arrow array of text holds.
QUERIED_ROWS = 50_000
MAX_WORKERS = 4


def encode(cells: pa.Array) -> pa.DictionaryArray:
    return pc.dictionary_encode(cells, null_encoding="encode")


def coded(places: Array | pa.Array, values: pa.Array) -> pa.DictionaryArray:
    return pa.DictionaryArray.from_arrays(places, values, safe=False)


def constant(value: str | None, rows: int) -> pa.DictionaryArray:
    return coded(np.zeros(rows, np.int32), pa.array([value], pa.string()))


def save(rows: pa.RecordBatch, path: Path) -> None:
    with pa.OSFile(str(path), "wb") as file, pa.ipc.new_file(file, rows.schema) as writer:
        writer.write_batch(rows)


def load(path: Path) -> pa.RecordBatch:
    """The file is only mapped, so columns that are not used cost nothing."""
    return pa.ipc.open_file(pa.memory_map(str(path))).get_batch(0)


def save_queried(rows: pa.RecordBatch, path: Path) -> None:
    """Rows of cells that DuckDB has made, as a part."""
    columns = {
        name: column if name in PLAIN else encode(column)
        for name, column in zip(rows.schema.names, rows.columns, strict=True)
        if column.null_count < len(column)
    }
    save(pa.record_batch(columns), path)


@dataclass(frozen=True)
class Part:
    """Rows of text cells, each with its `line` and any `fault`."""

    path: Path
    file: int | None = None
    """The place of the rows' file among the log's, unless the part has a column for it."""

    def __len__(self) -> int:
        return len(load(self.path))

    def read(self, names: Collection[str], rows: Array | None = None) -> pa.RecordBatch:
        """Any columns, of some rows or all. Those that the part lacks are empty, save `text`."""
        found = load(self.path)
        notes = found.schema.metadata or {}
        found = found if rows is None else found.take(rows)
        columns = dict(zip(found.schema.names, found.columns, strict=True))
        if "text" in names and b"pieces" in notes:
            # The line is not kept, since its cells give it back exactly.
            pieces = [
                columns[name].dictionary_decode().fill_null("") for name in json.loads(notes[b"pieces"])
            ]
            columns["text"] = pc.binary_join_element_wise(*pieces, notes[b"separator"].decode())
        if "file" in names and self.file is not None:
            columns["file"] = np.full(len(found), self.file, np.int32)
        for name in set(names) - set(columns):
            columns[name] = pa.nulls(len(found), PLAIN[name]) if name in PLAIN else constant(None, len(found))
        return pa.record_batch({name: columns[name] for name in names}, schema=schema_of(names))


def schema_of(names: Iterable[str]) -> pa.Schema:
    return pa.schema({name: PLAIN.get(name, TEXT) for name in names})


@dataclass(frozen=True)
class Stream:
    """A table for DuckDB that is read from its start by each query, and never held whole."""

    schema: pa.Schema
    batches: Callable[[], Iterable[pa.RecordBatch]]

    @classmethod
    def of(cls, parts: list[Part], names: Collection[str]) -> "Stream":
        return cls(schema_of(names), lambda: (part.read(names) for part in parts))

    def __arrow_c_schema__(self) -> object:
        return self.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return pa.RecordBatchReader.from_batches(self.schema, self.batches()).__arrow_c_stream__()


def in_threads(work: Callable[[Given], Made], inputs: Iterable[Given], threads: int) -> Iterator[Made]:
    """Like `map`. Only a few inputs are taken ahead, which bounds the memory."""
    workers = min(threads, MAX_WORKERS)
    with ThreadPoolExecutor(workers) as pool:
        waiting: deque[Future[Made]] = deque()
        for given in inputs:
            waiting.append(pool.submit(work, given))
            if len(waiting) > workers:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
