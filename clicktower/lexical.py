"""BM25 over each kind of token."""

from dataclasses import dataclass

import numpy as np

from clicktower.arrays import Array, Stored, find, top
from clicktower.selection import Selection
from clicktower.tokens import TERMS, Kind, kinds_of

K1, B = 0.9, 0.4

# Each signal is BM25 over some kinds of token. Plain BM25 is their sum under these fixed weights.
SIGNALS: dict[str, tuple[tuple[Kind, ...], float]] = {
    "terms": (TERMS, 1.0),
    "numbers": ((Kind.NUMBER,), 0.0),
    "pairs": ((Kind.PAIR,), 0.15),
    "joined": ((Kind.JOINED,), 0.15),
    "trigrams": ((Kind.TRIGRAM,), 0.2),
    "words": ((Kind.WORD,), 0.0),
    "sounds": ((Kind.SOUND,), 0.0),
    "sound_pairs": ((Kind.SOUND_PAIR,), 0.0),
}
_MEMBERS = np.array([[kind in kinds for kind in Kind] for kinds, _ in SIGNALS.values()], np.float32)
_PLAIN = np.array([weight for _, weight in SIGNALS.values()], np.float32) @ _MEMBERS
# An item covers a query as far as the best of these does, so a typo or a homophone costs little.
_COVERING = [list(SIGNALS).index(name) for name in ("terms", "joined", "trigrams", "sound_pairs")]


def idf(frequency: Array, items: int) -> Array:
    return np.log1p((items - frequency + 0.5) / (frequency + 0.5)).astype(np.float32)


@dataclass(frozen=True)
class LexicalIndex(Stored):
    keys: Array  # sorted
    offsets: Array  # of each key's postings
    items: Array  # sorted within a key
    impacts: Array  # BM25's frequency and length factor
    lengths: Array  # per item: its terms, and their summed IDF

    def postings(self, key: np.uint64) -> Array:
        """The sorted items that have one token."""
        place = int(self.keys.searchsorted(key))
        found = place < len(self.keys) and self.keys[place] == key
        return self.items[self.offsets[place] : self.offsets[place + found]]

    def match(self, keys: Array) -> "Match":
        return Match(self, np.unique(keys))


class Match:
    """The postings of one query's distinct tokens."""

    def __init__(self, index: LexicalIndex, keys: Array) -> None:
        places, found = find(index.keys, keys)
        tokens, self.lengths, self.missing = places[found], index.lengths, kinds_of(keys[~found])
        starts, ends = index.offsets[tokens], index.offsets[tokens + 1]
        self.catalog_size = len(index.lengths)
        self.kinds = kinds_of(index.keys[tokens])
        self.idf = idf(ends - starts, self.catalog_size)
        spans = list(map(slice, starts.tolist(), ends.tolist()))
        self.items = [index.items[span] for span in spans]
        self.impacts = [index.impacts[span] for span in spans]

    def search(self, k: int, among: Selection | None = None) -> tuple[Array, Array]:
        """The best items by plain BM25, and their scores. An item that shares no token is left out."""
        weights = self.idf * _PLAIN[self.kinds]
        scores = np.zeros(self.catalog_size, np.float32)
        tokens = np.flatnonzero(weights).tolist()
        for token in tokens:
            np.add.at(scores, self.items[token], self.impacts[token] * weights[token])
        if among is not None:
            scores *= among.mask
        # Any k items set a floor for the best k, and those of a rare token set a high one.
        rare = min((self.items[t] for t in tokens if len(self.items[t]) >= 4 * k), key=len, default=None)
        floor = 0 if rare is None else np.partition(scores[rare], -k)[-k]
        matched = np.flatnonzero(scores >= floor if floor else scores > 0)
        best = matched[top(scores[matched], k)]
        return best, scores[best]

    def signals(self, items: Array) -> tuple[Array, Array]:
        """The items' features, and the share of the query that each covers.

        The features are each signal's BM25, then the IDF that it matched, then the logs of `lengths`. BM25
        and IDF are divided by the root of the IDF on offer, so that one set of weights suits short and long
        queries. Coverage counts a token that no item has as the rarest possible.
        """
        impacts = np.zeros((len(self.items), len(items)), np.float32)
        needles = items.astype(np.int32)
        for token, postings in enumerate(self.items):
            places = postings.searchsorted(needles)
            impacts[token] = self.impacts[token].take(places, mode="clip")
            impacts[token] *= postings.take(places, mode="clip") == needles
        weights = _MEMBERS[:, self.kinds] * self.idf
        offered, matched = weights.sum(1, keepdims=True), weights @ (impacts > 0)
        missing = _MEMBERS[:, self.missing].sum(1, keepdims=True) * idf(np.zeros(1), self.catalog_size)
        coverage = (matched / (offered + missing + 1e-9))[_COVERING].max(0)
        scaled = np.concatenate([weights @ impacts, matched]) / np.sqrt(1 + np.concatenate([offered] * 2))
        return np.column_stack([scaled.T, np.log1p(self.lengths[items])]), coverage
