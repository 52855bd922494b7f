"""Negatives that the towers find themselves: items ranked high for a query, but well below its first page."""

import logging

import numpy as np
import torch
from scipy.sparse import csr_array

from clicktower.arrays import Array, gather
from clicktower.models.towers import Towers
from clicktower.tasks.examples import NO_ITEM, Examples, Pool
from clicktower.tasks.tables import Texts
from clicktower.tasks.team import ALONE, Team
from clicktower.tasks.towers import embed_items, embed_queries

log = logging.getLogger(__name__)

# Queries that share one pass over the catalog; then the queries and items that are scored at once.
QUERY_CHUNK, QUERY_BLOCK, ITEM_BLOCK = 16_384, 512, 16_384
PAIR_BLOCK = 200_000
CANDIDATES = 8
# Two texts are nearly the same from this share of their words in common.
NEAR_QUERY, NEAR_TITLE = 0.6, 0.8


def nearest_items(towers: Towers, queries: Texts, items: Texts, depth: int, team: Team = ALONE) -> Array:
    """Shape (queries, depth): the best items for each, best first."""
    heads = embed_queries(towers, queries.take(team.share(len(queries)))).split(QUERY_BLOCK)
    best = [(block.new_zeros(len(block), 0), block.new_zeros(len(block), 0).long()) for block in heads]
    for start in range(0, len(items), ITEM_BLOCK):
        rows = np.arange(start, min(start + ITEM_BLOCK, len(items)))
        vectors = embed_items(towers, items.take(rows), team)
        for number, block in enumerate(heads):
            found = (block @ vectors.T).amax(1).topk(min(depth, len(rows)))
            scores = torch.cat([best[number][0], found.values], dim=1)
            kept = scores.topk(min(depth, scores.shape[1]))
            best[number] = (
                kept.values,
                torch.cat([best[number][1], found.indices + start], dim=1).gather(1, kept.indices),
            )
    return team.join(torch.cat([rows for _, rows in best]), len(queries)).cpu().numpy()


def _word_sets(texts: Texts, is_word: Array) -> csr_array:
    words = texts.keep(is_word[texts.tokens])
    sets = csr_array(
        (np.ones(len(words.tokens), bool), words.tokens, words.offsets), (len(texts), len(is_word))
    )
    sets.sum_duplicates()
    return sets


def _in_common(left: csr_array, right: csr_array) -> Array:
    return np.diff(left.multiply(right).tocsr().indptr)


def _any_near(sets: csr_array, texts: Array, links: csr_array, owners: Array, share: float) -> Array:
    """For each i: whether texts[i] is nearly the same as any of the texts in row owners[i] of `links`."""
    near, sizes = np.zeros(len(texts), bool), np.diff(sets.indptr)
    blocks = np.diff(links.indptr)[owners].cumsum() // PAIR_BLOCK
    for block in np.split(np.arange(len(texts)), np.flatnonzero(np.diff(blocks)) + 1):
        places, counts = gather(links.indptr, owners[block])
        asked, others = np.repeat(block, counts), links.indices[places]
        common = _in_common(sets[texts[asked]], sets[others])
        near[asked[common >= share * (sizes[texts[asked]] + sizes[others] - common)]] = True
    return near


class Guard:
    """Tells which (query, item) pairs may well be right, though nobody clicked them."""

    def __init__(self, examples: Examples, queries: Texts, items: Texts, is_word: Array) -> None:
        self.groups = examples.groups
        self.queries, self.items = _word_sets(queries, is_word), _word_sets(items, is_word)
        clicked = examples.items != NO_ITEM
        pairs = (examples.queries[clicked], examples.items[clicked])
        self.items_of_query = csr_array((np.ones(clicked.sum(), bool), pairs), (len(queries), len(items)))
        self.queries_of_group = examples.positives.T.tocsr()

    def suspects(self, queries: Array, items: Array) -> Array:
        """True where the title has all of the query's words, the product was clicked for this query or a
        nearly identical one, or the title is nearly that of an item clicked for this query.
        """
        asked = self.queries[queries]
        return (
            (_in_common(asked, self.items[items]) == np.diff(asked.indptr))
            | _any_near(self.queries, queries, self.queries_of_group, self.groups[items], NEAR_QUERY)
            | _any_near(self.items, items, self.items_of_query, queries, NEAR_TITLE)
        )


class Miner:
    def __init__(
        self,
        examples: Examples,
        queries: Texts,
        items: Texts,
        is_word: Array,
        ranks: tuple[int, int],
        team: Team = ALONE,
    ) -> None:
        self.queries, self.items, self.ranks, self.team = queries, items, ranks, team
        self.asked = np.unique(examples.queries[examples.items != NO_ITEM])
        self.guard = Guard(examples, queries, items, is_word)

    def mine(self, towers: Towers, random: np.random.Generator) -> Pool:
        first, last = self.ranks[0] - 1, min(self.ranks[1], len(self.items))
        pairs, drawn = [np.zeros((2, 0), int)], 0
        for start in range(0, len(self.asked) if first < last else 0, QUERY_CHUNK):
            asked = self.asked[start : start + QUERY_CHUNK]
            ranked = nearest_items(towers, self.queries.take(asked), self.items, last, self.team)[:, first:]
            picks = random.permuted(ranked, axis=1)[:, :CANDIDATES]
            found = np.stack([np.repeat(asked, picks.shape[1]), picks.ravel()])
            pairs.append(found[:, ~self.guard.suspects(*found)])
            drawn += picks.size
        queries, items = np.hstack(pairs)
        log.info(
            f"the towers mined {len(items):,} negatives, and {drawn - len(items):,} more looked relevant"
        )
        return Pool.of(queries, items, len(self.queries))
