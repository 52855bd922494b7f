"""Building the term sequences and the speller's dictionary from the catalog."""

from collections.abc import Iterable
from itertools import islice

import numpy as np

from clicktower.arrays import Array, find, offsets_of
from clicktower.spelling import MAX_LETTERS, PLAIN_WORD, Dictionary
from clicktower.tasks.numbering import Numbering
from clicktower.tasks.pieces import folded_codes
from clicktower.tasks.tables import IN_BRAND, IN_CATEGORY, Titles
from clicktower.terms import BRAND, CATEGORY, FIRST_TERM, TITLE, Terms, pair_numbers
from clicktower.tokens import is_term

# A title is read only this far, which bounds the matcher's work. It keeps an item's places in 64 bits.
MAX_TITLE_TERMS, MAX_ITEM_TERMS = 48, 64
BLOCK = 10_000


def followed(offsets: Array, parts: Array) -> Array:
    """Whether each term has another after it, in the same part of the same item."""
    found = np.append(parts[:-1] == parts[1:], [False, False])
    found[offsets[1:] - 1] = False
    return found[: len(parts)]


def build_terms(titles: Titles, query_keys: Array) -> Terms:
    count = int(is_term(titles.keys).sum())
    keys = np.union1d(titles.keys[:count], query_keys[is_term(query_keys)])
    texts = titles.keep(titles.tokens < count)
    texts = texts.keep((texts.positions < MAX_TITLE_TERMS) | (texts.positions >= IN_BRAND))
    if np.diff(texts.offsets).max(initial=0) > MAX_ITEM_TERMS:
        texts = texts.keep(np.arange(len(texts.tokens)) - texts.offsets[texts.owners()] < MAX_ITEM_TERMS)
    rows = (keys.searchsorted(titles.keys[:count]) + FIRST_TERM).astype(np.int32).take(texts.tokens)
    parts = np.full(len(rows), TITLE, np.uint8)
    parts[texts.positions == IN_BRAND], parts[texts.positions == IN_CATEGORY] = BRAND, CATEGORY

    paired = followed(texts.offsets, parts)
    numbering = Numbering()
    numbers = np.concatenate(
        [numbering(block) for block in np.array_split(pair_numbers(rows)[paired].view(np.uint64), 100)]
    )
    seen, counts = numbering.keys().astype(np.int64), np.bincount(numbers)
    pairs = np.sort(seen[counts > 1])
    places, repeated = find(pairs, seen)
    uses = np.bincount(rows)[np.column_stack([seen >> 32, seen & 0xFFFFFFFF])]
    seen_bonds = (255 * np.sqrt(counts[:, None] / (uses + 2)) * repeated[:, None]).round().astype(np.uint8)
    pair_bonds, bonds = np.zeros((len(pairs) + 1, 2), np.uint8), np.zeros((len(rows), 2), np.uint8)
    pair_bonds[places[repeated]], bonds[paired] = seen_bonds[repeated], seen_bonds.take(numbers, 0)
    return Terms(keys, pairs, pair_bonds, texts.offsets, rows, bonds, parts)


def build_dictionary(texts: Iterable[str]) -> Dictionary:
    found: set[str] = set()
    remaining = iter(texts)
    while block := list(islice(remaining, BLOCK)):
        found.update(PLAIN_WORD.findall(str(folded_codes(block).data, "utf-32-le")))
    words = sorted((word for word in found if 2 < len(word) <= MAX_LETTERS), key=lambda w: (len(w), w))
    lengths = np.bincount(np.array([len(word) for word in words], int), minlength=1)
    return Dictionary(np.frombuffer(" ".join(words).encode(), np.uint8), offsets_of(lengths))
