"""The matcher: a small network that judges how a query's terms lie in a title.

It sees which terms match, where, and what their habits are, but never which term or item it has before it.
So it cannot memorise, and what it learns holds for new queries and unclicked items.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from clicktower.arrays import Array, top
from clicktower.graph import Graph
from clicktower.terms import HABITS, Habits, Sequences

GRAPH_FILE = "matcher.onnx"
TERM_FEATURES = len(HABITS) + 3
SHORTLIST = 200


def matcher_inputs(queries: Sequences, items: Sequences, signals: Array, habits: Array) -> dict[str, Array]:
    """For queries of shape (queries, terms), items of (queries, candidates, terms) and their BM25 signals."""

    def describe(texts: Sequences) -> Array:
        parts = (habits.take(texts.rows, 0), texts.bonds, texts.parts[..., None] > 0)
        return np.concatenate(parts, axis=-1, dtype=np.float32)

    return {
        "query_rows": queries.rows.astype(np.int32),
        "query_terms": describe(queries),
        "item_rows": items.rows,
        "item_terms": describe(items),
        "signals": signals.astype(np.float32),
    }


@dataclass(frozen=True)
class Matcher:
    graph: Graph | None  # absent where there were too few clicks to learn from

    @classmethod
    def load(cls, folder: Path) -> "Matcher":
        return cls(Graph(folder / GRAPH_FILE) if (folder / GRAPH_FILE).is_file() else None)

    def score(
        self, query: Sequences, items: Sequences, signals: Array, habits: Habits, rough: Array
    ) -> Array:
        """One query's candidates, as logits of the click.

        Only the SHORTLIST with the highest `rough` scores are read. The rest count as poor ones of those.
        """
        scores, best = np.zeros(len(signals), np.float32), top(rough, SHORTLIST)
        if self.graph is not None and len(best) and len(query.rows):
            shortlist = Sequences(*(part[best] for part in items))
            inputs = matcher_inputs(query, shortlist, signals[best], habits.table)
            read = self.graph(**{name: values[None] for name, values in inputs.items()})[0]
            scores[:] = np.sort(read)[len(read) // 10]
            scores[best] = read
        return scores
