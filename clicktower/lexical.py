"""BM25 over each kind of token."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from clicktower.arrays import Array, Stored
from clicktower.kernels import kernel, step
from clicktower.kernels.postings import best_items, impacts_on
from clicktower.selection import Selection
from clicktower.tokens import KIND_SHIFT, TERMS, Kind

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
PLAIN = np.array([weight for _, weight in SIGNALS.values()], np.float32) @ _MEMBERS
# An item covers a query as far as the best of these does, so a typo or a homophone costs little.
_COVERING = np.isin(list(SIGNALS), ("terms", "joined", "trigrams", "sound_pairs"))
_ANY = np.zeros(0, bool)


def idf(frequency: Array, items: int) -> Any:
    return np.float32(np.log1p((items - frequency + 0.5) / (frequency + 0.5)))


_idf = step(idf)


@kernel
def _look_up(keys: Array, offsets: Array, size: int, wanted: Array) -> tuple[Array, Array, Array, Array]:
    """For each distinct key of the sorted `wanted`: its postings' start and end, its kind and its IDF."""
    spans, idfs, count = np.zeros((3, len(wanted)), np.int64), np.empty(len(wanted), np.float32), 0
    places, left = np.zeros(len(wanted), np.int64), len(keys)
    while left > 1:
        for own in range(len(wanted)):
            places[own] += (left >> 1) * (keys[places[own] + (left >> 1)] <= wanted[own])
        left -= left >> 1
    for own, key in enumerate(wanted):
        if not own or key != wanted[own - 1]:
            if left and keys[places[own]] == key:
                spans[0, count], spans[1, count] = offsets[places[own]], offsets[places[own] + 1]
            spans[2, count], idfs[count] = (
                key >> np.uint64(KIND_SHIFT),
                _idf(spans[1, count] - spans[0, count], size),
            )
            count += 1
    return spans[0, :count], spans[1, :count], spans[2, :count], idfs[:count]


@kernel
def _signals(
    items: Array,
    impacts: Array,
    starts: Array,
    ends: Array,
    kinds: Array,
    idfs: Array,
    lengths: Array,
    wanted: Array,
) -> tuple[Array, Array]:
    count = len(_MEMBERS)
    sums, totals = np.zeros((2, count, len(wanted)), np.float32), np.zeros((2, count), np.float32)
    places, found = np.empty(len(wanted), np.uintp), np.empty(len(wanted), np.float32)
    for token, weight in enumerate(idfs):
        if ends[token]:
            impacts_on(items, impacts, starts[token], ends[token], wanted, places, found)
        for signal in range(count):
            if _MEMBERS[signal, kinds[token]]:
                totals[int(ends[token] == 0), signal] += weight  # on offer, or in no item
                for own in range(len(wanted) if ends[token] else 0):
                    sums[0, signal, own] += weight * found[own]
                    sums[1, signal, own] += weight * np.float32(found[own] > 0)
    features, coverage = np.empty((len(wanted), 2 * count + 2), np.float32), np.zeros(len(wanted), np.float32)
    for signal in range(count):
        scale = 1 / np.sqrt(1 + totals[0, signal])
        share = _COVERING[signal] / (totals[0, signal] + totals[1, signal] + 1e-9)
        for own in range(len(wanted)):
            features[own, signal] = scale * sums[0, signal, own]
            features[own, count + signal] = scale * sums[1, signal, own]
            coverage[own] = max(coverage[own], share * sums[1, signal, own])
    for own, item in enumerate(wanted):
        features[own, -2], features[own, -1] = lengths[item, 0], lengths[item, 1]
    for own in range(len(wanted)):
        features[own, -2], features[own, -1] = np.log(1 + features[own, -2]), np.log(1 + features[own, -1])
    return features, coverage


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
        return Match(self, keys)


class Match:
    """The postings of one query's distinct tokens."""

    def __init__(self, index: LexicalIndex, keys: Array) -> None:
        starts, ends, self.kinds, self.idf = _look_up(
            index.keys, index.offsets, len(index.lengths), np.sort(keys)
        )
        self.postings, self.lengths = (index.items, index.impacts, starts, ends), index.lengths

    def search(self, k: int, among: Selection | None = None) -> tuple[Array, Array]:
        """The best items by plain BM25, and their scores. An item that shares no token is left out."""
        mask = _ANY if among is None else among.mask
        best = best_items(*self.postings, self.idf * PLAIN.take(self.kinds), len(self.lengths), k, mask)
        best = np.sort(best)[: -k - 1 : -1]
        return ~best & 0xFFFFFFFF, (best >> 32).astype(np.int32).view(np.float32)

    def signals(self, items: Array) -> tuple[Array, Array]:
        """The items' features, and the share of the query that each covers.

        The features are each signal's BM25, then the IDF that it matched, then the logs of `lengths`. BM25
        and IDF are divided by the root of the IDF on offer, so that one set of weights suits short and long
        queries. Coverage counts a token that no item has as the rarest possible.
        """
        return _signals(*self.postings, self.kinds, self.idf, self.lengths, items.astype(np.int32))
