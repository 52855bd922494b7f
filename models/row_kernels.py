"""A large token table's part of a training step on a CPU, where torch would wait on memory most of the time.

The results do not depend on the number of threads.
"""

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from clicktower.arrays import Array
from clicktower.kernels import Function, kernel
from clicktower.kernels.lanes import LANES, load, prefetch, spread, store, total
from clicktower.models.gradients import STRIP

ROWS_AHEAD = 8


def _parallel(function: Function) -> Function:
    """A kernel whose `prange` runs on OpenMP's threads. Other threads would fight torch's for the cores."""
    compiled: Any = kernel(function)
    # numba optimises such a loop once to run and again to keep. Regrouped sums would then round differently.
    compiled.targetoptions.update(parallel=True, fastmath={"contract"})
    return compiled


@kernel
def _transpose(
    rows: Array, offsets: Array, weights: Array, ends: Array, texts: Array, ordered: Array, places: Array
) -> None:
    """Sort the tokens by row, noting each one's place. `ends` comes in as each row's start."""
    for text in range(len(offsets) - 1):
        for token in range(np.uint64(offsets[text]), np.uint64(offsets[text + 1])):
            row = np.uint64(rows[token])
            place = np.uint64(ends[row])
            texts[place], ordered[place], places[token] = text, weights[token], place
            ends[row] += 1


@_parallel
def _gradients(
    table: Array,
    of_texts: Array,
    used: Array,
    starts: Array,
    texts: Array,
    weights: Array,
    of_rows: Array,
    of_weights: Array,
    near: Array,
) -> None:
    """A strip of columns at a time. The table and its gradient are flat, and the tokens sorted by row."""
    width, parts = len(of_weights) * STRIP // LANES, STRIP // LANES
    for strip in numba.prange(len(of_weights)):
        left, slopes, products = np.intp(strip) * parts, near[numba.get_thread_id()], of_weights[strip]
        for text in range(len(slopes) // STRIP):
            for part in range(parts):
                store(slopes, text * parts + part, load(of_texts, text * width + left + part))
        for number in range(len(used)):
            ahead = min(number + ROWS_AHEAD, len(used) - 1)
            for part in range(parts):
                prefetch(table, (used[ahead] * width + left + part) * LANES)
                prefetch(of_rows, (ahead * width + left + part) * LANES)
            at = used[number] * width + left
            row = load(table, at), load(table, at + 1), load(table, at + 2), load(table, at + 3)
            sum_a = sum_b = sum_c = sum_d = spread(np.float32(0))
            for token in range(starts[number], starts[number + 1]):
                at, weight = texts[np.uint64(token)] * parts, spread(weights[np.uint64(token)])
                a, b, c, d = (
                    load(slopes, at),
                    load(slopes, at + 1),
                    load(slopes, at + 2),
                    load(slopes, at + 3),
                )
                sum_a, sum_b = sum_a + weight * a, sum_b + weight * b
                sum_c, sum_d = sum_c + weight * c, sum_d + weight * d
                # From zero, so that each sum has just one product to fuse with.
                products[np.uint64(token)] = total(
                    spread(0) + row[0] * a + row[1] * b + row[2] * c + row[3] * d
                )
            at = number * width + left
            store(of_rows, at, sum_a)
            store(of_rows, at + 1, sum_b)
            store(of_rows, at + 2, sum_c)
            store(of_rows, at + 3, sum_d)


@_parallel
def _add_rows(table: Array, rows: Array, values: Array, scales: Array) -> None:
    for number in numba.prange(len(rows)):
        vector, value, scale = table[rows[number]], values[number], scales[number]
        for column in range(len(vector)):
            vector[column] += scale * value[column]


def _match_threads() -> int:
    """Give numba as many threads as torch has, and leave torch with those: they share OpenMP's setting."""
    threads = torch.get_num_threads()
    if numba.get_num_threads() != threads:
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    if torch.get_num_threads() != threads:
        torch.set_num_threads(threads)
    return threads


def _array(tensor: Tensor) -> Array:
    return tensor.detach().contiguous().numpy()


def pooling_gradients(
    table: Tensor, rows: Tensor, offsets: Tensor, weights: Tensor, of_texts: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """From the gradient of weighted sums of rows: the rows in use, their gradients, and the weights'."""
    counts, strips = np.bincount(rows.numpy()), table.shape[1] // STRIP
    used, starts = np.flatnonzero(counts > 0), counts.cumsum() - counts
    firsts, ordered = np.append(starts[used], len(rows)), np.empty(len(rows), np.float32)
    texts, places = np.empty((2, len(rows)), np.int32)
    _transpose(_array(rows), _array(offsets), _array(weights), starts, texts, ordered, places)
    of_rows, products = table.new_empty(len(used), table.shape[1]), table.new_empty(strips, len(rows))
    _gradients(
        _array(table).ravel(),
        _array(of_texts).ravel(),
        *(used, firsts, texts, ordered),
        of_rows.numpy().ravel(),
        products.numpy(),
        table.new_empty(_match_threads(), len(of_texts) * STRIP).numpy(),
    )
    return torch.from_numpy(used), of_rows, products.sum(0).index_select(0, torch.from_numpy(places))


def add_rows(table: Tensor, rows: Tensor, values: Tensor, scales: Tensor) -> None:
    """`table[rows] += scales[:, None] * values`, for distinct rows."""
    _match_threads()
    _add_rows(table.detach().numpy(), *map(_array, (rows, values, scales)))
