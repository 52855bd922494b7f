"""The export command, on a personalised release with two heads and groups."""

import base64
import json
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import faiss
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from shops import MARKUP, contents

from clicktower import Searcher, release
from clicktower.blocking import change_blocked
from clicktower.cli.main import main
from clicktower.registry import Registry
from clicktower.tasks.export import engines, source
from clicktower.tasks.export.source import Source
from clicktower.tasks.prepare.titles import pack_catalog
from clicktower.users import id_keys
from clicktower.workspace import Workspace

QUERIES = ["mug", "lamp", "台灯 lamp 21", "tall stoneware mug", "mug 17"]
ITEMS = 622


@pytest.fixture
def shop(mug_shop, tmp_path, monkeypatch):
    copy = Workspace(tmp_path / "shop")
    shutil.copytree(mug_shop.releases, copy.releases)
    copy.params.touch()
    monkeypatch.chdir(copy.root)
    monkeypatch.setattr(source, "MAX_BLOCK_ITEMS", 250)
    return copy


@pytest.fixture
def export(shop, capsys):
    def run(*words):
        assert main(["export", *words]) == 0, capsys.readouterr().err
        return Path(capsys.readouterr().out.strip())

    return run


def live(shop):
    return Registry(shop.releases).live()


def republish(shop, change):
    """Put a changed copy of the live release live."""
    draft = shutil.copytree(shop.releases / live(shop), shop.root / "draft")
    change(draft)
    name = release.seal(draft)
    draft.rename(shop.releases / name)
    pointer = shop.releases / "live.json"
    pointer.write_text(pointer.read_text().replace(live(shop), name))
    return name


def round_to_8_bits(folder):
    path = str(folder / release.VECTORS / "index.faiss")
    exact = faiss.read_index(path)
    vectors = exact.reconstruct_n()
    index = faiss.index_factory(exact.d, f"PQ{exact.d // 2}x4fs,Refine(SQ8)", faiss.METRIC_INNER_PRODUCT)
    index.train(np.tile(vectors, (2, 1)))
    index.add(vectors)
    index.k_factor = 8
    faiss.write_index(index, path)


def dense(shop, query, k=10):
    return {result.item_id: result.score for result in Searcher.open(shop.root).search(query, k, "dense")}


def documents(folder):
    files = [path.read_bytes() for path in sorted((folder / "bulk").iterdir())]
    assert all(content.endswith(b"\n") and len(content) <= engines.MAX_BULK_BYTES for content in files)
    lines = [json.loads(line) for content in files for line in content.splitlines()]
    return {action["index"]["_id"]: item for action, item in zip(lines[::2], lines[1::2], strict=True)}


def test_parquet_holds_every_item_under_the_release(shop, export):
    folder = export("parquet")
    assert folder == shop.root / "exports" / f"parquet-{live(shop)}"
    file = pq.ParquetFile(folder / f"items-{live(shop)}.parquet")
    assert (file.metadata.num_rows, file.num_row_groups) == (ITEMS, 3)
    assert file.schema_arrow.metadata == {b"clicktower.release": live(shop).encode()}
    items = {item["item_id"]: item for item in file.read().to_pylist()}
    assert items["lamp0"]["title"] == MARKUP
    assert items["lamp0"]["fields"].items() >= {"group_id": None, "brand": "Acme", "colour": "red"}.items()
    assert items["lamp20"]["group_key"] == items["lamp21"]["group_key"] != items["lamp19"]["group_key"]


def test_no_export_needs_or_holds_anything_about_users(shop, export):
    user = id_keys(["u1"])[0]
    assert any(user.tobytes() in content for content in contents(shop.releases).values())
    files = {target: contents(export(target)) for target in ("parquet", "onnx", "opensearch")}
    for content in (content for folder in files.values() for content in folder.values()):
        assert user.tobytes() not in content and str(user).encode() not in content

    def forget(folder):
        for part in (release.USERS, release.MEMORY):
            shutil.rmtree(folder / part)
        (folder / release.TOWERS / "personal.onnx").unlink()

    before, after = live(shop).encode(), republish(shop, forget).encode()
    for target in ("onnx", "opensearch"):
        again = [content.replace(after, before) for content in contents(export(target)).values()]
        assert all(content in again for name, content in files[target].items() if name != "export.json")


