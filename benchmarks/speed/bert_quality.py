"""Seconds until the default towers alone match a tuned BERT on Taobao's test queries. Prints JSON.

python -m benchmarks.speed.bert_quality DATA SCRATCH

Tokenising, the table's start, the warm-up and epochs on every click are timed; scoring between epochs is not.
The settings are the defaults, and the scores only say when to stop the clock.
"""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.evidence.sets import normal, read_rows, read_test_searches
from benchmarks.speed.towers_ours import Clock
from benchmarks.speed.towers_task import run
from benchmarks.speed.train_ours import started
from clicktower.settings import Settings
from clicktower.tasks.metrics import ndcg, recall
from clicktower.tasks.towers import embed_items, embed_queries

# bert-base-chinese, tuned for one epoch by sentence-transformers on the same clicks and two cores.
BERT, BERT_SECONDS = {"ndcg@10": 0.581, "recall@100": 0.864}, 3600


def measure(data: Path, scratch: Path, limit: int | None) -> dict[str, Any]:
    folder, settings, clock = data / "taobao", Settings().filled(), Clock()
    catalog, searches = read_rows(folder / "catalog.csv"), read_test_searches(folder)
    row_of = {row["item_id"]: number for number, row in enumerate(catalog)}
    clicks = read_rows(folder / "clicks.csv")[:limit]
    pairs = sorted({(normal(row["query"]), row_of[row["item_id"]]) for row in clicks})
    judged = [{row_of[item]: gain for item, gain in search.gains.items()} for search in searches]
    titles, unseen = [row["title"] for row in catalog], [search.query for search in searches]
    with tempfile.TemporaryDirectory(dir=scratch) as workspace:
        trainer, sampler, queries = started(titles, pairs, unseen, Path(workspace), settings, clock)
    with clock("warm-up"):
        trainer.warm_up(sampler)

    curve, reached = [], {}
    for epoch in range(1, settings.train.epochs + 1):
        with clock(f"epoch {epoch}"):
            trainer.fit("epoch", sampler, 1)
        scores = embed_queries(trainer.towers, queries)[:, 0] @ embed_items(trainer.towers, sampler.items).T
        ranked = scores.topk(100).indices.tolist()
        found = {
            name: float(np.mean(list(map(metric, ranked, judged))))
            for name, metric in zip(BERT, (ndcg, recall), strict=True)
        }
        curve.append({"epoch": epoch, "seconds": clock.total} | found)
        reached = {name: clock.total for name in BERT if found[name] >= BERT[name]} | reached
        if all(found[name] >= BERT[name] for name in BERT):
            break
    seconds = clock.total if all(found[name] >= BERT[name] for name in BERT) else None
    return {
        "value": seconds,
        "share_of_berts_time": seconds and seconds / BERT_SECONDS,
        "bert": BERT | {"seconds": BERT_SECONDS},
        "first_reached": reached,
        "curve": curve,
        "seconds": clock.seconds,
    }


if __name__ == "__main__":
    run(measure)
