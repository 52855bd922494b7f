"""Fitting the blend: the weights under which the validation clicks were likeliest."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize

from clicktower.arrays import Array, offsets_of
from clicktower.blend import CLICKS, FEATURES, NAMES, Blend, Candidates

# A match never counts against an item, and neither does a click.
FREE = ("title_length", "title_rarity", "crowding")
CLICK_BOUNDS = (1e-4, 10.0)
# The pull towards the fixed weights: per standard deviation of a feature, and per e-fold of a click weight.
# It alone sets the click weights where no validation query was seen before, as in a split by query.
FEATURE_PULL, CLICK_PULL = 3.0, 0.1
POPULARITY = [NAMES.index("popularity"), NAMES.index("recent_popularity")]
# The most that a log without times may weigh popularity, once it has a click on every item.
POPULARITY_AT_FULL_REACH = 10


class Likelihood:
    """The negative log of Blend.score at the clicked candidates, summed over all queries at once."""

    def __init__(self, candidates: Sequence[Candidates], chosen: Sequence[Array]) -> None:
        self.sizes = np.array([len(found.items) for found in candidates])
        self.starts = offsets_of(self.sizes)[:-1]
        self.features = np.concatenate([found.features - found.features.mean(0) for found in candidates])
        clicks = np.concatenate([found.clicks for found in candidates])
        self.query_clicks = np.add.reduceat(clicks.astype(float), self.starts)
        weights = np.concatenate(chosen)
        self.query_weights = np.add.reduceat(weights, self.starts)
        self.hits = np.flatnonzero(weights)
        self.hit_weights, self.hit_clicks = weights[self.hits], clicks[self.hits]

    def _per_query(self, reduce: np.ufunc, values: Array) -> Array:
        return np.repeat(reduce.reduceat(values, self.starts), self.sizes)

    def __call__(self, blend: Blend) -> tuple[float, Array, Array]:
        """The loss, and its gradients for the feature weights and the click weights."""
        logits = (self.features @ blend.feature_weights.astype(np.float32)).astype(float)
        shares = np.exp(logits - self._per_query(np.maximum, logits))
        shares /= self._per_query(np.add, shares)
        counts = self.hit_clicks @ blend.click_weights + shares[self.hits] + 1e-300
        totals = self.query_clicks @ blend.click_weights + 1
        loss = self.query_weights @ np.log(totals) - self.hit_weights @ np.log(counts)

        credit = np.zeros(len(shares))
        credit[self.hits] = self.hit_weights * shares[self.hits] / counts
        by_feature = (shares * self._per_query(np.add, credit) - credit).astype(np.float32) @ self.features
        by_click = (self.query_weights / totals) @ self.query_clicks - (
            self.hit_weights / counts
        ) @ self.hit_clicks
        return float(loss), by_feature, by_click


def fit_blend(candidates: Sequence[Candidates], chosen: Sequence[Array]) -> Blend:
    """`chosen[i]` says how many searches chose each of `candidates[i]`, and is not all zeros."""
    likelihood, fixed = Likelihood(candidates, chosen), Blend.fixed()
    # Steps are taken in standard deviations of a feature, and in logs of the click weights.
    scale = np.maximum(likelihood.features.std(0), 0.03).astype(float)
    start = np.concatenate([fixed.feature_weights * scale, np.log(fixed.click_weights)])
    pull = np.repeat([FEATURE_PULL, CLICK_PULL], [len(FEATURES), len(CLICKS)])

    def blend_at(point: Array) -> Blend:
        return Blend(point[: len(scale)] / scale, np.exp(point[len(scale) :]))

    def objective(point: Array) -> tuple[float, Array]:
        blend, moved = blend_at(point), point - start
        loss, by_feature, by_click = likelihood(blend)
        gradient = np.concatenate([by_feature / scale, by_click * blend.click_weights])
        return loss + pull @ moved**2, gradient + 2 * pull * moved

    bounds = [(None if name in FREE else 0, None) for name in FEATURES] + [
        np.log(CLICK_BOUNDS).tolist()
    ] * len(CLICKS)
    best = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-6})
    return blend_at(best.x)


def within_reach(fitted: Blend, popularity: Array, timed: bool) -> Blend:
    """Move back towards the fixed weights where the fit has only found which few items the log is about.

    An export that was cut off, or is of one department, has all its clicks on a sliver of the catalog. Its
    held-out queries do too, so "was clicked before" seems to predict everything. Searches that are held out
    by time show whether popularity lasts, and are trusted. `popularity` is 0 for an item without clicks.
    """
    allowed = POPULARITY_AT_FULL_REACH * np.mean(popularity > 0)
    if timed or (weight := fitted.feature_weights[POPULARITY].sum()) <= allowed:
        return fitted
    fixed = Blend.fixed().feature_weights
    return Blend(fixed + allowed / weight * (fitted.feature_weights - fixed), fitted.click_weights)
