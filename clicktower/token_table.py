"""The towers' token table as a release keeps it."""

from dataclasses import dataclass

import numpy as np

from clicktower.arrays import Array, Stored, find
from clicktower.tokens import Tokens


@dataclass(frozen=True)
class QueryTable(Stored):
    keys: Array  # of tokens, sorted
    rows: Array  # each key's row in the two below
    vectors: Array  # float16; the item tower shares them
    weights: Array  # of each row when it is in a query

    def pool(self, tokens: Tokens, mean: bool = False) -> Array:
        """Shape (queries, width): the weighted sum, or mean, of each query's distinct rows."""
        from clicktower.kernels.halves import VALUES, sum_distinct  # training only writes the table

        places, known = find(self.keys, tokens.keys)
        rows = np.where(known, self.rows[places], -1) if len(self.rows) else np.full(len(known), -1, np.int32)
        return sum_distinct(self.vectors.view(np.uint16), VALUES, self.weights, tokens.offsets, rows, mean)

    def pool_words(self, tokens: Tokens) -> tuple[Array, Array]:
        """The same for each word, of shape (queries, words, width), and how many words each query has.

        A row counts in the first word that has it, and a word that is left with none is skipped.
        """
        places, known = find(self.keys, tokens.keys)
        lengths = np.zeros(len(tokens.offsets) - 1, np.int64)
        pooled = np.zeros(
            (len(lengths), tokens.positions.max(initial=0) + 1, self.vectors.shape[1]), np.float32
        )
        for query, span in enumerate(tokens.spans()):
            rows, firsts = np.unique(self.rows[places[span][known[span]]], return_index=True)
            words, word_of_row = np.unique(tokens.positions[span][known[span]][firsts], return_inverse=True)
            np.add.at(pooled[query], word_of_row, self.weights[rows, None] * self.vectors[rows])
            lengths[query] = len(words)
        return pooled, lengths
