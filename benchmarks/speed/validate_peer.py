"""The checks of `clicktower validate`, done by pandas and Great Expectations. Prints JSON.

python benchmarks/speed/validate_peer.py CATALOG.csv LOG

It reads the clean CSV that benchmarks/speed/logs.py writes, with every column present, and so is spared
finding encodings, headers and date spellings. Its robots are found by their limits alone. Like clicktower, it
writes the kept rows in order and the others with their reasons, and its seconds include its imports.
Also like clicktower, it has Great Expectations judge only the catalog and the days, which is quicker.
"""

import argparse
import json
import os
import re
import tempfile
import time
from pathlib import Path

STARTED = time.perf_counter()
os.environ["GX_ANALYTICS_ENABLED"] = "false"

import great_expectations as gx  # noqa: E402
import numpy as np  # noqa: E402
import pandas as pd  # noqa: E402
import pyarrow as pa  # noqa: E402

IDS = ("user_id", "search_id", "item_id")
ORDER = ["timestamp", "search_id", "user_id", "query", "position", "item_id", "clicked"]
ROUNDED = r"^\d(?:[.,]\d+)?[Ee]\+\d\d$"
PIECE = re.compile(r"[\u3400-\u9fff]|[^\W\d_]{2,3}|\d+")
WINDOW_DAYS, BASELINE_DAYS, FIT_SAMPLE, MAX_CHARACTERS = 90, 14, 1000, 1000
FALLS = {"click_rate": 0.75, "skip_rate": 0.75, "position_spread": 0.75, "top_clicks": 0.6, "query_fit": 0.5}
RISES = {"empty_queries": 0.2, "unreadable_rows": 0.2, "unknown_items": 0.5, "unknown_rows": 0.8}
SETTINGS = {
    "reader": "read_csv with the pyarrow engine, a file at a time",
    "text": "Arrow strings, stripped and then compared as integer codes",
    "result_format": "BOOLEAN_ONLY",
    "versions": {"pandas": pd.__version__, "great_expectations": gx.__version__, "pyarrow": pa.__version__},
}
expect = gx.expectations


def judge(table: pd.DataFrame, expectations: list, result_format: str = "BOOLEAN_ONLY") -> list:
    types = gx.data_context.types.base
    config = types.DataContextConfig(
        store_backend_defaults=types.InMemoryStoreBackendDefaults(),
        progress_bars=types.ProgressBarsConfig(globally=False),
        analytics_enabled=False,
    )
    source = gx.get_context(mode="ephemeral", project_config=config).data_sources.add_pandas("peer")
    batch = source.add_dataframe_asset("table").add_batch_definition_whole_dataframe("table")
    suite = gx.ExpectationSuite(name="peer", expectations=expectations)
    return batch.get_batch({"dataframe": table}).validate(suite, result_format=result_format).results


def read_log(path: Path) -> pd.DataFrame:
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    texts = dict.fromkeys(("query", *IDS), "str")
    frames = [
        pd.read_csv(file, engine="pyarrow", dtype=texts, on_bad_lines="skip").assign(file=np.int16(number))
        for number, file in enumerate(files)
    ]
    log = pd.concat(frames, ignore_index=True)
    for column in texts:
        log[column] = log[column].str.strip()
    log["timestamp"] = pd.to_datetime(log["timestamp"], errors="coerce", format="ISO8601")
    for column in ("position", "clicked"):
        log[column] = pd.to_numeric(log[column], errors="coerce")
    return log


def set_aside(log: pd.DataFrame, reasons: dict[str, pd.Series]) -> None:
    """Each row keeps the first reason that it is given."""
    for name, rows in reasons.items():
        log["reason"] = log["reason"].cat.add_categories(name)
        log.loc[rows & log["reason"].isna(), "reason"] = name


def bad_rows(log: pd.DataFrame, catalog: pd.DataFrame) -> dict[str, pd.Series]:
    """Great Expectations gives verdicts. Asking it for the rows too is slower than finding them again."""

    def where(column: str, test) -> pd.Series:
        codes = log[column].cat.codes
        return (codes >= 0) & np.asarray(test(log[column].cat.categories))[codes]

    reasons = {f"missing {name}": log[name].isna() for name in ("query", "item_id", "timestamp", "clicked")}
    for name in ("query", *IDS):
        reasons[f"{name} too long"] = where(name, lambda values: values.str.len() > MAX_CHARACTERS)
    for name in IDS:
        reasons[f"{name} rounded by a spreadsheet"] = where(name, lambda values: values.str.match(ROUNDED))
    return reasons | {
        "invalid position": (log["position"] < 0) | (log["position"] % 1 > 0),
        "invalid clicked": ~log["clicked"].isin([0, 1]),
        "unknown item": where("item_id", lambda ids: pd.Index(catalog["item_id"]).get_indexer(ids) < 0),
    }


def repeats(log: pd.DataFrame) -> pd.Series:
    """Rows that a later file holds too. Only days in several files can have any."""
    shared = log[log.groupby("day")["file"].transform("nunique") > 1]
    last = shared.groupby(ORDER, dropna=False, observed=True)["file"].transform("max")
    return (shared["file"] < last).reindex(log.index, fill_value=False)


def robots(log: pd.DataFrame) -> pd.Series:
    by_day = log.groupby(["user_id", "day"], observed=True, sort=False)["clicked"]
    busy = log[(by_day.transform("sum") > 60) | (by_day.transform("size") > 2000)]
    busy = busy.assign(minute=busy["timestamp"].dt.floor("min"))
    busy["burst"] = busy.groupby(["user_id", "minute"], observed=True)["clicked"].transform("sum")
    days = busy.groupby(["user_id", "day"], observed=True)
    found = (days["clicked"].transform("sum") > 500) | (days["burst"].transform("max") > 60)
    return (found | (days["search_id"].transform("nunique") > 2000)).reindex(log.index, fill_value=False)


