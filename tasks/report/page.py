"""The page itself."""

from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined, Template

from clicktower.tasks.report import charts
from clicktower.tasks.report.archive import Record
from clicktower.tasks.report.findings import Findings
from clicktower.tasks.report.night import Night

DAYS = 60
HALF_WIDTH, FULL_WIDTH = 460, 940


def _duration(seconds: float) -> str:
    """
    >>> _duration(2.34), _duration(125)
    ('2.3 s', '2 min 5 s')
    """
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes else f"{seconds:.1f} s"


@cache
def _page() -> Template:
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals["frame"] = charts
    templates.filters.update(
        duration=_duration,
        number="{:,}".format,
        score=lambda value: "–" if value is None else f"{value:.4f}",
        signed=lambda value: f"{value:+.4f}".replace("-", "−"),
    )
    return templates.get_template("page.html")


def render(night: Night, found: Findings, history: list[Record]) -> str:
    """`history` ends with this run."""
    labels = [f"{record.started:%Y-%m-%d %H:%M}" for record in history]

    def trend(from_zero: bool = True, **fields: str) -> charts.Chart | None:
        series = {name: [getattr(record, field) for record in history] for name, field in fields.items()}
        return charts.chart(labels, series, HALF_WIDTH, from_zero)

    days = found.health.days[-DAYS:] if found.health else []
    return _page().render(
        vars(found),
        night=night,
        started=history[-1].started,
        history=history,
        days=days,
        daily=charts.chart([day.day for day in days], {"clicks": [day.clicks for day in days]}, FULL_WIDTH),
        trends={
            "nDCG@10 on each run's test searches": trend(False, hybrid="hybrid", BM25="bm25"),
            "Items in the catalog": trend(items="items"),
            "Rows kept from the click log": trend(rows="clicks"),
            "Minutes in stages": trend(minutes="minutes"),
        },
    )
