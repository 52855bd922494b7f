"""Time searches of a workspace's live release, and keep its server under load across release switches.

python benchmarks/load.py WORKSPACE [--only timings|switches] [--workers N]

It prints JSON and changes nothing in the workspace. It exits 1 if a request fails, a switch is slow or memory
grows. The clients run on the same machine, and take a little of its CPU.
"""

import argparse
import http.client
import itertools
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urlsplit

import numpy as np
import psutil
import pyarrow.parquet as pq

from clicktower import Searcher, release
from clicktower.registry import Registry
from clicktower.workspace import Workspace

QUERIES, CLIENTS, SWITCHES = 2000, 8, 5
MAX_SWITCH_SECONDS, MAX_GROWTH = 5, 1.1


class Server:
    """Each thread keeps one connection to it."""

    def __init__(self, process: psutil.Process, address: str) -> None:
        self.process, self._address, self._local = process, address, threading.local()

    def get(self, path: str) -> dict[str, Any]:
        if not hasattr(self._local, "connection"):
            self._local.connection = http.client.HTTPConnection(self._address, timeout=30)
        self._local.connection.request("GET", path)
        response = self._local.connection.getresponse()
        body = response.read()
        if response.status != 200:
            raise http.client.HTTPException(f"{response.status}: {body!r}")
        return json.loads(body)

    def search(self, query: str) -> dict[str, Any]:
        return self.get(f"/search?{urlencode({'q': query})}")

    def memory_mb(self) -> dict[str, int]:
        """Over all its processes: what they allocated, and the size of the release files that they map."""
        areas = [area for each in (self.process, *self.process.children()) for area in each.memory_maps()]
        files = {area.path: area.size for area in areas if "/releases/" in area.path}
        return {"heap": sum(area.anonymous for area in areas) >> 20, "mapped": sum(files.values()) >> 20}


@contextmanager
def serving(root: Path, workers: int) -> Iterator[Server]:
    command = ["clicktower", "serve", "--port", "0", "--workers", str(workers)]
    environment = {**os.environ, "CLICKTOWER_TOKEN": ""}
    with subprocess.Popen(command, cwd=root, env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            if "http://" not in (line := process.stderr.readline()):
                sys.exit(line)
            threading.Thread(target=sys.stderr.writelines, args=[process.stderr], daemon=True).start()
            server = Server(psutil.Process(process.pid), urlsplit(line.split()[-1]).netloc)
            server.get("/health")
            time.sleep(3 * (workers > 1))  # for the other workers
            yield server
        finally:
            process.terminate()


def load(
    search: Callable[[str], object], queries: list[str], clients: int, seconds: float
) -> dict[str, float]:
    """Each client sends its next query as soon as the last is answered."""
    turns, latencies, failures, start = itertools.cycle(queries), [], [], time.perf_counter()

    def client(_: int) -> None:
        while (sent := time.perf_counter()) < start + seconds:
            try:
                search(next(turns))
                latencies.append(time.perf_counter() - sent)
            except (OSError, http.client.HTTPException) as error:
                failures.append(error)

    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(client, range(clients)))
    p50, p99 = (np.percentile(latencies, [50, 99]) * 1000).round(2).tolist()
    rate = round(len(latencies) / (time.perf_counter() - start), 1)
    return {
        "p50_ms": p50,
        "p99_ms": p99,
        "per_second": rate,
        "answered": len(latencies),
        "failed": len(failures),
    }


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def timings(root: Path, queries: list[str], workers: int, seconds: float) -> dict[str, Any]:
    command = partial(
        subprocess.run, ["clicktower", "search", "--", queries[0]], cwd=root, capture_output=True, check=True
    )
    starts = [seconds_of(command) for _ in range(5)]
    searcher = Searcher.open(root)
    load(searcher.search, queries, 1, seconds / 5)
    figures: dict[str, Any] = {
        "items": len(searcher),
        "command_seconds": {"first": round(starts[0], 2), "median": round(statistics.median(starts), 2)},
        "python, 1 thread": load(searcher.search, queries, 1, seconds),
        "python, 2 threads": load(searcher.search, queries, 2, seconds),
    }
    batch = queries[:500]
    figures["python, batch"] = {
        "per_second": round(len(batch) / seconds_of(lambda: list(searcher.search_many(batch))), 1)
    }
    for count in sorted({1, workers}):
        with serving(root, count) as server:
            load(server.search, queries, CLIENTS, seconds / 5)
            for clients in (1, CLIENTS):
                figures[f"http, workers={count}, clients={clients}"] = load(
                    server.search, queries, clients, seconds
                )
    return figures


def variant(source: Path, registry: Registry, number: int) -> str:
    """The same release under another id, as one more file gives it."""
    draft = shutil.copytree(source, registry.folder / "draft")
    (draft / "variant").write_text(str(number))
    return draft.rename(registry.folder / release.seal(draft)).name


def switches(root: Path, queries: list[str], workers: int, seconds: float) -> dict[str, Any]:
    own = Registry(Workspace(root).releases)
    with tempfile.TemporaryDirectory() as replica:
        registry = Registry(Path(replica, "releases"))
        # The server opens a release anew each time it becomes live, so two are as good as six.
        names = itertools.cycle([variant(own.folder / own.live(), registry, number) for number in range(2)])
        registry.switch(next(names), {})
        with serving(Path(replica), workers) as server, ThreadPoolExecutor() as pool:
            start, step = time.perf_counter(), seconds / (SWITCHES + 1)
            loading = pool.submit(load, server.search, queries, CLIENTS, seconds)
            memory, delays = [], []
            for turn in range(1, SWITCHES + 1):
                time.sleep(max(start + turn * step - time.perf_counter(), 0))
                memory.append(server.memory_mb())
                registry.switch(name := next(names), {})
                switched = time.perf_counter()
                while server.get("/health")["release"] != name and time.perf_counter() < switched + 60:
                    time.sleep(0.05)
                delays.append(round(time.perf_counter() - switched, 2))
            figures = loading.result()
            memory.append(server.memory_mb())
    # The first switch starts threads, each with memory of its own, so growth is counted from there.
    steady = all(memory[-1][kind] <= MAX_GROWTH * memory[1][kind] for kind in memory[0])
    passed = steady and not figures["failed"] and max(delays) <= MAX_SWITCH_SECONDS
    sizes = {f"{kind}_mb": [sample[kind] for sample in memory] for kind in memory[0]}
    return {**figures, "switch_seconds": delays, **sizes, "passed": passed}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("--only", choices=("timings", "switches"))
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument(
        "--seconds", type=float, default=10, help="for each timing; the switches take six times that"
    )
    arguments = parser.parse_args()
    root = arguments.workspace.resolve()
    logged = pq.read_table(Workspace(root).stage("prepare") / "queries.parquet")["text"]
    queries = logged.take(np.random.default_rng(0).permutation(len(logged))[:QUERIES]).to_pylist()
    figures = {}
    if arguments.only != "switches":
        figures["timings"] = timings(root, queries, arguments.workers, arguments.seconds)
    if arguments.only != "timings":
        figures["switches"] = switches(root, queries, arguments.workers, arguments.seconds * (SWITCHES + 1))
    print(json.dumps(figures, indent=2))
    sys.exit(not figures.get("switches", {}).get("passed", True))


if __name__ == "__main__":
    main()
