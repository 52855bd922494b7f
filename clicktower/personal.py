"""Personalisation: the last step of a search, which moves an anonymous result towards one shopper."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from clicktower.arrays import Array
from clicktower.graph import Graph
from clicktower.readers import PERSONAL_GRAPH
from clicktower.users import Shopper
from clicktower.vectors import VectorIndex


@dataclass(frozen=True)
class Personaliser:
    tower: Graph
    weight: float = 0.0  # at 0, hybrid search keeps the anonymous order

    @classmethod
    def load(cls, towers: Path, weight: Path | None = None) -> "Personaliser":
        return cls(
            Graph(towers / PERSONAL_GRAPH), json.loads(weight.read_text())["weight"] if weight else 0.0
        )

    def save_weight(self, path: Path) -> None:
        path.write_text(json.dumps({"weight": self.weight}, indent=2) + "\n")

    def heads(self, anonymous: Array, shopper: Shopper, vectors: VectorIndex) -> Array:
        """One query's heads, of shape (heads, width), as this shopper means it."""
        # One row of padding, since the graph cannot take an empty history.
        history = np.vstack([vectors.reconstruct(shopper.history), np.zeros_like(anonymous[:1])])
        profiles = shopper.profile[None].astype(np.int64)
        return self.tower(heads=anonymous[None], profiles=profiles, history=history[None])[0]


def tilt(scores: Array, lifts: Array, weight: float) -> Array:
    """Multiply positive scores by exp(weight * lift), keeping their total.

    An item's lift is the towers' personal score of it less their anonymous one.

    >>> tilt(np.array([0.5, 0.5]), np.array([np.log(3), 0.0]), weight=1.0)
    array([0.75, 0.25])
    """
    tilted = scores * np.exp(weight * (lifts.astype(float) - lifts.max(initial=-np.inf)))
    return tilted * (scores.sum() / tilted.sum()) if tilted.any() else scores
