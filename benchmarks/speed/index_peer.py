"""autofaiss, or FAISS's IndexHNSWFlat, over the same vectors. It is built once, as that takes minutes."""

import json
import logging
import time
from typing import Any

import faiss
import numpy as np
from autofaiss import build_index

from benchmarks.speed.million import RECALL, K, Million, one_by_one, recall, run

# autofaiss chooses 32 links a node here, so the plain index takes the usual choice that is quicker to build.
LINKS = 16
MAX_EF = 2**15
MAX_MILLISECONDS = 10_000  # of timed queries: a sparse graph can take most of a second for each


def build(million: Million, peer: str) -> dict[str, Any]:
    vectors = np.load(million.vectors).astype(np.float32)
    start, cpu = time.perf_counter(), time.process_time()
    if peer == "autofaiss":
        index, described = build_index(
            vectors, save_on_disk=False, index_param="efSearch=128", verbose=logging.ERROR
        )
        layout = described["index_key"]
    else:
        index, layout = (
            faiss.IndexHNSWFlat(vectors.shape[1], LINKS, faiss.METRIC_INNER_PRODUCT),
            f"HNSW{LINKS}",
        )
        index.add(vectors)
    cost = {"build_seconds": time.perf_counter() - start, "build_cpu_seconds": time.process_time() - cpu}
    faiss.write_index(index, str(million.scratch / f"{peer}.faiss"))
    return cost | {"settings": {"peer": peer, "layout": layout, "efConstruction": index.hnsw.efConstruction}}


def tune(index: faiss.IndexHNSW, queries: np.ndarray, truth: np.ndarray) -> tuple[int, float]:
    """The least efSearch that reaches the recall, to within a tenth. The build's time leaves this out."""

    def recall_at(ef: int) -> float:
        index.hnsw.efSearch = ef
        return recall(index.search(queries, K)[1], truth)

    low, high = K, 2 * K
    while recall_at(high) < RECALL and high < MAX_EF:
        low, high = high, 2 * high
    while high > 1.1 * low:
        middle = (low + high) // 2
        low, high = (middle, high) if recall_at(middle) < RECALL else (low, middle)
    return high, recall_at(high)


def measure(million: Million, peer: str) -> dict[str, Any]:
    kept, queries = million.scratch / f"{peer}.json", dict(np.load(million.scratch / "queries.npz"))
    if not kept.exists():
        kept.write_text(json.dumps(build(million, peer)))
    built, index = json.loads(kept.read_text()), faiss.read_index(str(million.scratch / f"{peer}.faiss"))
    if "quality" not in built:
        built["settings"]["efSearch"], reached = tune(index, queries["tuning"], queries["tuning_truth"])
        built["quality"] = {"tuning_recall@100": reached}
        kept.write_text(json.dumps(built))
    index.hnsw.efSearch = built["settings"]["efSearch"]
    faiss.omp_set_num_threads(1)

    def search(query: np.ndarray) -> np.ndarray:
        return index.search(query[None], K)[1][0]

    count = int(MAX_MILLISECONDS / one_by_one(search, queries["tuning"][:5])[1].mean()) + 1
    found, times = one_by_one(search, queries["test"][:count])
    built["quality"]["recall@100"] = recall(found, queries["test_truth"][:count])
    return built | {"value": 1000 / times.mean(), "queries": len(found)}


if __name__ == "__main__":
    run(measure)
