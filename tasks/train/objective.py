"""From a batch to its loss."""

import torch
import torch.nn.functional as F
from torch import Tensor

from clicktower.arrays import Array
from clicktower.models.dpsr import soft_score
from clicktower.models.losses import hinge_loss, softmax_loss
from clicktower.models.towers import Towers
from clicktower.settings import Train
from clicktower.tasks.towers import to_bags
from clicktower.tasks.train.sampler import Batch

# A query with only negatives has nothing to rank them under, so they are pushed below a weak match's score.
PRESUMED_SCORE = 0.2
# Of the loss that has a shopper's lift pick their click from among its rivals.
TASTE_TEMPERATURE, TASTE_WEIGHT = 0.05, 1.0


def batch_loss(towers: Towers, batch: Batch, settings: Train) -> Tensor:
    queries, items = towers(to_bags(batch.queries, towers), to_bags(batch.items, towers))
    shoppers = batch.shoppers
    if shoppers is None or towers.personal is None:
        return _ranking_loss(queries, items, batch, towers.beta, settings)

    def tensor(array: Array) -> Tensor:
        return torch.from_numpy(array).to(items.device)

    places, contested = tensor(shoppers.places), tensor(shoppers.contested)
    anonymous = queries.index_select(0, places)
    personal = towers.personal(anonymous, tensor(shoppers.profiles), tensor(shoppers.history))
    queries = queries.index_copy(
        0, places, anonymous.where(tensor(shoppers.anonymous)[:, None, None], personal)
    )

    def lifts(rows: Tensor, vectors: Tensor) -> Tensor:
        return _paired(personal.index_select(0, rows), vectors, towers.beta) - _paired(
            anonymous.index_select(0, rows), vectors, towers.beta
        )

    end = len(items) - batch.mined.sum()
    rivals = lifts(contested.nonzero()[:, 0], items[end - shoppers.contested.sum() : end])
    chosen = lifts(torch.arange(len(places), device=items.device), items.index_select(0, places))
    taste = softmax_loss(chosen, _in_slots(rivals, contested), TASTE_TEMPERATURE)
    return _ranking_loss(queries, items, batch, towers.beta, settings) + TASTE_WEIGHT * taste * (
        len(places) / len(queries)
    )


def _paired(heads: Tensor, vectors: Tensor, beta: float) -> Tensor:
    return soft_score((heads * vectors[:, None]).sum(2), beta)


def _in_slots(scores: Tensor, filled: Tensor) -> Tensor:
    return torch.full(filled.shape, -torch.inf, device=scores.device).masked_scatter(filled, scores)


def _ranking_loss(queries: Tensor, items: Tensor, batch: Batch, beta: float, settings: Train) -> Tensor:
    shared, allowed, filled, log_rates = (
        torch.from_numpy(array).to(items.device)
        for array in (batch.shared, batch.allowed, batch.mined, batch.log_rates)
    )
    padding = (0, len(queries) - batch.positives)
    positive = F.pad(
        _paired(queries[: batch.positives], items[: batch.positives], beta), padding, value=PRESUMED_SCORE
    )
    negatives = soft_score(queries @ items.index_select(0, shared).T, beta).where(allowed, -torch.inf)
    owners = filled.nonzero()[:, 0]
    if len(owners):
        scores = _paired(queries.index_select(0, owners), items[-len(owners) :], beta)
        negatives = torch.cat([negatives, _in_slots(scores, filled)], dim=1)

    # Mined negatives are not sampled by popularity, so they meet the positive on equal terms.
    rates = F.pad(log_rates[: batch.positives], padding)[:, None].repeat(1, 1 + negatives.shape[1])
    rates[:, 1 : 1 + len(shared)] = log_rates[shared]
    correction = rates if settings.popularity_correction else None
    if settings.loss == "hinge":
        return hinge_loss(positive, negatives, settings.margin, correction)
    return softmax_loss(positive, negatives, settings.temperature, correction)
