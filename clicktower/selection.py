"""The items that one search may return. Filters and the block list both come down to this."""

from functools import cached_property

import numpy as np

from clicktower.arrays import Array


class Selection:
    """Some of a catalog's items, in the forms that the indexes need."""

    def __init__(self, mask: Array) -> None:
        self.mask, self.count = mask, int(np.count_nonzero(mask))

    @classmethod
    def of(cls, items: Array, catalog_size: int) -> "Selection":
        mask = np.zeros(catalog_size, bool)
        mask[items] = True
        return cls(mask)

    @cached_property
    def items(self) -> Array:
        return np.flatnonzero(self.mask)

    @cached_property
    def bits(self) -> Array:
        """As FAISS's IDSelectorBitmap reads them."""
        return np.packbits(self.mask, bitorder="little")


def allowed(selection: Selection | None, items: Array) -> Array:
    """Which of the items are selected. Without a selection, all are."""
    return np.ones(len(items), bool) if selection is None else selection.mask[items]
