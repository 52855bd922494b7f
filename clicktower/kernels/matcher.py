"""The matcher's network, for training and for searching.

Each query term leaves a note where it occurs in the title. The title's terms are read with their neighbours,
and each query term then collects what was read where it matched. A last layer judges the sums and the peaks.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from clicktower.arrays import Array
from clicktower.kernels import kernel, step
from clicktower.kernels.lanes import LANES, load, spread, store, total
from clicktower.kernels.overlap import Texts, fetch_titles, mark_matches, query_marks
from clicktower.kernels.tape import Net, add, highest, mix, mix_run, rectify, scale

SUMMARY, HIDDEN = 6, 2  # slots that the judge reads, and slots inside it
# The weights' rows: first the matrices, then the vectors.
QUERY, NOTE, TITLE, BEFORE, HERE, AFTER, COLLECT, JUDGE = np.arange(0, 8 * LANES, LANES)
VECTORS = JUDGE + SUMMARY * HIDDEN * LANES
QUERY_BIAS, NOTE_BIAS, TITLE_BIAS, AROUND_BIAS, IN_RUN, BEFORE_RUN = np.arange(VECTORS, VECTORS + 6)
COLLECT_BIAS, FOUND, FOUND_IN_RUN, FOUND_BEFORE_RUN, JUDGE_BIAS = np.arange(VECTORS + 6, VECTORS + 11)
OUTPUT = JUDGE_BIAS + HIDDEN
SHORTCUT = OUTPUT + HIDDEN
ROWS = VECTORS + 2 * LANES

_ONES = np.int64(0)  # the slot that makes `scale` add a bias
_QUERY_SLOTS, _TITLE_SLOTS, _FOUND_SLOTS, _JUDGE_SLOTS = 4, 5, 3, SUMMARY + 2 * HIDDEN + 1


@step
def _describe(values: Array, slot: int, texts: Texts, text: int, term: int, habits: Array) -> None:
    """A term's habits, its bonds with the next term and the last, its part, and its place from either end."""
    offsets, rows, bonds, parts = texts
    place, own = np.uintp(offsets[text] + term), np.uintp(slot)
    row = np.uintp(rows[place])
    for habit in range(LANES - 7):
        values[own, habit] = habits[row, habit]
    for side in range(2):
        values[own, LANES - 7 + side] = bonds[place, side] * np.float32(1 / 255)
        values[own, LANES - 5 + side] = bonds[place - np.uintp(1), side] * np.float32(1 / 255) if term else 0
    values[own, LANES - 3] = parts[place] > 0
    values[own, LANES - 2] = np.float32(term + 1) / np.float32(16)
    values[own, LANES - 1] = np.float32(1) / np.float32(offsets[text + 1] - offsets[text] - term)


@step
def _read_title(net: Net, first: int, terms: int, notes: int, same: Array, places: Array) -> int:
    """From the described terms in the slots from `first`, fill the fifth run of slots.

    It notes each query term's `places`, of 64 at most, and returns the query terms that continue a run.
    """
    runs = 0
    entering, alone, around, read = first + terms, first + 2 * terms, first + 3 * terms, first + 4 * terms
    mix_run(net, entering, first, TITLE, terms)
    for term in range(terms):
        scale(net, entering + term, _ONES, TITLE_BIAS)
        matches = same[term + 1]
        while matches:
            add(net, entering + term, notes + trailing_zeros(matches), 1.0)
            places[trailing_zeros(matches)] |= 1 << term
            matches &= matches - 1
        runs |= same[term + 1] & same[term] << 1
        if same[term + 1] & same[term] << 1:
            scale(net, entering + term, _ONES, IN_RUN)
        if same[term + 2] & same[term + 1] << 1:
            scale(net, entering + term, _ONES, BEFORE_RUN)
        rectify(net, alone + term, entering + term)
    for neighbour in range(-1, 2):
        start = around + (neighbour < 0)
        mix_run(net, start, alone + (neighbour > 0), HERE + neighbour * LANES, terms - abs(neighbour))
    for term in range(terms):
        scale(net, around + term, _ONES, AROUND_BIAS)
        rectify(net, read + term, around + term)
        add(net, read + term, alone + term, 1.0)
    return runs


