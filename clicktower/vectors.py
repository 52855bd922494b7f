"""The FAISS index of item vectors."""

import json
from pathlib import Path

import faiss
import numpy as np

from clicktower.arrays import Array
from clicktower.narrowing import search_among
from clicktower.selection import Selection

INDEX_FILE, TUNING_FILE = "index.faiss", "tuning.json"


class VectorIndex:
    def __init__(self, index: faiss.Index) -> None:
        self.index = index

    @classmethod
    def load(cls, folder: Path) -> "VectorIndex":
        index = faiss.read_index(str(folder / INDEX_FILE), faiss.IO_FLAG_MMAP_IFC | faiss.IO_FLAG_READ_ONLY)
        vectors = cls(index)
        vectors.tune(json.loads((folder / TUNING_FILE).read_text())["parameters"])
        return vectors

    def tune(self, parameters: dict[str, int]) -> None:
        for name, value in parameters.items():
            faiss.ParameterSpace().set_index_parameter(self.index, name, value)

    def search(self, queries: Array, k: int, among: Selection | None = None) -> list[Array]:
        """For each query of (queries, heads, width): the sorted items that any head has in its top k."""
        heads, k = queries.reshape(-1, self.index.d), min(k, self.index.ntotal)
        found = self.index.search(heads, k)[1] if among is None else search_among(self.index, heads, k, among)
        found[~(np.abs(queries).sum(2) > 0).ravel()] = -1
        # FAISS pads short results with -1, which would select our last item.
        return [np.unique(items[items >= 0]) for items in found.reshape(len(queries), -1)]

    def reconstruct(self, items: Array) -> Array:
        """Shape (items, width)."""
        return self.index.reconstruct_batch(items)

    def score(self, heads: Array, items: Array) -> Array:
        """Each item's best score among one query's heads."""
        return (self.reconstruct(items) @ heads.T).max(1)
