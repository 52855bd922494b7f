"""How often shoppers look at each position by the log, and held-out searches corrected for it."""

import numpy as np
from scipy.optimize import isotonic_regression

from clicktower.arrays import Array

# The first rank of each band of positions that share one estimate. Deep ones have too few clicks to differ.
BANDS = np.array([1, 2, 3, 4, 5, 7, 9, 13, 21, 41])
# So no click counts for more than ten clicks on the first result.
LEAST_EXAMINATION = 0.1
# Where results never move, a log cannot tell position from quality. This much of the fall in click rate,
# in logs, is then put down to position, and the rest to the engine putting better items first.
PRESUMED_SHARE = 0.75
# What a presumption is worth against the log's own evidence.
PRESUMED_CLICKS = 10
ROUNDS = 200


def examination(pairs: Array, bands: Array, views: Array, clicks: Array) -> Array:
    """For each of the BANDS, the chance of a look relative to the first. It never rises down the page.

    The arguments are tallies, one for each (query, item) pair and band that it was shown in. A pair's click
    rate is taken to be its own appeal times the band's examination, so only pairs that moved are evidence.
    """

    def by_band(values: Array) -> Array:
        return np.bincount(bands, values, len(BANDS))

    if not clicks.any():
        return np.ones(len(BANDS))
    if (views == clicks).all():  # a log of clicks alone: every position is presumed shown equally often
        shown = np.diff(BANDS, append=100) * 1.0
        return _falling((by_band(clicks) + PRESUMED_CLICKS * shown) / shown, shown, PRESUMED_SHARE)
    shown = by_band(views) + PRESUMED_CLICKS * views.sum() / clicks.sum()
    looks = presumed = _falling((by_band(clicks) + PRESUMED_CLICKS) / shown, shown, PRESUMED_SHARE)

    telling = ((np.bincount(pairs) > 1) & (np.bincount(pairs, clicks) > 0))[pairs]
    bands, views, clicks = bands[telling], views[telling], clicks[telling]
    pairs = np.unique(pairs[telling], return_inverse=True)[1]
    of_pairs, of_bands = np.bincount(pairs, clicks), by_band(clicks) + PRESUMED_CLICKS
    for _ in range(ROUNDS):
        appeal = of_pairs / np.bincount(pairs, views * looks[bands])
        expected = by_band(views * appeal[pairs]) + PRESUMED_CLICKS / presumed
        before, looks = looks, of_bands / expected
        if np.allclose(looks / looks[0], before / before[0], rtol=1e-4):
            break
    return _falling(looks, expected)


def _falling(rates: Array, evidence: Array, power: float = 1.0) -> Array:
    fitted: Array = isotonic_regression(rates, weights=evidence, increasing=False).x
    return np.maximum((fitted / fitted[0]) ** power, LEAST_EXAMINATION)


def resample(weights: Array) -> Array:
    """As many places as there are weights, each taken in proportion to its weight.

    >>> resample(np.array([1, 1, 1, 5])).tolist()
    [1, 3, 3, 3]
    >>> resample(np.array([2, 2, 2])).tolist()
    [0, 1, 2]
    """
    steps = (np.arange(len(weights)) + 0.5) / max(len(weights), 1) * weights.sum()
    return np.cumsum(weights).searchsorted(steps, side="right")
