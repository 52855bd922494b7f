"""Relevance control: exact items above near misses, and no results for what the shop does not sell."""

import numpy as np

from clicktower.arrays import Array
from clicktower.kernels.overlap import overlaps
from clicktower.terms import BRAND, Habits, Terms

# Calibration may lower the cut-off from here. Any higher, it would cut synonyms that validation never met.
HIGHEST_CUTOFF = 0.3


def relevance(coverage: Array, cosines: Array, query: Array, habits: Habits) -> Array:
    """How much of the query each candidate accounts for, by its words and by its meaning.

    `coverage` is squared, since having a character or a few letters in common is chance. A synonym's cosine
    with a long title can be as low as 0.15, which must pass the highest cut-off. But the towers ignore terms
    they never met, so a cosine counts for little unless nearly all of the `query` rows are known.
    """
    weights = habits.column("rarity")[query] + 1e-6
    known = weights @ habits.column("known")[query] / max(weights.sum(), 1e-6)
    return coverage**2 + 2 * known**4 * np.maximum(cosines, 0)


def exact_and_near(query: Array, terms: Terms, items: Array, habits: Habits) -> tuple[Array, Array, Array]:
    """The query terms that each item holds, as bits; which items are exact; which near misses.

    An exact one has every term of the query. A near miss has another number in place of one that was asked
    for, or another brand than the one that the query names.
    """
    is_number = habits.column("number")
    held, in_run, in_brand, other_number, other_brand = overlaps(query, terms.titles, items, is_number, BRAND)
    exact, near = held == (1 << len(query)) - 1, np.zeros(len(items), bool)
    if not len(query) or not exact.any():
        return held, near, near
    if numbers := sum(1 << place for place, flag in enumerate(is_number[query].tolist()) if flag):
        # 5W-30 is not 10W-30 in a 5 litre can, so a number must keep the neighbours that any item gives it.
        kept = np.bitwise_count(in_run & (numbers | numbers << 1)) + np.bitwise_count(held & numbers)
        short = kept < kept[exact].max()
        exact &= ~short
        near |= short & (other_number > 0)
    if in_brand.any() and (brand := np.bitwise_or.reduce(in_brand[exact & (other_brand == 0)])):
        near |= (in_brand | other_brand > 0) & (held & brand != brand)
    return held, exact, near & ~exact


def exact_first(scores: Array, exact: Array, near: Array) -> Array:
    """Raise positive scores, keeping their total, until no near miss is above an exact item.

    >>> exact_first(np.array([0.6, 0.2]), np.array([False, True]), np.array([True, False])).round(2)
    array([0.34, 0.46])
    """
    if not exact.any() or scores[exact].min() > (highest := scores[near].max(initial=0)):
        return scores
    raised = scores + exact * highest * (1 + 1e-9)
    return raised * (scores.sum() / raised.sum())
