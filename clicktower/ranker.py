"""From query text to ranked items. Evaluation and serving both run this code."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, get_args

import numpy as np

from clicktower.arrays import Array, top, unique
from clicktower.blend import CLICKS, Blend, Candidates, rough_logits
from clicktower.corrections import Corrections, Verdicts
from clicktower.encoder import QueryEncoder
from clicktower.features import each_term, log_ranks, neighbourhood, term_closeness
from clicktower.kernels.codes import products, to_whole
from clicktower.lexical import Match
from clicktower.memory import ClickMemory
from clicktower.personal import Personaliser, tilt
from clicktower.relevance import exact_and_near, exact_first, relevance
from clicktower.selection import Selection, allowed
from clicktower.synonyms import Synonyms
from clicktower.text import query_key
from clicktower.tokens import Tokenizer, Tokens
from clicktower.users import Shopper
from clicktower.vectors import VectorIndex
from clicktower.wording import Wording

Mode = Literal["hybrid", "dense", "bm25"]
MODES: tuple[Mode, ...] = get_args(Mode)

# Each source proposes at least this many, so the first page is the same for any k up to it.
DEPTH = 150
# Where groups leave the page short, the sources go deeper, but not from beyond this.
MAX_DEPTH = 4000
# In a catalog with lists, hybrid search has the towers score this many times `depth` of BM25's best.
HINTS = 7
BLOCK = 256
NOTHING = np.zeros(0, np.int64)


@dataclass(frozen=True)
class Proposal:
    """One query, and the items that the towers and BM25 each put in their top `depth`."""

    text: str  # as typed
    corrected: str
    terms: Array  # rows of the corrected query's terms
    term_tokens: Tokens  # those terms, each as a text of its own
    depth: int
    heads: Array
    near: Array
    match: Match
    matched: Array
    bm25: Array
    shopper: Shopper | None = None
    personal_heads: Array | None = None  # with a shopper; `near` then holds their items too
    among: Selection | None = None  # no source proposes any other item
    offered: Array | None = None  # the caller's own hits: candidates whatever the sources and the cut-off say
    hints: Array | None = None  # where the towers only glanced at the catalog: what else they scored


@dataclass(frozen=True)
class Ranker:
    tokenizer: Tokenizer
    encoder: QueryEncoder
    vectors: VectorIndex
    wording: Wording
    memory: ClickMemory
    groups: Array  # each item's group; an item without one is a group of its own
    blend: Blend
    personaliser: Personaliser | None = None
    cutoff: float = 0.0  # the least relevance that hybrid search returns
    # What people have said. It holds in hybrid search alone, and evaluation goes without it.
    corrections: Corrections | None = None
    synonyms: Synonyms | None = None

    def rank(
        self,
        queries: Sequence[str],
        k: int,
        mode: Mode,
        shoppers: Sequence[Shopper | None] | None = None,
        among: Selection | None = None,
    ) -> Iterator[tuple[Array, Array]]:
        """Each query's best k items and their scores, best first, one item a group."""
        proposals = self.propose(queries, max(k, DEPTH), mode, shoppers, among)
        return (self.order(found, k, mode) for found in proposals)

    def propose(
        self,
        queries: Sequence[str],
        depth: int = DEPTH,
        mode: Mode = "hybrid",
        shoppers: Sequence[Shopper | None] | None = None,
        among: Selection | None = None,
        offered: Array | None = None,
    ) -> Iterator[Proposal]:
        """Works in blocks, so memory does not grow with the number of queries."""
        for start in range(0, len(queries), BLOCK):
            typed = queries[start : start + BLOCK]
            texts = typed if mode == "bm25" else list(map(self.wording.speller, typed))
            tokens = self.tokenizer(texts)
            heads = np.zeros((len(texts), 0, 0)) if mode == "bm25" else self.encoder.encode(texts, tokens)
            # Most of the towers' best items share words with the query, and the rest lie together.
            glance = mode == "hybrid" and self.vectors.can_glance(among)
            near = (
                [NOTHING] * len(texts)
                if mode == "bm25" or glance
                else self.vectors.search(heads, depth, among)
            )
            for query, span in enumerate(tokens.spans()):
                keys = tokens.keys[span]
                match, terms = self.wording.lexical.match(keys), self.wording.terms.of_query(keys)
                matched, bm25, hints = NOTHING, NOTHING, None
                if mode != "dense":
                    matched, bm25 = match.search(depth * HINTS if glance else depth, among)
                if glance:
                    hints, matched, bm25 = matched, matched[:depth], bm25[:depth]
                    (near[query],) = self.vectors.search(heads[query, None], depth, among, hints)
                alone = each_term(keys, tokens.positions[span], len(terms))
                proposal = Proposal(
                    *(typed[query], texts[query], terms, alone, depth, heads[query], near[query]),
                    *(match, matched, bm25),
                    among=among,
                    offered=offered,
                    hints=hints,
                )
                yield self._personalise(proposal, shoppers[start + query]) if shoppers else proposal

    def _again(self, proposal: Proposal, texts: Sequence[str], depth: int, mode: Mode) -> Iterator[Proposal]:
        """The same search with other words, or deeper."""
        shoppers = [proposal.shopper] * len(texts)
        return self.propose(texts, depth, mode, shoppers, proposal.among, proposal.offered)

    def _personalise(self, proposal: Proposal, shopper: Shopper | None) -> Proposal:
        # A taste alone must not answer a query that means nothing to the towers.
        if shopper is None or self.personaliser is None or not proposal.heads.any():
            return proposal
        heads = self.personaliser.heads(proposal.heads, shopper, self.vectors)
        (own,) = self.vectors.search(heads[None], proposal.depth, proposal.among, proposal.hints)
        return replace(proposal, near=unique(proposal.near, own), shopper=shopper, personal_heads=heads)

    def candidates(self, proposal: Proposal) -> Candidates:
        """The union of the three sources, with every source's opinion of every item."""
        remembered, counts = self.memory.recall(query_key(proposal.text), proposal.depth, proposal.among)
        sources = [proposal.near, proposal.matched, remembered]
        if any(map(len, sources)):
            sources.append(self.memory.favourites[allowed(proposal.among, self.memory.favourites)])
        items = unique(*sources, NOTHING if proposal.offered is None else proposal.offered)
        clicks = np.zeros((len(items), len(CLICKS)), np.float32)
        clicks[items.searchsorted(remembered)] = counts
        vectors, (heads, width) = self.vectors.whole(items), proposal.heads.shape
        alone = self.encoder.encode_terms(proposal.corrected, proposal.term_tokens, width)
        closeness = products(vectors, to_whole(np.concatenate([proposal.heads, alone])))
        terms, habits = self.wording.terms, self.wording.habits
        # The towers would take a word that is newer than they are for any other with a few of its letters.
        rarities, untrained = habits.column("rarity")[proposal.terms], habits.untrained[proposal.terms]
        trust = 1 - rarities[untrained].sum() / (rarities.sum() + 1e-9)
        cosines = trust * closeness[:, :heads].max(1)
        signals, coverage = proposal.match.signals(items)
        features = np.concatenate(
            [cosines[:, None], signals, np.log1p(self.memory.popularity.take(items, 0))], 1
        )
        rough = rough_logits(features)
        matcher = np.zeros(len(items), np.float32)
        if self.wording.matcher:
            matcher = self.wording.matcher.score(proposal.terms, terms, items, signals, habits, rough)
        held, exact, near_miss = exact_and_near(proposal.terms, terms, items, habits)
        further = [
            np.array([matcher, log_ranks(cosines), log_ranks(matcher)]).T,
            term_closeness(closeness[:, heads:].copy(), held, rarities, untrained),
            neighbourhood(4 * cosines + 0.7 * matcher if matcher.any() else rough, vectors),
        ]
        return Candidates(
            items,
            np.concatenate([features, *further], 1),
            clicks,
            np.where(clicks.any(1), np.inf, relevance(coverage, cosines, proposal.terms, habits)),
            exact,
            near_miss,
        )

    def lifts(self, proposal: Proposal, items: Array) -> Array:
        """How much higher the towers score each item for this shopper than for anyone."""
        if proposal.personal_heads is None:
            return np.zeros(len(items))
        return self.vectors.score(proposal.personal_heads, items) - self.vectors.score(proposal.heads, items)

    def _blended(self, proposal: Proposal) -> tuple[Array, Array, Array]:
        """The candidates that pass the cut-off, their scores and their relevance."""
        found = self.candidates(proposal)
        scores, kept = self.blend.score(found), found.relevance >= self.cutoff
        if proposal.offered is not None:
            kept |= np.isin(found.items, proposal.offered)
        if self.personaliser and proposal.shopper:
            scores = tilt(scores, self.lifts(proposal, found.items), self.personaliser.weight)
        return (
            found.items[kept],
            exact_first(scores, found.exact, found.near_miss)[kept],
            found.relevance[kept],
        )

    def other_readings(self, proposal: Proposal) -> list[Proposal]:
        """The query with the shop's synonyms in place of its phrases."""
        # The speller may have taken a synonym that no title has for a slip.
        texts = self.synonyms and (
            self.synonyms.readings(proposal.text) or self.synonyms.readings(proposal.corrected)
        )
        return list(self._again(proposal, texts, proposal.depth, "hybrid")) if texts else []

    def _hybrid(self, proposal: Proposal) -> tuple[Array, Array]:
        """Where synonyms give other readings of the query, an item keeps its best score."""
        if not (others := self.other_readings(proposal)):
            return self._blended(proposal)[:2]
        readings = [self._blended(reading) for reading in (proposal, *others)]
        # A reading's scores add up to 1 however little it finds, so its best relevance scales them.
        scores = np.concatenate(
            [own * relevant.max(initial=0.01).clip(max=1) for _, own, relevant in readings]
        )
        items = np.concatenate([items for items, _, _ in readings])
        items, places = np.unique(items, return_inverse=True)
        best = np.zeros(len(items))
        np.maximum.at(best, places, scores)
        return items, best

    def verdicts(self, proposal: Proposal) -> Verdicts | None:
        if not self.corrections:
            return None
        verdicts = self.corrections.about([query_key(proposal.text), query_key(proposal.corrected)])
        return verdicts.only(allowed(proposal.among, verdicts.items))

    def order(self, proposal: Proposal, k: int, mode: Mode) -> tuple[Array, Array]:
        _, items, scores = self.ranking(proposal, k, mode)
        return items[:k], scores[:k]

    def ranking(self, proposal: Proposal, k: int, mode: Mode) -> tuple[Proposal, Array, Array]:
        """The proposal that was deep enough for k results, and all that it ranks."""
        verdicts = None
        if mode == "bm25":
            items, scores = proposal.matched, proposal.bm25
        elif mode == "dense":
            if proposal.hints is not None:  # it was proposed for hybrid search, which needs less
                proposal = next(self._again(proposal, [proposal.text], proposal.depth, mode))
            heads = proposal.heads if proposal.personal_heads is None else proposal.personal_heads
            items, scores = proposal.near, self.vectors.score(heads, proposal.near)
        else:
            items, scores = self._hybrid(proposal)
            verdicts = self.verdicts(proposal)
        found = len(items)
        if verdicts:
            kept = ~verdicts.forbidden(items)
            items, scores = items[kept], scores[kept]
        best = self.best_of_groups(items, scores)
        # Sizes and colours of a few products took up the page, or forbidden items most of the proposal.
        crowded = len(best) < k or found - len(items) > proposal.depth / 2
        there_are = len(self.groups) if proposal.among is None else proposal.among.count
        if crowded and proposal.depth <= min(found, MAX_DEPTH) and found < there_are:
            deeper = self._again(proposal, [proposal.text], 4 * proposal.depth, mode)
            return self.ranking(next(deeper), k, mode)
        items, scores = items[best], scores[best]
        if verdicts:
            items, scores = verdicts.with_missing(items, scores, self.groups)
        return proposal, items, scores

    def best_of_groups(self, items: Array, scores: Array) -> Array:
        """The place of each group's best item, best first."""
        order = top(scores, len(scores))
        if len(unique(groups := self.groups[items[order]])) == len(order):
            return order
        return order[np.sort(np.unique(groups, return_index=True)[1])]
