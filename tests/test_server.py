"""The HTTP API, through a real server on loopback."""

import asyncio
import http.client
import json
import runpy
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import numpy as np
import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from schemathesis.checks import not_a_server_error
from shops import ids

from clicktower import Searcher
from clicktower.cli.main import main

JSON = {"Content-Type": "application/json"}


@pytest.fixture(scope="module")
def searcher(server):
    return Searcher.open(server.root)


def raw(server, request):
    """The status and body for bytes that no well-behaved client would send."""
    connection = http.client.HTTPConnection(server.base_url.host, server.base_url.port)
    connection.send(request)
    with connection.sock, http.client.HTTPResponse(connection.sock) as response:
        response.begin()
        return response.status, response.read()


@pytest.mark.parametrize("mode", ["hybrid", "dense", "bm25"])
@pytest.mark.parametrize("query", ["cup mugg", "臺燈 3"])
def test_the_command_line_python_and_http_agree(server, searcher, query, mode, capsys, monkeypatch):
    results = searcher.search(query, 7, mode, "u1", ["lamp3"], filters={"colour": ["red", "blue"]})
    assert len(results) == 7
    expected = {"release": searcher.release, "results": results}
    monkeypatch.chdir(server.root)
    options = f"--k 7 --mode {mode} --user u1 --recent lamp3 --filter colour=red --filter colour=blue --json"
    main(["search", query, *options.split()])
    assert json.loads(capsys.readouterr().out) == expected

    shopping, how = {"q": query, "user": "u1", "recent": ["lamp3"]}, {"k": 7, "mode": mode}
    in_url = {**shopping, **how, "filter": ["colour=red", "colour=blue"]}
    assert server.get("search", params=in_url).json() == expected
    how["filters"] = {"colour": ["red", "blue"]}
    assert server.post("search", json=shopping | how).json() == expected
    _, page = server.post("search/batch", json={"queries": ["mug", shopping], **how}).json()["results"]
    assert page == [{**result, "score": pytest.approx(result.score, rel=1e-4)} for result in results]


def test_rerank_explain_and_vectors_agree_with_python(server, searcher):
    reranked = server.post(
        "rerank", json={"q": "lamp", "hits": ["mug5", 12345], "filters": {"in_stock": True}}
    )
    assert reranked.json()["results"] == searcher.rerank(
        "lamp", ["mug5", "12345"], filters={"in_stock": True}
    )
    explained = server.get("explain", params={"q": "lamp", "item_id": "lamp3", "user": "u1"})
    assert explained.json() == searcher.explain("lamp", "lamp3", user="u1")
    ask = {"queries": ["lamp", {"q": "lamp", "user": "u1"}], "release": searcher.release}
    vectors = np.array(server.post("vectors", json=ask).json()["vectors"])
    assert np.array_equal(vectors, searcher.encode(["lamp"] * 2, [None, "u1"]))
    assert not np.allclose(*vectors)


