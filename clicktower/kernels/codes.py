"""Reading vectors that keep a byte for each number: its column's low, plus so many of its steps."""

import numpy as np

from clicktower.arrays import Array
from clicktower.kernels import kernel, step
from clicktower.kernels.lanes import LANES, paired, prefetch, spread, whole_total

_LINE, _SOON, _LATER = 64, 4, 16
# Unit vectors times this fit in 16 bits, which multiply twice as fast as floats, and their products in 32.
WHOLE = 2**14
_UNIT, _ROWS = 1 / WHOLE**2, 12


@step
def _fetch(codes: Array, items: Array, number: int) -> None:
    """Start reading the items whose turn is coming. Otherwise, waiting for memory is most of the work."""
    prefetch(codes, items[min(number + _LATER, len(items) - 1)] * codes.shape[1])  # finds its page
    item = items[min(number + _SOON, len(items) - 1)]
    for column in range(0, codes.shape[1] + _LINE - 1, _LINE):
        prefetch(codes, item * codes.shape[1] + column)


@kernel
def decode_whole(codes: Array, low: Array, steps: Array, items: Array) -> Array:
    """The items' vectors in WHOLE numbers."""
    vectors = np.empty((len(items), codes.shape[1]), np.int16)
    for number, item in enumerate(items):
        _fetch(codes, items, number)
        for column in range(codes.shape[1]):
            value = low[column] + steps[column] * np.float32(codes[item, column])
            vectors[number, column] = np.int32(np.rint(value * np.float32(WHOLE)))
    return vectors


def to_whole(vectors: Array) -> Array:
    return np.rint(vectors * WHOLE).astype(np.int16)


@kernel
def products(left: Array, right: Array) -> Array:
    """`left @ right.T`, from WHOLE numbers to floats. Each load from the left serves four products."""
    found, width = np.empty((len(left), len(right)), np.float32), left.shape[1]
    bulk, last = width - width % (2 * LANES), len(right) - 1
    # A few rows of the left stay in the nearest cache while all of the right passes.
    for top in range(0, len(left), _ROWS):
        for first in range(0, len(right), 4):
            rows = first, min(first + 1, last), min(first + 2, last), min(first + 3, last)
            for row in range(top, min(top + _ROWS, len(left))):
                a = b = c = d = spread(0)
                for column in range(0, bulk, 2 * LANES):
                    place = row * width + column
                    a = paired(a, left, place, right, rows[0] * width + column)
                    b = paired(b, left, place, right, rows[1] * width + column)
                    c = paired(c, left, place, right, rows[2] * width + column)
                    d = paired(d, left, place, right, rows[3] * width + column)
                found[row, rows[0]], found[row, rows[1]] = whole_total(a) * _UNIT, whole_total(b) * _UNIT
                found[row, rows[2]], found[row, rows[3]] = whole_total(c) * _UNIT, whole_total(d) * _UNIT
    for column in range(bulk, width):
        for row in range(len(left)):
            for other in range(len(right)):
                found[row, other] += left[row, column] * right[other, column] * _UNIT
    return found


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
