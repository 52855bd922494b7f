"""Reading half-precision floats by their bits: numba lacks them, and NumPy converts them slowly."""

import numpy as np

from clicktower.arrays import Array
from clicktower.kernels import kernel
from clicktower.kernels.lanes import prefetch

with np.errstate(invalid="ignore"):
    VALUES = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)


@kernel
def sum_distinct(
    bits: Array, values: Array, weights: Array, offsets: Array, rows: Array, mean: bool
) -> Array:
    """For each text, the weighted sum or mean of its distinct `rows` of `bits`. A negative row is none."""
    sums = np.zeros((len(offsets) - 1, bits.shape[1]), np.float32)
    for row in rows:
        prefetch(bits, row * bits.shape[1])
    for text in range(len(sums)):
        count = 0
        for place in range(offsets[text], offsets[text + 1]):
            row, is_new = rows[place], rows[place] >= 0
            for earlier in range(offsets[text], place):
                is_new &= rows[earlier] != row
            if is_new:
                count += 1
                for column in range(bits.shape[1]):
                    sums[text, column] += weights[row] * values[bits[row, column]]
        if mean and count:
            for column in range(bits.shape[1]):
                sums[text, column] /= count
    return sums
