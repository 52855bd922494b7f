"""Searching a FAISS index among some of its items."""

from typing import Any

import faiss
import numpy as np

from clicktower.arrays import Array
from clicktower.selection import Selection

# Up to here, scoring every selected item is about as quick as scanning the index, and exact.
MAX_SCORED_ITEMS = 2000


def search_among(index: faiss.Index, heads: Array, k: int, among: Selection) -> Array:
    """Each head's best k selected items, in no order; -1 pads."""
    if among.count <= k:
        return np.tile(np.append(among.items, -1), (len(heads), 1))
    if among.count <= MAX_SCORED_ITEMS:
        scores = heads @ index.reconstruct_batch(among.items).T
        return among.items[np.argpartition(-scores, k - 1)[:, :k]]
    # Parameters replace all of the index's own, and leave it unchanged for other threads.
    untyped: Any = faiss  # its stubs lack these constructors' arguments
    selector = untyped.IDSelectorBitmap(among.bits)
    inner = untyped.SearchParameters(sel=selector)
    if not isinstance(index, faiss.IndexRefine):
        return index.search(heads, k, params=inner)[1]
    # The selector belongs to the scan of the short codes: refining only reorders what that found.
    outer = untyped.IndexRefineSearchParameters(k_factor=index.k_factor, base_index_params=inner)
    return index.search(heads, k, params=outer)[1]
