"""What each mode put first for each test query, kept so that the gate need not rank them again."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from clicktower.arrays import Array, Stored
from clicktower.ranker import MODES, Mode

PAGES = "pages"
PAGE, NO_ITEM = 10, -1


@dataclass(frozen=True)
class FirstPages(Stored):
    queries: Array  # sorted
    items: Array  # shape (queries, MODES, PAGE), padded

    @classmethod
    def collect(cls, ranked: Mapping[tuple[int, Mode], Array]) -> "FirstPages":
        queries = np.unique(np.array([query for query, _ in ranked], np.int32))
        items = np.full((len(queries), len(MODES), PAGE), NO_ITEM, np.int32)
        for (query, mode), found in ranked.items():
            items[queries.searchsorted(query), MODES.index(mode), : len(found[:PAGE])] = found[:PAGE]
        return cls(queries, items)

    def of(self, queries: Sequence[int], mode: Mode) -> list[list[int]]:
        pages = self.items[self.queries.searchsorted(queries), MODES.index(mode)]
        return [page[page != NO_ITEM].tolist() for page in pages]
