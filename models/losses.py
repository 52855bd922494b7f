"""Losses over one positive score per example, shape (examples,), and its negatives, shape (examples, n).

A negative of -inf does not count.
"""

from torch import Tensor

from clicktower.models.gradients import CrossEntropy


def softmax_loss(
    positive: Tensor, negatives: Tensor, temperature: float, log_rates: Tensor | None = None
) -> Tensor:
    """Mean cross-entropy of picking the positive.

    `log_rates`, shape (examples, 1 + n) or (1 + n,) with the positive first, is the log of how often each
    item is sampled. Subtracting it (the logQ correction) stops popular items being punished for turning up
    often.
    """
    return CrossEntropy.apply(positive, negatives, temperature, log_rates)


def hinge_loss(positive: Tensor, negatives: Tensor, margin: float, log_rates: Tensor | None = None) -> Tensor:
    """Mean over examples of the summed shortfalls from the margin.

    With `log_rates`, as above, negatives count in inverse proportion to how often they are sampled, and 1 on
    average. Otherwise an item is pushed down as often as it is clicked, and popularity cancels out.
    """
    shortfalls = (margin - positive[:, None] + negatives).relu()
    if log_rates is not None:
        counted = negatives.isfinite()
        weights = (-log_rates[:, 1:]).exp() * counted
        shortfalls = shortfalls * weights * counted.sum(1, True) / weights.sum(1, True).clamp(min=1e-12)
    return shortfalls.sum(1).mean()