@pytest.mark.parametrize("engine", ["elasticsearch", "opensearch"])
def test_the_example_query_over_the_bulk_files_is_dense_search(shop, export, engine, monkeypatch):
    monkeypatch.setattr(engines, "MAX_BULK_BYTES", 100_000)
    field = f"vector_{republish(shop, round_to_8_bits)}"
    folder = export(engine)
    items, query = documents(folder), json.loads((folder / "query.json").read_bytes())
    properties = json.loads((folder / "mapping.json").read_bytes())["mappings"]["properties"]
    assert len(items) == ITEMS and len(list((folder / "bulk").iterdir())) > 1
    for item in items.values():
        assert (
            item.keys() == properties.keys()
            and item["fields"].keys() <= properties["fields"]["properties"].keys()
        )
        assert len(item[field]) == properties[field]["dims" if engine == "elasticsearch" else "dimension"]
    searches = [each["knn"] for each in query["query"]["dis_max"]["queries"]]
    heads = np.array([knn["query_vector"] if "field" in knn else knn[field]["vector"] for knn in searches])
    assert len(heads) == 2
    found = dense(shop, Source.open(shop).titles(1)[0])
    assert {name: (heads @ items[name][field]).max() for name in found} == pytest.approx(found, abs=1e-5)


def test_awkward_ids_titles_and_columns_stay_data(shop, export):
    names = ["长" * 200, 'a"}}\n{"delete":{"_id":"1', *map(str, range(ITEMS - 2))]
    columns = {"item_id": names, "title": names, "group_id": [""] * ITEMS, "...": names, "vector": names}
    republish(shop, lambda folder: pack_catalog(pa.table(columns)).save(folder / release.CATALOG))
    items = documents(export("elasticsearch"))
    assert [item["item_id"] for item in items.values()] == names
    assert max(len(name.encode()) for name in items) == 64
    assert items["7"]["fields"] == {"___": "7", "vector": "7"}


def test_blocked_items_are_left_out_under_another_name(shop, export):
    whole = export("opensearch")
    change_blocked(shop.releases, ["not in the catalog"])
    assert export("opensearch") == whole
    change_blocked(shop.releases, ["mug1", "lamp20"])
    fewer = export("opensearch")
    assert fewer.name.startswith(whole.name + "_")
    assert documents(whole).keys() - documents(fewer).keys() == {"mug1", "lamp20"}


def test_exporting_again_does_nothing_and_never_overwrites(shop, export, capsys):
    folder = export("opensearch", "--out", "elsewhere/deep")
    written = (folder / "query.json").stat().st_mtime_ns
    assert export("opensearch", "--out", "elsewhere/deep") == folder
    assert (folder / "query.json").stat().st_mtime_ns == written
    assert main(["export", "opensearch", "--out", "elsewhere/deep", "--alias", "other"]) == 2
    (folder / "mapping.json").write_text("my edits")
    assert main(["export", "opensearch", "--out", "elsewhere/deep"]) == 2
    assert "differs from this export" in capsys.readouterr().err
    assert (folder / "mapping.json").read_text() == "my edits"


@pytest.fixture
def cut_short(monkeypatch):
    """Runs an export that fails after its first block."""
    blocks = Source.blocks

    def first_only(self):
        yield next(blocks(self))
        raise OSError("No space left on device")

    def run(*words):
        with monkeypatch.context() as patch:
            patch.setattr(Source, "blocks", first_only)
            assert main(["export", *words]) == 1

    return run


def test_a_failed_export_leaves_nothing_and_a_killed_one_is_cleared_away(shop, export, cut_short):
    cut_short("parquet")
    assert not [path for path in shop.exports.iterdir() if path.is_dir()]
    (shop.exports / ".clicktower-draft" / "bulk").mkdir(parents=True)
    folder = export("parquet")
    assert [path for path in shop.exports.rglob("*") if path.is_dir()] == [folder]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("onnx --release ../releases", "There is no release"),
        ("parquet --alias products", "takes no --alias"),
        ("opensearch --alias $(date)", "--alias is"),
        ("milvus", "needs --uri"),
        ("milvus --uri http://root:hunter2@127.0.0.1:1", "MILVUS_TOKEN"),
    ],
)
def test_bad_arguments_are_refused_by_name(shop, capsys, words, message):
    assert main(["export", *words.split()]) == 2
    said = capsys.readouterr().err
    assert message in said and "hunter2" not in said


