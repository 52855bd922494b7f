"""Training the matcher to pick the clicked items from among BM25's best."""

import logging
import math
from dataclasses import dataclass

import numpy as np
import torch

from clicktower.arrays import Array, find
from clicktower.lexical import LexicalIndex
from clicktower.matcher import matcher_inputs
from clicktower.models.matcher import MatcherNetwork
from clicktower.tasks.allocation import keep_freed_memory
from clicktower.tasks.progress import progress
from clicktower.tasks.train.examples import Examples
from clicktower.terms import PADDING, Terms
from clicktower.tokens import Tokens

log = logging.getLogger(__name__)

POOL = 100  # of BM25's best for each query
SHOWN = 24  # of those at each step: the clicked ones, and a draw of the others that favours the top
BATCH, RATE, RAMP_STEPS = 64, 0.01, 10
FOLDS = 5


@dataclass(frozen=True)
class Pools:
    """For each query, POOL candidates, best by BM25 first. A short pool is padded with -1."""

    queries: Array
    items: Array
    signals: Array
    gains: Array  # the weight of each one's clicks and labels

    @classmethod
    def collect(cls, lexical: LexicalIndex, tokens: Tokens, examples: Examples, queries: Array) -> "Pools":
        """Of those queries, the ones with a clicked item in their pool."""
        order = np.argsort(examples.queries, kind="stable")
        bounds = examples.queries[order].searchsorted(np.arange(len(tokens.offsets)))
        pools = []
        for query in progress(queries.tolist(), "finding candidates"):
            match = lexical.match(tokens.keys[tokens.offsets[query] : tokens.offsets[query + 1]])
            items, own = match.search(POOL)[0], order[bounds[query] : bounds[query + 1]]
            own = own[examples.items[own] >= 0]
            # Every size of a clicked product is as good as the clicked one.
            groups, group_of_click = np.unique(examples.groups[examples.items[own]], return_inverse=True)
            places, clicked = find(groups, examples.groups[items])
            if clicked.any() and not clicked.all():
                gains = np.bincount(group_of_click, examples.weights[own])[places] * clicked
                filled = np.minimum(np.arange(POOL), len(items) - 1)
                real = np.arange(POOL) < len(items)
                signals = match.signals(items)[0][filled]
                pools.append((query, np.where(real, items[filled], -1), signals, gains[filled] * real))
        columns = zip(*pools, strict=True) if pools else [()] * 4
        return cls(*map(np.array, columns))


def batch_inputs(
    pools: Pools, batch: Array, shown: Array, terms: Terms, query_rows: Array, tables: Array
) -> dict[str, torch.Tensor]:
    """The queries of a batch are of one fold, and `tables[fold]` holds the habits counted without it."""
    rows = query_rows[pools.queries[batch]]
    inputs = matcher_inputs(
        terms.queries(rows[:, : (rows != PADDING).sum(1).max()]),
        terms.items(np.maximum(pools.items[batch[:, None], shown], 0)),
        pools.signals[batch[:, None], shown],
        tables[pools.queries[batch[0]] % FOLDS],
    )
    return {name: torch.from_numpy(values) for name, values in inputs.items()}


def train_matcher(
    pools: Pools, terms: Terms, query_rows: Array, tables: Array, epochs: int, random: np.random.Generator
) -> MatcherNetwork:
    keep_freed_memory()
    network = MatcherNetwork(torch.from_numpy(pools.signals[pools.items >= 0]))
    optimizer = torch.optim.AdamW(network.parameters(), RATE, fused=True)
    chances = 1 / (np.arange(POOL) + 8.0)
    chances = np.minimum(chances * SHOWN / chances.sum(), 1)
    lengths = (query_rows[pools.queries] != PADDING).sum(1)
    folds = [fold for n in range(FOLDS) if len(fold := np.flatnonzero(pools.queries % FOLDS == n))]
    steps = epochs * sum(math.ceil(len(fold) / BATCH) for fold in folds)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / RAMP_STEPS, 1, 2 * (1 - step / steps))
    )
    for epoch in range(1, epochs + 1):
        # Queries of like length share a batch, which saves padding.
        order = (fold[np.argsort(lengths[fold] + 2 * random.random(len(fold)))] for fold in folds)
        batches = [batch for fold in order for batch in np.array_split(fold, math.ceil(len(fold) / BATCH))]
        total = 0.0
        for number in progress(random.permutation(len(batches)), f"matcher {epoch}"):
            batch = batches[number]
            gains, real = pools.gains[batch], pools.items[batch] >= 0
            lots = random.random(gains.shape) / chances * np.where(gains > 0, 0.02, 1)
            shown = np.argsort(np.where(real, lots, np.inf), axis=1)[:, :SHOWN]
            gains, real = (np.take_along_axis(values, shown, 1) for values in (gains, real))
            # A drawn negative stands for all those like it that were not drawn.
            stands_for = np.where(real, np.where(gains > 0, 0, -np.log(chances[shown])), -1e4)
            logits = network(**batch_inputs(pools, batch, shown, terms, query_rows, tables))
            targets = torch.from_numpy(gains / np.maximum(gains.sum(1, keepdims=True), 1e-9))
            loss = -((logits + torch.from_numpy(stands_for)).log_softmax(1) * targets).sum(1).mean()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
            total += loss.item()
        log.info(f"matcher {epoch}: loss {total / len(batches):.3f}")
    return network
