"""Reading vectors that keep a byte for each number: its column's low, plus so many of its steps."""

import numpy as np

from clicktower.arrays import Array
from clicktower.kernels import kernel, step
from clicktower.kernels.lanes import prefetch

_LINE, _AHEAD = 64, 4


@step
def _fetch(codes: Array, items: Array, number: int) -> None:
    """Start reading the item whose turn is soon. Otherwise, waiting for memory is most of the work."""
    item = items[min(number + _AHEAD, len(items) - 1)]
    for column in range(0, codes.shape[1] + _LINE - 1, _LINE):
        prefetch(codes, item * codes.shape[1] + column)


@kernel
def decode(codes: Array, low: Array, steps: Array, items: Array) -> Array:
    vectors = np.empty((len(items), codes.shape[1]), np.float32)
    for number, item in enumerate(items):
        _fetch(codes, items, number)
        for column in range(codes.shape[1]):
            vectors[number, column] = low[column] + steps[column] * np.float32(codes[item, column])
    return vectors


@kernel
def best_products(codes: Array, low: Array, steps: Array, items: Array, heads: Array) -> Array:
    """Each item's highest product with any of the heads."""
    best, weights = np.empty(len(items), np.float32), np.empty(len(low), np.float32)
    for head in range(len(heads)):
        base = np.float32(0)
        for column in range(len(low)):
            weights[column] = heads[head, column] * steps[column]
            base += heads[head, column] * low[column]
        for number, item in enumerate(items):
            _fetch(codes, items, number)
            product = base
            for column in range(len(low)):
                product += weights[column] * np.float32(codes[item, column])
            best[number] = max(best[number], product) if head else product
    return best
