"""What the towers learn from: clicks, corrected by mined and labelled pairs."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from clicktower.arrays import Array, offsets_of
from clicktower.tasks.tables import Clicks, Supervision

NO_ITEM = -1
# The share of a click's weight that fades with age, and the power that stops head queries filling epochs.
FADING, DAMPING = 0.9, 0.75
# Added to every item's clicks in the popularity correction. Without them, one chance click would make an item
# several times as likely as its unclicked twin.
PRESUMED_CLICKS = 5


def pair_keys(queries: Array, items: Array) -> Array:
    return queries.astype(np.int64) << 32 | items


class Pool(NamedTuple):
    """Negatives to draw from: those of query i are items[offsets[i]:offsets[i + 1]]."""

    offsets: Array
    items: Array

    @classmethod
    def of(cls, queries: Array, items: Array, query_count: int) -> "Pool":
        """From pairs that are sorted by query."""
        return cls(offsets_of(np.bincount(queries, minlength=query_count)), items)

    def draw(self, queries: Array, count: int, random: np.random.Generator) -> Array:
        """Shape (queries, count): different ones, taken in turn from a random start, then NO_ITEM."""
        starts, sizes = (
            self.offsets[queries, None],
            (self.offsets[queries + 1] - self.offsets[queries])[:, None],
        )
        slots = np.arange(count)
        picks = starts + (random.integers(2**31, size=sizes.shape) + slots) % np.maximum(sizes, 1)
        drawn = np.full(picks.shape, NO_ITEM)
        drawn[slots < sizes] = self.items[picks[slots < sizes]]
        return drawn


class Examples:
    """Weighted (query, item) positives, and each query's negatives.

    A mined or labelled negative cancels the clicks on that pair. It is dropped in turn where another item of
    its group is still a positive. A query with negatives alone is an example too, with NO_ITEM as its item.
    """

    def __init__(
        self, clicks: Clicks, mined: Supervision, groups: Array, query_count: int, label_weight: float
    ) -> None:
        self.groups = groups
        freshness = clicks.recent * (clicks.shoppers.sum() / max(clicks.recent.sum(), 1e-9))
        click_weights = ((1 - FADING) * clicks.shoppers + FADING * freshness) ** DAMPING
        # An epoch is as long as the log, so a few pairs with many clicks still get enough steps.
        click_weights *= clicks.shoppers.sum() / max(click_weights.sum(), 1e-9)
        good, bad = mined.relevant, ~mined.relevant
        stands = ~np.isin(
            pair_keys(clicks.queries, clicks.items), pair_keys(mined.queries[bad], mined.items[bad])
        )
        queries = np.concatenate([clicks.queries[stands], mined.queries[good]])
        items = np.concatenate([clicks.items[stands], mined.items[good]])
        weights = np.concatenate([click_weights[stands], np.full(good.sum(), label_weight)])

        self.positives = csr_array(
            (np.ones(len(items), bool), (queries, groups[items])), (query_count, len(groups))
        )
        self.item_shares = (np.bincount(items, weights, len(groups)) + PRESUMED_CLICKS) / max(
            weights.sum(), 1e-9
        )

        self.negatives = self.pool(mined.queries[bad], mined.items[bad])

        lonely = np.setdiff1d(np.flatnonzero(np.diff(self.negatives.offsets)), queries)
        self.queries = np.concatenate([queries, lonely])
        self.items = np.concatenate([items, np.full(len(lonely), NO_ITEM)])
        self.weights = np.concatenate([weights, np.full(len(lonely), label_weight)])

    def pool(self, queries: Array, items: Array) -> Pool:
        """Those pairs, sorted by query, as negatives; but none whose product is a positive for its query."""
        wrong = ~np.isin(pair_keys(queries, self.groups[items]), pair_keys(*self.positives.nonzero()))
        return Pool.of(queries[wrong], items[wrong], self.positives.shape[0])

    def __len__(self) -> int:
        return len(self.queries)
