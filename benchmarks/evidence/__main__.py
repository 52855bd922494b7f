"""Do the runs that have no kept result, then write docs/evidence.md from the kept results."""

import argparse
import math
import sys
from fnmatch import fnmatch
from pathlib import Path

from benchmarks.evidence import results
from benchmarks.evidence.launching import ROOT, keep_judgements, launch
from benchmarks.evidence.page import write_page
from benchmarks.evidence.runs import RUNS, SIMULATED, Run
from benchmarks.evidence.scores import read_reported


def parse() -> tuple[argparse.Namespace, list[Run]]:
    parser = argparse.ArgumentParser("python -m benchmarks.evidence", description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, help="holds taobao/, homedepot/ and bestbuy/; without it, nothing is run")
    add(
        "--only",
        nargs="+",
        default=["*"],
        metavar="PATTERN",
        help="runs to consider, such as 'bestbuy/heads-*'",
    )
    add("--skip", nargs="+", default=[], metavar="PATTERN", help="runs to leave out")
    add("--redo", action="store_true", help="first delete those runs' results, except the peers'")
    add("--jobs", type=int, default=2, help="single-threaded runs at a time (default: 2)")
    add("--minutes", type=float, default=math.inf, help="start no run after this long")
    add("--list", action="store_true", help="show the runs in order, and which are kept")
    add("--results", type=Path, default=ROOT / "benchmarks" / "results", help="the folder of kept results")
    add("--docs", type=Path, default=ROOT / "docs", help="the folder for the page")
    arguments = parser.parse_args()

    def matching(patterns: list[str]) -> set[Run]:
        if idle := [pattern for pattern in patterns if not any(fnmatch(run.key, pattern) for run in RUNS)]:
            parser.error(f"no run matches {idle[0]}; see --list")
        return {run for run in RUNS for pattern in patterns if fnmatch(run.key, pattern)}

    runs = sorted(matching(arguments.only) - matching(arguments.skip), key=RUNS.index)
    if arguments.redo and not arguments.data:
        parser.error("--redo needs --data")
    if arguments.jobs < 1:
        parser.error("--jobs must be at least 1")
    for name in sorted({run.set_name for run in runs} - {SIMULATED}):
        if arguments.data and not (arguments.data / name / "qrels.txt").is_file():
            parser.error(f"{arguments.data / name} holds no qrels.txt; rebuild it, or --skip '{name}/*'")
    return arguments, runs


def main() -> int:
    arguments, runs = parse()
    kept, failed = arguments.results.resolve(), []
    # A reported figure stands for its run, unless that run is asked for by its whole name.
    reported = read_reported(kept).keys() - set(arguments.only)

    def is_kept(run: Run) -> bool:
        return run.key in reported or results.path_of(kept, run.key).exists()

    if arguments.list:
        for run in runs:
            print(f"{run.key:32}{'kept' if is_kept(run) else 'missing':9}{' '.join(run.settings)}".rstrip())
        return 0
    if arguments.data:
        data = arguments.data.resolve()
        for run in runs:
            if arguments.redo and not run.peer:
                results.path_of(kept, run.key).unlink(missing_ok=True)
        for name in dict.fromkeys(run.set_name for run in runs):
            keep_judgements(name, data, kept)
        failed = launch(
            [run for run in runs if not is_kept(run)], data, kept, arguments.jobs, arguments.minutes
        )
    page = write_page(kept, arguments.docs)
    print(f"Wrote {page}. Of {len(RUNS)} runs, {sum(not is_kept(run) for run in RUNS)} are missing.")
    if failed:
        print(f"Failed: {' '.join(run.key for run in failed)}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
