"""Which tokens the towers know, and texts as sets of rows of their table."""

import numpy as np

from clicktower.arrays import Array, find
from clicktower.lexical import idf
from clicktower.tasks.tables import Texts, Titles, Vocabulary
from clicktower.tasks.threads import in_threads
from clicktower.tokens import Kind, kinds_of

# Pairs and words are left to BM25: given tokens that rare, the towers memorise the clicked items.
TOWER_KINDS = (Kind.CHARACTER, Kind.STEM, Kind.NUMBER, Kind.TRIGRAM, Kind.SOUND, Kind.FIELD)
BLOCK = 2000


def distinct_rows(texts: Texts, rows: Array) -> Texts:
    """Each text's distinct rows, where token t has row rows[t], or -1 for none.

    Repeats go, as sellers stuff titles with keywords.
    """

    def bags(start: int) -> Texts:
        offsets = texts.offsets[start : start + BLOCK + 1]
        span = slice(offsets[0], offsets[-1])
        block = Texts(offsets - offsets[0], rows.take(texts.tokens[span]), texts.positions[span])
        known = np.flatnonzero(block.tokens >= 0)
        # Sorted by row and then by place, a repeat comes straight after the same row in the same text.
        by_row = np.sort(block.tokens[known].astype(np.int64) << 32 | known)
        places = by_row & (2**32 - 1)
        pairs = by_row - places + block.owners()[places]
        wanted = block.tokens >= 0
        wanted[places[1:][pairs[1:] == pairs[:-1]]] = False
        return block.keep(wanted)

    return Texts.join(in_threads(bags, range(0, max(len(texts), 1), BLOCK), "collecting"))


def _counts(tokens: Array, size: int) -> Array:
    """np.bincount, in blocks, as it would first copy all the tokens at twice their size."""
    blocks = np.array_split(tokens, 1 + len(tokens) // max(size, 2**20))
    return sum((np.bincount(block, minlength=size) for block in blocks), np.zeros(size, int))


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
    keys, places = np.unique(np.concatenate([titles.keys, queries.keys]), return_inverse=True)
    in_training = _counts(queries.tokens[: queries.offsets[training]], len(queries.keys))
    uses = np.concatenate([_counts(titles.tokens, len(titles.keys)), in_training])
    wanted = np.isin(kinds_of(keys), token_kinds)
    keys, uses = keys[wanted], np.bincount(places, uses, len(wanted))[wanted]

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
