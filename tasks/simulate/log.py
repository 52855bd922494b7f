"""The simulated search log, a file a day."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from clicktower.tasks.simulate.engine import Engine
from clicktower.tasks.simulate.shoppers import Shoppers
from clicktower.tasks.simulate.tables import ids, write_csv
from clicktower.tasks.simulate.vocabulary import NONE

FIRST_DAY = np.datetime64("2026-03-01")
COLUMNS = ("timestamp", "user_id", "search_id", "query", "item_id", "position", "clicked")
BATCH_SEARCHES = 20_000


def day_file(folder: Path, day: int) -> Path:
    return folder / f"{FIRST_DAY + day}.csv"


class Log:
    """Writes days of searches, and counts what they held."""

    def __init__(self, engine: Engine, shoppers: Shoppers) -> None:
        self.engine, self.shoppers = engine, shoppers
        self.searches = 0
        self.query_counts = np.zeros(len(engine.queries.text), int)
        self.shown = np.zeros(len(engine.catalog), bool)

    def write_day(self, folder: Path, day: int, searches: int, rng: np.random.Generator) -> None:
        # Traffic climbs to a peak at eight in the evening.
        seconds = np.sort(rng.triangular(0, 20 * 3600, 24 * 3600 - 1, searches)).astype("timedelta64[s]")
        write_csv(day_file(folder, day), COLUMNS, self._batches(FIRST_DAY + day + seconds, rng))

    def _batches(self, times: np.ndarray, rng: np.random.Generator) -> Iterator[list[pa.Array | np.ndarray]]:
        catalog, queries = self.engine.catalog, self.engine.queries
        for start in range(0, len(times), BATCH_SEARCHES):
            time = times[start : start + BATCH_SEARCHES]
            user = np.searchsorted(self.shoppers.cumulative_share, rng.random(len(time)))
            query = np.searchsorted(queries.cumulative_share, rng.random(len(time)))
            page = self.engine.search(query, rng)
            clicked = self.shoppers.click(user, query, page, catalog, queries, rng)
            search, place = np.nonzero(page != NONE)
            yield [
                time[search],
                ids("u", user).take(search),
                ids("s", self.searches + np.arange(len(time))).take(search),
                queries.text.take(query[search]),
                ids("p", page[search, place]),
                place + 1,
                clicked[search, place].astype(np.int8),
            ]
            self.searches += len(time)
            np.add.at(self.query_counts, query, 1)
            self.shown[page[search, place]] = True
