"""How a catalog differs from the one that a release was built on."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clicktower.arrays import Array
from clicktower.catalog import Catalog
from clicktower.field_values import is_stock

GONE = -1


def column_of(catalog: Catalog, place: int) -> pa.Array:
    cells = pa.LargeStringArray.from_buffers(
        len(catalog.offsets) - 1, pa.py_buffer(catalog.offsets.astype(np.int64)), pa.py_buffer(catalog.text)
    )
    return cells.take(np.arange(place, len(cells), len(catalog.columns)))


def _read_columns(catalog: Catalog) -> dict[str, int]:
    """The places of those that make an item's tokens."""
    names = enumerate(catalog.columns.tolist())
    return {
        name: place for place, name in names if name not in ("item_id", "group_id") and not is_stock(name)
    }


@dataclass(frozen=True)
class Changes:
    """Both catalogs are sorted by id, so the items that they share are in the same order in each."""

    moved: Array  # for each old item, its new row or GONE. Clicks follow the id, even when the title changes.
    reused: Array  # the same, but GONE also where its text changed, so that its vector and tokens are stale
    size: int  # of the new catalog

    @classmethod
    def between(cls, old: Catalog, new: Catalog) -> "Changes":
        moved = pc.index_in(column_of(old, 0), column_of(new, 0)).fill_null(GONE).to_numpy().astype(np.int32)
        shared = np.flatnonzero(moved != GONE)
        before, after = _read_columns(old), _read_columns(new)
        same = np.full(len(shared), list(before) == list(after))
        for name in after if same.any() else ():
            cells = column_of(old, before[name]).take(shared), column_of(new, after[name]).take(moved[shared])
            same &= pc.equal(*cells).to_numpy(zero_copy_only=False)
        reused = np.full(len(old), GONE, np.int32)
        reused[shared[same]] = moved[shared[same]]
        return cls(moved, reused, len(new))

    def without_reuse(self) -> "Changes":
        return Changes(self.moved, np.full_like(self.reused, GONE), self.size)

    @cached_property
    def kept(self) -> Array:
        """The old items whose vectors and tokens still hold."""
        return np.flatnonzero(self.reused != GONE)

    @cached_property
    def fresh(self) -> Array:
        """The new items that must be read and embedded, in order."""
        wanted = np.ones(self.size, bool)
        wanted[self.reused[self.kept]] = False
        return np.flatnonzero(wanted)

    def sources(self) -> Array:
        """Each new item's place among the old items followed by the fresh ones."""
        places = np.empty(self.size, np.int64)
        places[self.reused[self.kept]] = self.kept
        places[self.fresh] = len(self.reused) + np.arange(len(self.fresh))
        return places

    def __str__(self) -> str:
        shared = int((self.moved != GONE).sum())
        added, changed, removed = self.size - shared, shared - len(self.kept), len(self.moved) - shared
        return f"{added:,} items added, {changed:,} changed and {removed:,} removed"
