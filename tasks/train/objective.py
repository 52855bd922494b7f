"""From a batch to its loss."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from clicktower.arrays import Array
from clicktower.models.dpsr import soft_score
from clicktower.models.gradients import DRAWS, Cosines
from clicktower.models.losses import hinge_loss, softmax_loss
from clicktower.models.towers import Towers
from clicktower.settings import Train
from clicktower.tasks.tables import Texts
from clicktower.tasks.team import ALONE, Team
from clicktower.tasks.towers import to_bags
from clicktower.tasks.train.sampler import Batch

# A query with only negatives has nothing to rank them under, so they are pushed below a weak match's score.
PRESUMED_SCORE = 0.2
# Of the loss that has a shopper's lift pick their click from among its rivals.
TASTE_TEMPERATURE, TASTE_WEIGHT = 0.05, 1.0


def batch_loss(towers: Towers, batch: Batch, settings: Train, team: Team = ALONE) -> Tensor:
    """This rank's part of the loss. It embeds its share of the texts, and scores against everyone's."""
    own_queries, own_items = towers(
        *(to_bags(_share(texts, team), towers) for texts in (batch.queries, batch.items))
    )
    queries, items = team.join(own_queries, len(batch.queries)), team.join(own_items, len(batch.items))
    shoppers = batch.shoppers
    if shoppers is None or towers.personal is None:
        return _ranking_loss(queries, items, batch, towers, settings, team)

    def tensor(array: Array) -> Tensor:
        return torch.from_numpy(array).to(items.device, non_blocking=True)

    places, contested = tensor(shoppers.places), tensor(shoppers.contested)
    anonymous = queries.index_select(0, places)
    personal = towers.personal(anonymous, tensor(shoppers.profiles), tensor(shoppers.history).float())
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
    weight = TASTE_WEIGHT * len(places) / len(queries) / team.size
    return _ranking_loss(queries, items, batch, towers, settings, team) + weight * taste


def _share(texts: Texts, team: Team) -> Texts:
    return texts if team.size == 1 else texts.take(team.share(len(texts)))


def _paired(heads: Tensor, vectors: Tensor, beta: float) -> Tensor:
    return soft_score((heads * vectors[:, None]).sum(2), beta)


def _in_slots(scores: Tensor, filled: Tensor) -> Tensor:
    return torch.full(filled.shape, -torch.inf, device=scores.device).masked_scatter(filled, scores)


def _ranking_loss(
    queries: Tensor, items: Tensor, batch: Batch, towers: Towers, settings: Train, team: Team
) -> Tensor:
    span = team.span(len(queries))
    weight = len(span) / len(queries)
    # A rank with no query of its own must still take part in the backward pass.
    own = slice(span.start, span.stop) if span else slice(0, 1)
    clicked = slice(min(own.start, batch.positives), min(own.stop, batch.positives))
    first_mined = len(items) - batch.mined[own.start :].sum()
    barred = np.stack(np.divmod(np.flatnonzero(~batch.allowed[own]), max(len(batch.shared), 1)))
    shared, barred_at, filled, owners, log_rates = (
        torch.from_numpy(array).to(items.device, non_blocking=True)
        for array in (batch.shared, barred, batch.mined[own], batch.mined[own].nonzero()[0], batch.log_rates)
    )
    queries, beta = queries[own] if team.size > 1 else queries, towers.beta
    drawn = settings.loss == "softmax" and len(shared) >= 10 * DRAWS and towers.is_large_on_cpu()
    positive, negatives = (
        soft_score(cosines, beta)
        for cosines in Cosines.apply(queries, items, clicked, shared, towers.precision, drawn)
    )
    padding = (0, len(queries) - len(positive))
    positive = F.pad(positive, padding, value=PRESUMED_SCORE)
    # Behind autograd's back, which is safe because neither loss has a slope at -inf.
    negatives.detach()[tuple(barred_at)] = -torch.inf
    own_rates = F.pad(log_rates[clicked], padding)
    # Softmax's correction for a query's own item goes into the scores, so that one row serves for the rest.
    softmax, corrected = settings.loss == "softmax", settings.popularity_correction
    shifts = own_rates * (settings.temperature if softmax and corrected else 0)
    if len(owners):
        scores = _paired(
            queries.index_select(0, owners), items[first_mined : first_mined + len(owners)], beta
        )
        # Mined negatives are not sampled by popularity, so they meet the positive on equal terms.
        negatives = torch.cat([negatives, _in_slots(scores, filled) - shifts[:, None]], dim=1)

    slots = negatives.shape[1] - len(shared)
    rates = F.pad(log_rates[shared], (1, slots)) if corrected else None
    if softmax:
        return weight * softmax_loss(positive - shifts, negatives, settings.temperature, rates)
    if rates is not None:
        rates = rates.repeat(len(queries), 1)
        rates[:, 1 + len(shared) :] = own_rates[:, None]
    return weight * hinge_loss(positive, negatives, settings.margin, rates)
