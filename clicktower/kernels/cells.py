"""Reading scattered cells of UTF-8."""

import numpy as np

from clicktower.arrays import Array
from clicktower.kernels import kernel
from clicktower.kernels.lanes import prefetch


@kernel
def join_cells(text: Array, offsets: Array, cells: Array) -> tuple[Array, Array]:
    """Their bytes one after the other, and the offsets of each in characters."""
    size = 0
    for cell in cells:
        size += offsets[cell + 1] - offsets[cell]
        prefetch(text, offsets[cell])
        prefetch(text, offsets[cell + 1])
    joined, bounds, place = np.empty(size, np.uint8), np.zeros(len(cells) + 1, np.int64), np.uintp(0)
    for number, cell in enumerate(cells):
        characters = 0
        for byte in range(np.uintp(offsets[cell]), np.uintp(offsets[cell + 1])):
            joined[place] = text[byte]
            characters += text[byte] >> 6 != 2
            place += np.uintp(1)
        bounds[number + 1] = bounds[number] + characters
    return joined, bounds
