"""The shoppers behind a batch's clicks, for personalisation."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from clicktower.arrays import Array
from clicktower.tasks.examples import NO_ITEM, Examples, pair_keys
from clicktower.tasks.tables import Visits
from clicktower.users import NO_VALUE

RIVALS = 4
BLOCK = 16_384
# A search by recent items alone has no profile, so some histories must learn to do without.
HIDDEN_PROFILES = 0.3


@dataclass(frozen=True)
class Shoppers:
    """One row for each example of a batch whose shopper is known.

    A click's rivals are items that others chose for the same query. They are no negatives for the query, but
    telling them from the click is all that there is to a taste.
    """

    places: Array  # in the batch
    anonymous: Array  # true where the example is to train the anonymous search all the same
    profiles: Array
    history: Array  # half-precision item vectors of shape (rows, events, width), padded with zeros
    rivals: Array  # shape (rows, RIVALS)
    contested: Array  # the same shape: false where the shopper chose that rival too


class ShopperSampler:
    def __init__(self, visits: Visits, examples: Examples, anonymous_share: float) -> None:
        self.visits, self.examples, self.anonymous_share = visits, examples, anonymous_share
        self.pairs = pair_keys(visits.queries, visits.items)
        self.remembered = np.unique(visits.timeline if (visits.ends > visits.starts).any() else [0])
        self.vectors = np.zeros((len(self.remembered), 0), np.float16)
        clicked = np.flatnonzero(examples.items != NO_ITEM)
        self.by_query = clicked[np.argsort(examples.queries[clicked], kind="stable")]
        self.sorted_queries = examples.queries[self.by_query]
        self.mass = np.append(0, examples.weights[self.by_query].cumsum(dtype=float))

    def refresh(self, embed: Callable[[Array], Array]) -> None:
        """Embed the items of all histories. Doing so at every step would cost fifty times the step."""
        for start in range(0, len(self.remembered), BLOCK):
            block = embed(self.remembered[start : start + BLOCK])
            if not self.vectors.size:
                self.vectors = np.empty((len(self.remembered), block.shape[1]), np.float16)
            self.vectors[start : start + BLOCK] = block

    def histories(self, visits: Array) -> Array:
        """Shape (visits, longest history), padded with NO_ITEM. No size of the clicked item is in it."""
        starts, ends, groups = self.visits.starts[visits], self.visits.ends[visits], self.examples.groups
        places = starts[:, None] + np.arange((ends - starts).max(initial=0))
        items = self.visits.timeline.take(places, mode="clip")
        earlier = (places < ends[:, None]) & (groups[items] != groups[self.visits.items[visits], None])
        return np.where(earlier, items, NO_ITEM)

    def _rivals(self, queries: Array, random: np.random.Generator) -> Array:
        """Drawn as often as they are drawn as examples, so that popularity alone cannot win."""
        first, end = (self.sorted_queries.searchsorted(queries, side)[:, None] for side in ("left", "right"))
        lots = random.uniform(self.mass[first], self.mass[end], (len(queries), RIVALS))
        picks = np.clip(self.mass.searchsorted(lots, "right") - 1, first, end - 1)
        return self.examples.items[self.by_query[picks]]

    def draw(self, queries: Array, items: Array, random: np.random.Generator) -> Shoppers | None:
        """For each (query, item), one of the shoppers who clicked it. None if none of them is known."""
        first, end = (self.pairs.searchsorted(pair_keys(queries, items), side) for side in ("left", "right"))
        places = np.flatnonzero(end > first)
        visits = random.integers(first[places], end[places])
        histories, profiles = self.histories(visits), self.visits.profiles[visits]
        has_history = (histories != NO_ITEM).any(1)
        profiles[has_history & (random.random(len(places)) < HIDDEN_PROFILES)] = NO_VALUE
        known = has_history | (profiles != NO_VALUE).any(1)
        if not known.any():
            return None
        places, histories, profiles = places[known], histories[known], profiles[known]

        filled, groups = histories != NO_ITEM, self.examples.groups
        history = self.vectors[self.remembered.searchsorted(histories)]
        history[~filled] = 0
        rivals = self._rivals(queries[places], random)
        chosen = np.column_stack([groups[items[places]], np.where(filled, groups[histories], NO_ITEM)])
        return Shoppers(
            places,
            random.random(len(places)) < self.anonymous_share,
            profiles.astype(np.int64),
            history,
            rivals,
            (groups[rivals][:, :, None] != chosen[:, None]).all(2),
        )
