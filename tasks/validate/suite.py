"""The Great Expectations suite. DuckDB has done the counting; the suite judges the counts."""

import logging
import math
from dataclasses import dataclass
from types import ModuleType

import pandas as pd

from clicktower.settings import Validate
from clicktower.tasks.validate.read import REPEATED_HEADER
from clicktower.tasks.validate.sift import (
    PARSERS,
    REPEATED_FILE,
    REPEATED_ROW,
    UNKNOWN_ITEM,
    Tally,
)
from clicktower.tasks.validate.tables import CATALOG, CLICKS, LABELS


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


def checks_for(tally: Tally, limits: Validate) -> list[Check]:
    table, set_aside = tally.table, tally.set_aside
    harmless = {REPEATED_FILE, REPEATED_ROW, REPEATED_HEADER}
    rows = tally.read - sum(set_aside.get(reason, 0) for reason in harmless)
    wrong = tuple(reason for reason in set_aside if reason not in harmless)

    def at_most(setting: str, column: str | None, counts: str, *reasons: str) -> Check:
        share = getattr(limits, setting)
        tolerated = min(limits.tolerated_rows, rows // 2) if share else 0
        allowed = max(math.floor(round(share * rows, 6)), tolerated)
        reasons = reasons or (counts,)
        observed = sum(set_aside.get(reason, 0) for reason in reasons)
        return Check(table.name, column, counts, observed, rows, setting, share, None, allowed, reasons)

    def at_least(setting: str, counts: str, observed: int) -> Check:
        least = getattr(limits, setting)
        return Check(table.name, None, counts, observed, rows, setting, least, least, None, wrong)

    checks = []
    if rows:
        faults = [fault for fault in tally.faults if fault not in harmless]
        checks.append(at_most("max_malformed", None, "malformed", *faults))
        for column in table.columns:
            if column in table.needed(tally.present):
                checks.append(at_most("max_missing", column, f"missing {column}"))
            if column in PARSERS and column in tally.present:
                checks.append(at_most("max_invalid", column, f"invalid {column}"))
        if table is CATALOG:
            checks.append(at_most("max_duplicate_items", "item_id", "conflicting item_id"))
        if table is CLICKS:
            checks.append(at_most("max_unknown_items", "item_id", UNKNOWN_ITEM))
        # Faults of several kinds can each stay within their share and still leave nothing.
        usable = tally.kept + (set_aside.get(UNKNOWN_ITEM, 0) if table is LABELS else 0)
        checks.append(Check(table.name, None, "usable rows", usable, rows, at_least=1, reasons=wrong))
    if table is CATALOG:
        checks.append(at_least("min_items", "items", tally.kept))
    if table is CLICKS:
        checks.append(at_least("min_clicks", "clicks", tally.clicks))
    return checks


def import_great_expectations() -> ModuleType:
    """Takes seconds, so `run` starts it on a thread while DuckDB reads."""
    logging.getLogger("great_expectations").setLevel(logging.WARNING)
    import great_expectations

    return great_expectations


def judge(gx: ModuleType, checks: list[Check]) -> list[bool]:
    """Whether each check passed."""
    types = gx.data_context.types.base
    config = types.DataContextConfig(
        store_backend_defaults=types.InMemoryStoreBackendDefaults(),
        progress_bars=types.ProgressBarsConfig(globally=False),
        analytics_enabled=False,
    )
    context = gx.get_context(mode="ephemeral", project_config=config)
    named = {f"{check.table}: {check.counts}": check for check in checks}
    suite = gx.ExpectationSuite(
        name="validate",
        expectations=[
            gx.expectations.ExpectColumnMaxToBeBetween(
                column=name, min_value=check.at_least, max_value=check.at_most
            )
            for name, check in named.items()
        ],
    )
    summary = pd.DataFrame([{name: check.observed for name, check in named.items()}])
    asset = context.data_sources.add_pandas("validate").add_dataframe_asset("summary")
    batch = asset.add_batch_definition_whole_dataframe("summary").get_batch({"dataframe": summary})
    results = batch.validate(suite).results
    passed = {result.expectation_config.kwargs["column"]: bool(result.success) for result in results}
    return [passed[name] for name in named]
