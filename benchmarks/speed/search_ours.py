"""One hybrid search for 100 results from text, over a million items, by `Searcher` with its defaults."""

import json
import os
from typing import Any

import faiss
import numpy as np

from benchmarks.speed.million import K, Million, bandwidth, one_by_one, run, time_searches
from clicktower import Searcher, release
from clicktower.features import LEADERS
from clicktower.lexical import PLAIN
from clicktower.matcher import SHORTLIST
from clicktower.ranker import DEPTH
from clicktower.vectors import GLANCED_LISTS, GLANCED_SHORTLIST, TUNING_FILE
from clicktower.workspace import Workspace

# Multiplications for each term of a title: four products with a 16 by 16 matrix.
MATCHER_PRODUCTS = 4 * 16 * 16


def least_milliseconds(million: Million) -> tuple[float, str]:
    """What the mean search's reading and arithmetic take at one core's best, and how that is counted."""
    ranker, read, multiplied = Searcher.open(million.workspace)._ranker, [], []
    index, terms = ranker.vectors.index, ranker.wording.terms
    lists = faiss.extract_index_ivf(index)
    scanned = 4 * lists.nlist * index.d + GLANCED_LISTS * index.ntotal / lists.nlist * lists.code_size
    for proposal in ranker.propose([search.query for search in million.searches()[:500]]):
        (*_, starts, ends), items = proposal.match.postings, len(ranker.candidates(proposal).items)
        scored = len(proposal.hints) + GLANCED_SHORTLIST * DEPTH
        read.append(scanned + 8 * (ends - starts) @ (PLAIN[proposal.match.kinds] > 0) + scored * index.d)
        matched = min(items, SHORTLIST) * len(terms.rows) / index.ntotal * MATCHER_PRODUCTS
        multiplied.append(matched + index.d * (scored + items * (LEADERS + 1 + len(proposal.terms))))
    square, rate = np.ones((1024, 1024), np.float32), bandwidth()
    peak = (
        len(square) ** 3
        / (one_by_one(square.__matmul__, [square] * 9)[1].min() / 1000)
        / (os.cpu_count() or 1)
    )
    method = (
        f"The mean search reads {np.mean(read) / 1e6:.1f} MB and does {2 * np.mean(multiplied) / 1e6:.0f} "
        f"million operations. One core reads {rate / 1e9:.0f} GB/s and multiplies matrices at "
        f"{2 * peak / 1e9:.0f} GFLOPS."
    )
    return 1000 * (np.mean(read) / rate + np.mean(multiplied) / peak), method


def measure(million: Million) -> dict[str, Any]:
    searcher = Searcher.open(million.workspace)
    searcher.preload()  # the peer holds everything in memory too
    figures = time_searches(million, lambda query: searcher.search(query, K))
    folder = Workspace(million.workspace).releases / searcher.release / release.VECTORS
    tuning, (least, method) = json.loads((folder / TUNING_FILE).read_text()), least_milliseconds(million)
    return figures | {
        "settings": {"items": len(searcher), "k": K, "index": tuning, "lists_scanned": GLANCED_LISTS},
        "limit": {"value": least, "share": least / figures["value"], "method": method},
    }


if __name__ == "__main__":
    run(measure)
