"""How well the most-skipped items are mined, on simulated logs whose truth is known.

Run it as `python -m benchmarks.skips`.
"""

import csv
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from clicktower.settings import Settings
from clicktower.tasks import mine, prepare, validate
from clicktower.tasks.simulate import simulate
from clicktower.tasks.tables import Split, Supervision
from clicktower.workspace import Workspace

SEARCHES = (4000, 40_000)
PAGE = 10


def mined_skips(workspace: Workspace) -> list[tuple[str, str]]:
    """Each as its query and item id."""
    for stage in (validate, prepare, mine):
        stage.run(workspace, Settings())
    pairs = Supervision.load(workspace.stage("mine") / Split.TEST.folder)
    queries = pq.read_table(workspace.stage("prepare") / "queries.parquet")["text"]
    items = pq.read_table(workspace.stage("validate") / "catalog.parquet")["item_id"]
    texts, ids = queries.take(pairs.queries[~pairs.human]), items.take(pairs.items[~pairs.human])
    return list(zip(texts.to_pylist(), ids.to_pylist(), strict=True))


def precision(root: Path, searches: int) -> tuple[int, int]:
    """The pairs mined from the simulated shop that are truly wrong, and all of them."""
    truth = simulate(root / "data" / "raw", searches=searches, users=max(300, searches // 15))
    skips = mined_skips(Workspace(root))
    return sum(item not in truth.relevant(query) for query, item in skips), len(skips)


def bias_alone(root: Path, queries: int, searches: int) -> tuple[int, int]:
    """The good items and the planted wrong ones that are condemned, where a look falls as 1 / position.

    Results never move. All are equally good, but for one wrong item in the top three of each query.
    """
    random, raw = np.random.default_rng(0), root / "data" / "raw"
    for table in ("clicks", "labels", "users"):
        (raw / table).mkdir(parents=True)
    items = np.arange(queries * PAGE).reshape(queries, PAGE)
    wrong = np.arange(PAGE) == random.integers(3, size=(queries, 1))
    chances = np.where(wrong, 0.01, 0.4) / np.arange(1, PAGE + 1)
    clicked = random.random((searches, queries, PAGE)) < chances
    (raw / "catalog.csv").write_text("item_id,title\n" + "".join(f"{item},thing\n" for item in items.flat))
    with (raw / "clicks" / "log.csv").open("w", newline="") as file:
        csv.writer(file).writerows(
            [("search_id", "query", "item_id", "position", "clicked")]
            + [
                (f"{search}-{query}", f"thing {query}", items[query, place], place + 1, int(click))
                for (search, query, place), click in np.ndenumerate(clicked)
            ]
        )
    condemned = wrong.ravel()[[int(item) for _, item in mined_skips(Workspace(root))]]
    return int((~condemned).sum()), int(condemned.sum())


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for searches in SEARCHES:
            wrong, mined = precision(Path(folder, f"shop{searches}"), searches)
            print(
                f"{searches:,} searches: {wrong} of {mined} mined pairs are wrong items ({wrong / mined:.1%})"
            )
        for searches in (30, 300):
            good, planted = bias_alone(Path(folder, f"bias{searches}"), 100, searches)
            print(f"{searches} searches a query: {good} of 900 good items condemned, {planted} of 100 wrong")


if __name__ == "__main__":
    main()
