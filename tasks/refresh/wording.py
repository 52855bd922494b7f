"""The BM25 postings, terms, habits and speller of a release, with only the fresh items read again.

Two statistics stay as the night counted them: the mean length of a title, and how firmly pairs of terms
belong together. Everything else is what building anew would give.
"""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array

from clicktower import release, wording
from clicktower.arrays import Array, find, gather, offsets_of
from clicktower.lexical import K1, B, LexicalIndex, idf
from clicktower.spelling import Dictionary
from clicktower.tasks.match.habits import habit_table
from clicktower.tasks.match.lexical import build_lexical_index
from clicktower.tasks.match.terms import build_dictionary, build_terms, followed
from clicktower.tasks.refresh.changes import GONE, Changes
from clicktower.tasks.releasing.files import link_tree
from clicktower.tasks.tables import Titles
from clicktower.terms import FIRST_TERM, HABITS, PADDING, UNKNOWN, Habits, Terms, bonds_of
from clicktower.tokens import TERMS, is_term, kinds_of

BLOCK = 2**16
RATES = slice(HABITS.index("asked_for"), None)


def _saturation(lengths: Array, among: Array) -> Array:
    return K1 * (1 - B + B * lengths / max(among.mean(), 1))


def merge_postings(old: LexicalIndex, titles: Titles | None, changes: Changes) -> LexicalIndex:
    added = titles.keys[~find(old.keys, titles.keys)[1]] if titles else old.keys[:0]
    keys = np.insert(old.keys, old.keys.searchsorted(added), added)

    def matrix(own: Array, counts: Array, items: Array, impacts: Array) -> csr_array:
        spread = np.zeros(len(keys), np.int64)
        spread[keys.searchsorted(own)] = counts
        offsets = offsets_of(spread).astype(np.int32 if len(items) < 2**31 else np.int64)
        return csr_array((impacts, items, offsets), (len(keys), changes.size))

    items = np.empty_like(old.items)
    for start in range(0, len(items), BLOCK):  # NumPy would first copy them all at twice their size
        items[start : start + BLOCK] = changes.reused.take(old.items[start : start + BLOCK])
    stays = items != GONE
    left = old.offsets - np.flatnonzero(~stays).searchsorted(old.offsets)
    postings = matrix(old.keys, np.diff(left), items[stays], old.impacts[stays])
    del items, stays
    lengths = old.lengths[:, 0]
    if titles:
        new = build_lexical_index(titles)
        # Their impacts are for the mean length of the fresh titles alone.
        own = new.lengths[:, 0]
        repeats = (new.impacts * _saturation(own, own)[new.items] / (K1 + 1 - new.impacts)).round()
        impacts = repeats * (K1 + 1) / (repeats + _saturation(own, lengths)[new.items])
        items = changes.fresh.astype(np.int32)[new.items]
        postings = postings + matrix(new.keys, np.diff(new.offsets), items, impacts.astype(np.float32))
        lengths = np.concatenate([lengths, own])
    postings.sort_indices()

    # Keys sort by kind, and the terms' kinds come first.
    holders, terms = np.diff(postings.indptr), int(is_term(keys).sum())
    rarities = np.bincount(
        postings.indices[: postings.indptr[terms]],
        np.repeat(idf(holders[:terms], changes.size), holders[:terms]),
        changes.size,
    )
    return LexicalIndex(
        keys[holders > 0],
        offsets_of(holders[holders > 0]),
        postings.indices.astype(np.int32, copy=False),
        postings.data,
        np.column_stack([lengths[changes.sources()], rarities]).astype(np.float32),
    )


def merge_terms(old: Terms, titles: Titles | None, changes: Changes) -> Terms:
    merged = old
    if titles:
        new = build_terms(titles, old.keys)
        row_of = np.concatenate([np.arange(FIRST_TERM), new.rows_of(old.keys)])
        pairs = row_of[old.pairs >> 32] << 32 | row_of[old.pairs & 0xFFFFFFFF]
        bonds = bonds_of(pairs, old.pair_bonds, new.rows) * followed(new.offsets, new.parts)[:, None]
        merged = Terms(
            new.keys,
            pairs,
            old.pair_bonds,
            np.concatenate([old.offsets[:-1], old.offsets[-1] + new.offsets]),
            np.concatenate([row_of.astype(np.int32)[old.rows], new.rows]),
            np.concatenate([old.bonds, bonds]),
            np.concatenate([old.parts, new.parts]),
        )
    places, lengths = gather(merged.offsets, changes.sources())
    rows, bonds, parts = (part.take(places, 0) for part in (merged.rows, merged.bonds, merged.parts))
    return replace(merged, offsets=offsets_of(lengths), rows=rows, bonds=bonds, parts=parts)


def merge_habits(old: Habits, old_keys: Array, terms: Terms, lexical: LexicalIndex) -> Habits:
    """What the catalog says of each term is counted again, and what clicks said is carried over."""
    no_clicks = np.zeros((4, 2, len(terms.keys) + FIRST_TERM))
    table = habit_table(terms, lexical, no_clicks, old.as_typed)
    table[UNKNOWN, RATES] = old.table[UNKNOWN, RATES]
    known, absent = HABITS.index("known"), HABITS.index("absent")
    before, rows = old.table[FIRST_TERM:], terms.rows_of(old_keys)
    was_known, kinds = before[:, known] > 0, kinds_of(terms.keys)
    in_queries = before[:, absent] > 0
    for kind in TERMS:
        peers = was_known & (kinds[rows - FIRST_TERM] == kind)
        # Most terms are in no query, and so have their kind's own rates.
        rates, counts = np.unique(before[peers, RATES], axis=0, return_counts=True)
        usual = rates[counts.argmax()] if len(rates) else old.table[UNKNOWN, RATES]
        table[FIRST_TERM:][kinds == kind, RATES] = usual
        in_queries |= peers & (before[:, -2:] != usual[-2:]).any(1)
    # A term that no title has any more is still known if shoppers ask for it.
    asked = was_known & in_queries & (table[rows, known] == 0)
    table[rows[asked]] = before[asked]
    table[rows[asked], absent] = table[rows[asked], HABITS.index("rarity")] = 1
    table[rows[was_known], RATES] = before[was_known, RATES]
    table[table[:, known] == 0] = table[UNKNOWN]
    table[PADDING] = 0
    untrained = table[:, known] > 0
    untrained[rows[was_known]] = False
    return Habits(table, old.as_typed, untrained)


def refresh_wording(
    base: Path, out: Path, titles: Titles | None, texts: Iterable[str], changes: Changes
) -> None:
    """`titles` and `texts` are the fresh items' tokens and words."""
    old, new = base / release.WORDING, out / release.WORDING
    lexical = merge_postings(LexicalIndex.load(old / wording.LEXICAL), titles, changes)
    lexical = lexical.saved(new / wording.LEXICAL)
    old_terms = Terms.load(old / wording.TERMS)
    terms = merge_terms(old_terms, titles, changes)
    terms.save(new / wording.TERMS)
    merge_habits(Habits.load(base / release.HABITS), old_terms.keys, terms, lexical).save(
        out / release.HABITS
    )
    # Words that have left do no harm: the speller suggests only what some item has.
    words = Dictionary.load(old / wording.DICTIONARY).letters.tobytes().decode()
    build_dictionary([words, *texts]).save(new / wording.DICTIONARY)
    if (old / wording.MATCHER).is_dir():
        link_tree(old / wording.MATCHER, new / wording.MATCHER)
