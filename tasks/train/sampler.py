"""Batches of queries with their positives and negatives, built with array operations only."""

import math
from dataclasses import dataclass

import numpy as np

from clicktower.arrays import Array
from clicktower.models.towers import Towers
from clicktower.settings import Train
from clicktower.tasks.examples import NO_ITEM, Examples
from clicktower.tasks.tables import IN_FIELDS, POSITIONS, Texts, Visits
from clicktower.tasks.train.hard_negatives import Miner
from clicktower.tasks.train.shoppers import Shoppers, ShopperSampler

# A warm-up query keeps about this share of its title, in runs of this many units.
KEPT_SHARE, RUN_UNITS = 0.2, 3
# Tokens left out of an item at each step, so that the towers cannot memorise it.
ITEM_DROPOUT = 0.1
# A small shop's epoch is cut into smaller batches, and goes round its examples again if they are very few.
MIN_STEPS, MIN_EXAMPLES = 8, 128


@dataclass(frozen=True)
class Batch:
    """`items` holds the positives of the first queries, the uniform draw, any rivals, the mined negatives."""

    queries: Texts
    items: Texts
    item_rows: Array
    positives: int  # the queries after these have mined negatives only
    shared: Array  # places in `items` of the negatives that all queries share
    allowed: Array  # shape (queries, shared): false where that item is no negative for that query
    mined: Array  # shape (queries, slots): true where a slot is filled; filled in order from the last items
    log_rates: Array  # per item: the log of how often it is expected among the shared negatives
    shoppers: Shoppers | None = None


class Sampler:
    def __init__(
        self,
        examples: Examples,
        queries: Texts,
        items: Texts,
        settings: Train,
        seed: int,
        visits: Visits | None = None,
    ) -> None:
        self.examples, self.queries, self.items, self.settings = examples, queries, items, settings
        self.random = np.random.default_rng(seed)
        self.shoppers = ShopperSampler(visits, examples, settings.anonymous_share) if visits else None
        # Each with the number of its negatives that a click gets.
        self.pools = [(examples.negatives, settings.mined_negatives)]
        self.miner: Miner | None = None

    def epoch(self, weights: Array) -> list[Array]:
        """Shuffled batches of places in `weights`, each place occurring about as often as its weight."""
        size = self.settings.batch_size
        total = min(max(weights.sum(), MIN_EXAMPLES), self.settings.max_epoch_examples)
        repeats = (weights * (total / weights.sum()) + self.random.random(len(weights))).astype(int)
        drawn = self.random.permutation(np.repeat(np.arange(len(weights)), repeats))
        steps = min(max(math.ceil(len(drawn) / size), MIN_STEPS), len(drawn))
        return np.array_split(drawn, steps) if steps else []

    def title_batch(self, items: Array) -> Batch:
        """Queries made by dropping most of each item's own text."""
        titles = self.items.take(items)
        owners = titles.owners()
        runs = (titles.positions + self.random.integers(RUN_UNITS, size=len(items))[owners]) // RUN_UNITS
        lots = self.random.random((len(items), POSITIONS // RUN_UNITS + 2))[owners, runs]
        lots[titles.positions == IN_FIELDS] = 2
        # Every query keeps at least its luckiest run.
        luckiest = np.ones(len(items))
        np.minimum.at(luckiest, owners, lots)
        return self._batch(titles.keep(lots <= np.maximum(luckiest, KEPT_SHARE)[owners]), items, None)

    def click_batch(self, places: Array) -> Batch:
        places = places[np.argsort(self.examples.items[places] == NO_ITEM, kind="stable")]
        queries, items = self.examples.queries[places], self.examples.items[places]
        return self._batch(self.queries.take(queries), items[items != NO_ITEM], queries)

    def _mix(self, positives: int) -> tuple[int, int]:
        """The numbers of uniform and in-batch negatives: fewer than asked for where the batch is small."""
        alpha, total = self.settings.alpha, float(self.settings.negatives)
        if alpha < 1:
            total = min(total, positives / (1 - alpha))
        return round(alpha * total), round((1 - alpha) * total)

    def mine_once(self, towers: Towers) -> None:
        if self.miner:
            self.pools.append((self.miner.mine(towers, self.random), self.settings.hard_negatives))
            self.miner = None

    def _batch(self, texts: Texts, positives: Array, queries: Array | None) -> Batch:
        groups, count = self.examples.groups, len(positives)
        uniform, in_batch = self._mix(count)
        items = np.concatenate([positives, self.random.integers(len(groups), size=uniform)])
        shared = np.concatenate([np.arange(in_batch), count + np.arange(uniform)])
        shared_groups = groups[items[shared]]
        shoppers = None
        if queries is None:
            allowed = groups[positives, None] != shared_groups
            filled, log_rates = np.zeros((count, 0), bool), np.zeros(len(items))
        else:
            allowed = ~self.examples.positives[queries][:, shared_groups].toarray()
            allowed[count:] = False
            if self.shoppers and (shoppers := self.shoppers.draw(queries[:count], positives, self.random)):
                items = np.concatenate([items, shoppers.rivals[shoppers.contested]])
            mined = np.hstack([pool.draw(queries, slots, self.random) for pool, slots in self.pools])
            filled = mined != NO_ITEM
            items = np.concatenate([items, mined[filled]])
            log_rates = np.log(in_batch * self.examples.item_shares[items] + uniform / len(groups) + 1e-12)
        bags = self.items.take(items)
        bags = bags.keep(self.random.random(len(bags.tokens), np.float32) >= ITEM_DROPOUT)
        return Batch(
            texts, bags, items, count, shared, allowed, filled, log_rates.astype(np.float32), shoppers
        )
