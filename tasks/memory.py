"""Building the click memory."""

from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from clicktower import release
from clicktower.arrays import top
from clicktower.catalog import Catalog
from clicktower.memory import ClickMemory
from clicktower.tasks.tables import Clicks, Split

FAVOURITES = 30


def build_memory(prepared: Path, through: Split) -> ClickMemory:
    """The memory of every click up to the end of that split."""
    clicks = Clicks.load(prepared / "clicks" / through.folder)
    keys = pq.ParquetFile(prepared / "queries.parquet").read(["key"])["key"].to_numpy()[clicks.queries]
    counts = np.column_stack([clicks.shoppers, clicks.recent])
    popularity = np.zeros((len(Catalog.load(prepared / release.CATALOG)), 2), np.float32)
    np.add.at(popularity, clicks.items, counts)
    favourites = top(popularity[:, 1], FAVOURITES)
    order = np.lexsort((-clicks.shoppers, -clicks.recent, keys))
    return ClickMemory(
        keys[order], clicks.items[order], counts[order], popularity, favourites[popularity[favourites, 1] > 0]
    )
