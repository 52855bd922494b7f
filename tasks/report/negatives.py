"""The mined negatives of the busiest queries, in the shop's own words."""

from dataclasses import dataclass

import numpy as np
import pyarrow.parquet as pq

from clicktower import release
from clicktower.arrays import top
from clicktower.catalog import Catalog
from clicktower.tasks.tables import Clicks, Split, Supervision
from clicktower.workspace import Workspace

QUERIES, TITLES = 10, 3


@dataclass(frozen=True)
class Example:
    query: str
    chosen: list[str]  # the most clicked titles
    negatives: list[tuple[str, str, bool]]  # id, title, and whether a label or rule made it one, not skips
    more: int


@dataclass(frozen=True)
class Negatives:
    skipped: int
    labelled: int
    queries: int
    examples: list[Example]


def read_negatives(workspace: Workspace) -> Negatives:
    prepared = workspace.stage("prepare")
    pairs = Supervision.load(workspace.stage("mine") / Split.TEST.folder)
    clicks = Clicks.load(prepared / "clicks" / Split.TEST.folder)
    catalog = Catalog.load(prepared / release.CATALOG)
    texts = pq.ParquetFile(prepared / "queries.parquet").read(["text"])["text"]
    negative = ~pairs.relevant
    queries = np.unique(pairs.queries[negative])
    traffic = np.bincount(clicks.queries, clicks.shoppers, minlength=len(texts))
    examples = []
    for query in queries[top(traffic[queries], QUERIES)].tolist():
        clicked = slice(*clicks.queries.searchsorted([query, query + 1]))
        chosen = clicks.items[clicked][top(clicks.shoppers[clicked], TITLES)]
        own = np.flatnonzero(negative & (pairs.queries == query))
        shown = own[np.argsort(pairs.human[own], kind="stable")[:TITLES]]
        item_ids, titles = (catalog.cells(pairs.items[shown], column) for column in (0, 1))
        negatives = list(zip(item_ids, titles, pairs.human[shown].tolist(), strict=True))
        examples.append(
            Example(texts[query].as_py(), catalog.cells(chosen, 1), negatives, len(own) - len(shown))
        )
    labelled = int((negative & pairs.human).sum())
    return Negatives(int(negative.sum()) - labelled, labelled, len(queries), examples)