def test_an_earlier_release_can_be_exported_and_a_damaged_one_cannot(shop, export, capsys):
    earlier, newer = live(shop), republish(shop, round_to_8_bits)
    (shop.releases / newer / release.VECTORS / "index.faiss").write_bytes(b"cut")
    assert export("parquet", "--release", earlier).name == f"parquet-{earlier}"
    assert main(["export", "parquet"]) == 1
    assert "index.faiss is cut short" in capsys.readouterr().err


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
@pytest.mark.parametrize(
    ("trouble", "complaint"),
    [
        ({}, None),
        ({"_bulk": '{"errors":true,"items":[{"index":{"error":"disk"}}]}'}, "disk"),
        ({"_count": '{"count":3}'}, "should have 622 items"),
        ({"products": "products-v3\n"}, "did not make"),
    ],
)
def test_the_loading_script_moves_the_alias_only_onto_a_whole_index(export, trouble, complaint):
    folder, called = export("opensearch", "--alias", "products"), []

    class Engine(BaseHTTPRequestHandler):
        def answer(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            called.append(self.path.partition("?")[0].rpartition("/")[2])
            usual = {
                "products": f"products-{'0' * 16}\n",
                "_bulk": '{"errors":false}',
                "_count": f'{{"count":{ITEMS if "_bulk" in called else 0}}}',
            }
            self.send_response(200)
            self.end_headers()
            self.wfile.write((usual | trouble).get(called[-1], "{}").encode())

        do_GET = do_PUT = do_POST = answer

    with HTTPServer(("127.0.0.1", 0), Engine) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        command = ["sh", folder / "load.sh", f"http://127.0.0.1:{server.server_port}", "--noproxy", "*"]
        done = subprocess.run(command, capture_output=True, text=True)
        server.shutdown()
    assert (done.returncode, "_aliases" in called) == ((1, False) if complaint else (0, True))
    assert (complaint or "") in done.stderr


@pytest.fixture
def milvus(shop):
    client = pytest.importorskip("pymilvus").MilvusClient(uri := str(shop.root / "shop.db"))
    yield client, ("milvus", "--uri", uri)
    client.close()


def assert_milvus_gives_dense_search(shop, client):
    """By the function that the manual gives."""
    manual = (Path(__file__).parents[1] / "docs" / "exports.md").read_text(encoding="utf-8")
    exec(manual.split("```python")[1].split("```")[0], names := {})
    for query in QUERIES:
        hits = names["search"](client, "clicktower", live(shop), Source.open(shop).encode(query))
        found, expected = {hit["entity"]["item_id"]: hit["distance"] for hit in hits}, dense(shop, query)
        assert found == pytest.approx(expected, abs=1e-5)


def test_milvus_returns_what_dense_search_does_from_release_to_release(shop, export, milvus):
    client, words = milvus
    first = export(*words).name
    assert first == f"clicktower_{live(shop)}" == export(*words).name
    assert len({"lamp20", "lamp21"} & dense(shop, "台灯 lamp 21").keys()) == 1
    assert_milvus_gives_dense_search(shop, client)

    republish(shop, round_to_8_bits)
    second = export(*words).name
    assert set(client.list_collections()) == {first, second}
    assert_milvus_gives_dense_search(shop, client)

    change_blocked(shop.releases, dense(shop, "mug", 3))
    third = export(*words).name
    assert set(client.list_collections()) == {second, third}
    assert_milvus_gives_dense_search(shop, client)


def test_a_failed_load_leaves_the_alias_and_the_next_one_succeeds(shop, export, milvus, cut_short):
    client, words = milvus
    first = export(*words).name
    republish(shop, round_to_8_bits)
    cut_short(*words)
    assert client.describe_alias("clicktower")["collection_name"] == first
    assert f"clicktower_{live(shop)}" not in client.list_collections()
    second = export(*words).name
    assert client.describe_alias("clicktower")["collection_name"] == second
    assert set(client.list_collections()) == {first, second}


def test_the_shops_own_collections_and_aliases_are_left_alone(milvus, capsys):
    client, words = milvus
    client.create_collection("mine", 8)
    client.create_alias("mine", "products")
    for alias in ("mine", "products"):
        assert main(["export", *words, "--alias", alias]) == 2
        assert "collection mine that clicktower did not make" in capsys.readouterr().err
    assert client.list_collections() == ["mine"]


def test_the_token_reaches_milvus_and_no_log(shop, monkeypatch, capfd, caplog):
    pytest.importorskip("pymilvus")
    import grpc

    token, received = "root:hunter2", []

    def refuse(request, context):
        received.append(dict(context.invocation_metadata())["authorization"])
        context.abort(grpc.StatusCode.UNAUTHENTICATED, f"no such user as {token} or {received[-1]}")

    class Refusing(grpc.GenericRpcHandler):
        def service(self, details):
            return grpc.unary_unary_rpc_method_handler(refuse)

    server = grpc.server(ThreadPoolExecutor(1), [Refusing()])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    monkeypatch.setenv("MILVUS_TOKEN", token)
    status = main(["export", "milvus", "--uri", f"http://127.0.0.1:{port}"])
    server.stop(None)
    said = "".join(capfd.readouterr()) + caplog.text
    assert status == 1 and base64.b64decode(received[0]).decode() == token
    assert "failed" in said and "hunter2" not in said and received[0] not in said
