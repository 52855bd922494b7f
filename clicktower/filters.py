"""Finding the items whose catalog fields have certain values."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from clicktower.arrays import Array, Stored, find, gather, id_keys, offsets_of
from clicktower.blocking import BlockList
from clicktower.catalog import Catalog
from clicktower.errors import InputError
from clicktower.field_values import (
    IN_STOCK,
    STOCK_COLUMNS,
    as_flag,
    as_stock,
    is_stock,
    plain_field,
    plain_value,
)
from clicktower.selection import Selection
from clicktower.users import ItemIds

# Each costs a little over a byte an item.
CACHED_SELECTIONS = 32

Value = str | bool | int | float
# An item must have every field's value, or one of its values.
Filters = Mapping[str, Value | Sequence[Value]]
Conditions = tuple[tuple[str, tuple[str, ...]], ...]


def parse_filters(texts: Iterable[str]) -> dict[str, list[str]]:
    """
    >>> parse_filters(["brand=Acme", "in_stock=yes", "Brand=A=B"])
    {'brand': ['Acme', 'A=B'], 'in_stock': ['yes']}
    """
    filters: dict[str, list[str]] = {}
    spellings: dict[str, str] = {}
    for text in texts:
        field, equals, value = text.partition("=")
        if not equals:
            raise InputError(f"The filter {text[:100]!r} is not FIELD=VALUE, as in brand=Acme.")
        filters.setdefault(spellings.setdefault(plain_field(field), field), []).append(value)
    return filters


def conditions_of(filters: Filters) -> Conditions:
    """The filters as text, in a form that can be a cache's key."""
    if not isinstance(filters, Mapping):
        raise InputError("filters must map fields to values, as in {'brand': ['Acme'], 'in_stock': True}.")
    conditions = []
    for field, given in filters.items():
        values = given if isinstance(given, list | tuple | set | frozenset) else [given]
        if not all(isinstance(value, str | int | float | np.generic) for value in values):
            raise InputError(f"The filter on {field!r} must be a value, or a list of values.")
        conditions.append((str(field), tuple(map(str, values))))
    return tuple(conditions)


def _entry(field: str, value: str | bool) -> str:
    # A plain value is in lower case, so a flag's True or False is no text's entry.
    return f"{plain_field(field)}={value}"


@dataclass(frozen=True)
class Fields(Stored):
    """The items that have each value of each field."""

    names: Array
    keys: Array  # of a field with a value, sorted
    offsets: Array
    items: Array

    @classmethod
    def of(cls, catalog: Catalog) -> "Fields":
        names, everything = catalog.columns[2:].tolist(), np.arange(len(catalog))
        stock = sorted(filter(is_stock, names), key=lambda name: STOCK_COLUMNS.index(plain_field(name)))[:1]
        entries: dict[str, list[int]] = defaultdict(list)
        for column, name in enumerate(names, 2):
            holders = defaultdict(list)
            for item, cell in enumerate(catalog.cells(everything, column)):
                holders[cell].append(item)
            values = list(map(plain_value, holders))
            # Size Y is not size 1, so only a field of nothing but yes and no is read that way.
            has_flags = is_stock(name) or all(as_flag(value) is not None for value in values if value)
            for value, items in zip(values, holders.values(), strict=True):
                entries[_entry(name, value)] += items
                if has_flags and (flag := as_stock(value)) is not None:
                    for field in {plain_field(name), *([IN_STOCK] if name in stock else [])}:
                        entries[_entry(field, flag)] += items
        if stock and plain_field(stock[0]) != IN_STOCK:
            names.append("in_stock")
        keys, lists = id_keys(entries), list(entries.values())
        order = np.argsort(keys)
        offsets = offsets_of(np.array([len(lists[place]) for place in order], int))
        members = np.fromiter((item for place in order for item in lists[place]), np.int32)
        return cls(np.array(names), keys[order], offsets, members)

    def matching(self, field: str, values: Sequence[str]) -> Array:
        """The items that have any of the values, in no order."""
        if plain_field(field) not in map(plain_field, self.names.tolist()):
            raise InputError(
                f"This release has no field {field[:100]!r} to filter by; it has {', '.join(self.names)}. "
                "To keep another catalog column, name it under data.fields in params.yaml."
            )
        plain = list(map(plain_value, values))
        flags = [flag for flag in map(as_flag, plain) if flag is not None]
        wanted: list[str | bool] = [*plain, *flags]
        places, known = find(self.keys, id_keys(_entry(field, value) for value in wanted))
        return self.items[gather(self.offsets, np.unique(places[known]))[0]]


def _select(
    fields: Fields, ids: ItemIds, conditions: Conditions, blocked: frozenset[str]
) -> Selection | None:
    mask = np.ones(len(ids.items), bool)
    for field, values in conditions:
        mask &= Selection.of(fields.matching(field, values), len(mask)).mask
    mask[ids.find(list(blocked))] = False
    return None if mask.all() else Selection(mask)


class Selector:
    """From a search's filters, and the block list as it is now, to the items that it may return."""

    def __init__(self, fields: Fields, ids: ItemIds, block_list: BlockList | None) -> None:
        self.fields, self._block_list = fields, block_list
        # The cache must not refer to this object: a cycle would keep an old release's files mapped.
        self._select = lru_cache(CACHED_SELECTIONS)(partial(_select, fields, ids))

    def blocked(self) -> frozenset[str]:
        return self._block_list.ids() if self._block_list else frozenset()

    def __call__(self, filters: Filters | None) -> Selection | None:
        """None stands for every item."""
        return self._select(() if filters is None else conditions_of(filters), self.blocked())
