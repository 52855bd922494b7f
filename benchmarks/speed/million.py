"""What both sides of the `index`, `search` and `http` rows are given and scored by."""

import json
import math
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.evidence.sets import Search, read_rows, read_test_searches

ITEMS, K, RECALL = 1_000_000, 100, 0.95
TUNING_QUERIES = 200
# Of the index in the peer's stack, and the numbers of them that it tries scanning.
LISTS = 250
SCANNED_LISTS = (LISTS, 125, 32)


@dataclass(frozen=True)
class Million:
    """Taobao's catalog, made up to a million with titles that nobody clicked."""

    data: Path
    scratch: Path

    @property
    def catalog(self) -> Path:
        return self.scratch / "catalog.parquet"

    @property
    def workspace(self) -> Path:
        return self.scratch / "million"

    @property
    def vectors(self) -> Path:
        return self.workspace / "data" / "embed" / "final.npy"

    def training_queries(self) -> list[str]:
        return list(dict.fromkeys(row["query"] for row in read_rows(self.data / "taobao" / "clicks.csv")))

    def searches(self) -> list[Search]:
        """The test searches, no query twice."""
        return list({search.query: search for search in read_test_searches(self.data / "taobao")}.values())


def exact_top(vectors: np.ndarray, queries: np.ndarray) -> np.ndarray:
    best, scores = np.zeros((len(queries), 0), int), np.zeros((len(queries), 0), np.float32)
    for start in range(0, len(vectors), 50_000):
        block = queries @ vectors[start : start + 50_000].astype(np.float32).T
        places = np.argpartition(block, -K)[:, -K:]
        best = np.hstack([best, places + start])
        scores = np.hstack([scores, np.take_along_axis(block, places, 1)])
    return np.take_along_axis(best, np.argpartition(scores, -K)[:, -K:], 1)


def recall(found: Sequence[np.ndarray], truth: np.ndarray) -> float:
    return round(
        float(np.mean([np.isin(true, own).mean() for true, own in zip(truth, found, strict=True)])), 4
    )


def one_by_one(work: Callable[[Any], Any], inputs: Sequence[Any]) -> tuple[list[Any], np.ndarray]:
    """Each one's result and milliseconds."""
    results, times = [], [time.perf_counter()]
    for each in inputs:
        results.append(work(each))
        times.append(time.perf_counter())
    return results, 1000 * np.diff(times)


def quality(searches: Sequence[Search], pages: Sequence[Sequence[str]]) -> dict[str, float]:
    """A Taobao search has one answer."""
    ranks = [
        next((rank for rank, item in enumerate(page, 1) if item in search.gains), math.inf)
        for search, page in zip(searches, pages, strict=True)
    ]
    return {
        "ndcg@10": round(sum(1 / math.log2(rank + 1) for rank in ranks if rank <= 10) / len(ranks), 4),
        "recall@100": round(sum(rank <= K for rank in ranks) / len(ranks), 4),
    }


def time_searches(million: Million, search: Callable[[str], list[dict[str, Any]]]) -> dict[str, Any]:
    """The p99 in milliseconds, after a warm-up on other queries."""
    searches = million.searches()
    one_by_one(search, million.training_queries()[:500])
    pages, times = one_by_one(
        lambda query: [hit["item_id"] for hit in search(query)], [each.query for each in searches]
    )
    p50, p99 = np.percentile(times, [50, 99]).tolist()
    return {"value": p99, "p50_ms": p50, "quality": quality(searches, pages)}


def bandwidth() -> float:
    """Bytes a second that one core reads from memory."""
    numbers = np.ones(2**27, np.uint32)
    return numbers.nbytes / (one_by_one(np.max, [numbers] * 5)[1].min() / 1000)


def run(measure: Callable[..., dict[str, Any]]) -> None:
    """For a module that is started with DATA SCRATCH [ARGUMENT...]."""
    data, scratch, *rest = sys.argv[1:]
    print(json.dumps(measure(Million(Path(data), Path(scratch)), *rest)))
