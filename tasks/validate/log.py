"""The log's rows, typed and on disk, which SQL sees as the table `sifted`."""

import threading
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clicktower.arrays import Array, offsets_of
from clicktower.settings import Data
from clicktower.tasks.database import threads
from clicktower.tasks.validate.parts import Part, Stream, coded, encode, in_threads, load, save, schema_of
from clicktower.tasks.validate.read import IMPLIED
from clicktower.tasks.validate.reasons import FUTURE, NO_TRAFFIC, UNKNOWN_ITEM
from clicktower.tasks.validate.sift import Parsing, parsing, record_rejects
from clicktower.tasks.validate.sql import Database
from clicktower.tasks.validate.tables import CLICKS
from clicktower.tasks.validate.timestamps import all_iso, define_instant

# Each typed column: the column of cells that it is read from, and the type of its values.
READ = {
    "query": ("query", pa.string()),
    "item_id": ("item_id", pa.string()),
    "item": ("item_id", pa.int32()),  # its row in the catalog
    "timestamp": ("timestamp", pa.timestamp("us")),
    "day": ("timestamp", pa.date32()),
    "user_id": ("user_id", pa.string()),
    "search_id": ("search_id", pa.string()),
    "position": ("position", pa.int32()),
    "clicked": ("clicked", pa.bool_()),
    "implied": ("clicked", pa.bool_()),
    "weight": ("clicked", pa.float32()),
}
AS_CUT = ("file", "line", "shape")
TYPED = pa.schema(
    [
        *schema_of(AS_CUT),
        *((name, pa.dictionary(pa.int32(), kind)) for name, (_, kind) in READ.items()),
        ("follows", pa.bool_()),  # it is known to be of the same search as the row before
    ]
)
MARKS = {
    "id": pa.int64(),
    "reason": pa.dictionary(pa.int8(), pa.string()),
    "is_traffic": pa.bool_(),
    # Counting searches can pass over these rows, which in a log of items shown are nine in ten.
    "same_search": pa.bool_(),
}
SIFTED = pa.schema([*TYPED, *MARKS.items()])
CELLS = ("file", "line", "fault", *CLICKS.columns, "weight", "shape")
VALUES = (*CLICKS.columns, "weight")
# Parts share their queries up to this many rows, since planning one takes as long as running it.
BATCH_ROWS = 1_000_000
ALSO = {"timestamp": ", local_day(timestamp) AS day", "clicked": f", cell = '{IMPLIED}' AS implied"}


