"""Prometheus metrics. Several workers count into files of one folder, and any of them reports the sum."""

import os
import time
from collections.abc import Collection, Iterator
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from clicktower.server.live import Live

BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class Metrics:
    def __init__(self, live: Live) -> None:
        self._live, self._registry = live, CollectorRegistry()
        shared = "PROMETHEUS_MULTIPROC_DIR" in os.environ
        own = None if shared else self._registry
        if shared:
            MultiProcessCollector(self._registry)
        self._registry.register(self)
        requests = Counter("clicktower_requests", "Requests answered", ["path", "status"], registry=own)
        seconds = Histogram(
            "clicktower_request_seconds", "Time to answer", ["path"], registry=own, buckets=BUCKETS
        )
        self.requests, self.seconds = cache(requests.labels), cache(seconds.labels)
        self.queries = Counter("clicktower_queries", "Queries searched", registry=own)
        self.empty = Counter("clicktower_empty_queries", "Queries that found nothing", registry=own)

    def collect(self) -> Iterator[Metric]:
        live, searcher = self._live, self._live.searcher
        release = GaugeMetricFamily("clicktower_release_info", "The release being served", labels=["release"])
        release.add_metric([searcher.release], 1)
        yield release
        yield GaugeMetricFamily("clicktower_items", "Items in the release", len(searcher))
        yield GaugeMetricFamily(
            "clicktower_blocked_items", "Ids on the block list", len(live.block_list.ids())
        )
        yield GaugeMetricFamily(
            "clicktower_stale", "1 if a change could not be taken up", bool(live.problems)
        )

    def text(self) -> bytes:
        return generate_latest(self._registry)


class Counting:
    """Middleware. Unknown paths share one label, so callers cannot make series without end."""

    def __init__(self, app: ASGIApp, metrics: Metrics, paths: Collection[str]) -> None:
        self._app, self._metrics, self._paths = app, metrics, paths

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start = time.perf_counter()

        async def counting(message: Message) -> None:
            if message["type"] == "http.response.start":
                path = scope["path"] if scope["path"] in self._paths else "other"
                self._metrics.requests(path, message["status"]).inc()
                self._metrics.seconds(path).observe(time.perf_counter() - start)
            await send(message)

        await self._app(scope, receive, counting)
