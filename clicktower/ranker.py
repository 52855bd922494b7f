"""From query text to ranked items. Evaluation and serving both run this code."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from clicktower.arrays import Array, top
from clicktower.blend import CLICKS, Blend, Candidates
from clicktower.encoder import QueryEncoder
from clicktower.lexical import LexicalIndex, Match
from clicktower.memory import ClickMemory
from clicktower.text import query_key
from clicktower.tokens import Tokenizer
from clicktower.vectors import VectorIndex

Mode = Literal["hybrid", "dense", "bm25"]
MODES: tuple[Mode, ...] = get_args(Mode)

# Each source proposes at least this many, so the first page is the same for any k up to it.
DEPTH = 100
# Where groups leave the page short, the sources go deeper, but not from beyond this.
MAX_DEPTH = 4000
BLOCK = 256
NOTHING = np.zeros(0, np.int64)


@dataclass(frozen=True)
class Proposal:
    """One query, and the items that the towers and BM25 each put in their top `depth`."""

    text: str
    depth: int
    heads: Array
    near: Array
    match: Match
    matched: Array
    bm25: Array


@dataclass(frozen=True)
class Ranker:
    tokenizer: Tokenizer
    encoder: QueryEncoder
    vectors: VectorIndex
    lexical: LexicalIndex
    memory: ClickMemory
    groups: Array  # each item's group; an item without one is a group of its own
    blend: Blend

    def rank(self, queries: Sequence[str], k: int, mode: Mode) -> Iterator[tuple[Array, Array]]:
        """Each query's best k items and their scores, best first, one item a group."""
        return (self.order(proposal, k, mode) for proposal in self.propose(queries, max(k, DEPTH), mode))

    def propose(
        self, queries: Sequence[str], depth: int = DEPTH, mode: Mode = "hybrid"
    ) -> Iterator[Proposal]:
        """Works in blocks, so memory does not grow with the number of queries."""
        for start in range(0, len(queries), BLOCK):
            texts = queries[start : start + BLOCK]
            tokens = self.tokenizer(texts)
            heads = self.encoder.encode(tokens)
            near = [NOTHING] * len(texts) if mode == "bm25" else self.vectors.search(heads, depth)
            for query, span in enumerate(tokens.spans()):
                match = self.lexical.match(tokens.keys[span])
                matched, bm25 = (NOTHING, NOTHING) if mode == "dense" else match.search(depth)
                yield Proposal(texts[query], depth, heads[query], near[query], match, matched, bm25)

    def candidates(self, proposal: Proposal) -> Candidates:
        """The union of the three sources, with every source's opinion of every item."""
        remembered, counts = self.memory.recall(query_key(proposal.text), proposal.depth)
        items = np.unique(np.concatenate([proposal.near, proposal.matched, remembered]))
        clicks = np.zeros((len(items), len(CLICKS)), np.float32)
        clicks[items.searchsorted(remembered)] = counts
        features = [
            self.vectors.score(proposal.heads, items),
            proposal.match.signals(items),
            np.log1p(self.lexical.lengths[items]),
            np.log1p(self.memory.popularity[items]),
        ]
        return Candidates(items, np.column_stack(features), clicks)

    def order(self, proposal: Proposal, k: int, mode: Mode) -> tuple[Array, Array]:
        if mode == "bm25":
            items, scores = proposal.matched, proposal.bm25
        elif mode == "dense":
            items, scores = proposal.near, self.vectors.score(proposal.heads, proposal.near)
        else:
            candidates = self.candidates(proposal)
            items, scores = candidates.items, self.blend.score(candidates)
        order = top(scores, len(scores))
        _, firsts = np.unique(self.groups[items[order]], return_index=True)
        if len(firsts) < k and proposal.depth <= min(len(items), MAX_DEPTH) and len(items) < len(self.groups):
            # Sizes and colours of a few products took up the page.
            return self.order(next(self.propose([proposal.text], 4 * proposal.depth, mode)), k, mode)
        best = order[np.sort(firsts)[:k]]
        return items[best], scores[best]
