"""Reading BM25 postings. A query's token t has the sorted `items[starts[t]:ends[t]]`, with their impacts."""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from clicktower.arrays import Array
from clicktower.kernels import kernel, step
from clicktower.kernels.lanes import LANES, exceeding, load, prefetch, spread, store

# Items scored at a time: few enough to stay in the nearest cache.
BLOCK = 4096
# Postings that are added between two looks at the block's end, and how far ahead others are fetched.
_RUN, _AHEAD = np.uintp(8), np.uintp(128)
_GROUP = 4 * LANES
_GRADE_SHIFT = 19
_GRADES = 2**31 >> _GRADE_SHIFT


@kernel
def best_items(
    items: Array, impacts: Array, starts: Array, ends: Array, weights: Array, size: int, k: int, mask: Array
) -> Array:
    """At least the k items with the highest positive sums of weighted impacts. An empty `mask` allows all.

    Each is one number, the bits of its score and then of its inverse, so that they sort by score and ties go
    to the lower item. They are in no order.
    """
    scores, cursors, zero = np.zeros(BLOCK, np.float32), starts.copy(), spread(0)
    postings = 0
    for token in range(len(weights)):
        postings += ends[token] - starts[token]
    found, count = np.empty(min(size, postings) + 1, np.int64), np.uintp(0)
    # The high bits of a score are its grade. The floor rises while k items are in the grades above it.
    bits, graded, grade, reaching = scores.view(np.int32), np.zeros(_GRADES, np.int32), 0, np.int64(0)
    floor = np.zeros(1, np.float32)
    floor_bits = floor.view(np.int32)
    for first in range(0, size, BLOCK):
        for token in range(len(weights)):
            place, end, weight = np.uintp(cursors[token]), np.uintp(ends[token]), weights[token]
            while weight and place + _RUN < end and items[place + _RUN] < first + BLOCK:
                prefetch(items, place + _AHEAD)
                prefetch(impacts, place + _AHEAD)
                for later in range(_RUN):
                    scores[np.uintp(items[place + later] - first)] += weight * impacts[place + later]
                place += _RUN
            while weight and place < end and items[place] < first + BLOCK:
                scores[np.uintp(items[place] - first)] += weight * impacts[place]
                place += np.uintp(1)
            cursors[token] = place
        before, least = count, spread(floor[0])
        for group in range(0, (min(BLOCK, size - first) + LANES - 1) // LANES, _GROUP // LANES):
            above = 0
            for row in range(_GROUP // LANES):
                above |= exceeding(load(scores, group + row), least) << row * LANES
            while above:
                own = group * LANES + trailing_zeros(above)
                found[count] = np.int64(bits[own]) << 32 | ~(first + own) & 0xFFFFFFFF
                count += np.uintp(not len(mask) or mask[first + own])
                above &= above - 1
            for row in range(_GROUP // LANES):
                store(scores, group + row, zero)
        for own in range(before, count):
            graded[found[own] >> 32 + _GRADE_SHIFT] += 1
        reaching += np.int64(count - before)
        while reaching - graded[grade] >= k:
            reaching, grade = reaching - graded[grade], grade + 1
        floor_bits[0] = grade << _GRADE_SHIFT
    kept = np.uintp(0)
    for own in range(count):
        found[kept] = found[own]
        kept += np.uintp(found[own] >> 32 >= floor_bits[0])
    return found[:kept]


@step
def impacts_on(
    items: Array, impacts: Array, start: int, end: int, wanted: Array, places: Array, out: Array
) -> None:
    """Fill `out` with one token's impact on each wanted item, or 0. `places` is room to work in."""
    for own in range(len(wanted)):
        places[own] = start
    # All the items halve their ranges in step, so that they wait for memory together.
    left = end - start
    while left > 1:
        half = np.uintp(left >> 1)
        for own in range(len(wanted)):
            places[own] += half * np.uintp(items[places[own] + half] <= wanted[own])
        left -= left >> 1
    for own in range(len(wanted)):
        found = items[places[own]] == wanted[own]
        out[own] = impacts[places[own] if found else np.uintp(start)] * np.float32(found)
