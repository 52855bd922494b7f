"""A hash table of 64-bit keys: an array of (key, value) rows, a power of two long and never full.

A value of 0 marks an empty row.
"""

import numpy as np

from clicktower.arrays import Array
from clicktower.kernels import kernel, step
from clicktower.kernels.lanes import prefetch

_MIXER, _AHEAD = np.uint64(0xD6E8FEB86659FD93), 24


def new_table(keys: int) -> Array:
    """With room for so many keys."""
    return np.zeros((1 << (keys + keys // 2).bit_length(), 2), np.uint64)


@step
def home_row(table: Array, key: np.uint64) -> np.uint64:
    return key * _MIXER >> np.uint64(32) & np.uint64(len(table) - 1)


@step
def row_of(table: Array, key: np.uint64) -> np.uint64:
    """The key's row, or the empty one where it belongs."""
    row = home_row(table, key)
    while table[row, 0] != key and table[row, 1]:
        row = row + np.uint64(1) & np.uint64(len(table) - 1)
    return row


@kernel
def number_keys(table: Array, count: int, keys: Array) -> tuple[Array, int]:
    """Each key's number in the order first seen, and the new count. A key's value is its number plus 1."""
    numbers = np.empty(len(keys), np.int32)
    for place, key in enumerate(keys):
        if place + _AHEAD < len(keys):
            prefetch(table, 2 * np.int64(home_row(table, keys[place + _AHEAD])))
        row = row_of(table, key)
        if not table[row, 1]:
            count += 1
            table[row, 0], table[row, 1] = key, count
        numbers[place] = np.int64(table[row, 1]) - 1
    return numbers, count
