"""Training the matcher to pick the clicked items from among BM25's best."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from clicktower.arrays import Array, find, read_only
from clicktower.kernels import matcher as network
from clicktower.kernels.lanes import LANES
from clicktower.kernels.overlap import Texts
from clicktower.kernels.tape import Net, add_gradient
from clicktower.lexical import LexicalIndex
from clicktower.matcher import Matcher
from clicktower.tasks.examples import Examples
from clicktower.tasks.progress import progress
from clicktower.tasks.threads import thread_pool
from clicktower.terms import PADDING, Terms
from clicktower.tokens import Tokens

log = logging.getLogger(__name__)

POOL = 100  # of BM25's best for each query
SHOWN = 24  # of those at each step: the clicked ones, and a draw of the others that favours the top
_FAVOUR = 1 / (np.arange(POOL) + 8.0)
CHANCES = np.minimum(_FAVOUR * SHOWN / _FAVOUR.sum(), 1)
# Of a batch, for threads to share. Their number does not follow the threads', so neither do the weights.
PARTS = 4
BATCH, RATE, RAMP_STEPS = 64, 0.01, 10
FOLDS = 5
# AdamW's usual constants.
MOMENTUM, SMOOTHING, DECAY = 0.9, 0.999, 0.01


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


def start_weights(random: np.random.Generator) -> Array:
    """Uniform within one over the root of each layer's inputs. The shortcut starts at zero."""
    inputs = np.full(network.ROWS, float(LANES))
    inputs[network.BEFORE : network.COLLECT] = 3 * LANES
    inputs[network.JUDGE : network.VECTORS] = inputs[network.JUDGE_BIAS : network.OUTPUT] = (
        network.SUMMARY * LANES
    )
    inputs[network.OUTPUT : network.SHORTCUT], inputs[network.SHORTCUT :] = network.HIDDEN * LANES, np.inf
    return (random.uniform(-1, 1, (network.ROWS, LANES)) / np.sqrt(inputs)[:, None]).astype(np.float32)


def gradient_of(runs: Sequence[tuple[Array, Array, Net]], slopes: Array) -> Array:
    """Of the weights, from recorded runs of the matcher and the slope of each of their logits."""
    weights = runs[0][2][0]
    transposed, gradient = weights.reshape(-1, LANES, LANES).mT.reshape(-1, LANES), np.zeros_like(weights)
    for (_, outputs, net), own in zip(runs, slopes, strict=True):
        of_values = np.zeros_like(net[1])
        of_values[outputs] = own[:, None]
        add_gradient(net, of_values, transposed, gradient)
    return gradient


@dataclass(frozen=True)
class Lesson:
    """The matcher being trained, and all that it learns from."""

    matcher: Matcher
    pools: Pools
    titles: Texts
    queries: list[Texts]  # one for each pool
    tables: Array  # for each fold, the habits counted without its queries

    def _run(self, pool: int, shown: Array) -> tuple[Array, Array, Net]:
        pools, matcher = self.pools, self.matcher
        items, signals = (
            np.maximum(pools.items[pool].take(shown), 0),
            matcher.scaled(pools.signals[pool], shown),
        )
        habits = self.tables[pools.queries[pool] % FOLDS]
        return network.run_matcher(
            matcher.weights, habits, self.queries[pool], self.titles, items, signals, True
        )

    def loss_and_gradient(self, batch: Array, lots: Array) -> tuple[float, Array]:
        """Summed over those pools. `lots`, from 0 to 1 for each of their candidates, draw the ones shown."""
        gains, real = self.pools.gains[batch], self.pools.items[batch] >= 0
        lots = lots / CHANCES * np.where(gains > 0, 0.02, 1)
        shown = np.argsort(np.where(real, lots, np.inf), axis=1)[:, :SHOWN]
        gains, real = (np.take_along_axis(values, shown, 1) for values in (gains, real))
        # A drawn negative stands for all those like it that were not drawn.
        stands_for = np.where(real, np.where(gains > 0, 0, -np.log(CHANCES[shown])), -1e4)
        runs = list(map(self._run, batch.tolist(), shown))
        logits = np.array([run[0] for run in runs]) + stands_for
        logits -= np.logaddexp.reduce(logits, axis=1, keepdims=True)
        targets = gains / np.maximum(gains.sum(1, keepdims=True), 1e-9)
        slopes = np.exp(logits) * targets.sum(1, keepdims=True) - targets
        return -(logits * targets).sum(), gradient_of(runs, slopes)


def train_matcher(
    pools: Pools, terms: Terms, query_rows: Array, tables: Array, epochs: int, random: np.random.Generator
) -> Matcher:
    weights, seen = start_weights(random), pools.signals[pools.items >= 0]
    matcher = Matcher(*map(read_only, (weights, seen.mean(0), 1 / (seen.std(0) + 0.03))))
    queries = [terms.query_text(rows[rows != PADDING]) for rows in query_rows[pools.queries]]
    lesson, batches = (
        Lesson(matcher, pools, terms.titles, queries, read_only(tables)),
        math.ceil(len(queries) / BATCH),
    )
    mean, square, step = np.zeros_like(weights), np.zeros_like(weights), 0
    with thread_pool() as threads:
        for epoch in range(1, epochs + 1):
            total = 0.0
            for batch in progress(
                np.array_split(random.permutation(len(queries)), batches), f"matcher {epoch}"
            ):
                parts = (np.array_split(whole, PARTS) for whole in (batch, random.random((len(batch), POOL))))
                losses, gradients = zip(*threads.map(lesson.loss_and_gradient, *parts), strict=True)
                total, gradient = total + sum(losses), sum(gradients) / len(batch)

                rate = RATE * min((step + 1) / RAMP_STEPS, 1, 2 * (1 - step / (epochs * batches)))
                mean += (1 - MOMENTUM) * (gradient - mean)
                square += (1 - SMOOTHING) * (gradient**2 - square)
                step += 1
                size = np.sqrt(square / (1 - SMOOTHING**step)) + 1e-8
                weights -= rate * (mean / (1 - MOMENTUM**step) / size + DECAY * weights)
            log.info(f"matcher {epoch}: loss {total / len(queries):.3f}")
    return matcher
