"""Calibrating the relevance cut-off."""

from collections.abc import Sequence

import numpy as np

from clicktower.blend import Candidates
from clicktower.ranker import Ranker
from clicktower.relevance import HIGHEST_CUTOFF, exact_first
from clicktower.tasks.metrics import ndcg

STEPS = 16
# Where there are too few validation searches to calibrate it.
CAUTIOUS_CUTOFF = 0.1


def calibrate_cutoff(
    ranker: Ranker, searches: Sequence[tuple[Candidates, list[dict[int, int]]]], cost: float
) -> float:
    """The highest cut-off that loses at most `cost` in nDCG@10, as does every lower one.

    Only losses count. Gains from removing noise elsewhere are no excuse for hiding what a shopper wanted.
    """
    if not searches:
        return CAUTIOUS_CUTOFF if cost else 0.0
    cutoffs, losses = np.linspace(0, HIGHEST_CUTOFF, STEPS).round(3), np.zeros(STEPS)
    for found, judged in searches:
        scores = exact_first(ranker.blend.score(found), found.exact, found.near_miss)
        order = ranker.best_of_groups(found.items, scores)
        groups, relevance = ranker.groups[found.items[order]], found.relevance[order]
        if relevance[:10].min(initial=np.inf) < HIGHEST_CUTOFF:
            pages = [groups[relevance >= cutoff][:10].tolist() for cutoff in cutoffs]
            scored = np.array([[ndcg(page, gains) for page in pages] for gains in judged])
            losses += np.maximum(scored[:, :1] - scored, 0).sum(0)
    affordable = np.maximum.accumulate(losses) <= cost * sum(len(judged) for _, judged in searches)
    return float(cutoffs[affordable].max()) if cost else 0.0
