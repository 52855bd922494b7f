"""What people have said about a query's results, in the form in which it holds at search time."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from clicktower.arrays import Array, Stored, find

PAGE = 10
# What a person can say of a query and an item. MISSING is RIGHT, and belongs on the first page.
WRONG, RIGHT, MISSING = range(3)


@dataclass(frozen=True)
class Verdicts:
    """Those on one query."""

    items: Array
    verdicts: Array
    wrong_sets: list[Array]

    def only(self, kept: Array) -> "Verdicts":
        return Verdicts(self.items[kept], self.verdicts[kept], self.wrong_sets)

    def forbidden(self, items: Array) -> Array:
        """A label on an item outranks a rule on its category or brand."""
        ruled_out = np.zeros(len(items), bool)
        for members in self.wrong_sets:
            ruled_out |= find(members, items)[1]
        return np.where(
            np.isin(items, self.items), np.isin(items, self.items[self.verdicts == WRONG]), ruled_out
        )

    def with_missing(self, items: Array, scores: Array, groups: Array) -> tuple[Array, Array]:
        """A ranking of one item a group, with every missing item in its first PAGE.

        Each takes its group's place. Those that are still too low go to the foot of the page, in their order.
        """
        missing = self.items[self.verdicts == MISSING]
        if not len(missing):
            return items, scores
        items = items.copy()
        for item in missing:
            items[groups[items] == groups[item]] = item
        items = np.concatenate([items, missing[~np.isin(missing, items)]])
        wanted = np.isin(items, missing)
        on_page = wanted | (np.cumsum(~wanted) <= PAGE - len(missing))
        order = np.argsort(~on_page, kind="stable")
        # Scores stay with the places, so that sorting by them gives this order.
        last = scores[-1] if len(scores) else 1.0
        return items[order], np.append(scores, last / np.arange(2, 2 + len(items) - len(scores)))


@dataclass(frozen=True)
class Corrections(Stored):
    """Queries are keys, sorted. A set is the items of one category or brand."""

    keys: Array
    items: Array
    verdicts: Array
    rule_keys: Array
    rule_sets: Array
    offsets: Array  # of each set in `members`
    members: Array  # sorted within a set

    def about(self, spellings: Sequence[int]) -> Verdicts:
        """The verdicts on the first of these keys that has any."""
        for key in np.array(spellings, np.int64):
            labels, rules = (
                slice(keys.searchsorted(key), keys.searchsorted(key, "right"))
                for keys in (self.keys, self.rule_keys)
            )
            if labels.start < labels.stop or rules.start < rules.stop:
                break
        sets = [self.members[self.offsets[each] : self.offsets[each + 1]] for each in self.rule_sets[rules]]
        return Verdicts(self.items[labels], self.verdicts[labels], sets)
