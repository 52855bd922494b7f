"""Each day beside the days before it, as a table that Great Expectations judges."""

import math
from bisect import bisect
from dataclasses import dataclass, fields
from datetime import date
from itertools import accumulate
from statistics import median

import pandas as pd

from clicktower.settings import Validate
from clicktower.settings.inputs import Days
from clicktower.tasks.validate.measures import Day, Share
from clicktower.tasks.validate.suite import Configuration, Finding, Judge

BASELINE_DAYS = 14
# A day with fewer days than this before it, as the oldest has, is also compared with those after it.
WANTED_DAYS = 5
# Only so much of a difference counts as lies beyond this many standard errors.
STANDARD_ERRORS = 2.5
# Days with this much evidence have equal votes on what is usual, so that no surge decides alone.
FULL_VOTE = 100
# Older days name more delisted items than newer ones, so these are never compared with later days.
AGEING = ("unknown_items", "unknown_rows")
WARNINGS = ("missing_positions_rise", "volume_factor", "missing_days")
DEPARTURES = [field.name for field in fields(Days) if field.name.endswith(("_rise", "_fall"))]


@dataclass(frozen=True)
class Verdict:
    day: Day
    failures: list[str]
    warnings: list[str]


def judge_days(days: list[Day], limits: Validate, judge: Judge) -> tuple[list[Verdict], list[Finding]]:
    """A verdict on each day, and the shop's own expectations that failed on no day in particular.

    One pass of the suite judges every day. A day that fails must leave the other days' baselines,
    so passes repeat until the failures settle: once on a good log, and mostly twice on a bad one.
    """
    failed: set[date] = set()
    tried = []
    while failed not in tried:
        tried.append(failed)
        compared = [_compare(days, place, failed, limits) for place in range(len(days))]
        table = pd.DataFrame(compared, dtype=float).assign(day=[str(day.date) for day in days])
        built_in = {column: each for column, each in _suite(limits.days).items() if table[column].count()}
        findings = judge("days", table, [*built_in.values(), *limits.expectations.days])
        failing = {days[row].date for finding in findings if finding.critical for row in finding.rows}
        failed = {day for day in failing if str(day) not in limits.accept_days}
    verdicts = [Verdict(day, [], []) for day in days]
    for finding in findings:
        for row in finding.rows:
            own = finding.number >= len(built_in)
            text = finding.name if own else _describe(list(built_in)[finding.number], compared[row])
            fails = finding.critical and days[row].date in failed
            (verdicts[row].failures if fails else verdicts[row].warnings).append(text)
    return verdicts, [finding for finding in findings if not finding.rows]


def _suite(limits: Days) -> dict[str, Configuration]:
    bounds = {name: getattr(limits, name) for name in (*DEPARTURES, "volume_factor")} | {"missing_days": 0}
    return {
        column: {
            "type": "expect_column_values_to_be_between",
            "kwargs": {"column": column, "max_value": bound},
            "severity": "warning" if column in WARNINGS else "critical",
        }
        for column, bound in bounds.items()
    }


def _compare(days: list[Day], place: int, failed: set[date], limits: Validate) -> dict[str, float | None]:
    """The day's row of the table: its measures, their usual values, and how far it departs from them."""
    day = days[place]
    # An accepted day starts a new era, whose days are compared only with one another.
    starts = sorted(map(date.fromisoformat, limits.accept_days))
    era = [other for other in days if bisect(starts, other.date) == bisect(starts, day.date)]
    peers = [other for other in era if other is not day and other.date not in failed]
    earlier = [other for other in peers if other.date < day.date][-BASELINE_DAYS:]
    # Of only two days, neither can say that the other is wrong with hindsight.
    either = earlier if len(earlier) >= WANTED_DAYS or len(peers) < 2 else peers[:WANTED_DAYS]

    row: dict[str, float | None] = dict(day.counts)
    for departure in DEPARTURES:
        name, _, direction = departure.rpartition("_")
        share = day.shares.get(name)
        usual = usual_share(earlier if name in AGEING else either, name, upper=direction == "rise")
        row[name], row[departure] = share.value if share else None, None
        row[f"usual_{name}"] = usual.value if usual else None
        if share and usual and direction == "rise":
            row[departure] = max(_bound(share, -1) - _bound(usual, 1), 0)
        elif share and usual and (least := _bound(usual, -1)) > 0:
            row[departure] = max(1 - _bound(share, 1) / least, 0)

    row |= {"usual_rows": None, "volume_factor": None, "missing_days": None}
    if earlier:
        rows, searches = (median(other.counts[name] for other in earlier) for name in ("rows", "searches"))
        # The same number on both sides keeps a handful of searches from looking like a surge or a slump.
        noise = STANDARD_ERRORS**2 * rows / searches
        ratio = (day.counts["rows"] + noise) / (rows + noise)
        row |= {"usual_rows": rows, "volume_factor": max(ratio, 1 / ratio)}
        if searches > STANDARD_ERRORS**2:
            row["missing_days"] = (day.date - days[place - 1].date).days - 1
    return row


def usual_share(days: list[Day], name: str, upper: bool = False) -> Share | None:
    """The median of a measure, with the evidence of all the days. `upper` settles a tied vote."""
    shares = [day.shares[name] for day in days if name in day.shares]
    shares.sort(key=lambda share: share.value, reverse=upper)
    votes = list(accumulate(min(share.evidence, FULL_VOTE) for share in shares))
    middle = (share for share, so_far in zip(shares, votes, strict=True) if 2 * so_far >= votes[-1])
    return next((Share(share.value, sum(each.evidence for each in shares)) for share in middle), None)


def _bound(share: Share, side: int) -> float:
    """The lower (-1) or upper (1) end of the share's Wilson interval."""
    value, slack = share.value, STANDARD_ERRORS**2 / share.evidence
    spread = math.sqrt(slack * value * (1 - value) + slack**2 / 4)
    return round((value + slack / 2 + side * spread) / (1 + slack), 12)


def _describe(column: str, row: dict[str, float | None]) -> str:
    if column == "missing_days":
        return f"no rows on the {row[column]} day(s) before"
    if column == "volume_factor":
        return f"volume {row['rows']:,} rows, usually {row['usual_rows']:,.0f}"
    name = column.rpartition("_")[0]
    return f"{name.replace('_', ' ')} {row[name]:.0%}, usually {row[f'usual_{name}']:.0%}"
