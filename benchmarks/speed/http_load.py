"""Requests a second for the `search` row's search, from either side's server with a worker on each core."""

import http.client
import json
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from typing import Any
from urllib.parse import urlencode

from benchmarks.speed.million import K, Million, quality, run
from benchmarks.speed.search_ours import least_milliseconds

CLIENTS, START_SECONDS = 16, 300


def load(port: int, queries: list[str]) -> tuple[list[bytes], float]:
    """Each query once. Bodies are not parsed here, since the clients share the servers' cores."""
    bodies, turns = [b""] * len(queries), count()

    def client(_: int) -> None:
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=START_SECONDS)
        while (turn := next(turns)) < len(queries):
            connection.request("GET", f"/search?{urlencode({'q': queries[turn], 'k': K})}")
            bodies[turn] = connection.getresponse().read()
        connection.close()

    start = time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(client, range(CLIENTS)))
    return bodies, time.perf_counter() - start


def warm_up(port: int, queries: list[str], workers: int) -> None:
    """Until every worker answers, where the answers say which did."""
    deadline = time.monotonic() + START_SECONDS
    while time.monotonic() < deadline:
        try:
            seen = {json.loads(body).get("worker") for body in load(port, queries[:100])[0]}
            if None in seen or len(seen) == workers:
                load(port, queries)
                return
        except ConnectionError:
            time.sleep(0.5)
    raise TimeoutError("the server did not start")


def measure(million: Million, peer_python: str | None = None, lists: str = "") -> dict[str, Any]:
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    workers, searches = os.cpu_count() or 1, million.searches()
    options = ["--port", str(port), "--workers", str(workers)]
    if peer_python:
        app = ["--factory", "benchmarks.speed.search_peer:app", "--log-level", "error", "--no-access-log"]
        command, folder = [peer_python, "-m", "uvicorn", *app, "--timeout-worker-healthcheck", "300"], None
        own = {
            "SCRATCH": str(million.scratch),
            "LISTS": lists,
            "OMP_NUM_THREADS": "1",
            "NUMBA_NUM_THREADS": "1",
        }
    else:
        command, folder, own = ["clicktower", "serve"], million.workspace, {"CLICKTOWER_TOKEN": ""}
    with subprocess.Popen(
        [*command, *options], cwd=folder, env=os.environ | own, stdout=sys.stderr
    ) as server:
        try:
            warm_up(port, million.training_queries()[:1000], workers)
            bodies, seconds = load(port, [search.query for search in searches])
        finally:
            server.terminate()
    pages = [[hit["item_id"] for hit in json.loads(body)["results"]] for body in bodies]
    value, settings = len(searches) / seconds, {"workers": workers, "clients": CLIENTS, "k": K}
    figures = {"value": value, "quality": quality(searches, pages)}
    if peer_python:
        return figures | {"settings": settings | {"lists_scanned": int(lists)}}
    least, method = least_milliseconds(million)
    ceiling = workers * 1000 / least
    return figures | {
        "settings": settings,
        "limit": {"value": ceiling, "share": value / ceiling, "method": method},
    }


if __name__ == "__main__":
    run(measure)
