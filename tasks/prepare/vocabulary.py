"""Which tokens the towers know, and texts as sets of rows of their table."""

import numpy as np

from clicktower.arrays import Array, find, read_only
from clicktower.kernels import kernel
from clicktower.lexical import idf
from clicktower.tasks.tables import Texts, Titles, Vocabulary
from clicktower.tasks.threads import in_threads
from clicktower.tokens import Kind, kinds_of

# Pairs and words are left to BM25: given tokens that rare, the towers memorise the clicked items.
TOWER_KINDS = (Kind.CHARACTER, Kind.STEM, Kind.NUMBER, Kind.TRIGRAM, Kind.SOUND, Kind.FIELD)
BLOCK = 20_000


@kernel
def _first_uses(offsets: Array, tokens: Array, positions: Array, rows: Array, size: int) -> tuple[Array, ...]:
    out = np.zeros(len(offsets), np.int64), np.empty(len(tokens), np.int32), np.empty(len(tokens), np.uint8)
    # For each row, after one for "none": the last text that had it, counted from 1.
    last, count = np.zeros(size + 1, np.int32), np.uintp(0)
    for text in range(1, len(offsets)):
        last[0] = text
        for place in range(np.uintp(offsets[text - 1]), np.uintp(offsets[text])):
            row = rows[np.uintp(tokens[place])]
            out[1][count], out[2][count] = row, positions[place]
            count += np.uintp(last[np.uintp(row + 1)] != text)
            last[np.uintp(row + 1)] = text
        out[0][text] = count
    return out[0], out[1][:count], out[2][:count]


def distinct_rows(texts: Texts, rows: Array) -> Texts:
    """Each text's distinct rows, where token t has row rows[t], or -1 for none.

    Repeats go, as sellers stuff titles with keywords.
    """
    size = int(rows.max(initial=0)) + 1

    def bags(start: int) -> Texts:
        block = texts.run(start, start + BLOCK)
        return Texts(
            *_first_uses(block.offsets, read_only(block.tokens), read_only(block.positions), rows, size)
        )

    return Texts.join(in_threads(bags, range(0, max(len(texts), 1), BLOCK), "collecting"))


@kernel
def _counts(tokens: Array, size: int) -> Array:
    """np.bincount would first copy all the tokens at twice their size."""
    counts = np.zeros(size, np.int64)
    for token in tokens:
        counts[np.uintp(token)] += 1
    return counts


def rows_of(keys: Array, vocabulary: Array, rows: Array) -> Array:
    places, known = find(vocabulary, keys)
    found = np.full(len(keys), -1, np.int32)
    found[known] = rows[places[known]]
    return found


def build_vocabulary(
    titles: Titles, queries: Titles, training: int, max_rows: int, token_kinds: tuple[Kind, ...] = TOWER_KINDS
) -> tuple[Vocabulary, Texts]:
    """The vocabulary of the catalog and the queries, and each item's bag.

    Rows go to the most used tokens first, counting only the first `training` queries. Past max_rows, the
    rarest tokens share the last tenth of the rows.
    """
    own = [np.flatnonzero(np.isin(kinds_of(texts.keys), token_kinds)) for texts in (titles, queries)]
    keys, places = np.unique(np.concatenate([titles.keys[own[0]], queries.keys[own[1]]]), return_inverse=True)
    in_training = _counts(queries.tokens[: queries.offsets[training]], len(queries.keys))[own[1]]
    uses = np.bincount(
        places, np.concatenate([_counts(titles.tokens, len(titles.keys))[own[0]], in_training])
    )

    rows = np.empty(len(keys), np.int32)
    rows[np.argsort(-uses, kind="stable")] = np.arange(len(keys))
    if len(keys) > max_rows:
        shared = max(1, max_rows // 10)
        rare = rows >= max_rows - shared
        rows[rare] = max_rows - shared + keys[rare] % np.uint64(shared)
    size = max(1, min(len(keys), max_rows))
    kinds = np.full(size, Kind.FIELD, np.uint8)
    np.minimum.at(kinds, rows, kinds_of(keys))

    items = distinct_rows(titles, rows_of(titles.keys, keys, rows))
    frequencies = _counts(items.tokens, size)
    return Vocabulary(keys, rows, kinds, idf(frequencies, len(items)), frequencies > 0), items


def query_bags(queries: Titles, vocabulary: Vocabulary) -> Texts:
    return distinct_rows(queries, rows_of(queries.keys, vocabulary.keys, vocabulary.rows))
