"""The log's kept rows into Parquet, a few days at a time.

They are sorted on every column, so that the file does not depend on how the log was cut into files.
"""

from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from clicktower.arrays import Array
from clicktower.tasks.database import threads
from clicktower.tasks.validate.log import TYPED, VALUES, Log
from clicktower.tasks.validate.parts import TEXT, coded, in_threads, load, used

ORDER = ("timestamp", "search_id", "user_id", "query", "position", "item_id", "clicked", "weight")
GROUP_ROWS = 250_000
OTHERS = [name for name in VALUES if name != "item_id"]
SCHEMA = pa.schema([TYPED.field(name) for name in VALUES])


def sorting(keys: list[Array]) -> Array:
    """As `np.lexsort`, but by the first key first, and far faster on rows that are nearly in order.

    The keys are whole numbers from 0, and as many as fit are sorted as one.

    >>> sorting([np.array([1, 0, 1, 1]), np.array([2**61, 7, 5, 5]), np.array([0, 0, 3, 1])]).tolist()
    [1, 3, 2, 0]
    """
    order, packed, room = np.arange(len(keys[0])), np.zeros(len(keys[0]), np.int64), 63
    for key in keys:
        if (bits := int(key.max()).bit_length()) > room:
            moves = np.argsort(packed, kind="stable")
            order, packed = order.take(moves), packed.take(moves)
            if not (ties := packed[1:] == packed[:-1]).any():
                return order
            packed[0], packed[1:] = 0, np.cumsum(~ties)
            room = 63 - int(packed[-1]).bit_length()
        if bits > room:
            key = np.unique(key, return_inverse=True)[1]
            bits = int(key.max()).bit_length()
        packed <<= bits
        packed |= key.take(order)
        room -= bits
    return order.take(np.argsort(packed, kind="stable"))


def _ranked(chunks: list[pa.DictionaryArray]) -> pa.DictionaryArray:
    """One array, whose dictionary is sorted and has each value once. Any null comes last."""
    chunks = [used(chunk.indices.to_numpy(), chunk.dictionary) for chunk in chunks]
    values = pa.concat_arrays([chunk.dictionary for chunk in chunks])
    ranks = pc.rank(values, tiebreaker="dense").to_numpy().astype(np.int32) - 1
    examples = np.empty(ranks.max() + 1, np.int32)
    examples[ranks] = np.arange(len(ranks))
    own = np.split(ranks, np.cumsum([len(chunk.dictionary) for chunk in chunks[:-1]], dtype=int))
    places = [some.take(chunk.indices) for some, chunk in zip(own, chunks, strict=True)]
    return coded(np.concatenate(places), values.take(examples))


def _key(column: pa.Array) -> Array:
    """Numbers from 0 in the order of the values, with any null last."""
    if column.type == TEXT:
        return column.indices.to_numpy()
    # The bits of a float from 0 up are in its order.
    numbers = (column.view(pa.int32()) if column.type == pa.float32() else column).cast(pa.int64())
    bounds = pc.min_max(numbers)
    return numbers.fill_null((bounds["max"].as_py() or 0) + 1).to_numpy() - (bounds["min"].as_py() or 0)


def _in_order(column: pa.Array, order: Array) -> pa.Array:
    if column.type != TEXT:
        return column.take(order)
    # Parquet wants nulls among the rows, not in the dictionary.
    places, values = column.indices.to_numpy().take(order), column.dictionary.drop_null()
    return coded(
        pa.array(places, mask=places == len(values) if column.dictionary.null_count else None), values
    )


def write_log(log: Log, path: Path) -> int:
    """Returns the number of clicks."""

    def days_of(number: int) -> Array:
        """For each row, its day from 1970; 0 without one, and -1 if it is set aside."""
        days = load(log.paths[number])["day"].view(pa.int32()).fill_null(0).to_numpy()
        return np.where(log.reasons_of(number) == 0, days, -1)

    sizes: Counter[int] = Counter()
    holders: dict[int, set[int]] = {}
    for number in range(len(log.paths)):
        for day, count in (each.values() for each in pc.value_counts(days_of(number)).to_pylist()):
            sizes[day] += count
            holders.setdefault(day, set()).add(number)
    groups: list[list[int]] = []
    for day in sorted(sizes.keys() - {-1}):
        if not groups or sum(sizes[each] for each in groups[-1]) >= GROUP_ROWS:
            groups.append([])
        groups[-1].append(day)

    def rows_of(group: list[int]) -> pa.Table:
        parts = []
        for number in sorted(set().union(*(holders[day] for day in group))):
            days, rows = days_of(number), load(log.paths[number]).select(["item", *OTHERS])
            parts.append(rows.filter((days >= group[0]) & (days <= group[-1])))
        # Each kept item is in the catalog, which is in order already.
        columns = {"item_id": used(np.concatenate([part["item"] for part in parts]), log.items)}
        for name in OTHERS:
            join = _ranked if TYPED.field(name).type == TEXT else pa.concat_arrays
            columns[name] = join([part[name] for part in parts])
        del parts
        order = sorting([_key(columns[name]) for name in ORDER])
        return pa.table([_in_order(columns.pop(name), order) for name in VALUES], schema=SCHEMA)

    clicks = 0
    with (
        path.open("wb") as file,
        pq.ParquetWriter(
            file,
            SCHEMA,
            store_schema=False,
            use_dictionary=[field.name for field in SCHEMA if field.type == TEXT],
            dictionary_pagesize_limit=1 << 30,
            write_statistics=["timestamp"],
        ) as writer,
    ):
        # Each worker holds a whole day, so there are few of them.
        for rows in in_threads(rows_of, groups, min(threads(log.db), 2)):
            writer.write_table(rows, row_group_size=len(rows))
            clicks += pc.sum(rows["clicked"]).as_py()
    return clicks
