"""Ranking metrics for one search. `judged` maps each relevant result to its gain, which counts linearly."""

import math
from collections.abc import Iterable, Mapping, Sequence

from clicktower.arrays import Array


def _dcg(gains: Iterable[int]) -> float:
    return sum(gain / math.log2(place + 2) for place, gain in enumerate(gains))


def ndcg(ranked: Sequence[int], judged: Mapping[int, int], k: int = 10) -> float:
    """
    >>> round(ndcg([7, 3], {3: 1}), 4)
    0.6309
    """
    return _dcg(judged.get(result, 0) for result in ranked[:k]) / _dcg(
        sorted(judged.values(), reverse=True)[:k]
    )


def mrr(ranked: Sequence[int], judged: Mapping[int, int], k: int = 10) -> float:
    return next((1 / (place + 1) for place, result in enumerate(ranked[:k]) if result in judged), 0.0)


def recall(ranked: Sequence[int], judged: Mapping[int, int], k: int = 100) -> float:
    return len(judged.keys() & set(ranked[:k])) / len(judged)


def paired_gain(ours: Array, theirs: Array) -> dict[str, float]:
    """The mean gain in nDCG@10 over the same searches, and its standard error."""
    gains = ours - theirs
    error = gains.std() / math.sqrt(max(len(gains) - 1, 1))
    return {"ndcg@10": round(float(gains.mean()), 5), "standard_error": round(float(error), 5)}


METRICS = {"ndcg@10": ndcg, "mrr@10": mrr, "recall@100": recall}
