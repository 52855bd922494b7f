"""Building the term sequences and the speller's dictionary from the catalog."""

from collections.abc import Iterable

import numpy as np

from clicktower.arrays import Array, offsets_of
from clicktower.spelling import MAX_LETTERS, Dictionary, plain_words
from clicktower.tasks.tables import IN_BRAND, IN_CATEGORY, Titles
from clicktower.terms import BRAND, CATEGORY, FIRST_TERM, PADDING, TITLE, Terms, pair_numbers, pair_places
from clicktower.text import fold
from clicktower.tokens import TERMS, kinds_of

# The matcher's work grows with the longest candidate, so a title is read only this far.
MAX_TITLE_TERMS, MAX_ITEM_TERMS = 48, 64


def build_terms(titles: Titles, query_keys: Array) -> Terms:
    is_term = np.isin(kinds_of(titles.keys), TERMS)
    keys = np.union1d(titles.keys[is_term], query_keys[np.isin(kinds_of(query_keys), TERMS)])
    texts = titles.keep(
        is_term[titles.tokens] & ((titles.positions < MAX_TITLE_TERMS) | (titles.positions >= IN_BRAND))
    )
    texts = texts.keep(np.arange(len(texts.tokens)) - texts.offsets[texts.owners()] < MAX_ITEM_TERMS)
    row_of_token = (keys.searchsorted(titles.keys) + FIRST_TERM).astype(np.int32)
    rows = np.append(row_of_token[texts.tokens], np.int32(PADDING))
    parts = np.select([texts.positions == IN_BRAND, texts.positions == IN_CATEGORY], [BRAND, CATEGORY], TITLE)

    # A pair needs its second term to be in the same part of the same item.
    followed = np.append(parts[:-1] == parts[1:], [False, False])[: len(rows)]
    followed[texts.offsets[1:] - 1] = False
    pairs, counts = np.unique(pair_numbers(rows)[followed], return_counts=True)
    pairs, counts = pairs[counts > 1], counts[counts > 1]
    uses = np.bincount(rows)[np.column_stack([pairs >> 32, pairs & 0xFFFFFFFF])]
    pair_bonds = np.vstack([np.sqrt(counts[:, None] / (uses + 2)), [0, 0]]).astype(np.float32)
    bonds = np.where(followed, pair_places(pairs, rows), len(pairs)).astype(np.int32)
    return Terms(
        keys, pairs, pair_bonds, texts.offsets, rows, bonds, np.append(parts, TITLE).astype(np.uint8)
    )


def build_dictionary(texts: Iterable[str]) -> Dictionary:
    pieces = {piece for text in texts for piece in text.split()}
    found = {word[0] for piece in pieces for word in plain_words(fold(piece))}
    words = sorted((word for word in found if 2 < len(word) <= MAX_LETTERS), key=lambda w: (len(w), w))
    lengths = np.bincount(np.array([len(word) for word in words], int), minlength=1)
    return Dictionary(np.frombuffer(" ".join(words).encode(), np.uint8), offsets_of(lengths))
