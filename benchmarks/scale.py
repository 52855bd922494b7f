"""Run a whole night on a simulated log, and print each stage's CPU time and peak memory as JSON lines.

python -m benchmarks.scale ROWS [--items N | --catalog FILE] [--format csv.gz] [--last STAGE]

With --catalog and --clicks it runs a real log, and ROWS is ignored. Stages run one by one, as DVC starts
them. With --next-night, the newest file is held back for a first `validate`, and the night then adds it.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.speed.logs import add_arguments
from clicktower.params import update_params
from clicktower.tasks import STAGES

SAMPLE_S = 0.2


def measure(name: str, folder: Path, *command: object) -> dict:
    """Memory is that of the process at its peak, or of it with its workers when they are sampled."""
    start, together = time.perf_counter(), 0
    child = subprocess.Popen(list(map(str, command)), cwd=folder, stdout=sys.stderr)
    while not (ended := os.wait4(child.pid, os.WNOHANG))[0]:
        with contextlib.suppress(psutil.Error):
            family = [parent := psutil.Process(child.pid), *parent.children(recursive=True)]
            together = max(together, sum(each.memory_info().rss for each in family))
        time.sleep(SAMPLE_S)
    _, status, usage = ended
    child.returncode = os.waitstatus_to_exitcode(status)
    peak = max(together, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
    figures = {
        "name": name,
        "exit": child.returncode,
        "seconds": round(time.perf_counter() - start, 1),
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 1),
        "peak_gb": round(peak / 1e9, 2),
    }
    print(json.dumps(figures), flush=True)
    if child.returncode:
        sys.exit(1)
    return figures


def night(arguments: argparse.Namespace, folder: Path) -> None:
    shop, catalog = folder / "shop", (arguments.catalog or folder / "catalog.csv").resolve()
    clicks = (arguments.clicks or folder / "clicks").resolve()
    if not arguments.clicks:
        source = ("--catalog", catalog) if arguments.catalog else ("--items", arguments.items)
        options = (
            folder,
            arguments.rows,
            *source,
            "--days",
            arguments.days,
            "--format",
            arguments.file_format,
        )
        measure(
            "simulate", Path(__file__).parents[1], sys.executable, "-m", "benchmarks.speed.logs", *options
        )
    measure("init", folder, "clicktower", "init", shop, "--catalog", catalog, "--clicks", clicks)
    update_params(shop / "params.yaml", arguments.set)
    if arguments.next_night:
        hidden = (newest := max(clicks.iterdir())).rename(clicks / f".{newest.name}")
        measure("validate, the night before", shop, "clicktower", "stage", "validate")
        hidden.rename(newest)
    stages = [
        measure(stage, shop, "clicktower", "stage", stage)
        for stage in STAGES[: STAGES.index(arguments.last) + 1]
    ]
    totals = {name: round(sum(each[name] for each in stages), 1) for name in ("seconds", "cpu_seconds")}
    print(json.dumps({"name": "night", **totals, "peak_gb": max(each["peak_gb"] for each in stages)}))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add_arguments(parser)
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--clicks", type=Path)
    source.add_argument("--next-night", action="store_true")
    parser.add_argument("--last", choices=STAGES, default=STAGES[-1])
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="work there, and delete nothing")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (arguments.keep or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        night(arguments, folder)


if __name__ == "__main__":
    main()
