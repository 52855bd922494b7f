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
from clicktower.tasks.validate.log import READ, VALUES, Log
from clicktower.tasks.validate.parts import TEXT, coded, in_threads

ORDER = ("timestamp", "search_id", "user_id", "query", "position", "item_id", "clicked", "weight")
GROUP_ROWS = 250_000
OTHERS = [name for name in VALUES if name != "item_id"]
SCHEMA = pa.schema({name: TEXT if READ[name][1] == pa.string() else READ[name][1] for name in VALUES})


def sorting(keys: list[Array]) -> Array:
    """As `np.lexsort`, but by the first key first, and far faster on rows that are nearly in order.

    The keys are whole numbers from 0, and as many as fit are sorted as one.

    >>> sorting([np.array([1, 0, 1, 1]), np.array([2**61, 7, 5, 5]), np.array([0, 0, 3, 1])]).tolist()
    [1, 3, 2, 0]
    """
    order, packed, room, moved = np.arange(len(keys[0])), np.zeros(len(keys[0]), np.int64), 63, False
    for key in keys:
        if (bits := int(key.max()).bit_length()) > room:
            moves = np.argsort(packed, kind="stable")
            order, packed, moved = order.take(moves), packed.take(moves), True
            if not (ties := packed[1:] == packed[:-1]).any():
                return order
            packed[0], packed[1:] = 0, np.cumsum(~ties)
            room = 63 - int(packed[-1]).bit_length()
        if bits > room:
            key = np.unique(key, return_inverse=True)[1]
            bits = int(key.max()).bit_length()
        packed <<= bits
        packed |= key.take(order) if moved else key
        room -= bits
    return order.take(np.argsort(packed, kind="stable"))


def _used(places: Array, values: pa.Array) -> tuple[Array, pa.Array]:
    """The values that some row has, and for each of the given ones its place among them."""
    wanted = np.zeros(len(values), bool)
    wanted[places] = True
    return wanted.cumsum(dtype=np.int32) - 1, values.filter(wanted)


def _ranked(chunks: list[tuple[Array, pa.Array]]) -> tuple[Array, pa.Array]:
    """Rows' places among values, as one such pair. Its values are those used, sorted, with any null last."""
    moves, used = zip(*(_used(*chunk) for chunk in chunks), strict=True)
    values = pa.concat_arrays(used)
    ranks = pc.rank(values, tiebreaker="dense").to_numpy().astype(np.int32) - 1
    examples = np.empty(ranks.max() + 1, np.int32)
    examples[ranks] = np.arange(len(ranks))
    own = np.split(ranks, np.cumsum([*map(len, used)])[:-1])
    rows = [some.take(move).take(places) for some, move, (places, _) in zip(own, moves, chunks, strict=True)]
    return np.concatenate(rows), values.take(examples)


def _column(places: Array, values: pa.Array) -> pa.Array:
    if values.type != pa.string():
        return values.take(places)
    # Parquet wants nulls among the rows, not in the dictionary.
    nulls = places == len(values) - 1 if values.null_count else None
    return coded(pa.array(places, mask=nulls), values.drop_null())


def write_log(log: Log, path: Path) -> int:
    """Returns the number of clicks."""

    def days_of(number: int) -> Array:
        """For each row, its day from 1970; 0 without one, and -1 if it is set aside."""
        column = log.typed(number)["day"]
        days = column.dictionary.view(pa.int32()).fill_null(0).to_numpy().take(column.indices)
        return np.where(log.reasons_of(number) == 0, days, -1)

    sizes: Counter[int] = Counter()
    holders: dict[int, set[int]] = {}
    for number in range(len(log.parts)):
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
            days = days_of(number)
            parts.append((log.typed(number), (days >= group[0]) & (days <= group[-1])))

        def chunks(name: str) -> list[tuple[Array, pa.Array]]:
            return [(rows[name].indices.to_numpy()[kept], rows[name].dictionary) for rows, kept in parts]

        # Each kept item is in the catalog, which is in order already.
        items = np.concatenate([numbers.take(places) for places, numbers in chunks("item")])
        moves, ids = _used(items, log.items)
        places, values = {"item_id": moves.take(items)}, {"item_id": ids}
        for name in OTHERS:
            places[name], values[name] = _ranked(chunks(name))
        order = sorting([places[name] for name in ORDER])
        return pa.table(
            [_column(places.pop(name).take(order), values[name]) for name in VALUES], schema=SCHEMA
        )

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
