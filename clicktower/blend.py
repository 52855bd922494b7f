"""The blend: one score from the towers, BM25 and the click memory.

A linear model over the features gives each candidate a share of the query's next click. That share counts
as one click more, added to the weighted clicks that the item already had for this query. So the features
order an unseen query, and shoppers take over as their clicks come in.
"""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from clicktower.arrays import Array
from clicktower.lexical import SIGNALS

# The fixed weights: plain BM25 with help from the towers. Fitting starts here, and stays near without evidence.
FEATURES = {
    "towers": 8.0,
    **{f"bm25_{name}": 1.2 * weight for name, (_, weight) in SIGNALS.items()},
    **{f"matched_{name}": 0.0 for name in SIGNALS},
    "title_length": 0.0,
    "title_rarity": 0.0,
    "popularity": 0.0,
    "recent_popularity": 0.0,
}
CLICKS = {"clicks": 0.1, "recent_clicks": 1.0}


@dataclass(frozen=True)
class Candidates:
    """What the sources proposed for one query."""

    items: Array
    features: Array  # shape (items, FEATURES)
    clicks: Array  # shape (items, CLICKS)


@dataclass(frozen=True)
class Blend:
    feature_weights: Array
    click_weights: Array

    @classmethod
    def fixed(cls) -> "Blend":
        return cls(np.array(list(FEATURES.values())), np.array(list(CLICKS.values())))

    def score(self, candidates: Candidates) -> Array:
        """Each candidate's estimated chance of the click; they add up to 1."""
        logits = candidates.features @ self.feature_weights
        shares = np.exp(logits - logits.max(initial=-np.inf))
        counts = candidates.clicks @ self.click_weights + shares / shares.sum()
        return counts / counts.sum()

    def save(self, path: Path) -> None:
        weights = [*self.feature_weights.tolist(), *self.click_weights.tolist()]
        path.write_text(json.dumps(dict(zip([*FEATURES, *CLICKS], weights, strict=True)), indent=2) + "\n")

    @classmethod
    def load(cls, path: Path) -> "Blend":
        weights = json.loads(path.read_text())
        return cls(
            np.array([weights[name] for name in FEATURES]), np.array([weights[name] for name in CLICKS])
        )
