"""The rows of the benchmark: what each side runs, and how their figures make a ratio."""

import json
import shutil
import statistics
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import duckdb

from benchmarks.environments import ROOT, python_of
from benchmarks.speed.logs import write_logs
from benchmarks.speed.million import ITEMS, RECALL, SCANNED_LISTS, Million
from clicktower.tasks.validate.sql import literal

Figures = dict[str, Any]
Side = Callable[[], Figures]
LOG_ROWS = 10_000_000
# What a peer may lose of nDCG@10 or Recall@100 for a quicker setting.
TOLERANCE = 0.005


@dataclass(frozen=True)
class Row:
    name: str
    unit: str
    target: int
    lower_is_better: bool = False


ROWS = (
    Row("train", "pairs/s", 3),
    Row("embed", "titles/s", 4),
    Row("index", "queries/s", 3),
    Row("search", "ms at p99", 3, lower_is_better=True),
    Row("http", "requests/s", 2),
    Row("validate", "rows/s", 10),
)


def _run(python: Path | str, module: str, *arguments: object) -> Figures:
    command = [python, "-m", f"benchmarks.speed.{module}", *map(str, arguments)]
    return json.loads(subprocess.check_output(command, cwd=ROOT))


def _make_million(million: Million) -> None:
    """A whole night, as a user would run it. It is quick when nothing has changed."""
    if not million.catalog.exists():
        taobao, titles = (
            literal(million.data / name) for name in ("taobao/catalog.csv", "titles-1m.parquet")
        )
        duckdb.sql(f"""
            COPY (
                SELECT item_id, title FROM read_csv({taobao}, all_varchar = true, quote = '"')
                UNION ALL SELECT item_id, title FROM {titles} LIMIT {ITEMS}
            ) TO {literal(million.catalog)}""")
    if not million.workspace.exists():
        files = ["--catalog", million.catalog, "--clicks", million.data / "taobao" / "clicks.csv"]
        subprocess.run(["clicktower", "init", million.workspace, *files], check=True, stdout=sys.stderr)
    subprocess.run(["clicktower", "run"], cwd=million.workspace, check=True, stdout=sys.stderr)


def _make_log(folder: Path) -> tuple[Path, Path]:
    if not (folder / "written").exists():
        shutil.rmtree(folder, ignore_errors=True)
        write_logs(folder, LOG_ROWS)
        (folder / "written").touch()
    return folder / "catalog.csv", folder / "clicks"


def _validate_peer(*arguments: object) -> Figures:
    figures = _run(python_of("pandas"), "validate_peer", *arguments)
    return {
        "value": figures["rows"] / figures["seconds"],
        "settings": figures["settings"],
        "quality": {"kept": figures["found"]["kept"]},
    }


def sides(name: str, million: Million) -> tuple[Side, list[Side]]:
    """Ours, and the peers of which the best counts. It makes their inputs first."""
    if name == "validate":
        files = _make_log(million.scratch / "log")
        return partial(_run, sys.executable, "validate_ours", *files), [partial(_validate_peer, *files)]
    if name not in ("train", "embed"):
        _make_million(million)
    folders = (million.data, million.scratch)
    if name == "http":
        ours = partial(_run, sys.executable, "http_load", *folders)
        _run(python_of("peers"), "search_peer", *folders)
        return ours, [partial(ours, python_of("peers"), lists) for lists in SCANNED_LISTS]
    ours = partial(_run, sys.executable, f"{name}_ours", *folders)
    if name == "index":
        peer = partial(_run, python_of("autofaiss"), "index_peer", *folders)
        return ours, [partial(peer, "autofaiss"), partial(peer, "hnsw")]
    peer = partial(_run, python_of("peers"), f"{name}_peer", *folders)
    return ours, [partial(peer, lists) for lists in SCANNED_LISTS] if name == "search" else [peer]


def middle(runs: list[Figures]) -> Figures:
    """The median run, with every run's value."""
    value = statistics.median_low(run["value"] for run in runs)
    figures = next(run for run in runs if run["value"] == value) | {"runs": [run["value"] for run in runs]}
    if "build_seconds" in figures:
        figures["build_seconds"] = statistics.median(run["build_seconds"] for run in runs)
    return figures


def _keeps_quality(row: Row, quality: Figures, first: Figures) -> bool:
    """An index must reach the recall, and a stack must search as well as it does with all its lists."""
    if row.name == "index":
        return quality["tuning_recall@100"] >= RECALL
    return all(quality[name] >= first[name] - TOLERANCE for name in first)


def compare(row: Row, ours: Figures, peers: list[Figures]) -> Figures:
    """One entry of bench.json. For an index, each figure meets the best peer's and the lower ratio counts."""
    able = [peer for peer in peers if _keeps_quality(row, peer["quality"], peers[0]["quality"])] or peers
    peer = (min if row.lower_is_better else max)(able, key=lambda peer: peer["value"])
    ratios = {row.unit: (ours["value"] / peer["value"]) ** (-1 if row.lower_is_better else 1)}
    if "build_seconds" in ours:
        ratios["build"] = min(peer["build_seconds"] for peer in able) / ours["build_seconds"]
    return {
        "name": row.name,
        "unit": row.unit,
        "ours": ours["value"],
        "peer": peer["value"],
        "ratio": min(ratios.values()),
        "target": row.target,
        "ratios": ratios,
        "details": {"ours": ours, "peers": peers},
    }
