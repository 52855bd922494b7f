"""What a personalised release knows about users: profiles and histories, under hashed ids."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from clicktower.arrays import Array, Stored, find, id_keys

__all__ = ["NO_VALUE", "ItemIds", "Shopper", "Users", "id_keys"]

NO_VALUE = 0


class Shopper(NamedTuple):
    """The person behind one search."""

    profile: Array  # the number of each field's value, or NO_VALUE
    history: Array  # items clicked earlier, oldest first


@dataclass(frozen=True)
class ItemIds(Stored):
    """Finds items by id."""

    keys: Array  # sorted
    items: Array

    @classmethod
    def of(cls, ids: Iterable[str]) -> "ItemIds":
        keys = id_keys(ids)
        order = np.argsort(keys, kind="stable")
        return cls(keys[order], order.astype(np.int32))

    def find(self, ids: Sequence[str]) -> Array:
        """The items of the known ids, in the order given."""
        places, known = find(self.keys, id_keys(ids))
        return self.items[places[known]]


@dataclass(frozen=True)
class Users(Stored):
    keys: Array  # sorted
    profiles: Array  # shape (users, fields)
    offsets: Array  # of each user's history
    items: Array
    history_limit: Array  # one number: 0 where histories are off

    def shopper(self, key: int | None, recent: Array | None = None) -> Shopper | None:
        """The user with that key, `recent` items ending their history. None when nothing is known."""
        profile, history = np.full(self.profiles.shape[1], NO_VALUE), self.items[:0]
        places, known = find(self.keys, np.array([] if key is None else [key], np.uint64))
        if known.any():
            user = places[0]
            profile, history = self.profiles[user], self.items[self.offsets[user] : self.offsets[user + 1]]
        if recent is not None:
            history = np.concatenate([history, recent])
        history = history[max(len(history) - self.history_limit.item(), 0) :]
        return Shopper(profile, history) if len(history) or (profile != NO_VALUE).any() else None
