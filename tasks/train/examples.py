"""What the towers learn from: clicks, corrected by mined and labelled pairs."""

import numpy as np
from scipy.sparse import csr_array

from clicktower.arrays import Array, offsets_of
from clicktower.tasks.tables import Clicks, Supervision

NO_ITEM = -1
# The share of a click's weight that fades with age, and the power that stops head queries filling epochs.
FADING, DAMPING = 0.9, 0.75


def pair_keys(queries: Array, items: Array) -> Array:
    return queries.astype(np.int64) << 32 | items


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
        self.item_shares = np.bincount(items, weights, len(groups)) / max(weights.sum(), 1e-9)

        bad &= ~np.isin(pair_keys(mined.queries, groups[mined.items]), pair_keys(queries, groups[items]))
        self.negatives = mined.items[bad]
        self.negative_offsets = offsets_of(np.bincount(mined.queries[bad], minlength=query_count))

        lonely = np.setdiff1d(mined.queries[bad], queries)
        self.queries = np.concatenate([queries, lonely])
        self.items = np.concatenate([items, np.full(len(lonely), NO_ITEM)])
        self.weights = np.concatenate([weights, np.full(len(lonely), label_weight)])

    def __len__(self) -> int:
        return len(self.queries)
