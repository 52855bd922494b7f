"""The blend's features that come from the towers' vectors."""

import numpy as np

from clicktower.arrays import Array, top
from clicktower.kernels import kernel
from clicktower.kernels.codes import products
from clicktower.tokens import Tokens

LEADERS, NEIGHBOUR_TEMPERATURE = 40, 0.1
# A term that is in the title counts as at least this close to it.
CLOSENESS_OF_A_MATCH = 0.4


def each_term(keys: Array, positions: Array, terms: int) -> Tokens:
    """From one query's tokens, its first terms as texts of their own.

    A pair goes with its first term, which does no harm: the towers know no token that spans two terms.
    """
    offsets = positions.searchsorted(np.arange(terms + 1))
    return Tokens(offsets, keys[: offsets[-1]], np.zeros(offsets[-1], np.int16))


@kernel
def term_closeness(cosines: Array, held: Array, rarities: Array, untrained: Array) -> Array:
    """From each item's cosine with each query term alone, shape (items, terms), two features.

    The query's own vector lets one strong term make up for the rest. The first feature is a mean of logs,
    and so wants something of every term. The second is how close the item is to the terms that it lacks.
    `held` has a bit for each term of the query that the item has.
    """
    features = np.empty((len(cosines), 2), np.float32)
    for item in range(len(cosines)):
        product, lacking, rarity = 1.0, 0.0, 1e-6
        for term in range(len(rarities)):
            cosine, has = 0.0 if untrained[term] else cosines[item, term], held[item] >> term & 1
            product *= max(cosine, CLOSENESS_OF_A_MATCH * has) + 0.05
            lacking, rarity = lacking + cosine * (1 - has) * rarities[term], rarity + rarities[term]
        features[item, 0], features[item, 1] = np.log(product) / max(len(rarities), 1), lacking / rarity
    return features


@kernel
def log_ranks(scores: Array) -> Array:
    """Minus the log of each item's rank. Equal scores share one."""
    logs = np.empty(len(scores), np.float32)
    for item in range(len(scores)):
        above = np.int32(3)
        for other in range(len(scores)):
            above = np.int32(above + (scores[other] > scores[item]))
        logs[item] = -np.log(np.float32(above))
    return logs


@kernel
def _near_leaders(nearness: Array, leaders: Array, logits: Array) -> Array:
    shares, features = np.empty(len(leaders), np.float32), np.empty((len(nearness), 2), np.float32)
    for rank, leader in enumerate(leaders):
        nearness[leader, rank], shares[rank] = 0, np.exp(logits[leader] - logits[leaders[0]])
    for item in range(len(nearness)):
        score = crowd = np.float32(1e-9)
        for rank in range(len(leaders)):
            score, crowd = score + nearness[item, rank] * shares[rank], crowd + nearness[item, rank]
        features[item, 0], features[item, 1] = np.log(score), np.log(crowd)
    return features


def neighbourhood(logits: Array, vectors: Array) -> Array:
    """How much of the leading candidates' score lies near each item, and how many of them do; both as logs.

    An item that shares few words with the query gains when it is the same sort of thing as those that
    share many.
    """
    leaders = top(logits, LEADERS)
    nearness = np.exp((products(vectors, vectors.take(leaders, 0)) - 1) / NEIGHBOUR_TEMPERATURE)
    return _near_leaders(nearness, leaders, logits)
