"""The blend: one score from the towers, BM25, the matcher and the click memory.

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

NAMES = (
    "towers",
    *(f"bm25_{signal}" for signal in SIGNALS),
    *(f"matched_{signal}" for signal in SIGNALS),
    "title_length",
    "title_rarity",
    "popularity",
    "recent_popularity",
    "matcher",
    "towers_rank",
    "matcher_rank",
    "every_term",
    "lacking_terms",
    "near_leaders",
    "crowding",
)
# The fixed weights: mostly BM25, with help from the towers. A fit leaves them only as far as evidence pulls.
FEATURES = dict.fromkeys(NAMES, 0.0) | {
    "towers": 5.0,
    "bm25_terms": 0.6,
    "bm25_pairs": 0.2,
    "bm25_joined": 0.2,
    "bm25_trigrams": 0.1,
    "matched_terms": 0.5,
    "matched_numbers": 0.4,
    "matched_trigrams": 0.3,
    "matched_sounds": 0.2,
    "matched_sound_pairs": 0.2,
}
CLICKS = {"clicks": 0.1, "recent_clicks": 1.0}
_FIXED = np.array(list(FEATURES.values()), np.float32)


def rough_logits(features: Array) -> Array:
    """A first order of the candidates, by the fixed weights of the features so far."""
    return features @ _FIXED[: features.shape[1]]


@dataclass(frozen=True)
class Candidates:
    """What the sources proposed for one query."""

    items: Array
    features: Array  # shape (items, FEATURES)
    clicks: Array  # shape (items, CLICKS)
    relevance: Array  # what the cut-off judges; infinite for an item that was clicked for this query
    exact: Array
    near_miss: Array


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
