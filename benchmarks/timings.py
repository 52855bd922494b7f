"""Time each stage and each command on one shop, and print the seconds as JSON.

python benchmarks/timings.py FOLDER                  catalog.csv, clicks.csv and queries.tsv
python benchmarks/timings.py --simulate ITEMS SEARCHES

With --set, as in `--set model.kind=dssm`, it times other settings. With --keep, the workspace stays.
"""

import argparse
import json
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from clicktower import Searcher
from clicktower.tasks.query_file import read_queries
from clicktower.tasks.simulate import simulate

QUERIES = 1000


def timed(folder: Path, *command: str | Path) -> tuple[float, str]:
    """The seconds that a command takes, and its stderr."""
    start = time.perf_counter()
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - start, done.stderr


def measure(
    catalog: Path, clicks: Path, queries: list[str], scratch: Path, changes: list[str]
) -> dict[str, float]:
    shop, query_file = scratch / "shop", scratch / "queries.jsonl"
    rows = (json.dumps({"query_id": number, "query": query}) for number, query in enumerate(queries))
    query_file.write_text("\n".join(rows))
    figures = {
        "init": timed(scratch, "clicktower", "init", shop, "--catalog", catalog, "--clicks", clicks)[0]
    }
    figures["run"], log = timed(shop, "clicktower", "run", *(f"--set={change}" for change in changes))
    print(log, file=sys.stderr)
    stages = {
        f"run: {stage}": float(seconds) for stage, seconds in re.findall(r"(\w+): done in (\S+) s", log)
    }
    figures |= stages | {"run: Prefect": figures["run"] - sum(stages.values())}
    largest = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    figures["largest process, GB"] = largest / (1e9 if sys.platform == "darwin" else 1e6)
    item_id = Searcher.open(shop).search(queries[0], cutoff=False, mode="dense")[0].item_id
    for name, command in {
        "run, up to date": ("clicktower", "run"),
        "dvc repro, up to date": ("dvc", "repro"),
        "validate": ("clicktower", "validate"),
        "refresh, unchanged": ("clicktower", "refresh"),
        "releases": ("clicktower", "releases"),
        "block": ("clicktower", "block"),
        "export parquet": ("clicktower", "export", "parquet"),
        "export onnx": ("clicktower", "export", "onnx"),
        "explain": ("clicktower", "explain", queries[0], item_id),
        "search": ("clicktower", "search", queries[0]),
        "search --queries": ("clicktower", "search", "--queries", query_file, "--trec", "--k", "100"),
    }.items():
        figures[name] = timed(shop, *command)[0]

    start = time.perf_counter()
    searcher = Searcher.open(shop)
    figures["Searcher.open"] = time.perf_counter() - start
    latencies_ms = []
    for query in queries:
        start = time.perf_counter()
        searcher.search(query)
        latencies_ms.append(1000 * (time.perf_counter() - start))
    percentiles = statistics.quantiles(latencies_ms, n=100)
    figures |= {"Searcher.search p50, ms": percentiles[49], "Searcher.search p99, ms": percentiles[98]}
    figures["release, MB"] = sum(path.stat().st_size for path in (shop / "releases").rglob("*")) / 1e6
    return {name: round(value, 2) for name, value in figures.items()}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("folder", nargs="?", type=Path)
    source.add_argument("--simulate", nargs=2, type=int, metavar=("ITEMS", "SEARCHES"))
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--keep", type=Path, metavar="DIR")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = (arguments.keep or Path(name)).resolve()
        scratch.mkdir(exist_ok=True)
        if arguments.simulate:
            items, searches = arguments.simulate
            folder = scratch / "simulated"
            queries = list(
                simulate(folder, items=items, searches=searches, users=max(1, searches // 15)).queries
            )
            clicks = folder / "clicks"
        else:
            folder = arguments.folder.resolve()
            queries = [query for _, query, _ in read_queries(folder / "queries.tsv")]
            clicks = folder / "clicks.csv"
        sample = queries[:: max(1, len(queries) // QUERIES)][:QUERIES]
        print(json.dumps(measure(folder / "catalog.csv", clicks, sample, scratch, arguments.set), indent=2))


if __name__ == "__main__":
    main()
