"""The operations of a small network, and their gradients from a record of which were run.

A `Net` is (weights, values, tape). Each row of `values` is a slot of LANES floats that starts at zero. Each
operation adds to a slot, which must be complete before another operation reads it. `weights` has rows of
LANES too, and a matrix is LANES of those rows. An empty tape records nothing.
"""

import numpy as np

from clicktower.arrays import Array
from clicktower.kernels import kernel, step
from clicktower.kernels.lanes import LANES, choose, load, spread, store

Net = tuple[Array, Array, Array]
# NumPy's numbers, since numba compiles a step anew for each Python constant that it is given.
_MIX, _SCALE, _ADD, _RECTIFY, _HIGHEST = np.arange(5)
_ONE, _TWO, _THREE = np.arange(1, 4, dtype=np.uintp)


@step
def _record(net: Net, operation: int, target: int, source: int, operand: float) -> None:
    tape = net[2]
    if len(tape):
        tape[0, 0] += 1  # the first row counts the others
        row = int(tape[0, 0])
        tape[row, 0], tape[row, 1], tape[row, 2], tape[row, 3] = operation, target, source, operand


@step
def _multiply(weights: Array, matrix: int, values: Array, target: int, source: int) -> None:
    even, odd = load(values, target), spread(0)
    for lane in range(0, LANES, 2):
        even = even + spread(values[np.uintp(source), lane]) * load(weights, matrix + lane)
        odd = odd + spread(values[np.uintp(source), lane + 1]) * load(weights, matrix + lane + 1)
    store(values, target, even + odd)


@step
def mix(net: Net, target: int, source: int, matrix: int) -> None:
    """Add the source times the matrix that starts at that row of the weights."""
    _multiply(net[0], matrix, net[1], target, source)
    _record(net, _MIX, target, source, matrix)


@step
def mix_run(net: Net, target: int, source: int, matrix: int, count: int) -> None:
    """`mix` for so many slots in a row. Four at a time share each load of the weights."""
    weights, values, _ = net
    for first in range(0, count - 3, 4):
        out, own = target + first, np.uintp(source + first)
        a, b, c, d = load(values, out), load(values, out + 1), load(values, out + 2), load(values, out + 3)
        for lane in range(LANES):
            row = load(weights, matrix + lane)
            a, b = a + spread(values[own, lane]) * row, b + spread(values[own + _ONE, lane]) * row
            c, d = c + spread(values[own + _TWO, lane]) * row, d + spread(values[own + _THREE, lane]) * row
        for place, value in enumerate((a, b, c, d)):
            store(values, out + place, value)
            _record(net, _MIX, out + place, source + first + place, matrix)
    for rest in range(max(count, 0) // 4 * 4, count):
        mix(net, target + rest, source + rest, matrix)


@step
def scale(net: Net, target: int, source: int, row: int) -> None:
    """Add the source times a row of the weights, lane by lane."""
    store(net[1], target, load(net[1], target) + load(net[1], source) * load(net[0], row))
    _record(net, _SCALE, target, source, row)


@step
def add(net: Net, target: int, source: int, factor: float) -> None:
    store(net[1], target, load(net[1], target) + load(net[1], source) * spread(factor))
    _record(net, _ADD, target, source, factor)


@step
def rectify(net: Net, target: int, source: int) -> None:
    """Add the source's positive lanes."""
    value, zero = load(net[1], source), spread(0)
    store(net[1], target, load(net[1], target) + choose(value, zero, value, zero))
    _record(net, _RECTIFY, target, source, 0.0)


@step
def highest(net: Net, target: int, source: int) -> None:
    """Raise the target to the source. No other operation may write to that target."""
    value, before = load(net[1], source), load(net[1], target)
    store(net[1], target, choose(value, before, value, before))
    _record(net, _HIGHEST, target, source, 0.0)


@kernel
def add_gradient(net: Net, slopes: Array, transposed: Array, gradient: Array) -> None:
    """Play the tape backwards, from the outputs' `slopes`, and add to the weights' `gradient`.

    `slopes` has the shape of the values. `transposed` is the weights with each matrix transposed.
    """
    weights, values, tape = net
    zero = spread(0)
    for row in range(int(tape[0, 0]), 0, -1):
        operation, target, source = int(tape[row, 0]), int(tape[row, 1]), int(tape[row, 2])
        slope, value, place = load(slopes, target), load(values, source), int(tape[row, 3])
        if operation == _MIX:
            for lane in range(LANES):
                part = spread(values[np.uintp(source), lane]) * slope
                store(gradient, place + lane, load(gradient, place + lane) + part)
            _multiply(transposed, place, slopes, source, target)
            continue
        if operation == _SCALE:
            store(gradient, place, load(gradient, place) + value * slope)
            slope = slope * load(weights, place)
        elif operation == _ADD:
            slope = slope * spread(tape[row, 3])
        elif operation == _RECTIFY:
            slope = choose(value, zero, slope, zero)
        else:
            slope = choose(load(values, target), value, zero, slope)
        store(slopes, source, load(slopes, source) + slope)
