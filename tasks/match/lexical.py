"""Building the BM25 postings."""

import numpy as np
from scipy.sparse import csr_array

from clicktower.lexical import K1, B, LexicalIndex, idf
from clicktower.tasks.tables import Titles
from clicktower.tokens import is_term


def build_lexical_index(titles: Titles) -> LexicalIndex:
    """A title's length is its number of terms, for every kind of token."""
    shape = (len(titles), len(titles.keys))
    offsets = titles.offsets.astype(np.int32 if len(titles.tokens) < 2**31 else np.int64)
    counts = csr_array((np.ones(len(titles.tokens), np.float32), titles.tokens, offsets), shape).tocsc()
    counts.sum_duplicates()
    terms = is_term(titles.keys).astype(np.float32)
    lengths = counts @ terms
    saturation = (K1 * (1 - B + B * lengths / max(lengths.mean(), 1))).astype(np.float32)[counts.indices]
    saturation += counts.data
    impacts = np.divide(counts.data, saturation, out=saturation)
    impacts *= K1 + 1
    counts.data[:] = 1
    rarities = counts @ (terms * idf(np.diff(counts.indptr), len(titles)))
    return LexicalIndex(
        titles.keys,
        counts.indptr.astype(np.int64),
        counts.indices.astype(np.int32, copy=False),
        impacts,
        np.column_stack([lengths, rarities]),
    )
