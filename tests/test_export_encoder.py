"""The exported encoder of every kind, run by a port that knows only the export's folder."""

import copy
import json
import shutil

import numpy as np
import onnx
import onnxruntime
import pyarrow.parquet as pq
import pytest
from encoder_port import Port
from hypothesis import given
from hypothesis import strategies as st
from shops import run_stages
from test_kinds import CLICKS, small_shop

from clicktower import Searcher
from clicktower.tasks.export import graph
from clicktower.tasks.export.encoder import write_encoder
from clicktower.tasks.export.parquet import write_vectors
from clicktower.tasks.export.source import Source
from clicktower.workspace import Workspace

MODELS = {
    "dpsr": {"width": 16, "heads": 3},
    "plain": {"width": 16, "heads": 2, "plain": True, "layers": [16]},
    "dssm": {"kind": "dssm", "width": 16, "layers": [16]},
    "lstm_dssm": {"kind": "lstm_dssm", "width": 16, "heads": 2, "max_length": 5},
    "transformer": {"kind": "transformer", "heads": 2, "max_length": 6},
}
PARTS = [
    *"红色番茄长裙蘋果研究生命起源 -,.+#&;½²❶ß\u0301",
    "sofa",
    "Mugs",
    "two",
    "12",
    "000",
    "250",
    "&amp;",
    "&#x",
]
TEXTS = st.lists(st.sampled_from(PARTS) | st.characters(), max_size=14).map("".join)


@pytest.fixture(scope="module")
def validated(tmp_path_factory):
    return run_stages(small_shop(tmp_path_factory.mktemp("shop")), last="validate")


@pytest.fixture(scope="module", params=MODELS)
def exported(request, validated, tmp_path_factory):
    sections = {"model": MODELS[request.param], "train": {"warmup_epochs": 0, "epochs": 1, "negatives": 8}}
    if request.param == "transformer":
        sections["pretrain"] = {"model": "bert"}
    shop = Workspace(shutil.copytree(validated.root, tmp_path_factory.mktemp("kind") / "shop"))
    run_stages(shop, "snapshot", match={"epochs": 0}, **sections)
    source, folder = Source.open(shop), tmp_path_factory.mktemp("export")
    write_encoder(source, folder)
    write_vectors(source, folder)
    return source, folder, Port(folder)


def test_a_port_reproduces_the_test_vectors(exported):
    _, folder, port = exported
    cases = json.loads((folder / "test_vectors.json").read_bytes())
    assert sum(np.any(case["vectors"]) for case in cases) >= 10
    for case in cases:
        assert (port.fold(case["text"]), port.units(case["text"])) == (case["folded"], case["units"])
        assert port.inputs(case["text"]) == {
            name: list(map(int, row)) for name, row in case["inputs"].items()
        }
        np.testing.assert_allclose(port(case["text"]), case["vectors"], atol=1e-4)


@given(TEXTS)
def test_a_port_agrees_with_the_release_on_any_text(exported, text):
    source, _, port = exported
    np.testing.assert_allclose(port(text), source.encode(text), atol=1e-4)


def test_the_encoder_and_the_parquet_file_give_dense_search(exported):
    source, folder, port = exported
    items = pq.read_table(folder / f"items-{source.release}.parquet").to_pydict()
    searcher = Searcher(source.folder)
    for query in (query for query, _ in CLICKS if "cou" not in query):  # the speller would change `couch`
        scores = dict(zip(items["item_id"], (items["vector"] @ port(query).T).max(1), strict=True))
        found = {result.item_id: result.score for result in searcher.search(query, 100, "dense")}
        assert scores == pytest.approx(found, abs=1e-4)


def test_the_graph_is_valid_and_names_its_release(exported):
    source, folder, port = exported
    onnx.checker.check_model(folder / f"query-{source.release}.onnx", full_check=True)
    assert port.graph.get_modelmeta().custom_metadata_map == {"clicktower.release": source.release}


def test_weights_too_large_for_one_file_go_beside_it(exported, tmp_path, monkeypatch):
    source, _, port = exported
    monkeypatch.setattr(graph, "MAX_INLINE_BYTES", 0)
    graph.write_graph(source, tmp_path / "query.onnx")
    assert (tmp_path / "query.onnx.data").is_file()
    large = copy.copy(port)
    large.graph = onnxruntime.InferenceSession(tmp_path / "query.onnx")
    np.testing.assert_allclose(large("红色 sofa"), port("红色 sofa"), atol=1e-6)
