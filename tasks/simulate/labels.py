"""Simulated labels and bad cases for the most popular queries. All of them are true."""

from pathlib import Path

import numpy as np

from clicktower.tasks.simulate.engine import Engine
from clicktower.tasks.simulate.tables import ids, write_csv
from clicktower.tasks.simulate.vocabulary import NONE

LABELLED_QUERIES = 18


def write_labels(path: Path, engine: Engine, rng: np.random.Generator) -> None:
    catalog, queries = engine.catalog, engine.queries
    rows = []
    for query in range(min(LABELLED_QUERIES, len(queries.text))):
        senses = (query, queries.other[query])
        relevant = np.any([queries.wants(sense, catalog, slice(None)) for sense in senses], axis=0)
        same_kind = catalog.kind == queries.kind[query]
        other_word = same_kind & (queries.word[query] != NONE) & (catalog.word != queries.word[query])
        near_miss = same_kind & ~relevant
        cases = [
            (relevant & other_word, 1, "bad_case"),
            (~relevant & (catalog.kind == engine.lure[queries.kind[query]]), 0, "bad_case"),
            (relevant, 1, "label"),
            (near_miss if near_miss.any() else ~relevant, 0, "label"),
        ]
        # New items are left alone: they show what a search finds with no evidence at all.
        free = ~catalog.new
        for suitable, label, source in cases:
            if len(candidates := np.flatnonzero(suitable & free)):
                item = rng.choice(candidates)
                free &= catalog.product != catalog.product[item]
                rows.append((query, item, label, source))
    asked, items, labels, sources = map(np.array, zip(*rows, strict=True))
    columns = [queries.text.take(asked), ids("p", items), labels, sources]
    write_csv(path, ("query", "item_id", "label", "source"), [columns])
