"""Choosing, building and tuning the FAISS index, against exact search."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import faiss
import numpy as np

from clicktower.arrays import Array
from clicktower.settings import Index
from clicktower.vectors import INDEX_FILE, TUNING_FILE, VectorIndex

K = 100
BLOCK = 20_000
# Each short code has only 16 centroids, and training them is most of a mid-size index's build.
TRAINING_VECTORS = 1000
# Numbers of a vector for each 4-bit code, and the catalog size from which codes that coarse are the quickest.
# A scan is bound by memory bandwidth, so halving its codes is worth a longer shortlist once they are many.
CODES = {8: 300_000, 4: 100_000, 2: 0}
# From this size the items are kept in lists of about so many, for hybrid search to glance at the nearest.
MIN_LISTED_ITEMS, LIST_ITEMS = 100_000, 4000
# To cluster them: vectors for each list, and rounds.
CLUSTERED_VECTORS, ROUNDS = 50, 5
SHORTLISTS = (2, 3, 4, 6, 8, 10, 12, 16, 24, 32)  # times the results asked for


def _floats(vectors: Array) -> Array:
    # A diverged model is for the gate to refuse, with its reason; FAISS would only abort.
    if vectors.dtype == np.float16:  # NumPy takes ten times as long
        halves = faiss.ScalarQuantizer(vectors.shape[1], faiss.ScalarQuantizer.QT_fp16)
        floats = halves.decode(np.ascontiguousarray(vectors).view(np.uint8))
    else:
        floats = vectors.astype(np.float32)
    return floats if np.isfinite(floats.sum()) else np.nan_to_num(floats, copy=False, posinf=0, neginf=0)


def _blocks(vectors: Array) -> Iterator[Array]:
    return (_floats(vectors[start : start + BLOCK]) for start in range(0, len(vectors), BLOCK))


def layouts(items: int, width: int, settings: Index) -> Iterator[tuple[str, list[dict[str, int]]]]:
    """FAISS factory strings, each with its search parameters. Both go from quickest to surest.

    A search of the towers alone scans every list, and there is no graph: a title has many aspects and a query
    asks for a few, so its nearest items do not all lie together.
    """
    lists = items // LIST_ITEMS if items > MIN_LISTED_ITEMS else 0
    for span, least in CODES.items():
        if items > max(settings.max_exact_items, 1000, least) and width % span == 0:
            tunings = [
                {"k_factor_rf": factor} | ({"nprobe": lists} if lists else {}) for factor in SHORTLISTS
            ]
            yield f"IVF{lists}," * bool(lists) + f"PQ{width // span}x4fs,Refine(SQ8)", tunings
    yield "Flat", [{}]


def _build(layout: str, vectors: Array, seed: int) -> faiss.Index:
    index = faiss.index_factory(vectors.shape[1], layout, faiss.METRIC_INNER_PRODUCT)
    if not index.is_trained:
        shuffled = np.random.default_rng(seed).permutation(len(vectors))
        if lists := faiss.try_extract_index_ivf(index):
            clusters = faiss.Kmeans(index.d, lists.nlist, niter=ROUNDS, spherical=True, seed=seed)
            clusters.train(_floats(vectors[np.sort(shuffled[: CLUSTERED_VECTORS * lists.nlist])]))
            lists.quantizer.add(np.asarray(clusters.centroids))
        index.train(_floats(vectors[np.sort(shuffled[:TRAINING_VECTORS])]))
    for block in _blocks(vectors):
        index.add(block)
    return index


class ExactSearch:
    """The true top K of some probe queries, found a block of items at a time."""

    def __init__(self, vectors: Array, probes: Array) -> None:
        self.vectors, self.probes, self.k = vectors, probes, min(K, len(vectors))
        best = np.zeros((len(probes), 0), np.float32)
        for block in _blocks(vectors):
            scores = np.concatenate([best, probes @ block.T], axis=1)
            best = np.partition(scores, -self.k, axis=1)[:, -self.k :]
        self.thresholds = best.min(1)

    def recall(self, index: VectorIndex) -> float | None:
        """An item that ties with the last of the true top K is as good as it. None without probes."""
        if not len(self.probes):
            return None
        found = index.search(self.probes[:, None], self.k)
        hits = [
            (_floats(self.vectors[items]) @ probe >= threshold - 1e-5).sum()
            for items, probe, threshold in zip(found, self.probes, self.thresholds, strict=True)
        ]
        return float(np.mean(hits)) / self.k


def build_vector_index(
    vectors: Array, probes: Array, settings: Index, seed: int, folder: Path
) -> dict[str, Any]:
    """Save the quickest index that finds enough of what exact search finds, and describe it."""
    probes = _floats(probes)
    exact = ExactSearch(vectors, probes[probes.any(1)])
    for layout, tunings in layouts(len(vectors), vectors.shape[1], settings):
        index = VectorIndex(_build(layout, vectors, seed))
        for parameters in tunings:
            index.tune(parameters)
            recall = exact.recall(index)
            if layout == "Flat" or (recall is not None and recall >= settings.min_recall):
                tuning = {
                    "layout": layout,
                    "parameters": parameters,
                    "recall@100": recall and round(recall, 4),
                }
                folder.mkdir(parents=True, exist_ok=True)
                faiss.write_index(index.index, str(folder / INDEX_FILE))
                (folder / TUNING_FILE).write_text(json.dumps(tuning, indent=2) + "\n")
                return tuning
    raise AssertionError("the last layout is exact")
