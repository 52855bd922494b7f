"""Losses over one positive score per example, shape (examples,), and its negatives, shape (examples, n).

A negative of -inf does not count.
"""

import torch
from torch import Tensor


def softmax_loss(
    positive: Tensor, negatives: Tensor, temperature: float, log_rates: Tensor | None = None
) -> Tensor:
    """Mean cross-entropy of picking the positive.

    `log_rates`, shape (examples, 1 + n) with the positive first, is the log of how often each item is
    sampled. Subtracting it (the logQ correction) stops popular items being punished for turning up often.
    """
    logits = torch.cat([positive[:, None], negatives], dim=1) / temperature
    if log_rates is not None:
        logits = logits - log_rates
    return -logits.log_softmax(1)[:, 0].mean()


def hinge_loss(positive: Tensor, negatives: Tensor, margin: float) -> Tensor:
    """Mean over examples of the summed shortfalls from the margin."""
    return (margin - positive[:, None] + negatives).relu().sum(1).mean()
