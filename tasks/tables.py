"""The arrays that stages hand to each other. Items and queries are row numbers throughout."""

from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

import numpy as np

from clicktower.arrays import Array, Stored, gather, offsets_of
from clicktower.tokens import Kind

# Positions in an item's text: the title's own, which stop counting at the last, and then these.
LAST_IN_TITLE, IN_BRAND, IN_CATEGORY, IN_FIELDS = 60, 61, 62, 63
POSITIONS = 64
# Beside the vocabulary, where a word table starts from a pretrained model: each word's row.
SPELLINGS_FILE = "spellings.json"
# From prepare: whether the log has times, and so is split by them.
TIMED_FILE = "timed.json"


class Split(IntEnum):
    TRAIN = 0
    VALIDATION = 1
    TEST = 2

    @property
    def folder(self) -> str:
        return self.name.lower()


@dataclass(frozen=True)
class Clicks(Stored):
    """One entry per clicked (query, item), sorted by both."""

    queries: Array
    items: Array
    shoppers: Array  # how many clicked it, weighted for carts, purchases, positions and sale days
    recent: Array  # the same, with older clicks counting less


@dataclass(frozen=True)
class Pairs(Stored):
    """Some (query, item) pairs, sorted by both."""

    queries: Array
    items: Array


@dataclass(frozen=True)
class Searches(Stored):
    """Held-out searches, each with the items clicked in it."""

    queries: Array
    offsets: Array
    items: Array
    gains: Array

    def __len__(self) -> int:
        return len(self.queries)

    def judgements(self, groups: Array) -> list[dict[int, int]]:
        """For each search, the gain of each clicked group: any size of the right dress is a hit."""
        judged: list[dict[int, int]] = [{} for _ in self.queries]
        searches = np.repeat(np.arange(len(self)), np.diff(self.offsets))
        for search, group, gain in zip(
            searches, groups[self.items].tolist(), self.gains.tolist(), strict=True
        ):
            judged[search][group] = max(gain, judged[search].get(group, 0))
        return judged


@dataclass(frozen=True)
class UserSearches(Searches):
    """The held-out searches that have a user."""

    users: Array  # the key of each one's id


@dataclass(frozen=True)
class Visits(Stored):
    """One entry per shopper and clicked (query, item), sorted by both, with what was known of the shopper."""

    queries: Array
    items: Array
    profiles: Array  # shape (entries, fields)
    starts: Array  # the history is timeline[start:end]
    ends: Array
    timeline: Array  # clicked items, by user and then time


@dataclass(frozen=True)
class Supervision(Stored):
    """Mined and labelled pairs, sorted by query and item."""

    queries: Array
    items: Array
    relevant: Array
    human: Array  # a label or bad case, rather than skips


@dataclass(frozen=True)
class Texts(Stored):
    """Tokenised texts: text i is tokens[offsets[i]:offsets[i + 1]], as places in a vocabulary."""

    offsets: Array
    tokens: Array
    positions: Array  # of each token's unit in its text, or one of the places named above

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def owners(self) -> Array:
        """The text that each token is in."""
        return np.repeat(np.arange(len(self), dtype=np.int32), np.diff(self.offsets))

    def take(self, rows: Array) -> "Texts":
        places, lengths = gather(self.offsets, rows)
        return Texts(offsets_of(lengths), self.tokens[places], self.positions[places])

    def run(self, start: int, stop: int) -> "Texts":
        """Those neighbouring texts, without a copy."""
        offsets = self.offsets[start : stop + 1]
        span = slice(offsets[0], offsets[-1])
        return Texts(offsets - offsets[0], self.tokens[span], self.positions[span])

    def keep(self, wanted: Array) -> "Texts":
        """The same texts with only the wanted tokens."""
        places = np.flatnonzero(wanted)
        return Texts(places.searchsorted(self.offsets), self.tokens[places], self.positions[places])

    @staticmethod
    def merge(parts: "list[Texts]") -> "Texts":
        """Text i of the result is text i of every part, one after the other."""
        count = len(parts[0])
        merged = Texts.join(parts).take(np.arange(count * len(parts)).reshape(-1, count).T.ravel())
        return Texts(merged.offsets[:: len(parts)], merged.tokens, merged.positions)

    @staticmethod
    def join(parts: "list[Texts]") -> "Texts":
        """The first part's texts, then the second's, and so on."""
        return Texts(
            offsets_of(np.concatenate([np.diff(part.offsets) for part in parts])),
            np.concatenate([part.tokens for part in parts]),
            np.concatenate([part.positions for part in parts]),
        )


@dataclass(frozen=True)
class Titles(Texts):
    """Texts with a vocabulary of their own, and with repeats: the catalog's tokens of every kind."""

    keys: Array  # the vocabulary, sorted


@dataclass(frozen=True)
class Vocabulary(Stored):
    """The tokens that the towers know. Rare ones may share a row of the table."""

    keys: Array  # sorted
    rows: Array  # one per key
    kinds: Array  # one per row
    idf: Array  # one per row
    in_catalog: Array  # one per row: false where only queries have it

    def is_word(self) -> Array:
        """The rows that stand for a word, character or number; without stems, for a trigram too."""
        latin = Kind.STEM if (self.kinds == Kind.STEM).any() else Kind.TRIGRAM
        return np.isin(self.kinds, (Kind.CHARACTER, Kind.NUMBER, latin))


def is_personal(prepared: Path) -> bool:
    """Whether personalisation was asked for, and the shop's columns allow it."""
    return (prepared / "users" / "known").is_dir()
