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

    def pool(self, tokens: Tokens) -> Array:
        """Shape (queries, width): the weighted sum of each query's distinct rows."""
        places, known = find(self.keys, tokens.keys)
        pooled = np.zeros((len(tokens.offsets) - 1, self.vectors.shape[1]), np.float32)
        for query, span in enumerate(tokens.spans()):
            rows = np.unique(self.rows[places[span][known[span]]])
            pooled[query] = self.weights[rows] @ self.vectors[rows].astype(np.float32)
        return pooled
