"""What the simulator knows and the log only hints at."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from clicktower.errors import InputError
from clicktower.tasks.simulate.log import Log
from clicktower.tasks.simulate.tables import ids


class Shop:
    """The truth about a simulated shop, for tests and benchmarks."""

    def __init__(self, log: Log) -> None:
        self._catalog, self._queries, self._lure = log.engine.catalog, log.engine.queries, log.engine.lure
        self._query_counts, self._shown = log.query_counts, log.shown
        self._shoppers = log.shoppers

    @cached_property
    def queries(self) -> list[str]:
        """The distinct queries of the log, most searched first."""
        order = np.argsort(-self._query_counts, kind="stable")
        return self._queries.text.take(order[: np.count_nonzero(self._query_counts)]).to_pylist()

    @cached_property
    def never_shown(self) -> set[str]:
        """Ids of the items that are in no row of the log."""
        return _item_ids(~self._shown)

    def relevant(self, query: str) -> set[str]:
        """Ids of the items that the query asks for, in any of its senses, shown or not."""
        return set().union(*self.senses(query))

    def senses(self, query: str) -> list[set[str]]:
        """The relevant ids of each sense: two sets for 苹果 (phones, then fruit), one for most queries."""
        return [_item_ids(self._queries.wants(row, self._catalog, slice(None))) for row in self._rows(query)]

    def users_by_sense(self, count: int = 1) -> list[str]:
        """The most active users who mean an ambiguous query's first sense, then as many for its second."""
        by_activity = np.argsort(-np.diff(self._shoppers.cumulative_share, prepend=0), kind="stable")
        first = self._shoppers.first_sense[by_activity] > 0.5
        return ids("u", np.concatenate([by_activity[first][:count], by_activity[~first][:count]])).to_pylist()

    def lures(self, query: str) -> set[str]:
        """Ids of the wrong items that the engine mistakes for the query's kind: 手机壳 for 手机."""
        return _item_ids(np.isin(self._catalog.kind, self._lure[self._queries.kind[self._rows(query)]]))

    @cached_property
    def _row_of(self) -> dict[str, int]:
        return {text: row for row, text in enumerate(self._queries.text.to_pylist())}

    def _rows(self, query: str) -> Sequence[int]:
        if query not in self._row_of:
            raise InputError(f"Nobody in the simulated shop searches for {query!r}; see Shop.queries.")
        row = self._row_of[query]
        return sorted({row, int(self._queries.other[row])})


def _item_ids(chosen: np.ndarray) -> set[str]:
    return set(ids("p", np.flatnonzero(chosen)).to_pylist())
