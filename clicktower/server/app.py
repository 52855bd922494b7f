"""The HTTP API."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from importlib import metadata
from pathlib import Path
from typing import Annotated, Any

from fastapi import FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.types import ASGIApp

from clicktower.errors import ClicktowerError, InputError
from clicktower.filters import Filters, parse_filters
from clicktower.search import Result, Searcher
from clicktower.server import schemas
from clicktower.server.answers import answer, found, refusal
from clicktower.server.guard import TRUSTED, Guard
from clicktower.server.live import Live
from clicktower.server.metrics import Counting, Metrics

# Takes a query, an item id and a verdict.
Recorder = Callable[[str, str, str], None]

# A search within these takes a few milliseconds, and handing it to a thread would add a good part of that.
QUICK_K, QUICK_CHARACTERS = 150, 100
# The same for the catalog, where the towers scan all of it and where they do not.
QUICK_SCANNED_ITEMS, QUICK_ITEMS = 100_000, 2_000_000
PAGE = Path(__file__).with_name("page")
PAGE_FILES = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
    "/words.js": ("words.js", "text/javascript"),
}
PAGE_HEADERS = {
    # No other page may frame this one, and trick a person into clicking a label.
    "Content-Security-Policy": "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def _documented(model: type) -> dict[str, Any]:
    # A URL or body past its limit is refused before the app, in plain text.
    refused = {"model": schemas.Refusal, "description": "Refused", "content": {"text/plain": {}}}
    return {"responses": {200: {"model": model}, "4XX": refused}}


def _add_error_handlers(app: FastAPI) -> None:
    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> Response:
        faults = [f"{'.'.join(map(str, each['loc']))[:100]}: {each['msg']}" for each in error.errors()[:3]]
        if isinstance(error.body, bytes):
            faults = ["Send the body as JSON, with `Content-Type: application/json`."]
        return refusal(422, "; ".join(faults))

    @app.exception_handler(ClicktowerError)
    async def refused(request: Request, error: ClicktowerError) -> Response:
        return refusal(422 if isinstance(error, InputError) else 409, str(error))


def _add_page(app: FastAPI) -> None:
    contents = {path: ((PAGE / name).read_bytes(), kind) for path, (name, kind) in PAGE_FILES.items()}

    async def page(request: Request) -> Response:
        content, kind = contents[request.scope["path"]]
        return Response(content, headers=PAGE_HEADERS, media_type=kind)

    for path in contents:
        app.add_route(path, page, include_in_schema=False)


def _add_searching(app: FastAPI, live: Live, metrics: Metrics) -> None:
    # Batches queue apart, so that they hold up neither shoppers nor health checks.
    singles, batches = ThreadPoolExecutor(os.cpu_count(), "search"), ThreadPoolExecutor(1, "batch")

    async def run(pool: ThreadPoolExecutor, work: Callable[[], Response]) -> Response:
        return await asyncio.get_running_loop().run_in_executor(pool, work)

    def count(pages: Sequence[list[Result]]) -> None:
        metrics.queries.inc(len(pages))
        if empty := pages.count([]):
            metrics.empty.inc(empty)

    async def page(find: Callable[[Searcher], list[Result]], query: str, size: int, scans: bool) -> Response:
        def work() -> Response:
            searcher = live.searcher
            count([results := find(searcher)])
            return found(searcher.release, results)

        few = len(live.searcher) <= (QUICK_SCANNED_ITEMS if scans else QUICK_ITEMS)
        quick = few and size <= QUICK_K and len(query) <= QUICK_CHARACTERS
        return work() if quick else await run(singles, work)

    async def search(ask: schemas.Search | schemas.SearchInUrl, filters: Filters) -> Response:
        arguments = ask.q, ask.k, ask.mode, ask.user, ask.recent or None, ask.cutoff, filters
        scans = ask.mode == "dense" or bool(filters)
        return await page(lambda searcher: searcher.search(*arguments), ask.q, ask.k, scans)

    @app.get("/search", summary="Search", **_documented(schemas.Page))
    async def search_by_url(ask: Annotated[schemas.SearchInUrl, Query()]) -> Response:
        return await search(ask, parse_filters(ask.filter))

    @app.post("/search", summary="Search, with the arguments as JSON", **_documented(schemas.Page))
    async def search_by_body(ask: schemas.Search) -> Response:
        return await search(ask, ask.filters)

    @app.post("/search/batch", summary="Search for many queries", **_documented(schemas.Pages))
    async def search_batch(ask: schemas.Batch) -> Response:
        if len(ask.queries) * ask.k > schemas.MAX_BATCH_RESULTS:
            raise InputError(
                f"The number of queries times k is past the limit of {schemas.MAX_BATCH_RESULTS:,}."
            )

        def work() -> Response:
            searcher, (queries, users, recent) = live.searcher, ask.columns()
            pages = list(
                searcher.search_many(queries, ask.k, ask.mode, users, recent, ask.cutoff, ask.filters)
            )
            count(pages)
            return found(searcher.release, pages)

        return await run(batches, work)

    @app.post("/rerank", summary="Order your own hits together with ours", **_documented(schemas.Page))
    async def rerank(ask: schemas.Rerank) -> Response:
        arguments = ask.q, ask.hits, ask.k, ask.user, ask.recent, ask.cutoff, ask.filters, ask.only_hits
        size = max(ask.k, len(ask.hits))
        return await page(lambda searcher: searcher.rerank(*arguments), ask.q, size, bool(ask.filters))

    @app.post("/vectors", summary="Query vectors for a release", **_documented(schemas.Vectors))
    async def vectors(ask: schemas.Encode) -> Response:
        def work() -> Response:
            searcher = live.searcher if ask.release is None else live.named(ask.release)
            if searcher is None:
                return refusal(404, f"There is no release {ask.release!r} here. It may have been pruned.")
            return answer({"release": searcher.release, "vectors": searcher.encode(*ask.columns()).tolist()})

        if len(ask.queries) > schemas.MAX_VECTOR_BATCH:
            raise InputError(f"There are more queries than the limit of {schemas.MAX_VECTOR_BATCH}.")
        return await run(singles if len(ask.queries) == 1 else batches, work)

    @app.get("/explain", summary="Why an item ranks where it does", **_documented(schemas.Explanation))
    async def explain(ask: Annotated[schemas.ExplainInUrl, Query()]) -> Response:
        arguments = ask.q, ask.item_id, ask.k, ask.user, ask.recent, ask.cutoff, parse_filters(ask.filter)
        return await run(singles, lambda: answer(live.searcher.explain(*arguments)))


def create_app(
    live: Live,
    token: str | None = None,
    record: Recorder | None = None,
    sample_users: Callable[[], list[str]] = list,
) -> ASGIApp:
    """Labelling is on where there is a `record`."""

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        with live.following():
            yield

    app = FastAPI(
        title="clicktower",
        version=metadata.version("clicktower"),
        lifespan=lifespan,
        max_body_size=schemas.MAX_BODY_BYTES,
        # These pages load scripts from outside hosts, and the environment must not switch on exporters.
        docs_url=None,
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    metrics = Metrics(live)
    _add_searching(app, live, metrics)

    @app.get("/health", summary="The release being served", **_documented(schemas.Health))
    async def health(request: Request) -> Response:
        problems = live.problems
        state = {"status": "stale" if problems else "ok", "release": live.searcher.release}
        return answer({**state, "problems": problems if request.scope[TRUSTED] else []})

    @app.get("/metrics", summary="Prometheus metrics", response_class=PlainTextResponse)
    async def prometheus() -> Response:
        return Response(metrics.text(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @app.get("/about", summary="What the search page needs to know", **_documented(schemas.About))
    def about() -> Response:
        searcher = live.searcher
        users = list(filter(searcher.knows, sample_users())) if searcher.personalised else []
        facts = {"items": len(searcher), "fields": searcher.fields, "personalised": searcher.personalised}
        return answer({"release": searcher.release, **facts, "labelling": bool(record), "users": users})

    @app.post("/label", summary="Record a label for the next run", **_documented(schemas.Label))
    def label(ask: schemas.Label) -> Response:
        if record is None:
            return refusal(403, "Labelling is off. Start the server with --label.")
        try:
            record(ask.q, ask.item_id, ask.verdict)
        except OSError as error:
            return refusal(409, f"The label was not recorded: {error}")
        return answer(ask.model_dump())

    _add_page(app)
    _add_error_handlers(app)
    schema = app.openapi()
    if token:
        schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        schema["security"], schema["paths"]["/health"]["get"]["security"] = [{"token": []}], []
    return Counting(Guard(app, token), metrics, set(schema["paths"]))
