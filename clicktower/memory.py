"""The click memory: what shoppers chose for this very query."""

from dataclasses import dataclass

import numpy as np

from clicktower.arrays import Array, Stored
from clicktower.selection import Selection


@dataclass(frozen=True)
class ClickMemory(Stored):
    """One entry per clicked (query, item), sorted by query key and then most clicked first."""

    keys: Array
    items: Array
    clicks: Array  # shape (entries, 2): shoppers, and shoppers weighted by how recent they are
    popularity: Array  # shape (catalog, 2): the same, summed over all queries
    favourites: Array  # the few items with the most recent clicks

    def recall(self, key: int, k: int, among: Selection | None = None) -> tuple[Array, Array]:
        """Up to k items chosen for the query, and their clicks."""
        start, end = (self.keys.searchsorted(np.int64(key), side) for side in ("left", "right"))
        entries: slice | Array = slice(start, min(end, start + k))
        if among is not None:
            entries = start + np.flatnonzero(among.mask[self.items[start:end]])[:k]
        return self.items[entries], self.clicks[entries]
