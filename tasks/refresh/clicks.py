"""What a release remembers of clicks, under the new catalog's row numbers."""

from dataclasses import replace

import numpy as np

from clicktower.arrays import offsets_of, top
from clicktower.memory import ClickMemory
from clicktower.tasks.memory import FAVOURITES
from clicktower.tasks.refresh.changes import GONE, Changes
from clicktower.users import Users


def move_memory(memory: ClickMemory, changes: Changes) -> ClickMemory:
    items, listed = changes.moved[memory.items], changes.moved != GONE
    popularity = np.zeros((changes.size, memory.popularity.shape[1]), memory.popularity.dtype)
    popularity[changes.moved[listed]] = memory.popularity[listed]
    favourites, wanted = top(popularity[:, 1], FAVOURITES), items != GONE
    return ClickMemory(
        memory.keys[wanted],
        items[wanted],
        memory.clicks[wanted],
        popularity,
        favourites[popularity[favourites, 1] > 0],
    )


def move_users(users: Users, changes: Changes) -> Users:
    items = changes.moved[users.items]
    return replace(users, offsets=offsets_of(items != GONE)[users.offsets], items=items[items != GONE])
