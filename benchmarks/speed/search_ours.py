"""One hybrid search for 100 results from text, over a million items, by `Searcher` with its defaults."""

import json
from typing import Any

import faiss

from benchmarks.speed.million import K, Million, bandwidth, run, time_searches
from clicktower import Searcher, release
from clicktower.vectors import TUNING_FILE, VectorIndex
from clicktower.workspace import Workspace


def measure(million: Million) -> dict[str, Any]:
    searcher = Searcher.open(million.workspace)
    figures = time_searches(million, lambda query: searcher.search(query, K))
    folder = Workspace(million.workspace).releases / searcher.release / release.VECTORS
    index, rate = VectorIndex.load(folder).index, bandwidth()
    scanned = index.ntotal * faiss.downcast_index(index.base_index).code_size
    return figures | {
        "settings": {"items": len(searcher), "k": K, "index": json.loads((folder / TUNING_FILE).read_text())},
        "limit": {
            "value": 1000 * scanned / rate,
            "share": 1000 * scanned / rate / figures["value"],
            "method": f"A search reads at least {scanned / 1e6:.0f} MB of codes, and one core reads "
            f"{rate / 1e9:.0f} GB/s.",
        },
    }


if __name__ == "__main__":
    run(measure)
