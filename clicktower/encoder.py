"""The query tower without torch: token vectors from the shared table, then the exported heads."""

from collections.abc import Sequence
from pathlib import Path

from clicktower.arrays import Array
from clicktower.graph import Graph
from clicktower.token_table import QueryTable
from clicktower.tokens import Tokens


class QueryEncoder:
    def __init__(self, towers: Path) -> None:
        self.table = QueryTable.load(towers / "table")
        self.heads = Graph(towers / "query.onnx")

    def encode(self, texts: Sequence[str], tokens: Tokens) -> Array:
        """Unit vectors of shape (queries, heads, width); zeros for a query with no known token."""
        pooled = self.table.pool(tokens)
        return self.heads(pooled=pooled) * pooled.any(1).reshape(-1, 1, 1)
