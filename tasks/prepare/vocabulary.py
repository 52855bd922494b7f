"""Which tokens the towers know, and texts as sets of rows of their table."""

import numpy as np

from clicktower.arrays import Array, find
from clicktower.lexical import idf
from clicktower.tasks.tables import LAST_IN_TITLE, Texts, Titles, Vocabulary
from clicktower.tokens import Kind, Tokens, kinds_of

# Pairs and words are left to BM25: given tokens that rare, the towers memorise the clicked items.
TOWER_KINDS = (Kind.CHARACTER, Kind.STEM, Kind.NUMBER, Kind.TRIGRAM, Kind.SOUND, Kind.FIELD)
BLOCK = 20_000


def _bags(texts: Texts, rows: Array) -> Texts:
    """Each text's distinct rows, where token t has row rows[t], or -1 for none.

    Repeats go, as sellers stuff titles with keywords.
    """
    blocks = []
    for start in range(0, max(len(texts), 1), BLOCK):
        block = texts.take(np.arange(start, min(start + BLOCK, len(texts))))
        block = Texts(block.offsets, rows[block.tokens], block.positions).keep(rows[block.tokens] >= 0)
        _, firsts = np.unique(block.owners().astype(np.int64) << 32 | block.tokens, return_index=True)
        is_first = np.zeros(len(block.tokens), bool)
        is_first[firsts] = True
        blocks.append(block.keep(is_first))
    return Texts.join(blocks)


def rows_of(keys: Array, vocabulary: Array, rows: Array) -> Array:
    places, known = find(vocabulary, keys)
    found = np.full(len(keys), -1, np.int32)
    found[known] = rows[places[known]]
    return found


def build_vocabulary(
    titles: Titles, queries: Tokens, training: int, max_rows: int, token_kinds: tuple[Kind, ...] = TOWER_KINDS
) -> tuple[Vocabulary, Texts]:
    """The vocabulary of the catalog and the queries, and each item's bag.

    Rows go to the most used tokens first, counting only the first `training` queries. Past max_rows, the
    rarest tokens share the last tenth of the rows.
    """
    keys, places = np.unique(np.concatenate([titles.keys, queries.keys]), return_inverse=True)
    in_training = np.arange(len(queries.keys)) < queries.offsets[training]
    uses = np.concatenate([np.bincount(titles.tokens, minlength=len(titles.keys)), in_training])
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

    items = _bags(titles, rows_of(titles.keys, keys, rows))
    frequencies = np.bincount(items.tokens, minlength=size)
    return Vocabulary(keys, rows, kinds, idf(frequencies, len(items)), frequencies > 0), items


def query_bags(tokens: Tokens, vocabulary: Vocabulary) -> Texts:
    positions = np.minimum(tokens.positions, LAST_IN_TITLE).astype(np.uint8)
    texts = Texts(tokens.offsets, np.arange(len(tokens.keys)), positions)
    return _bags(texts, rows_of(tokens.keys, vocabulary.keys, vocabulary.rows))
