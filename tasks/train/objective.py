"""From a batch to its loss."""

import torch
import torch.nn.functional as F
from torch import Tensor

from clicktower.models.dpsr import Dpsr, soft_score
from clicktower.models.losses import hinge_loss, softmax_loss
from clicktower.settings import Train
from clicktower.tasks.towers import to_bags
from clicktower.tasks.train.sampler import Batch

# A query with only negatives has nothing to rank them under, so they are pushed below a weak match's score.
PRESUMED_SCORE = 0.2


def batch_loss(towers: Dpsr, batch: Batch, settings: Train) -> Tensor:
    pooled_queries, pooled_items = towers.table(to_bags(batch.queries, towers), to_bags(batch.items, towers))
    queries, items = towers.query(pooled_queries), towers.item(pooled_items)
    shared, allowed, filled, log_rates = (
        torch.from_numpy(array).to(items.device)
        for array in (batch.shared, batch.allowed, batch.mined, batch.log_rates)
    )

    def paired(heads: Tensor, vectors: Tensor) -> Tensor:
        return soft_score((heads * vectors[:, None]).sum(2), towers.beta)

    padding = (0, len(queries) - batch.positives)
    positive = F.pad(
        paired(queries[: batch.positives], items[: batch.positives]), padding, value=PRESUMED_SCORE
    )
    negatives = soft_score(queries @ items.index_select(0, shared).T, towers.beta).where(allowed, -torch.inf)
    owners = filled.nonzero()[:, 0]
    if len(owners):
        scores = paired(queries.index_select(0, owners), items[-len(owners) :])
        mined = torch.full(filled.shape, -torch.inf, device=items.device).masked_scatter(filled, scores)
        negatives = torch.cat([negatives, mined], dim=1)
    if settings.loss == "hinge":
        return hinge_loss(positive, negatives, settings.margin)

    # Mined negatives are not sampled by popularity, so they meet the positive on equal terms.
    rates = F.pad(log_rates[: batch.positives], padding)[:, None].repeat(1, 1 + negatives.shape[1])
    rates[:, 1 : 1 + len(shared)] = log_rates[shared]
    return softmax_loss(positive, negatives, settings.temperature, rates)