class Log:
    """A row's `id` is its place among the parts' rows. Only its reason for being set aside is in memory.

    Typing writes no rows. It writes what each of a part's different cells means, beside the part.
    """

    def __init__(
        self,
        db: Database,
        parts: list[Part],
        file_names: list[str],
        items: pa.Array,
        data: Data,
        folder: Path,
    ) -> None:
        """Judge each row on its own. `items` are the catalog's ids, in order."""
        self.db, self.parts, self.file_names, self.items = db, parts, file_names, items
        self.paths = [folder / f"typed-{number}.arrow" for number in range(len(parts))]
        self.starts = offsets_of(np.array([len(part) for part in parts], int))
        self.reasons = np.zeros(self.starts[-1], np.int8)
        self.faults: set[str] = set()
        self.shapes: set[str] = set()
        self._names: dict[str | None, int] = {None: 0}
        self._filled: set[str] = set()
        self._lock = threading.Lock()

        db.register("times", Stream.of(parts, ["file", "line", "fault", "timestamp"]))
        unusual = [part for part in parts if not all_iso(part.read(["timestamp"])[0].dictionary)]
        db.register("unusual_times", Stream.of(unusual, ["file", "line", "fault", "timestamp"]))
        define_instant(db, data, file_names)
        timed = db.execute(
            "FROM times WHERE fault IS NULL AND stated(timestamp) IS NOT NULL LIMIT 1"
        ).fetchall()
        needed = CLICKS.needed(["timestamp"] * len(timed))
        rules = {name: parsing(CLICKS, name, name, "cell", name in needed) for name in CLICKS.columns}
        batches = self.starts[:-1] // BATCH_ROWS
        numbers = [np.flatnonzero(batches == batch) for batch in np.unique(batches)]
        list(in_threads(partial(self._type, rules), numbers, threads(db)))
        db.register("sifted", Stream(SIFTED, self._rows))

    @property
    def present(self) -> tuple[str, ...]:
        """The columns that hold a value in some row."""
        return tuple(name for name in CLICKS.columns if name in self._filled)

    def tally(self) -> dict[str, int]:
        """The rows set aside, by reason."""
        counts = np.zeros(len(self._names), int)
        for number in range(len(self.parts)):
            reasons = self.reasons_of(number)
            counts += np.bincount(reasons[reasons > 0], minlength=len(counts))
        return dict(sorted((name, int(counts[n])) for name, n in self._names.items() if name and counts[n]))

    def reasons_of(self, part: int) -> Array:
        """0 for each row that is kept."""
        return self.reasons[self.starts[part] : self.starts[part + 1]]

    def typed(self, number: int) -> pa.RecordBatch:
        """A part's rows, as TYPED."""
        part, lists = self.parts[number].read([*AS_CUT, *CLICKS.columns]), load(self.paths[number])
        saved = {name: lists[name].values for name in lists.schema.names}
        read = [
            coded(saved.get(f"{name} places", part[cell].indices), saved[name])
            for name, (cell, _) in READ.items()
        ]
        return pa.record_batch([*(part[name] for name in AS_CUT), *read, saved["follows"]], schema=TYPED)

    def set_aside(self, reason: str, ids: str) -> None:
        """`ids` is a query."""
        reasons, number = self.reasons.copy(), self._number(reason)
        for found in self.db.sql(ids).to_arrow_reader():
            reasons[found[0].to_numpy()] = number
        self.reasons = reasons

    def update(self, changes: str) -> None:
        """`changes` is a query for an `id` and new values, under their columns' names."""
        self.db.execute(f"CREATE TABLE changes AS FROM ({changes}) ORDER BY id")
        for number, path in enumerate(self.paths):
            first, end = self.starts[number : number + 2]
            found = self.db.sql(
                f"FROM changes WHERE id >= {first} AND id < {end} ORDER BY id"
            ).to_arrow_table()
            changed = np.zeros(end - first, bool)
            changed[found["id"].to_numpy() - first] = True
            columns = dict(zip(TYPED.names, self.typed(number).columns, strict=True))
            for name in found.column_names[1:]:
                old = columns[name].dictionary_decode()
                columns[name] = encode(pc.replace_with_mask(old, changed, found[name].combine_chunks()))
            # Under a new name, since the old file is still mapped.
            self.paths[number] = path.with_name(f"{path.name}+")
            _save(columns, self.parts[number].read(CELLS), self.paths[number])
            path.unlink()
        self.db.execute("DROP TABLE changes")

    def rows_of(self, users: pa.Array) -> Stream:
        """The part of `sifted` that is those users', found much sooner than by a join."""
        return Stream(SIFTED, partial(self._rows, users))

    def record_rejects(self) -> None:
        names = ["text", *CELLS]
        schema = Stream.of([], names).schema.append(SIFTED.field("id")).append(SIFTED.field("reason"))

        def batches() -> Iterator[pa.RecordBatch]:
            for number, part in enumerate(self.parts):
                if len(rows := np.flatnonzero(reasons := self.reasons_of(number))):
                    marks = [rows + self.starts[number], self._named(reasons[rows])]
                    yield pa.record_batch([*part.read(names, rows).columns, *marks], schema=schema)

        self.db.register("bad", Stream(schema, batches))
        record_rejects(self.db, CLICKS, self.file_names, {name: name for name in VALUES}, "bad")

    def _number(self, reason: str | None) -> int:
        with self._lock:
            return self._names.setdefault(reason, len(self._names))

    def _numbers(self, reasons: pa.DictionaryArray) -> Array:
        return np.array([*map(self._number, reasons.dictionary.to_pylist())], np.int8).take(reasons.indices)

    def _named(self, reasons: Array) -> pa.DictionaryArray:
        return coded(reasons, pa.array(list(self._names), pa.string()))

    def _rows(self, users: pa.Array | None = None) -> Iterator[pa.RecordBatch]:
        traffic = np.array([name not in (*NO_TRAFFIC, FUTURE) for name in self._names])
        for number in range(len(self.parts)):
            typed, reasons = self.typed(number), self.reasons_of(number)
            is_traffic = reasons == 0
            aside = np.flatnonzero(~is_traffic)
            is_traffic[aside] = traffic[reasons[aside]]
            ids = np.arange(self.starts[number], self.starts[number + 1])
            same_search = pc.and_(typed["follows"], _flags(np.roll(is_traffic, 1)))
            marks = [ids, self._named(reasons), _flags(is_traffic), same_search]
            rows = pa.record_batch([*typed.columns, *marks], schema=SIFTED)
            if users is not None:
                rows = rows.take(
                    np.flatnonzero(_rows_where(typed["user_id"], lambda ids: pc.is_in(ids, users)))
                )
            yield rows

    def _read(self, rule: Parsing, name: str, cells: pa.Array) -> dict[str, pa.Array]:
        """For each cell, in the order that DuckDB keeps: its values, and the `reason` if it has a fault."""
        with self.db.cursor() as db:
            db.register("cells", pa.table({"cell": cells}))
            found = db.sql(f"""
                WITH cleaned AS (SELECT cell, {rule.cleaned} FROM cells),
                parsed AS (SELECT cell, cleaned.{name} IS NOT NULL AS filled, {rule.values} FROM cleaned)
                SELECT {name}, filled, CASE {rule.faults} END AS reason {ALSO.get(name, "")} FROM parsed
            """).to_arrow_table()
        columns = {key: found[key].combine_chunks() for key in found.column_names}
        return columns | {"reason": pa.array(self._numbers(encode(columns["reason"])))}

    def _read_items(self, rule: Parsing, name: str, cells: pa.Array) -> dict[str, pa.Array]:
        """An id that the catalog has is sound, and nearly all are such."""
        items, reasons = pc.index_in(cells, self.items), np.zeros(len(cells), np.int8)
        unknown = pc.indices_nonzero(items.is_null())
        reasons[unknown] = self._read(rule, name, cells.take(unknown))["reason"]
        return {name: cells, "item": items, "filled": cells.is_valid(), "reason": pa.array(reasons)}

    def _type(self, rules: dict[str, Parsing], numbers: Array) -> None:
        """Read each different cell of those parts once, and give each row its first reason."""
        parts = [self.parts[number].read(CELLS) for number in numbers]
        read, starts = {}, {}
        for name, rule in rules.items():
            cells = [part[name].dictionary for part in parts]
            reader = self._read_items if name == "item_id" else self._read
            read[name] = reader(rule, name, pa.concat_arrays(cells))
            starts[name] = offsets_of(np.array([*map(len, cells)]))
        for n, (number, part) in enumerate(zip(numbers, parts, strict=True)):
            self.faults.update(filter(None, part["fault"].dictionary.to_pylist()))
            self.shapes.update(filter(None, part["shape"].dictionary.to_pylist()))
            reasons, columns = self.reasons_of(number), {"file": part["file"]}
            reasons[:] = self._numbers(part["fault"])
            sound = reasons == 0
            for name in rules:
                values = {
                    key: each[starts[name][n] : starts[name][n + 1]] for key, each in read[name].items()
                }
                places, found = part[name].indices.to_numpy(), values.pop("reason").to_numpy()
                if found.any():
                    np.copyto(reasons, found.take(places), where=reasons == 0)
                filled = values.pop("filled").to_numpy(zero_copy_only=False)
                if name not in self._filled and filled.take(places[sound]).any():
                    self._filled.add(name)
                columns |= {key: coded(places, each) for key, each in values.items()}
            reasons[_rows_where(columns["item"], pc.is_null) & (reasons == 0)] = self._number(UNKNOWN_ITEM)
            columns["weight"] = coded(
                part["clicked"].indices, columns["clicked"].dictionary.cast(pa.float32())
            )
            if part["weight"].null_count < len(part):
                columns["weight"] = encode(pc.coalesce(part["weight"], columns["weight"].dictionary_decode()))
            _save(columns, part, self.paths[number])


