"""The simulated shop as a data set, and what only its truth can measure."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.evidence.sets import DataSet, Search, read_rows
from clicktower.tasks.simulate import Shop, simulate

SIZE = {"items": 3000, "searches": 16_000, "users": 400, "days": 8}
AMBIGUOUS = "苹果"


def simulate_set(folder: Path) -> tuple[DataSet, Shop]:
    """The last day's searches with a click are the test, and the days before it train."""
    shop = simulate(folder, **SIZE)
    *earlier, last = map(read_rows, sorted((folder / "clicks").iterdir()))
    clicked = defaultdict(dict)
    for row in last:
        if row["clicked"] == "1":
            clicked[row["search_id"], row["query"], row["user_id"]][row["item_id"]] = 1
    data = DataSet(
        read_rows(folder / "catalog.csv"),
        [row for day in earlier for row in day],
        read_rows(folder / "labels" / "labels.csv"),
        [Search(query, gains, user=user) for (_, query, user), gains in clicked.items()],
        read_rows(folder / "users" / "users.csv"),
    )
    return data, shop


def count_truth(shop: Shop, searches: Sequence[Search], rankings: Sequence[list[str]]) -> np.ndarray:
    """Two rows: how many of each search's first ten results are truly relevant, and how many are lures."""
    relevant = {query: shop.relevant(query) for query in {search.query for search in searches}}
    lures = {query: shop.lures(query) - items for query, items in relevant.items()}
    pages = [(search.query, ranking[:10]) for search, ranking in zip(searches, rankings, strict=True)]
    return np.array(
        [[len(kind[query].intersection(page)) for query, page in pages] for kind in (relevant, lures)],
        np.uint8,
    )


def count_senses(shop: Shop, pages: Sequence[list[str]]) -> np.ndarray:
    """For each page of results for the ambiguous query: how many are phones, and how many fruit."""
    return np.array([[len(sense.intersection(page)) for sense in shop.senses(AMBIGUOUS)] for page in pages])
