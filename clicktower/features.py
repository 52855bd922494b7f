"""The blend's features that come from the towers' vectors."""

import numpy as np

from clicktower.arrays import Array, top
from clicktower.tokens import Tokens

LEADERS, NEIGHBOUR_TEMPERATURE = 40, 0.1
# A term that is in the title counts as at least this close to it.
CLOSENESS_OF_A_MATCH = 0.4


def each_term(keys: Array, positions: Array, terms: int) -> Tokens:
    """From one query's tokens, its first terms as texts of their own.

    A pair goes with its first term, which does no harm: the towers know no token that spans two terms.
    """
    offsets = positions.searchsorted(np.arange(terms + 1))
    return Tokens(offsets, keys[: offsets[-1]], np.zeros(offsets[-1], int))


def term_closeness(cosines: Array, held: Array, rarities: Array) -> Array:
    """From each item's cosine with each query term alone, shape (items, terms), two features.

    The query's own vector lets one strong term make up for the rest. The first feature is a mean of logs,
    and so wants something of every term. The second is how close the item is to the terms that it lacks.
    """
    logs = np.log(np.maximum(cosines, CLOSENESS_OF_A_MATCH * held) + 0.05)
    lacking = (cosines * ~held) @ rarities / (rarities.sum() + 1e-6)
    return np.column_stack([logs.sum(1) / max(len(rarities), 1), lacking])


def log_ranks(scores: Array) -> Array:
    """For each column, minus the log of each item's rank. Equal scores share one."""
    return np.column_stack(
        [-np.log(3 + np.sort(-column).searchsorted(-column), dtype=np.float32) for column in scores.T]
    )


def neighbourhood(logits: Array, vectors: Array) -> Array:
    """How much of the leading candidates' score lies near each item, and how many of them do; both as logs.

    An item that shares few words with the query gains when it is the same sort of thing as those that
    share many.
    """
    leaders = top(logits, LEADERS)
    nearness = np.exp((vectors @ vectors[leaders].T - 1) / NEIGHBOUR_TEMPERATURE)
    nearness[leaders, np.arange(len(leaders))] = 0
    shares = np.exp(logits[leaders] - logits.max(initial=-np.inf))
    return np.log(np.column_stack([nearness @ shares, nearness.sum(1)]) + 1e-9)
