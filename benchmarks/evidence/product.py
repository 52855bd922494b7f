"""One run of clicktower, from a data set to its kept result.

python -m benchmarks.evidence.product DATA RESULTS SCRATCH SET/RUN
"""

import logging
import shutil
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from benchmarks.evidence import building, results, simulated
from benchmarks.evidence.runs import BY_KEY, SIMULATED, STRANGERS, Run
from benchmarks.evidence.sets import DataSet, Search, ranks_of, read_set, read_test_searches
from clicktower.params import read_settings, update_params
from clicktower.ranker import Mode
from clicktower.search import Searcher
from clicktower.tasks.simulate import Shop

# What a peer's cost leaves out too: checking the input, and everything after the items have vectors.
NOT_TRAINING = ("validate", "match", "index", "evaluate", "bundle")


def narrow(data: DataSet, run: Run) -> tuple[DataSet, list[str]]:
    """What the run may train on, and the queries that its `unsold` items leave without an answer."""
    data = replace(data, clicks=data.clicks[: run.clicks], labels=data.labels if run.labels else [])
    characters = set(run.unsold)
    gone = {row["item_id"] for row in data.catalog if characters.intersection(row["title"])}
    asked = [row["query"] for row in data.clicks if row["item_id"] in gone]
    asked += [search.query for search in data.searches if gone.issuperset(search.gains)]
    data = replace(
        data,
        catalog=[row for row in data.catalog if row["item_id"] not in gone],
        clicks=[row for row in data.clicks if row["item_id"] not in gone],
    )
    return data, [query for query in asked if characters.intersection(query)]


def find(
    searcher: Searcher, searches: Sequence[Search], k: int, mode: Mode, cutoff: bool = False
) -> list[list[str]]:
    """Each search's item ids, best first. A repeat of a query by the same user is searched once."""
    asked = list(dict.fromkeys((search.query, search.user) for search in searches))
    queries, users = [query for query, _ in asked], [user for _, user in asked]
    pages = searcher.search_many(queries, k, mode, users=users, cutoff=cutoff)
    found = {key: [result.item_id for result in page] for key, page in zip(asked, pages, strict=True)}
    return [found[search.query, search.user] for search in searches]


def pages_of_heads(searcher: Searcher, query: str) -> list[list[str]]:
    """Each head's own ten nearest items, which searching only ever shows merged."""
    ranker = searcher._ranker
    heads = next(ranker.propose([query], mode="dense")).heads
    return [searcher._catalog.cells(items, 0) for items in ranker.vectors.search(heads[:, None], 10)]


def measure_mode(
    searcher: Searcher, data: DataSet, shop: Shop | None, mode: Mode, deep: bool
) -> dict[str, ArrayLike]:
    rankings = find(searcher, data.searches, 100, mode)
    if deep:
        # A larger k draws more candidates and may reorder the top, so it only extends the first hundred.
        further = find(searcher, data.searches, results.DEPTH, mode)
        rankings = [
            list(dict.fromkeys(first + more))[: results.DEPTH]
            for first, more in zip(rankings, further, strict=True)
        ]
    numbers: dict[str, ArrayLike] = {mode: ranks_of(data.searches, rankings)}
    if shop:
        numbers[f"{mode}.relevant"], numbers[f"{mode}.lures"] = simulated.count_truth(
            shop, data.searches, rankings
        )
    if shop and mode == "dense":
        numbers["senses"] = simulated.count_senses(shop, pages_of_heads(searcher, simulated.AMBIGUOUS))
    if not shop and mode == "dense":
        clicks = data.count_clicks("item_id")
        numbers["dense.clicks"] = [sum(clicks[item] for item in ranking[:10]) for ranking in rankings]
    return numbers


def measure_cutoff(searcher: Searcher, data: DataSet, unsold: Sequence[str]) -> dict[str, ArrayLike]:
    rankings = find(searcher, data.searches, 100, "hybrid", cutoff=True)
    strangers = find(
        searcher, [Search(query, {}) for query in dict.fromkeys(unsold)], 100, "hybrid", cutoff=True
    )
    sold = {row["item_id"] for row in data.catalog}
    own = {
        search.query: len(ranking)
        for search, ranking in zip(data.searches, rankings, strict=True)
        if not search.labelled and sold.intersection(search.gains)
    }
    return {
        "cutoff": ranks_of(data.searches, rankings),
        "results.sold": np.array(list(own.values()), np.uint8),
        "results.unsold": np.array([len(ranking) for ranking in strangers], np.uint8),
    }


def perform(run: Run, folder: Path, kept: Path, shared: Path, scratch: Path) -> None:
    if run.set_name == SIMULATED:
        data, shop = simulated.simulate_set(scratch / SIMULATED)
    else:
        data, shop = read_set(folder / run.set_name), None
    data, unsold = narrow(data, run)
    if run.cutoff and run.set_name in STRANGERS:
        unsold = [search.query for search in read_test_searches(folder / STRANGERS[run.set_name])]

    workspace = building.init(scratch / "shop", building.write_tables(data, shared), run.preset)
    before, settings = read_settings(workspace.params), update_params(workspace.params, run.settings)
    target, default = results.path_of(kept, run.key), results.path_of(kept, f"{run.set_name}/default")
    if settings == before and run == Run(run.set_name, run.name, run.settings) and default.exists():
        shutil.copyfile(default, target)
        return

    seconds = building.build(workspace, settings, shared)
    numbers: dict[str, ArrayLike] = {
        "checksum": data.checksum,
        "cpu_seconds": sum(cost for stage, cost in seconds.items() if stage not in NOT_TRAINING),
        "pipeline_cpu_seconds": sum(seconds.values()),
    }
    searcher = Searcher.open(workspace.stage("bundle"))
    for mode in run.modes:
        numbers |= measure_mode(searcher, data, shop, mode, mode in run.deep)
    if run.cutoff:
        numbers |= measure_cutoff(searcher, data, unsold)
    results.save(target, numbers)


def main(data: str, kept: str, shared: str, key: str) -> None:
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("clicktower").setLevel(logging.INFO)
    with tempfile.TemporaryDirectory(dir=shared) as scratch:
        perform(BY_KEY[key], Path(data), Path(kept), Path(shared), Path(scratch))


if __name__ == "__main__":
    main(*sys.argv[1:])
