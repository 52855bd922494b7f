"""Starting runs, each in a single-threaded process of its own, so that one failure stops no other."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

from benchmarks.environments import ROOT, python_of
from benchmarks.evidence import results
from benchmarks.evidence.judgements import Judgements
from benchmarks.evidence.runs import SIMULATED, Run
from benchmarks.evidence.sets import read_set
from benchmarks.evidence.simulated import simulate_set

LOGS = ROOT / "build" / "evidence"
ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "MKL", "OPENBLAS", "RAYON")}
# As clicktower sets for itself.
HUGE_PAGES = {"THP_MEM_ALLOC_ENABLE": "1"}


def keep_judgements(set_name: str, data: Path, kept: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        rows = simulate_set(Path(scratch))[0] if set_name == SIMULATED else read_set(data / set_name)
    results.save(results.path_of(kept, f"{set_name}/judgements"), asdict(Judgements.of(rows)))


def launch(runs: Sequence[Run], data: Path, kept: Path, jobs: int, minutes: float) -> list[Run]:
    """Do the runs in order, starting none after `minutes`. Returns those that failed."""
    deadline = time.monotonic() + 60 * minutes
    LOGS.mkdir(parents=True, exist_ok=True)

    def fails(run: Run) -> bool:
        start, log = time.monotonic(), LOGS / f"{run.set_name}-{run.name}.log"
        if start > deadline:
            return False
        try:
            if run.peer:
                command = [python_of("peers"), "-m", "benchmarks.evidence.peers", data, kept, run.key]
            else:
                command = [sys.executable, "-m", "benchmarks.evidence.product", data, kept, shared, run.key]
            with log.open("w") as file:
                subprocess.run(
                    command,
                    cwd=ROOT,
                    env=os.environ | ONE_THREAD | HUGE_PAGES,
                    stdout=file,
                    stderr=file,
                    check=True,
                )
        except subprocess.CalledProcessError as error:
            print(f"{run.key}: failed with status {error.returncode}; see {log}", file=sys.stderr)
            return True
        print(f"{run.key}: done in {time.monotonic() - start:.0f} s", file=sys.stderr)
        return False

    with tempfile.TemporaryDirectory() as shared, ThreadPoolExecutor(jobs) as pool:
        return [run for run, failed in zip(runs, pool.map(fails, runs), strict=True) if failed]
