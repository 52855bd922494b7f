"""The query tower without torch: its kind's reader, then the exported graph."""

from collections.abc import Sequence
from pathlib import Path

from clicktower.arrays import Array
from clicktower.graph import Graph
from clicktower.readers import QUERY_GRAPH, open_reader
from clicktower.tokens import Tokens


class QueryEncoder:
    def __init__(self, towers: Path) -> None:
        self.read, self.heads = open_reader(towers), Graph(towers / QUERY_GRAPH)

    def encode(self, texts: Sequence[str], tokens: Tokens) -> Array:
        """Unit vectors of shape (queries, heads, width); zeros for a query with no known token."""
        inputs, known = self.read(texts, tokens)
        return self.heads(**inputs) * known.reshape(-1, 1, 1)
