"""A log's files into parts. Each file is cut once, and its parts stay in the cache for later nights."""

import json
import shutil
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np
import pyarrow as pa

from clicktower.settings import Data
from clicktower.tasks.cache import Cache
from clicktower.tasks.database import threads
from clicktower.tasks.validate import plain
from clicktower.tasks.validate.headers import Source
from clicktower.tasks.validate.parts import QUERIED_ROWS, Part, constant, in_threads, save, save_queried
from clicktower.tasks.validate.read import IMPLIED, check_sources, cut, locate
from clicktower.tasks.validate.sql import Database, identifier
from clicktower.tasks.validate.tables import CLICKS

NAMES_FILE = "names.json"
# Files are cut together up to this size, as they share the planning of queries.
BATCH_BYTES = 1 << 28


def cut_log(db: Database, cache: Cache, sources: list[Source], data: Data) -> tuple[list[Part], set[str]]:
    """The parts in the order of their files, and the columns that some file has."""
    settings = data.columns.clicks, data.encoding
    keys = [
        cache.key(
            "validate.cutting", cache.checksum(source.file.path), source.file.title, source.format, settings
        )
        for source in sources
    ]
    new = {key: source for key, source in zip(keys, sources, strict=True) if not cache.find(key)}
    batches = np.cumsum([source.file.path.stat().st_size for source in new.values()]) // BATCH_BYTES
    for _, batch in groupby(zip(batches, new, strict=True), lambda pair: pair[0]):
        with ExitStack() as drafts:
            _cut_files(db, {drafts.enter_context(cache.adding(key)): new[key] for _, key in batch}, data)

    entries = [cache.folder / key for key in keys]
    sources = [
        replace(source, names=tuple(json.loads((entry / NAMES_FILE).read_bytes())))
        for source, entry in zip(sources, entries, strict=True)
    ]
    check_sources(CLICKS, sources, data)
    parts = [Part(path, file) for file, entry in enumerate(entries) for path in sorted(entry.glob("*.arrow"))]
    return parts, {name for source in sources if source.names for name in locate(CLICKS, source, data)[0]}


def _cut_files(db: Database, drafts: dict[Path, Source], data: Data) -> None:
    """Fill each source's folder."""
    folders, sources = list(drafts), list(drafts.values())
    others = _cut_plain_lines(folders, sources, data, threads(db))
    fields, sources = cut(db, CLICKS, sources, data, others)
    cells = [*map(identifier, CLICKS.columns), *(f"{sql} AS {name}" for name, sql in fields.items())]
    rows = db.sql(f"""
        SELECT file, line::UINTEGER AS line, fault, text, {", ".join(cells)}
        FROM raw LEFT JOIN lines USING (file, line) ORDER BY file, line""")
    for number, batch in enumerate(rows.to_arrow_reader(QUERIED_ROWS)):
        files, firsts, counts = np.unique(batch["file"].to_numpy(), return_index=True, return_counts=True)
        for file, first, count in zip(files, firsts, counts, strict=True):
            own = batch.drop_columns("file").slice(first, count)
            save_queried(own, folders[file] / f"read-{number:06}.arrow")
    db.execute("DROP TABLE raw; DROP TABLE lines")
    for folder, source in zip(folders, sources, strict=True):
        (folder / NAMES_FILE).write_text(json.dumps(source.names))


def _cut_plain_lines(
    folders: list[Path], sources: list[Source], data: Data, workers: int
) -> dict[int, pa.Table]:
    """Returns the other lines of each file that this could be done for."""
    located = {n: locate(CLICKS, each, data) for n, each in enumerate(sources) if each.format == "delimited"}
    places = {file: found for file, (found, nested) in located.items() if not nested}
    given_up: set[int] = set()

    def blocks() -> Iterator[tuple[int, int, pa.Buffer]]:
        for file in places:
            for number, block in enumerate(plain.blocks(sources[file], detected=data.encoding is None)):
                if file in given_up:
                    break
                yield file, number, block

    def split(task: tuple[int, int, pa.Buffer]) -> tuple[int, plain.Block | None]:
        file, number, block = task
        try:
            return file, plain.split(
                block, 0 if number else sources[file].header_line, sources[file], places[file]
            )
        except plain.NotPlainError:
            return file, None

    others = {}
    for file, results in groupby(in_threads(split, blocks(), workers), lambda result: result[0]):
        before, unfinished, rest = 0, False, []
        for number, (_, block) in enumerate(results):
            if block is None or unfinished:
                given_up.add(file)
                shutil.rmtree(folders[file])
                folders[file].mkdir()
                break
            rows = _numbered(block.plain, before)
            if "clicked" not in places[file]:
                rows = rows.append_column("clicked", constant(IMPLIED, len(rows)))
            if len(rows):
                save(rows, folders[file] / f"plain-{number:06}.arrow")
            rest.append(_numbered(block.others, before))
            before, unfinished = before + block.lines, block.unfinished
        else:
            others[file] = pa.concat_tables(rest)
    return others


def _numbered(rows: pa.RecordBatch | pa.Table, before: int) -> pa.RecordBatch | pa.Table:
    """With its lines counted from the top of the file."""
    return rows.set_column(0, "line", pa.array(rows["line"].to_numpy() + before + 1, pa.uint32()))
