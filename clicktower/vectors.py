"""The FAISS index of item vectors: exact, or short codes to scan and longer ones to score the best by."""

import json
import math
from pathlib import Path
from typing import Any

import faiss
import numpy as np

from clicktower.arrays import Array, unique
from clicktower.kernels.codes import best_products, decode_whole, to_whole
from clicktower.selection import Selection

INDEX_FILE, TUNING_FILE = "index.faiss", "tuning.json"
# Up to here, scoring every selected item is about as quick as scanning the index, and exact.
MAX_SCORED_ITEMS = 2000
# A glance scans this many of the lists, for this many times the items asked for.
GLANCED_LISTS, GLANCED_SHORTLIST = 4, 2
_faiss: Any = faiss  # its stubs lack some constructors' arguments


class VectorIndex:
    def __init__(self, index: faiss.Index) -> None:
        """The index must not change afterwards: its codes are read where they lie."""
        self.index = index
        self._scanned: Any = index
        self._codes: Array | None = None
        if isinstance(index, faiss.IndexRefine):
            self._scanned, longer = map(_faiss.downcast_index, (index.base_index, index.refine_index))
            low, span = faiss.vector_to_array(longer.sq.trained).reshape(2, -1)
            self._codes = faiss.rev_swig_ptr(longer.codes.data(), longer.codes.size()).reshape(-1, index.d)
            self._scale = low + span / 510, span / 255
        self.has_lists = isinstance(self._scanned, faiss.IndexIVF)
        self._glancing = _faiss.SearchParametersIVF(nprobe=GLANCED_LISTS)

    @classmethod
    def load(cls, folder: Path) -> "VectorIndex":
        index = faiss.read_index(str(folder / INDEX_FILE), faiss.IO_FLAG_MMAP_IFC | faiss.IO_FLAG_READ_ONLY)
        vectors = cls(index)
        vectors.tune(json.loads((folder / TUNING_FILE).read_text())["parameters"])
        return vectors

    def tune(self, parameters: dict[str, int]) -> None:
        for name, value in parameters.items():
            faiss.ParameterSpace().set_index_parameter(self.index, name, value)

    def _scan(self, heads: Array, count: int, among: Selection | None, glance: bool) -> Array:
        """Each head's best by the short codes; -1 pads."""
        parameters = self._glancing if glance else None
        if among is not None:
            # Parameters replace all of the index's own, and leave it unchanged for other threads.
            selector = _faiss.IDSelectorBitmap(among.bits)
            parameters = (_faiss.SearchParametersIVF if self.has_lists else _faiss.SearchParameters)(
                sel=selector
            )
            if self.has_lists:
                parameters.nprobe = GLANCED_LISTS if glance else self._scanned.nprobe
        # Waking other threads takes longer than a glance. The number is the calling thread's own.
        threads = faiss.omp_get_max_threads()
        faiss.omp_set_num_threads(1 if glance else threads)
        try:
            return self._scanned.search(heads, min(count, self.index.ntotal), params=parameters)[1]
        finally:
            faiss.omp_set_num_threads(threads)

    def can_glance(self, among: Selection | None) -> bool:
        """A filter's items may all lie in other lists than the nearest."""
        return self.has_lists and (among is None or 2 * among.count > self.index.ntotal)

    def search(
        self, queries: Array, k: int, among: Selection | None = None, hints: Array | None = None
    ) -> list[Array]:
        """For each query of (queries, heads, width): the sorted items that any head has in its top k.

        With `hints`, and only where `can_glance`, it looks at no more than those items and the nearest lists.
        """
        heads = queries.reshape(-1, self.index.d)
        if among is not None and among.count <= max(k, MAX_SCORED_ITEMS):
            shortlists = [among.items] * len(heads)
        elif hints is not None:
            glanced = self._scan(heads, GLANCED_SHORTLIST * k, among, True)
            shortlists = [unique(items[items >= 0], hints) for items in glanced]
        else:
            count = math.ceil(k * getattr(self.index, "k_factor", 1))
            # FAISS pads short results with -1, which would select our last item.
            shortlists = [items[items >= 0] for items in self._scan(heads, count, among, False)]
        found = [self._best(head, items, k) for head, items in zip(heads, shortlists, strict=True)]
        return [
            unique(*found[start : start + queries.shape[1]])
            for start in range(0, len(heads), queries.shape[1])
        ]

    def _best(self, head: Array, items: Array, k: int) -> Array:
        if not head @ head > 0:  # nothing known, or a diverged model's NaN
            return items[:0]
        return items if len(items) <= k else items.take(self.score(head[None], items).argpartition(-k)[-k:])

    def reconstruct(self, items: Array) -> Array:
        """Shape (items, width)."""
        return self.index.reconstruct_batch(items)

    def whole(self, items: Array) -> Array:
        """The same in whole numbers, for `products`."""
        if self._codes is None:
            return to_whole(self.reconstruct(items))
        return decode_whole(self._codes, *self._scale, items)

    def score(self, heads: Array, items: Array) -> Array:
        """Each item's best score among one query's heads."""
        if self._codes is None:
            return (self.reconstruct(items) @ heads.T).max(1)
        return best_products(
            self._codes, *self._scale, np.array(items, np.int64), np.array(heads, np.float32)
        )
