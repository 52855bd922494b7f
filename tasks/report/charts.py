"""Where a chart's marks go. The template draws them as SVG."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

LEFT, TOP, BOTTOM, HEIGHT = 58, 10, 126, 150
MAX_STEPS = 4


@dataclass(frozen=True)
class Mark:
    x: float
    y: float
    place: int  # among the chart's labels
    value: float


@dataclass(frozen=True)
class Chart:
    labels: Sequence[str]
    width: int
    slot: float  # the width that each label has
    ticks: list[tuple[float, str]]
    series: dict[str, list[list[Mark]]]  # each in unbroken runs, so that a missing figure is a gap


def _ticks(low: float, high: float) -> list[float]:
    """Round numbers that span the two.

    >>> _ticks(3, 1240)
    [0, 500, 1000, 1500]
    """
    rough = max(high - low, abs(high) / 25) / MAX_STEPS or 1
    unit = 10 ** math.floor(math.log10(rough))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
    first = math.floor(low / step)
    return [number * step for number in range(first, max(math.ceil(high / step), first + 1) + 1)]


def chart(
    labels: Sequence[str], series: Mapping[str, Sequence[float | None]], width: int, from_zero: bool = True
) -> Chart | None:
    """Each series has a figure, or None, for each label. None if there is no figure at all."""

    def known(value: float | None) -> bool:
        return value is not None and math.isfinite(value)

    figures = [value or 0 for values in series.values() for value in values if known(value)]
    if not figures:
        return None
    ticks, slot = _ticks(0 if from_zero else min(figures), max(figures)), (width - LEFT) / len(labels)

    def y(value: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * (value - ticks[0]) / (ticks[-1] - ticks[0]), 1)

    def runs(values: Sequence[float | None]) -> list[list[Mark]]:
        return [
            [
                Mark(round(LEFT + slot * (place + 0.5), 1), y(value or 0), place, value or 0)
                for place, value in run
            ]
            for present, run in groupby(enumerate(values), lambda entry: known(entry[1]))
            if present
        ]

    named = [(y(tick), f"{tick / 1e6:g}M" if tick >= 1e6 else f"{tick:,g}") for tick in ticks]
    return Chart(labels, width, round(slot, 1), named, {name: runs(each) for name, each in series.items()})
