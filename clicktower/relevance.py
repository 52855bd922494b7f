"""Relevance control: exact items above near misses, and no results for what the shop does not sell."""

import numpy as np

from clicktower.arrays import Array
from clicktower.terms import BRAND, PADDING, Habits, Sequences, holding, pair_numbers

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


def exact_and_near(query: Array, items: Sequences, holds: Array, habits: Habits) -> tuple[Array, Array]:
    """Which candidates are exactly what a query with a number or a brand names, and which are near misses.

    An exact one has every term of the query. A near miss has another number in place of one that was asked
    for, or another brand. `holds` says which of the query's terms each candidate has.
    """
    exact, near = np.asarray(holds.all(1)), np.zeros(len(holds), bool)
    if not len(query) or not exact.any():
        return near, near
    matched = (query[:, None, None] == items.rows).any(0)
    is_number = habits.column("number")
    if (numbers := is_number[query] > 0).any():
        # 5W-30 is not 10W-30 in a 5 litre can, so a number must keep the neighbours that any item gives it.
        pairs = pair_numbers(query)[:-1][numbers[:-1] | numbers[1:]]
        kept = holding(pair_numbers(items.rows), pairs).sum(1) + holds[:, numbers].sum(1)
        short = kept < kept[exact].max()
        exact &= ~short
        near |= short & ((is_number[items.rows] > 0) & ~matched).any(1)
    in_brand = (items.parts == BRAND) & (items.rows != PADDING)
    named = exact & in_brand.any(1) & ~(in_brand & ~matched).any(1)
    if named.any():
        brand = np.isin(query, items.rows[named][in_brand[named]])
        near |= in_brand.any(1) & ~holds[:, brand].all(1)
    return exact, near & ~exact


def exact_first(scores: Array, exact: Array, near: Array) -> Array:
    """Raise positive scores, keeping their total, until no near miss is above an exact item.

    >>> exact_first(np.array([0.6, 0.2]), np.array([False, True]), np.array([True, False])).round(2)
    array([0.34, 0.46])
    """
    if not exact.any() or scores[exact].min() > (highest := scores[near].max(initial=0)):
        return scores
    raised = scores + exact * highest * (1 + 1e-9)
    return raised * (scores.sum() / raised.sum())
