"""Which of a query's terms a title has, and where. A set of query terms is a number, with a bit for each."""

import numpy as np

from clicktower.arrays import Array
from clicktower.kernels import kernel, step
from clicktower.kernels.lanes import prefetch

# Texts as (offsets, rows, bonds, parts); see `Terms`.
Texts = tuple[Array, Array, Array, Array]


@step
def fetch_titles(titles: Texts, items: Array) -> int:
    """Have the memory of all those titles on its way, and return the length of the longest."""
    longest = 0
    for item in items:
        prefetch(titles[0], item)
    for item in items:
        start, end = titles[0][item], titles[0][item + 1]
        longest = max(longest, end - start)
        for place in range(start, end + 15, 16):
            prefetch(titles[1], place)
        prefetch(titles[2], 2 * start)
        prefetch(titles[3], start)
    return longest


@kernel
def query_marks(query: Array, size: int) -> Array:
    """For each of so many rows, the query terms that equal it."""
    marks = np.zeros(size, np.uint16)
    for place, row in enumerate(query):
        marks[row] |= 1 << place
    return marks


@step
def mark_matches(marks: Array, titles: Texts, item: int, same: Array) -> int:
    """Set `same[t + 1]` to the query terms that equal the title's term t, then a zero. Returns its length."""
    start = titles[0][item]
    terms = titles[0][item + 1] - start
    for term in range(terms):
        same[np.uintp(term + 1)] = marks[np.uintp(titles[1][np.uintp(start + term)])]
    same[terms + 1] = 0
    return terms


@kernel
def overlaps(query: Array, titles: Texts, items: Array, is_number: Array, brand_part: int) -> Array:
    """Shape (5, items).

    First three sets of query terms: those held, those held straight after the term before, and those in the
    item's brand. Then whether the item has a number, and a word of its brand, that the query lacks.
    """
    found, same = np.zeros((5, len(items)), np.int64), np.zeros(fetch_titles(titles, items) + 2, np.int64)
    marks = query_marks(query, len(is_number))
    for number, item in enumerate(items):
        start, held, in_run, in_brand, other_number, other_brand = titles[0][item], 0, 0, 0, False, False
        for term in range(mark_matches(marks, titles, item, same)):
            matches, is_brand = same[term + 1], titles[3][np.uintp(start + term)] == brand_part
            held, in_run, in_brand = (
                held | matches,
                in_run | matches & same[term] << 1,
                in_brand | matches * is_brand,
            )
            other_number |= (matches == 0) & (is_number[np.uintp(titles[1][np.uintp(start + term)])] > 0)
            other_brand |= (matches == 0) & is_brand
        found[0, number], found[1, number], found[2, number] = held, in_run, in_brand
        found[3, number], found[4, number] = other_number, other_brand
    return found