def query_fit(clicks: pd.DataFrame, texts: pd.Series) -> float:
    """The share of a sample's clicks whose item has half of the query's pieces, beyond chance."""
    sample = clicks.sample(min(len(clicks), FIT_SAMPLE), random_state=0)
    pieces = [PIECE.findall(query.lower()) for query in sample["query"].astype(str)]
    own = texts[sample["item_id"].astype(str)].tolist()
    fit, chance = (
        np.mean([2 * sum(piece in text for piece in some) >= max(len(some), 1) for some, text in pairs])
        for pairs in (zip(pieces, own, strict=True), zip(pieces, own[1:] + own[:1], strict=True))
    )
    return max(fit - chance, 0) / max(1 - chance, 1e-9)


def measure_days(traffic: pd.DataFrame, texts: pd.Series) -> pd.DataFrame:
    clicks = traffic[traffic["clicked"] == 1]
    rows = traffic.groupby("day").size()

    def share(flags: pd.Series) -> pd.Series:
        return flags.groupby(traffic["day"]).mean()

    empty, unknown = (traffic["reason"] == name for name in ("missing query", "unknown item"))
    items = clicks.drop_duplicates(["day", "item_id"])
    return pd.DataFrame(
        {
            "rows": rows,
            "searches": traffic.groupby("day")["search_id"].nunique(),
            "click_rate": share(traffic["clicked"] == 1),
            "skip_rate": share(traffic["clicked"] == 0),
            "empty_queries": share(empty),
            "unknown_rows": share(unknown),
            "unreadable_rows": share(traffic["reason"].notna() & ~empty & ~unknown),
            "unknown_items": (items["reason"] == "unknown item").groupby(items["day"]).mean(),
            "missing_positions": share(traffic["position"].isna()),
            "position_spread": 1 - traffic.groupby(["day", "position"]).size().groupby("day").max() / rows,
            "top_clicks": (clicks["position"] <= clicks["position"].median()).groupby(clicks["day"]).mean(),
            "query_fit": clicks[clicks["reason"].isna()].groupby("day").apply(query_fit, texts),
        }
    )


def failed_days(days: pd.DataFrame) -> pd.Index:
    usual = days.shift().rolling(BASELINE_DAYS, min_periods=1).median()
    departures = pd.concat([(1 - days / usual)[list(FALLS)], (days - usual)[list(RISES)]], axis=1).fillna(0)
    suite = [expect.ExpectColumnValuesToBeBetween(column=n, max_value=v) for n, v in (FALLS | RISES).items()]
    results = judge(departures.reset_index(drop=True), suite, "COMPLETE")
    return days.index[sorted({row for each in results for row in each.result["unexpected_index_list"]})]


def validate(catalog_path: Path, log_path: Path, out: Path) -> dict:
    catalog = pd.read_csv(catalog_path, engine="pyarrow", dtype="str")
    filled = [expect.ExpectColumnValuesToNotBeNull(column=name, mostly=0.8) for name in ("item_id", "title")]
    results = judge(catalog, [*filled, expect.ExpectColumnValuesToBeUnique(column="item_id", mostly=0.95)])
    catalog = catalog.dropna(subset=["item_id", "title"]).drop_duplicates("item_id").sort_values("item_id")
    catalog.to_parquet(out / "catalog.parquet", index=False)
    texts = catalog["title"].str.cat(catalog.filter(["brand", "category"]), sep=" ", na_rep="").str.lower()

    log = read_log(log_path)
    log = log.astype(dict.fromkeys(("query", *IDS), "category"))
    log["day"] = log["timestamp"].dt.floor("D")
    log["reason"] = pd.Categorical.from_codes(np.full(len(log), -1, np.int8), pd.Index([], dtype="str"))
    set_aside(log, {"repeated row": repeats(log)})
    set_aside(log, {"robot": robots(log)})
    is_traffic = log["reason"].isna()
    set_aside(log, bad_rows(log, catalog))
    days = measure_days(log[is_traffic], texts.set_axis(catalog["item_id"]))
    newest = days.index[days["rows"] >= days["rows"].quantile(0.75) / 5].max()
    old = log["day"] <= newest - pd.Timedelta(days=WINDOW_DAYS)
    set_aside(log, {"outside the window": old, "failed day": log["day"].isin(failed := failed_days(days))})

    kept = log["reason"].isna()
    # pandas writes every category into each row group, which is slower than writing text.
    as_text = dict.fromkeys(("query", *IDS), "str")
    log.loc[kept, ORDER].sort_values(ORDER).astype(as_text).to_parquet(out / "clicks.parquet", index=False)
    log[~kept].astype(as_text).to_parquet(out / "rejected.parquet")
    return {
        "rows": len(log),
        "found": {
            "kept": int(kept.sum()),
            "set_aside": {name: count for name, count in log["reason"].value_counts().items() if count},
            "days": len(days),
            "failed_days": len(failed),
            "expectations": len(results),
            "unmet": sum(not result.success for result in results),
        },
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("catalog", type=Path)
    parser.add_argument("log", type=Path, help="a CSV file, or a folder of them")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as out:
        found = validate(arguments.catalog, arguments.log, Path(out))
        seconds = time.perf_counter() - STARTED
    times = {"seconds": round(seconds, 2), "cpu_seconds": round(time.process_time(), 2)}
    print(json.dumps(times | found | {"settings": SETTINGS}, indent=2))


if __name__ == "__main__":
    main()
