"""Embedding a million titles with the `encode` of sentence-transformers' static embeddings. Prints JSON.

python -m benchmarks.speed.embed_peer DATA SCRATCH

It takes the quickest precision, batch size and number of processes in a trial, and keeps no vectors.
"""

import os
import time
from itertools import product
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch

from benchmarks.speed.towers_task import PROBED_TITLES, WIDTH, ndcg_at_10, probes, read_titles, run
from benchmarks.speed.train_peer import CHINESE_BERT, new_static

CHUNK, TRIAL_TITLES = 50_000, 20_000


def measure(data: Path, scratch: Path, limit: int | None) -> dict[str, Any]:
    table = read_titles(data, limit)
    titles, threads = table["title"].to_pylist(), torch.get_num_threads()
    models = {name: new_static().to(getattr(torch, name)) for name in ("float32", "float16")}

    def encode(texts: list[str], precision: str, batch: int, pool: Any = None) -> Any:
        return models[precision].encode(texts, batch_size=batch, normalize_embeddings=True, pool=pool)

    def seconds(texts: list[str], *choice: Any) -> float:
        start = time.perf_counter()
        for first in range(0, len(texts), CHUNK):
            encode(texts[first : first + CHUNK], *choice)
        return time.perf_counter() - start

    choice = min(product(models, (256, 2048)), key=lambda choice: seconds(titles[:TRIAL_TITLES], *choice))
    with patch.dict(os.environ, OMP_NUM_THREADS="1", RAYON_NUM_THREADS="1"):
        pool = models[choice[0]].start_multi_process_pool(["cpu"] * threads)
    try:
        seconds(titles[:TRIAL_TITLES], *choice, pool)  # its start is not timed
        used = min((None, pool), key=lambda used: seconds(titles[:CHUNK], *choice, used))
        cpu, elapsed = time.process_time(), seconds(titles, *choice, used)
        cpu = time.process_time() - cpu
    finally:
        models[choice[0]].stop_multi_process_pool(pool)
    asked = probes(table)
    queries, items = (
        torch.as_tensor(encode(texts, *choice))
        for texts in ([query for query, _ in asked], titles[:PROBED_TITLES])
    )
    return {
        "value": len(titles) / elapsed,
        "settings": {
            "titles": len(titles),
            "width": WIDTH,
            "precision": choice[0],
            "batch": choice[1],
            "processes": threads if used else 1,
            "tokenizer": CHINESE_BERT,
            "threads": threads,
        },
        "quality": {"untrained_half_title_ndcg@10": ndcg_at_10(queries, items, asked)},
        "cpu_seconds": None if used else cpu,
    }


if __name__ == "__main__":
    run(measure)