def _rows_where(column: pa.DictionaryArray, test: Callable[[pa.Array], pa.Array]) -> Array:
    """For each row, whether its value passes."""
    return test(column.dictionary).to_numpy(zero_copy_only=False).take(column.indices)


def _flags(values: Array) -> pa.Array:
    """As `pa.array` does, in a tenth of the time."""
    return pa.Array.from_buffers(
        pa.bool_(), len(values), [None, pa.py_buffer(np.packbits(values, bitorder="little"))]
    )


def _save(columns: dict[str, pa.Array], part: pa.RecordBatch, path: Path) -> None:
    """One row of lists: each column's values, and its rows' places among them unless the part has those."""
    # In a log of clicks alone, rows that agree in everything may still be different searches.
    follows = ~_rows_where(columns["implied"], lambda implied: implied.fill_null(True))
    follows[0] = False
    keys = [columns[name].indices for name in ("query", "user_id", "search_id", "timestamp")]
    for key in (*keys, columns["file"]):
        follows[1:] &= (numbers := key.to_numpy())[1:] == numbers[:-1]
    arrays = {"follows": _flags(follows)}
    for name, (cell, _) in READ.items():
        arrays[name] = columns[name].dictionary
        if not columns[name].indices.equals(part[cell].indices):
            arrays[f"{name} places"] = columns[name].indices
    lists = {name: pa.LargeListArray.from_arrays([0, len(each)], each) for name, each in arrays.items()}
    save(pa.record_batch(lists), path)
