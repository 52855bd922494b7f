"""The index stage's FAISS index over a million item vectors: its build, then queries on one thread."""

import tempfile
import time
from pathlib import Path
from typing import Any

import faiss
import numpy as np

from benchmarks.speed.million import (
    RECALL,
    TUNING_QUERIES,
    K,
    Million,
    bandwidth,
    exact_top,
    one_by_one,
    recall,
    run,
)
from clicktower import Searcher
from clicktower.arrays import load_array
from clicktower.settings import Index
from clicktower.tasks.index.vectors import build_vector_index
from clicktower.vectors import VectorIndex

QUERIES = 500


def write_queries(million: Million) -> None:
    """Training queries to tune on and test queries to time, with their exact answers, for both sides."""
    searcher, arrays = Searcher.open(million.workspace), {}
    test = [search.query for search in million.searches()[:QUERIES]]
    for name, texts in (("tuning", million.training_queries()[:TUNING_QUERIES]), ("test", test)):
        queries = searcher.encode(texts)[:, 0].astype(np.float32)
        arrays[name] = queries[queries.any(1)]
        arrays[f"{name}_truth"] = exact_top(load_array(million.vectors), arrays[name])
    np.savez(million.scratch / "queries.npz", **arrays)


def measure(million: Million) -> dict[str, Any]:
    if not (million.scratch / "queries.npz").exists():
        write_queries(million)
    queries, vectors = dict(np.load(million.scratch / "queries.npz")), load_array(million.vectors)
    with tempfile.TemporaryDirectory(dir=million.scratch) as folder:
        start, cpu = time.perf_counter(), time.process_time()
        tuning = build_vector_index(vectors, queries["tuning"], Index(min_recall=RECALL), 0, Path(folder))
        seconds, cpu = time.perf_counter() - start, time.process_time() - cpu
        index = VectorIndex.load(Path(folder))
        faiss.omp_set_num_threads(1)
        one_by_one(lambda query: index.search(query[None, None], K), queries["tuning"])
        found, times = one_by_one(lambda query: index.search(query[None, None], K)[0], queries["test"])
    scanned = index.index.ntotal * faiss.downcast_index(index.index.base_index).code_size
    value, rate = 1000 / times.mean(), bandwidth()
    return {
        "value": value,
        "build_seconds": seconds,
        "build_cpu_seconds": cpu,
        "settings": {"layout": tuning["layout"], **tuning["parameters"], "width": vectors.shape[1]},
        "quality": {
            "tuning_recall@100": tuning["recall@100"],
            "recall@100": recall(found, queries["test_truth"]),
        },
        "limit": {
            "value": rate / scanned,
            "share": value * scanned / rate,
            "method": f"A query scans {scanned / 1e6:.0f} MB, and one core reads {rate / 1e9:.0f} GB/s.",
        },
    }


if __name__ == "__main__":
    run(measure)
