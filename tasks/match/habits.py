"""Counting what clicks say about each term."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from clicktower.arrays import Array, find, gather
from clicktower.lexical import LexicalIndex, idf
from clicktower.spelling import Speller
from clicktower.tasks.tables import Clicks
from clicktower.terms import FIRST_TERM, HABITS, PADDING, UNKNOWN, Terms
from clicktower.text import fold
from clicktower.tokens import Kind, kinds_of, latin_key

BLOCK = 20_000
# A term's rates start from those of its kind, which count as this many queries.
PRIOR_QUERIES = 3
# The habits of a term in fewer titles would tell the matcher whether those very items had been clicked.
MIN_ITEMS = 10
# A correction stands when at least this share of the word's clicks went to items that have it.
MIN_BORNE_OUT = 0.25


def _padded_rows(terms: Terms, items: Array) -> Array:
    places, lengths = gather(terms.offsets, items)
    rows = np.full((len(items), lengths.max(initial=1)), PADDING, np.int32)
    rows[np.arange(rows.shape[1]) < lengths[:, None]] = terms.rows[places]
    return rows


def count_habits(terms: Terms, query_rows: Array, clicks: Clicks, wanted: Array) -> Array:
    """Shape (4, 2, rows): the hits and tries of the last four HABITS, in the `wanted` clicks."""
    counts = np.zeros((4, 2, len(terms.keys) + FIRST_TERM))
    # A query with many clicked items says more, but not in proportion.
    weights = 1 / np.sqrt(np.bincount(clicks.queries)[clicks.queries])
    for block in np.split(wanted, range(BLOCK, len(wanted), BLOCK)):
        queries, items = query_rows[clicks.queries[block]], _padded_rows(terms, clicks.items[block])
        same = (items[:, :, None] == queries[:, None]) & (queries != PADDING)[:, None]
        matched = same.any(2)
        ahead = np.pad(matched, ((0, 0), (0, 2)))
        last = np.pad(queries, ((0, 0), (0, 1)))[:, 1:] == PADDING
        trials = [
            (items, matched, True),
            (items, (ahead[:, 1:-1] | ahead[:, 2:]) & ~matched, ~matched),
            (queries, same.any(1), True),
            (queries, last, True),
        ]
        for habit, (rows, *flags) in enumerate(trials):
            for side, flag in enumerate(flags):
                values = np.broadcast_to(weights[block, None] * flag, rows.shape)
                counts[habit, side] += np.bincount(rows.ravel(), values.ravel(), counts.shape[2])
    counts[:, :, :FIRST_TERM] = 0
    return counts


def habit_table(terms: Terms, lexical: LexicalIndex, counts: Array, as_typed: Array) -> Array:
    places, found = find(lexical.keys, terms.keys)
    holders = np.zeros(counts.shape[2])
    holders[FIRST_TERM:][found] = np.diff(lexical.offsets)[places[found]]
    kinds = np.concatenate([np.full(FIRST_TERM, Kind.STEM), kinds_of(terms.keys)])
    size = len(lexical.lengths)
    columns = {
        "rarity": idf(holders, size) / idf(np.zeros(1), size),
        "absent": holders == 0,
        "known": (holders > 0) | (counts[2, 1] > 1e-6),
        "character": kinds == Kind.CHARACTER,
        "number": kinds == Kind.NUMBER,
    }
    for name, (hits, tries), in_title in zip(HABITS[-4:], counts, (True, True, False, False), strict=True):
        usual = (np.bincount(kinds, hits) / (np.bincount(kinds, tries) + 1e-9))[kinds]
        rates = (hits + PRIOR_QUERIES * usual) / (tries + PRIOR_QUERIES)
        columns[name] = 2 * np.where(in_title & (holders < MIN_ITEMS), usual, rates)
    columns["known"][terms.rows_of(as_typed)] = True
    table = np.column_stack([columns[name] for name in HABITS]).astype(np.float32)
    table[~columns["known"]] = table[UNKNOWN]
    table[PADDING] = 0
    return table


def words_to_keep(
    speller: Speller, texts: Sequence[str], edits: Sequence[list[tuple[int, int, str]]], clicks: Clicks
) -> Array:
    """The sorted keys of the words whose clicks do not bear their correction out: `fridge` is no `bridge`."""
    tallies: dict[int, Array] = defaultdict(lambda: np.zeros(2))
    bounds = clicks.queries.searchsorted(np.arange(len(texts) + 1))
    for query, found in enumerate(edits):
        span = slice(bounds[query], bounds[query + 1])
        for start, end, correction in found:
            word = fold(texts[query])[start:end]
            if word.isalpha():
                holders = speller.lexical.postings(latin_key(Kind.STEM, correction.split()[-1]))
                shoppers = clicks.shoppers[span]
                borne_out = shoppers @ find(holders, clicks.items[span])[1]
                tallies[int(latin_key(Kind.STEM, word))] += (borne_out, shoppers.sum())
    kept = [key for key, (borne_out, total) in tallies.items() if borne_out < MIN_BORNE_OUT * total]
    return np.array(sorted(kept), np.uint64)
