"""A million titles from raw text to vectors: prepare's tokenising, then the embed stage. Prints JSON.

python -m benchmarks.speed.embed_ours DATA SCRATCH

The towers are untrained, as the peer's model is, which changes nothing about the speed.
"""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.speed.towers_ours import Clock, best_seconds, tokenise
from benchmarks.speed.towers_task import PROBED_TITLES, WIDTH, ndcg_at_10, probes, read_titles, run
from clicktower.settings import Model, Settings
from clicktower.tasks import embed
from clicktower.tasks.editions import Edition
from clicktower.tasks.towers import embed_queries, new_towers, save_towers
from clicktower.workspace import Workspace


def measure(data: Path, scratch: Path, limit: int | None) -> dict[str, Any]:
    settings, titles, clock = Settings(model=Model(width=WIDTH)).filled(), read_titles(data, limit), Clock()
    asked = probes(titles)
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        workspace = Workspace(Path(folder))
        tokenise(
            titles[:100], [""], 0, workspace, settings, Clock()
        )  # loads the code, as the peer's trial does
        vocabulary, items, queries = tokenise(
            titles, [query for query, _ in asked], 0, workspace, settings, clock
        )
        torch.manual_seed(0)
        towers = new_towers(vocabulary, settings.model)
        save_towers(towers, vocabulary, settings.model, Edition.FINAL.towers(workspace))
        with clock("embedding"):
            embed.run(workspace, settings)
        vectors = torch.tensor(np.load(Edition.FINAL.vectors(workspace), mmap_mode="r")[:PROBED_TITLES])

    value, tokens = len(titles) / clock.total, len(items.tokens) / len(items)
    source, target = torch.ones(2**26), torch.ones(2**26)
    bandwidth = 2 * source.nbytes / best_seconds(lambda: target.copy_(source))
    ceiling = bandwidth / (2 * WIDTH * (tokens + 1))
    return {
        "value": value,
        "settings": {
            "titles": len(titles),
            "width": WIDTH,
            "precision": "float16",
            "vocabulary": len(vocabulary.kinds),
            "threads": torch.get_num_threads(),
        },
        "quality": {
            "untrained_half_title_ndcg@10": ndcg_at_10(embed_queries(towers, queries)[:, 0], vectors, asked)
        },
        "limit": {
            "value": ceiling,
            "share": value / ceiling,
            "method": f"A title reads {tokens:.0f} vectors and writes one, at two bytes a number, and "
            f"this machine moves {bandwidth / 1e9:.0f} GB/s in a large copy. Cached vectors cost less.",
        },
        "seconds": clock.seconds,
        "cpu_seconds": clock.cpu,
    }


if __name__ == "__main__":
    run(measure)
