"""What a run's ranks are ranks of: a set's searches and judged items, as numbers only."""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np

from benchmarks.evidence.sets import DataSet, normal

# Letters that run on into a digit, as in rtx3090 or sc-141 but not 12v or 2 x4; or five digits together.
MODEL_NUMBER = re.compile(r"(?<![a-z0-9])(?!x\d(?!\d\d))[a-z]+-?\d|\d{5}")


@dataclass(frozen=True)
class Judgements:
    checksum: np.ndarray
    items: np.ndarray  # in the catalog
    # One entry for each judged item of each search, as in a run's ranks:
    search: np.ndarray
    gain: np.ndarray
    unclicked: np.ndarray
    # One entry for each search:
    query: np.ndarray  # searches for the same query have the same number
    labelled: np.ndarray
    head: np.ndarray
    unseen: np.ndarray
    model_number: np.ndarray

    @classmethod
    def of(cls, data: DataSet) -> Self:
        """Head queries are the most clicked in training, which together have half of its clicks."""
        query_clicks, item_clicks = data.count_clicks("query"), data.count_clicks("item_id")
        counts = np.sort(list(query_clicks.values()))[::-1]
        least = counts[np.searchsorted(counts.cumsum(), counts.sum() / 2)]
        queries = [normal(search.query) for search in data.searches]
        numbers = {query: number for number, query in enumerate(dict.fromkeys(queries))}
        seen = np.array([query_clicks[query] for query in queries])
        return cls(
            checksum=np.array(data.checksum),
            items=np.array(len(data.catalog)),
            search=np.repeat(np.arange(len(queries), dtype=np.int32), [len(s.gains) for s in data.searches]),
            gain=np.array([gain for search in data.searches for gain in search.gains.values()], np.uint8),
            unclicked=np.array([not item_clicks[item] for search in data.searches for item in search.gains]),
            query=np.array([numbers[query] for query in queries], np.int32),
            labelled=np.array([search.labelled for search in data.searches]),
            head=seen >= least,
            unseen=seen == 0,
            model_number=np.array([bool(MODEL_NUMBER.search(query)) for query in queries]),
        )

    @property
    def answers(self) -> np.ndarray:
        """Which judged items are relevant to a test search."""
        return (self.gain > 0) & ~self.labelled[self.search]