@pytest.mark.parametrize(
    ("path", "body", "status", "word"),
    [
        ("search", {"q": "a" * 1001}, 422, "1000"),
        ("search", {"q": "mug", "k": 1001}, 422, "1000"),
        ("search", {"q": "mug", "filter": {"brand": "Rare"}}, 422, "filter"),
        ("search", {"q": "mug", "filters": {"price": 3}}, 422, "no field"),
        ("search", {"q": "mug\udc80"}, 422, "unicode"),
        ("search", {"q": "mug", "filters": {"\udc80": "\udc80"}}, 422, "unicode"),
        ("search", {"q": "mug\x00", "user": "\x00", "filters": {"brand": float("nan")}}, 200, "results"),
        ("search/batch", {"queries": ["mug"] * 1001}, 422, "1000"),
        ("search/batch", {"queries": ["mug"] * 101, "k": 1000}, 422, "100,000"),
        ("rerank", {"q": "mug", "hits": ["a"] * 1001}, 422, "1000"),
        ("vectors", {"queries": ["mug"] * 101}, 422, "100"),
        ("vectors", {"queries": ["mug"], "release": "../data/bundle"}, 404, "no release"),
        ("label", {"q": "mug", "item_id": "nothing\x00", "verdict": "good"}, 422, "no item"),
        ("search", b"[" * 100_000, 400, "body"),
        ("search", b"\xff{", 400, "body"),
        ("search", b" " * (2**20 + 1), 413, "Large"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_odd_input_and_input_past_a_limit(server, path, body, status, word):
    response = server.post(path, content=body if isinstance(body, bytes) else json.dumps(body), headers=JSON)
    assert (response.status_code, word in response.text) == (status, True), response.text


def test_a_chunked_body_is_refused_at_the_limit_without_waiting_for_its_end(server):
    head = b"POST /search HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n"
    assert raw(server, head + b"100001\r\n" + b" " * (2**20 + 1))[0] == 413


def test_endless_headers_are_refused(server):
    assert raw(server, b"GET /health HTTP/1.1\r\nX: ".ljust(2**16, b"a"))[0] == 400


def test_a_query_typed_into_curl_is_read_and_one_in_gbk_is_named(server, searcher):
    request = "GET /search?q=台灯 HTTP/1.1\r\nHost: localhost\r\n\r\n"
    assert json.loads(raw(server, request.encode())[1])["results"] == searcher.search("台灯")
    status, body = raw(server, request.encode("gbk"))
    assert (status, b"UTF-8" in body) == (400, True)


def test_schemathesis_finds_no_server_error(server):
    address = str(server.base_url)
    operations = [
        each.ok()
        for each in schemathesis.openapi.from_dict(server.get("openapi.json").json()).get_all_operations()
    ]
    assert len(operations) == 10
    for operation in operations:

        @settings(max_examples=15, suppress_health_check=list(HealthCheck))
        @given(operation.as_strategy())
        def fuzz(case):
            case.call_and_validate(base_url=address, checks=[not_a_server_error], proxies={"http": ""})

        fuzz()


def test_health_answers_while_a_batch_runs(server):
    def searched():
        return next(
            line
            for line in server.get("metrics").text.splitlines()
            if line.startswith("clicktower_queries_total")
        )

    before, answered = searched(), 0
    with ThreadPoolExecutor() as pool:
        batch = pool.submit(server.post, "search/batch", json={"queries": ["mug"] * 300})
        while searched() == before:
            answered += server.get("health").json()["status"] == "ok"
    assert len(batch.result().json()["results"]) == 300
    assert answered > 5


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example", "Origin": "http://rebound.example", "Sec-Fetch-Site": "same-origin"},
        {"Origin": "http://shop.example"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
        {"Content-Type": "text/plain"},
    ],
)
def test_other_web_pages_cannot_label(server, headers):
    label = json.dumps({"q": "forged", "item_id": "mug1", "verdict": "bad"})
    assert server.post("label", content=label, headers=JSON | headers).status_code in (403, 422)
    assert not any("forged" in path.read_text() for path in server.root.glob("corrections/*"))


def test_another_name_for_loopback_reads_nothing(server):
    assert server.get("search?q=mug", headers={"Host": "127.0.0.1.example"}).status_code == 403
    assert server.get("search?q=mug", headers={"Host": "[::1]:80"}).status_code == 200


@pytest.mark.parametrize(
    ("options", "token"), [(["--host", "0.0.0.0"], ""), (["--host", ""], ""), ([], "short")]
)
def test_listening_beyond_loopback_needs_a_real_token(options, token, monkeypatch, capsys):
    monkeypatch.setenv("CLICKTOWER_TOKEN", token)
    # Were the check to fail, this port would still keep it from listening.
    assert main(["serve", *options, "--port", "-1"]) == 2
    assert "token" in capsys.readouterr().err


def test_searching_and_serving_load_no_training_library(server):
    script = "import sys, clicktower, clicktower.server.app; clicktower.Searcher.open('.').search('mug');"
    script += "print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=server.root, text=True).split()
    assert not {"torch", "prefect", "dvc", "duckdb", "pandas", "great_expectations"} & set(loaded)


class Mock(BaseHTTPRequestHandler):
    """Answers as an Elasticsearch index under /products, and as a stuck or broken clicktower elsewhere."""

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        if self.path == "/stuck/rerank":
            self.server.done.wait()
            return
        self.send_response(200 if self.path == "/products/_search" else 502)
        self.end_headers()
        self.wfile.write(json.dumps({"hits": {"hits": [{"_id": "mug5"}, {"_id": "newborn"}]}}).encode())


def test_the_elasticsearch_example_reranks_or_falls_back(server, searcher):
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "elasticsearch_fallback.py"))

    async def search(clicktower, seconds):
        async with (
            httpx.AsyncClient(base_url=f"{address}/products", trust_env=False) as index,
            httpx.AsyncClient(base_url=clicktower, trust_env=False, timeout=None) as ours,
        ):
            return await example["ShopSearch"](index, ours, seconds).search("lamp")

    with ThreadingHTTPServer(("127.0.0.1", 0), Mock) as mock:
        mock.done, address = threading.Event(), f"http://127.0.0.1:{mock.server_port}"
        threading.Thread(target=mock.serve_forever, daemon=True).start()
        try:
            reranked = ids(searcher.rerank("lamp", ["mug5", "newborn"]))
            assert asyncio.run(search(server.base_url, 30)) == ("clicktower", reranked)
            for failing in ("stuck", "broken"):
                assert asyncio.run(search(f"{address}/{failing}", 0.2)) == (
                    "elasticsearch",
                    ["mug5", "newborn"],
                )
        finally:
            mock.done.set()
            mock.shutdown()
