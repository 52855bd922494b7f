"""Titles and queries as sequences of terms, in their order, and what clicks say about each term."""

from dataclasses import dataclass

import numpy as np

from clicktower.arrays import Array, Stored, find
from clicktower.tokens import is_term

# Rows of the term tables. The terms themselves follow these two.
PADDING, UNKNOWN, FIRST_TERM = 0, 1, 2
MAX_QUERY_TERMS = 16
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


@dataclass(frozen=True)
class Terms(Stored):
    keys: Array  # sorted; key i has row FIRST_TERM + i
    pairs: Array  # sorted; two rows that follow each other in several items, as one number
    # How firmly the two belong together, seen from each, in 255ths.
    pair_bonds: Array  # shape (pairs + 1, 2); the last is for every other pair
    offsets: Array  # of each item in the three below
    rows: Array
    bonds: Array  # shape (terms, 2): of each term with the next
    parts: Array  # TITLE, BRAND or CATEGORY

    @property
    def titles(self) -> tuple[Array, Array, Array, Array]:
        return self.offsets, self.rows, self.bonds, self.parts

    def rows_of(self, keys: Array) -> Array:
        places, found = find(self.keys, keys)
        return np.where(found, places + FIRST_TERM, UNKNOWN).astype(np.int32)

    def of_query(self, keys: Array) -> Array:
        """The rows of the terms among one query's tokens."""
        return self.rows_of(keys[is_term(keys)][:MAX_QUERY_TERMS])

    def query_text(self, rows: Array) -> tuple[Array, Array, Array, Array]:
        """One query, in the form of `titles`."""
        bonds = bonds_of(self.pairs, self.pair_bonds, rows)
        return np.array([0, len(rows)]), rows, bonds, np.zeros(len(rows), np.uint8)


def pair_numbers(rows: Array) -> Array:
    """Each row with the one after it, as one number. Padding follows the last."""
    numbers = rows.astype(np.int64) << 32
    numbers[:-1] |= rows[1:]
    return numbers


def bonds_of(pairs: Array, pair_bonds: Array, rows: Array) -> Array:
    places, found = find(pairs, pair_numbers(rows))
    return pair_bonds.take(np.where(found, places, len(pairs)), 0)
