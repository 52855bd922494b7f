"""Metrics from ranks, and their intervals.

A metric gives one value for each search, and NaN for a search that it does not apply to. `among` chooses the
answers that count, and rank 0 means not returned.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.stats import hypergeom

from benchmarks.evidence.judgements import Judgements

RESAMPLES = 2000
SAMPLE = 1024


class Estimate(NamedTuple):
    mean: float
    low: float | None = None
    high: float | None = None


def _ratio(judged: Judgements, among: np.ndarray, found: np.ndarray, possible: np.ndarray) -> np.ndarray:
    top, bottom = (np.bincount(judged.search, part * among, len(judged.query)) for part in (found, possible))
    return np.divide(top, bottom, out=np.full(len(top), np.nan), where=bottom > 0)


def _within(ranks: np.ndarray, k: int) -> np.ndarray:
    return (ranks > 0) & (ranks <= k)


def ndcg(judged: Judgements, ranks: np.ndarray, among: np.ndarray) -> np.ndarray:
    """nDCG@10 with linear gains."""

    def discounted(places: np.ndarray) -> np.ndarray:
        return judged.gain * _within(places, 10) / np.log2(np.maximum(places, 1) + 1.0)

    best_first = np.lexsort((-judged.gain.astype(int) * among, judged.search))
    ideal = np.empty(len(ranks), int)
    ideal[best_first] = np.arange(len(ranks)) - np.searchsorted(judged.search, judged.search) + 1
    return _ratio(judged, among, discounted(ranks), discounted(ideal))


def recall(judged: Judgements, ranks: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Recall@100."""
    return _ratio(judged, among, _within(ranks, 100), np.ones(len(ranks)))


def sampled_top(judged: Judgements, ranks: np.ndarray, among: np.ndarray, k: int) -> np.ndarray:
    """The chance that an answer is in the top k of itself and 1,023 other items drawn from the catalog.

    That is the chance of drawing fewer than k of the items ranked above it. A smaller catalog is taken whole.
    """
    others = int(judged.items) - 1
    distinct, back = np.unique(ranks.astype(int), return_inverse=True)
    chance = hypergeom.cdf(k - 1, others, np.maximum(distinct - 1, 0), min(SAMPLE - 1, others))
    return _ratio(judged, among, chance[back] * (ranks > 0), np.ones(len(ranks)))


def auc(judged: Judgements, ranks: np.ndarray) -> np.ndarray:
    """The share of a labelled search's (relevant, irrelevant) pairs in order. Absent items tie."""
    places, values = np.where(ranks > 0, ranks, np.inf), np.full(len(judged.query), np.nan)
    for search in np.flatnonzero(judged.labelled):
        own = judged.search == search
        right, wrong = places[own & (judged.gain > 0), None], places[own & (judged.gain == 0)]
        values[search] = np.mean((right < wrong) + (right == wrong) / 2)
    return values


@cache
def _resamples(queries: int) -> np.ndarray:
    draws = np.random.default_rng(0).integers(queries, size=(RESAMPLES, queries))
    return np.array([np.bincount(draw, minlength=queries) for draw in draws], float)


def estimate(values: np.ndarray, queries: np.ndarray) -> Estimate | None:
    """The mean over searches with its 95% bootstrap interval. For a paired difference, subtract first.

    Searches for one query share a ranking, so queries are resampled, each with all its searches.
    """
    applies = ~np.isnan(values)
    if not applies.any():
        return None
    _, groups = np.unique(queries[applies], return_inverse=True)
    sums, sizes = np.bincount(groups, values[applies]), np.bincount(groups)
    mean = float(sums.sum() / sizes.sum())
    if len(sizes) == 1:
        return Estimate(mean)
    weights = _resamples(len(sizes))
    return Estimate(mean, *np.quantile(weights @ sums / (weights @ sizes), [0.025, 0.975]).tolist())
