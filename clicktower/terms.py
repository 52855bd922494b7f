"""Titles and queries as sequences of terms, in their order, and what clicks say about each term."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from clicktower.arrays import Array, Stored, find
from clicktower.tokens import TERMS, kinds_of

# Rows of the term tables. The terms themselves follow these two.
PADDING, UNKNOWN, FIRST_TERM = 0, 1, 2
MAX_QUERY_TERMS = 16
_IS_TERM = np.isin(np.arange(16), TERMS)
# Where in an item a term stands.
TITLE, BRAND, CATEGORY = 0, 1, 2

HABITS = (
    "rarity",  # its IDF, as a share of the highest possible
    "absent",  # from the catalog
    "known",  # from the catalog or from a query with clicks
    "character",
    "number",
    "asked_for",  # how often a clicked title's query has it too
    "leads_in",  # how often a match follows it in a clicked title: high for a brand, low for "with"
    "needed",  # how often a query's clicked title has it too
    "ends_query",
)


@dataclass(frozen=True)
class Habits(Stored):
    """What the clicks up to some day say about terms."""

    table: Array  # shape (rows, HABITS)
    as_typed: Array  # sorted keys of the words that look misspelt, but whose clicks say otherwise
    untrained: Array  # for each row, whether a refresh brought the term in after the towers were trained

    def column(self, name: str) -> Array:
        return self.table[:, HABITS.index(name)]


class Sequences(NamedTuple):
    """Texts of any leading shape, padded to one length."""

    rows: Array
    bonds: Array  # shape (..., length, 2): how firmly each term and the next belong together, seen from each
    parts: Array  # TITLE, BRAND or CATEGORY


@dataclass(frozen=True)
class Terms(Stored):
    keys: Array  # sorted; key i has row FIRST_TERM + i
    pairs: Array  # sorted; two rows that follow each other in several items, as one number
    pair_bonds: Array  # shape (pairs + 1, 2); the last is for every other pair
    offsets: Array  # of each item in the three below, which end in one place of padding
    rows: Array
    bonds: Array  # places in `pair_bonds`
    parts: Array

    def rows_of(self, keys: Array) -> Array:
        places, found = find(self.keys, keys)
        return np.where(found, places + FIRST_TERM, UNKNOWN)

    def of_query(self, keys: Array) -> Array:
        """The rows of the terms among one query's tokens."""
        return self.rows_of(keys[_IS_TERM[kinds_of(keys)]][:MAX_QUERY_TERMS])

    def queries(self, rows: Array) -> Sequences:
        bonds = self.pair_bonds[pair_places(self.pairs, rows)]
        return Sequences(rows, bonds, np.zeros(rows.shape, np.uint8))

    def items(self, items: Array) -> Sequences:
        starts, ends = self.offsets[items][..., None], self.offsets[items + 1][..., None]
        places = starts + np.arange((ends - starts).max(initial=1))
        places[places >= ends] = -1
        return Sequences(self.rows[places], self.pair_bonds.take(self.bonds[places], 0), self.parts[places])


def holding(texts: Array, wanted: Array) -> Array:
    """Shape (texts, wanted): whether each text, a row of numbers, has each wanted number."""
    # NumPy compares and reduces many times faster along the long axes.
    return (wanted.astype(texts.dtype)[:, None, None] == np.ascontiguousarray(texts.T)).any(1).T


def pair_numbers(rows: Array) -> Array:
    """Each row with the one after it along the last axis, as one number. Padding follows the last."""
    numbers = rows.astype(np.int64) << 32
    numbers[..., :-1] |= rows[..., 1:]
    return numbers


def pair_places(pairs: Array, rows: Array) -> Array:
    places, found = find(pairs, pair_numbers(rows).ravel())
    return np.where(found, places, len(pairs)).reshape(rows.shape)
