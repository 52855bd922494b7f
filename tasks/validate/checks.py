"""The counts that each whole table must keep within bounds."""

import math
from dataclasses import dataclass, replace

import pandas as pd

from clicktower.settings import Validate
from clicktower.tasks.validate.days import Verdict, usual_share
from clicktower.tasks.validate.reasons import NO_ITEMS, OTHER_EVENT, UNCOUNTED, UNKNOWN_ITEM, rounded
from clicktower.tasks.validate.sift import PARSERS, Tally
from clicktower.tasks.validate.suite import Configuration, Judge
from clicktower.tasks.validate.tables import CATALOG, CLICKS, LABELS

# The catalog is held against the items that were clicked on this many of the latest days.
CATALOG_DAYS = 7
ROUNDED_ADVICE = "The last digits are lost: export the file again, with the column formatted as text."


@dataclass(frozen=True)
class Check:
    """One count, and the bounds that it must keep."""

    table: str
    column: str | None
    counts: str
    observed: int
    rows: int
    setting: str | None = None
    threshold: float | None = None
    at_least: int | None = None
    at_most: int | None = None
    reasons: tuple[str, ...] = ()
    """Those of the rejected rows that show what is wrong."""
    unit: str = "rows"
    advice: str = ""


def _allowed(share: float, rows: int, limits: Validate) -> int:
    tolerated = min(limits.tolerated_rows, rows // 2) if share else 0
    return max(math.floor(round(share * rows, 6)), tolerated)


def checks_for(tally: Tally, verdicts: list[Verdict], limits: Validate) -> list[Check]:
    table, set_aside = tally.table, tally.set_aside
    rows = tally.read - sum(set_aside.get(reason, 0) for reason in UNCOUNTED)
    wrong = tuple(reason for reason in set_aside if reason not in UNCOUNTED)

    def at_most(setting: str, column: str | None, counts: str, *reasons: str) -> Check:
        share = getattr(limits, setting)
        reasons = reasons or (counts,)
        observed = sum(set_aside.get(reason, 0) for reason in reasons)
        allowed = _allowed(share, rows, limits)
        return Check(table.name, column, counts, observed, rows, setting, share, None, allowed, reasons)

    def at_least(setting: str, counts: str, observed: int) -> Check:
        least = getattr(limits, setting)
        return Check(table.name, None, counts, observed, rows, setting, least, least, None, wrong)

    checks = []
    if rows:
        faults = [fault for fault in tally.faults if fault not in UNCOUNTED]
        checks.append(at_most("max_malformed", None, "malformed", *faults))
        for column in table.columns:
            if column in table.needed(tally.present):
                checks.append(at_most("max_missing", column, f"missing {column}"))
            if column in PARSERS and column in tally.present:
                checks.append(at_most("max_invalid", column, f"invalid {column}"))
            if rounded(column) in set_aside:
                check = replace(at_most("max_invalid", column, rounded(column)), advice=ROUNDED_ADVICE)
                # Each such row of a catalog is an item that could never be found.
                checks.append(
                    replace(check, setting=None, threshold=None, at_most=0) if table is CATALOG else check
                )
        if too_long := [reason for reason in set_aside if reason.endswith(" too long")]:
            checks.append(at_most("max_invalid", None, "cell too long", *too_long))
        if table is CATALOG:
            checks.append(at_most("max_duplicate_items", "item_id", "conflicting item_id"))
        if table is CLICKS:
            checks.append(
                _lost_items(verdicts, limits) or at_most("max_unknown_items", "item_id", UNKNOWN_ITEM)
            )
    # Faults of several kinds can each stay within their share and still leave nothing.
    if rows or OTHER_EVENT in set_aside or NO_ITEMS in set_aside:
        usable = tally.kept + (set_aside.get(UNKNOWN_ITEM, 0) if table is LABELS else 0)
        checks.append(
            Check(
                table.name, None, "usable rows", usable, rows, at_least=1, reasons=wrong or tuple(set_aside)
            )
        )
    if table is CATALOG:
        checks.append(at_least("min_items", "items", tally.kept))
    if table is CLICKS:
        checks.append(at_least("min_clicks", "clicks", tally.clicks))
    return checks


def _lost_items(verdicts: list[Verdict], limits: Validate) -> Check | None:
    """Items leave a catalog all the time, so only the latest days can show that too many have."""
    days = [verdict.day for verdict in verdicts if not verdict.failures][-CATALOG_DAYS:]
    if len(days) < 2 or not (lost := usual_share(days, "unknown_items")):
        return None
    items, share = round(lost.evidence / len(days)), limits.max_unknown_items
    return Check(
        table=CLICKS.name,
        column="item_id",
        counts="no longer in the catalog",
        observed=round(lost.value * items),
        rows=items,
        setting="max_unknown_items",
        threshold=share,
        at_most=_allowed(share, items, limits),
        reasons=(UNKNOWN_ITEM,),
        unit="items clicked on a recent day",
        advice="The catalog seems to have lost items: check that its export is whole.",
    )


def failing(checks: list[Check], judge: Judge) -> list[Check]:
    counts = pd.DataFrame(
        [(check.at_least, check.observed, check.at_most) for check in checks],
        columns=["at_least", "observed", "at_most"],
        dtype=float,
    )
    suite: list[Configuration] = [
        {
            "type": "expect_column_pair_values_a_to_be_greater_than_b",
            "kwargs": {
                "column_A": a,
                "column_B": b,
                "or_equal": True,
                "ignore_row_if": "either_value_is_missing",
            },
        }
        for a, b in (("observed", "at_least"), ("at_most", "observed"))
    ]
    return [
        checks[row]
        for row in sorted(row for finding in judge("tables", counts, suite) for row in finding.rows)
    ]
