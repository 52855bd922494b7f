"""The query tower without torch: token vectors from the shared table, then the exported heads."""

from pathlib import Path

import onnxruntime

from clicktower.arrays import Array
from clicktower.token_table import QueryTable
from clicktower.tokens import Tokens


class QueryEncoder:
    def __init__(self, towers: Path) -> None:
        self.table = QueryTable.load(towers / "table")
        options = onnxruntime.SessionOptions()
        # The heads are small; a pool of spinning threads would only take cores from FAISS.
        options.intra_op_num_threads = 1
        graph = (towers / "query.onnx").read_bytes()
        self.heads = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])

    def encode(self, tokens: Tokens) -> Array:
        """Unit vectors of shape (queries, heads, width); zeros for a query with no known token."""
        pooled = self.table.pool(tokens)
        return self.heads.run(None, {"pooled": pooled})[0] * pooled.any(1).reshape(-1, 1, 1)
