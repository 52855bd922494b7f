"""Training the default towers from raw text, on the peer's pairs and for as many epochs. Prints JSON.

python -m benchmarks.speed.train_ours DATA SCRATCH

Tokenising and the table's start from the catalog are timed. Neither side validates or saves its model.
"""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from benchmarks.speed.towers_ours import Clock, best_seconds, tokenise
from benchmarks.speed.towers_task import (
    BATCH,
    EPOCHS,
    WIDTH,
    Pair,
    ndcg_at_10,
    read_clicked,
    read_titles,
    run,
)
from clicktower.settings import Model, Settings, Train
from clicktower.tasks.examples import Examples
from clicktower.tasks.tables import Clicks, Supervision, Texts
from clicktower.tasks.towers import embed_items, embed_queries, placed
from clicktower.tasks.train.sampler import Sampler
from clicktower.tasks.train.start import start_towers
from clicktower.tasks.train.trainer import Trainer
from clicktower.workspace import Workspace

TRIAL_TITLES = 2000


def started(
    titles: list[str], pairs: list[Pair], unseen: list[str], folder: Path, settings: Settings, clock: Clock
) -> tuple[Trainer, Sampler, Texts]:
    """What is ready to train on those pairs, and the unseen queries' tokens."""
    numbers: dict[str, int] = {}
    asked, held_out = (
        np.array([numbers.setdefault(query, len(numbers)) for query in texts])
        for texts in ([query for query, _ in pairs], unseen)
    )
    workspace, train, ones, none = Workspace(folder), settings.train, np.ones(len(asked)), asked[:0]
    clicks = Clicks(asked, np.array([row for _, row in pairs]), ones, ones)
    catalog = pa.table({"item_id": titles, "title": titles})
    vocabulary, items, queries = tokenise(catalog, list(numbers), asked.max() + 1, workspace, settings, clock)
    with clock("start"):
        towers = placed(start_towers(workspace, vocabulary, settings), train)
        mined = Supervision(none, none, none > 0, none > 0)
        examples = Examples(clicks, mined, np.arange(len(items)), len(queries), train.label_weight)
        trainer, sampler = Trainer(towers, train), Sampler(examples, queries, items, train, settings.seed)
    return trainer, sampler, queries.take(held_out)


def measure(data: Path, scratch: Path, limit: int | None) -> dict[str, Any]:
    settings = Settings(model=Model(width=WIDTH), train=Train(batch_size=BATCH, negatives=BATCH)).filled()
    shop, clock = read_clicked(data, limit), Clock()
    unseen = [query for query, _ in shop.held_out]
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        # A trial loads the code, as the peer's does. It has other titles, so nothing read there is reused.
        others = read_titles(data, TRIAL_TITLES)["title"].to_pylist()
        trial = [(title[:6], row) for row, title in enumerate(others)]
        trainer, sampler, _ = started(others, trial, [""], Path(folder, "trial"), settings, Clock())
        trainer.fit("trial", sampler, 1)
        trainer, sampler, queries = started(shop.titles, shop.training, unseen, Path(folder), settings, clock)
    with clock("steps"):
        trainer.fit("epoch", sampler, EPOCHS)

    towers, items, pairs = trainer.towers, sampler.items, EPOCHS * len(shop.training)
    value = pairs / clock.total
    square = torch.randn(2048, 2048).to(towers.precision)
    peak = 2 * len(square) ** 3 / best_seconds(lambda: square @ square.T)
    ceiling = peak / (6 * BATCH * WIDTH)
    found = embed_queries(towers, queries)[:, 0]
    return {
        "value": value,
        "settings": {
            "pairs": pairs,
            "epochs": EPOCHS,
            "width": WIDTH,
            "batch": BATCH,
            "negatives": BATCH,
            "precision": str(towers.precision).removeprefix("torch."),
            "optimizer": f"row-wise AdaGrad at {settings.train.learning_rate}",
            "threads": torch.get_num_threads(),
        },
        "quality": {"held_out_ndcg@10": ndcg_at_10(found, embed_items(towers, items), shop.held_out)},
        "limit": {
            "value": ceiling,
            "share": value / ceiling,
            "method": f"Scoring a pair, forwards and backwards, takes 6 x negatives x width operations, "
            f"and this machine multiplies matrices at {peak / 1e9:.0f} GFLOPS.",
        },
        "seconds": clock.seconds,
        "cpu_seconds": clock.cpu,
    }


if __name__ == "__main__":
    run(measure)
