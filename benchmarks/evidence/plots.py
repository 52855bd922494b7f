"""Small SVG plots, the same bytes for the same results. What is missing is marked and not drawn."""

from collections.abc import Mapping
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.evidence.metrics import Estimate

Points = Mapping[str, Estimate | None]
OURS, OTHERS = "#1f6fb2", "#777777"
STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "clicktower",
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def _error(point: Estimate) -> list[list[float]] | None:
    return (
        None if point.low is None else [[max(0, point.mean - point.low)], [max(0, point.high - point.mean)]]
    )


def _mark_missing(axes: Axes, x: float, y: float, transform: object, align: str) -> None:
    axes.text(x, y, "missing", transform=transform, color=OTHERS, size=7, ha=align, va="center")


@matplotlib.rc_context(STYLE)
def plot_systems(path: Path, panels: Mapping[str, Points], others: set[str], unit: str) -> None:
    """A row for each system, with `others` in grey. A panel leaves blank the rows that it does not name."""
    rows = list(dict.fromkeys(label for points in panels.values() for label in points))
    figure = Figure((9, 0.9 + 0.26 * len(rows)), layout="constrained")
    for axes, (title, points) in zip(
        figure.subplots(1, len(panels), sharey=True), panels.items(), strict=True
    ):
        axes.set(
            title=title, xlabel=unit, yticks=range(len(rows)), yticklabels=rows, ylim=(len(rows) - 0.5, -0.5)
        )
        axes.grid(axis="x", color="#e5e5e5")
        for label, point in points.items():
            if point is None:
                _mark_missing(axes, 0.02, rows.index(label), axes.get_yaxis_transform(), "left")
            else:
                colour = OTHERS if label in others else OURS
                axes.errorbar(point.mean, rows.index(label), xerr=_error(point), fmt="o", ms=4, color=colour)
    figure.savefig(path, metadata={"Date": None, "Creator": None})


@matplotlib.rc_context(STYLE)
def plot_steps(path: Path, panels: Mapping[str, Points], setting: str) -> None:
    """Paired differences at each value of a setting."""
    figure = Figure((9, 2.4), layout="constrained")
    for axes, (title, points) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        axes.set(title=title, xlabel=setting, xticks=range(len(points)), xticklabels=list(points))
        axes.set_xlim(-0.5, len(points) - 0.5)
        axes.axhline(0, color=OTHERS, linewidth=0.8)
        for place, point in enumerate(points.values()):
            if point is None:
                _mark_missing(axes, place, 0.08, axes.get_xaxis_transform(), "center")
            else:
                axes.errorbar(place, point.mean, yerr=_error(point), fmt="o", ms=4, color=OURS)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
