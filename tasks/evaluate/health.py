"""Faults of the towers that show without any test search."""

import numpy as np

from clicktower.arrays import Array, load_array
from clicktower.tasks.editions import trained_editions
from clicktower.tasks.probes import encode_probes
from clicktower.tasks.tables import Texts
from clicktower.workspace import Workspace

SAMPLE = 1000
BLOCK = 50_000
# Unit vectors whose mean squared distance from their centre is below this are as good as one vector.
MIN_SPREAD = 1e-3


def _collapsed(vectors: Array) -> bool:
    return bool(vectors.astype(np.float32).var(0).sum() < MIN_SPREAD)


def tower_faults(items: Array, bags: Texts, queries: Array) -> list[str]:
    """What is wrong with the item vectors, and with some query vectors of shape (queries, heads, width)."""
    blocks = (items[start : start + BLOCK] for start in range(0, len(items), BLOCK))
    if not (np.isfinite(queries).all() and all(np.isfinite(block).all() for block in blocks)):
        return ["the towers give vectors that hold NaN or infinity"]
    rows = np.unique(np.linspace(0, len(items) - 1, SAMPLE).astype(int))
    sample = bags.take(rows)
    # A shop may truly sell one thing, in which case one vector is right.
    if len(np.unique(sample.tokens)) < 2 * np.diff(sample.offsets).max() or not len(sample.tokens):
        return []
    sides = {"item": items[rows], "query": queries}
    return [
        f"the towers give every {side} the same vector" for side, found in sides.items() if _collapsed(found)
    ]


def find_faults(workspace: Workspace, seed: int) -> list[str]:
    prepared, faults = workspace.stage("prepare"), set()
    for edition in trained_editions(workspace):
        queries = encode_probes(prepared, edition.towers(workspace), seed)
        faults.update(
            tower_faults(load_array(edition.vectors(workspace)), Texts.load(prepared / "item_bags"), queries)
        )
    return sorted(faults)