@step
def _collect(net: Net, slot: int, asked: int, term: int, read: int, places: int, runs: int) -> None:
    """Fill the third slot from `slot` with what one query term finds at its `places`, a bit for each."""
    count, left = 0, places
    while left:
        count, left = count + 1, left & left - 1
    while places:
        add(net, slot, read + trailing_zeros(places), 1 / count)
        places &= places - 1
    if count:
        mix(net, slot + 1, slot, COLLECT)
        scale(net, slot + 1, _ONES, FOUND)
    for later in range(2):
        if runs >> (term + later) & 1:
            scale(net, slot + 1, _ONES, FOUND_IN_RUN + later)
    scale(net, slot + 1, _ONES, COLLECT_BIAS)
    add(net, slot + 1, asked + term, 1.0)
    rectify(net, slot + 2, slot + 1)


@step
def _judge(net: Net, summary: int) -> None:
    """Fill the last of the judge's slots, whose lanes add up to the logit."""
    hidden, output = summary + SUMMARY, summary + _JUDGE_SLOTS - 1
    for half in range(HIDDEN):
        for part in range(SUMMARY):
            mix(net, hidden + half, summary + part, JUDGE + (half * SUMMARY + part) * LANES)
        scale(net, hidden + half, _ONES, JUDGE_BIAS + half)
        rectify(net, hidden + HIDDEN + half, hidden + half)
        scale(net, output, hidden + HIDDEN + half, OUTPUT + half)
    for part in range(SUMMARY):
        scale(net, output, summary + part, SHORTCUT + part)


@kernel
def run_matcher(
    weights: Array, habits: Array, query: Texts, titles: Texts, items: Array, signals: Array, record: bool
) -> tuple[Array, Array, Net]:
    """The logits of some items for the one text of `query`, the slot that each came from, and the net.

    `signals` are scaled, and of shape (items, fewer than 2 * LANES). Without `record`, the items take
    turns in the same slots, and there is no tape.
    """
    # For each term of a title, the query terms that equal it; zero before and after the title.
    length, same = len(query[1]), np.zeros(fetch_titles(titles, items) + 2, np.int64)
    slots = (_JUDGE_SLOTS + _TITLE_SLOTS * len(same) + _FOUND_SLOTS * length) * (len(items) if record else 1)
    summary = 1 + _QUERY_SLOTS * length
    values = np.empty((summary + slots, LANES), np.float32)
    # A title's term takes up to 13 operations, and two more for each query term that it matches.
    tape = np.empty(((summary + slots) * (4 + length) if record else 0, 4), np.float32)
    if record:
        tape[0, 0] = 0
    net, asked, notes = (weights, values, tape), 1 + length, 1 + 3 * length
    for slot in range(summary):
        store(values, slot, spread(slot == _ONES))
    for term in range(length):
        _describe(values, 1 + term, query, 0, term, habits)
        mix(net, asked + term, 1 + term, QUERY)
        scale(net, asked + term, _ONES, QUERY_BIAS)
        rectify(net, asked + length + term, asked + term)
        mix(net, notes + term, asked + length + term, NOTE)
        scale(net, notes + term, _ONES, NOTE_BIAS)

    marks, places = query_marks(query[1], len(habits)), np.zeros(length, np.int64)
    logits, outputs = np.empty(len(items), np.float32), np.empty(len(items), np.int64)
    for number, item in enumerate(items):
        terms, first = mark_matches(marks, titles, item, same), summary + _JUDGE_SLOTS
        read, found = first + 4 * terms, first + _TITLE_SLOTS * terms
        end = found + _FOUND_SLOTS * length
        for slot in range(summary, end):
            store(values, slot, spread(0))
        for term in range(terms):
            _describe(values, first + term, titles, item, term, habits)
        runs = _read_title(net, first, terms, notes, same, places)
        for term in range(length):
            _collect(net, found + _FOUND_SLOTS * term, asked, term, read, places[term], runs)
            places[term] = 0
            add(net, summary, found + _FOUND_SLOTS * term + 2, 1 / np.sqrt(length))
            highest(net, summary + 1, found + _FOUND_SLOTS * term + 2)
        for term in range(terms):
            add(net, summary + 2, read + term, 0.1)
            highest(net, summary + 3, read + term)
        for signal in range(signals.shape[1]):
            values[summary + 4 + signal // LANES, signal % LANES] = signals[number, signal]
        values[summary + 5, LANES - 1] = np.log(length)
        _judge(net, summary)
        outputs[number], logits[number] = first - 1, total(load(values, first - 1))
        if record:
            summary = end
    return logits, outputs, (weights, values[:summary], tape)
