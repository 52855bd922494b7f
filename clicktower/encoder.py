"""The query tower without torch: its kind's reader, then the exported graph."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from clicktower.arrays import Array
from clicktower.graph import Graph
from clicktower.readers import QUERY_GRAPH, SETTINGS_FILE, open_reader
from clicktower.text import units
from clicktower.tokens import Tokens


class QueryEncoder:
    def __init__(self, towers: Path) -> None:
        self.read, model = open_reader(towers), json.loads((towers / SETTINGS_FILE).read_text())
        # The default tower only scales its input to unit length, which takes less time than calling a graph.
        bare = model["kind"] == "dpsr" and model["heads"] == 1 and not model["layers"] and not model["plain"]
        self.graph = None if bare else Graph(towers / QUERY_GRAPH)

    def encode(self, texts: Sequence[str], tokens: Tokens) -> Array:
        """Unit vectors of shape (queries, heads, width); zeros for a query with no known token."""
        inputs, known = self.read(texts, tokens)
        if self.graph is None:
            pooled = inputs["pooled"][:, None]
            return pooled / np.sqrt(np.vecdot(pooled, pooled) + 1e-24)[:, None]
        return self.graph(**inputs) * known.reshape(-1, 1, 1)

    def encode_terms(self, query: str, terms: Tokens, width: int) -> Array:
        """Shape (terms, width): the mean head of each of the query's first terms alone."""
        if len(terms.offsets) == 1:
            return np.zeros((0, width), np.float32)
        heads = self.encode(units([query])[: len(terms.offsets) - 1] if self.graph else (), terms)
        return heads[:, 0] if heads.shape[1] == 1 else heads.mean(1)
