"""Great Expectations, which judges small tables of what DuckDB has counted."""

import gc
import importlib
import logging
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import Any

import pandas as pd

from clicktower.errors import InputError
from clicktower.tasks.validate.files import printable

Configuration = dict[str, Any]
# A third of the time that Great Expectations takes to load. Only its tests of distributions need them.
SELDOM_USED = ("scipy.stats", "altair")


@dataclass(frozen=True)
class Finding:
    """An expectation that was not met."""

    number: int
    """Its place in the suite."""
    name: str
    critical: bool
    rows: list[int]
    """Those at fault. Empty for an expectation on a whole column or table, or if rows were not asked for."""


class _Deferred(ModuleType):
    """Stands in for a module, which is imported only once something in it is asked for."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        self.withdraw()
        return getattr(importlib.import_module(self.__name__), name)

    def withdraw(self) -> None:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]


def _import_great_expectations() -> ModuleType:
    logging.getLogger("great_expectations").setLevel(logging.WARNING)
    # It makes a million objects that all stay, and looking for garbage among them is a third of its time.
    gc.disable()
    # Or each short call into Arrow on another thread would wait 5 ms for its turn.
    usual = sys.getswitchinterval()
    sys.setswitchinterval(0.0002)
    deferred = [_Deferred(name) for name in SELDOM_USED]
    for module in deferred:
        sys.modules.setdefault(module.__name__, module)
    try:
        import great_expectations
    finally:
        for module in deferred:
            module.withdraw()
        sys.setswitchinterval(usual)
        gc.enable()
    return great_expectations


class Judge:
    def __init__(self) -> None:
        # The import takes seconds, so it runs on a thread while DuckDB reads.
        pool = ThreadPoolExecutor(1)
        self._import = pool.submit(_import_great_expectations)
        pool.shutdown(wait=False)

    @cached_property
    def _batches(self) -> Any:
        gx = self._import.result()
        types = gx.data_context.types.base
        config = types.DataContextConfig(
            store_backend_defaults=types.InMemoryStoreBackendDefaults(),
            progress_bars=types.ProgressBarsConfig(globally=False),
            analytics_enabled=False,
        )
        context = gx.get_context(mode="ephemeral", project_config=config)
        asset = context.data_sources.add_pandas("validate").add_dataframe_asset("table")
        return asset.add_batch_definition_whole_dataframe("table")

    def __call__(
        self, subject: str, table: pd.DataFrame, suite: Sequence[Configuration], list_rows: bool = True
    ) -> list[Finding]:
        """The expectations that the table does not meet, in the suite's order."""
        batch = self._batches.get_batch({"dataframe": table})
        expectations = [self._build(subject, number, each) for number, each in enumerate(suite)]
        results = batch.validate(
            self._import.result().ExpectationSuite(name=subject, expectations=expectations),
            result_format="COMPLETE" if list_rows else "BASIC",
        ).results
        findings = []
        for result in sorted(results, key=lambda result: result.expectation_config.meta["number"]):
            if result.success:
                continue
            number = result.expectation_config.meta["number"]
            given = suite[number]
            arguments = ", ".join(f"{key}={value!r}" for key, value in given.get("kwargs", {}).items())
            name = printable(f"{subject}: {given.get('description') or given['type'] + f'({arguments})'}")
            if problem := _problem(result.exception_info):
                raise InputError(
                    f"validate.expectations.{name} cannot be judged: {printable(problem)} "
                    f"The columns are {printable(', '.join(table.columns))}."
                )
            rows = result.result.get("unexpected_index_list") or []
            if not rows and "unexpected_count" in result.result:
                name += f": not met by {result.result['unexpected_count']:,} rows"
            elif "observed_value" in result.result:
                name += printable(f": found {str(result.result['observed_value'])[:200]}")
            findings.append(Finding(number, name, expectations[number].severity == "critical", rows))
        return findings

    def _build(self, subject: str, number: int, given: Configuration) -> Any:
        gx = self._import.result()
        kind = gx.expectations.expectation_configuration.ExpectationConfiguration
        try:
            return kind(**{"kwargs": {}, **given, "meta": {"number": number}}).to_domain_obj()
        except (gx.exceptions.GreatExpectationsError, TypeError, ValueError) as error:
            raise InputError(
                f"validate.expectations.{subject} holds {given!r}, which Great Expectations refuses: "
                + printable(" ".join(str(error).split()))
            ) from None


def _problem(info: dict[Any, Any]) -> str | None:
    """What was raised while judging. It is given either for the expectation or for each of its metrics."""
    for each in [info] if "raised_exception" in info else info.values():
        if each["raised_exception"]:
            return each["exception_message"]
    return None
