"""Filters, the block list, reranking, explanations and query vectors."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import faiss
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from shops import ids

from clicktower import Searcher, blocking
from clicktower.cli.main import main
from clicktower.errors import InputError
from clicktower.filters import Fields
from clicktower.selection import Selection
from clicktower.tasks.prepare.titles import pack_catalog
from clicktower.vectors import VectorIndex

MODES = ("hybrid", "dense", "bm25")
RARE = {f"mug{n}" for n in range(0, 600, 50)}


@pytest.fixture(scope="module")
def searcher(mug_shop):
    return Searcher.open(mug_shop.root)


@pytest.fixture
def replica(mug_shop, tmp_path, monkeypatch):
    shutil.copytree(mug_shop.releases, tmp_path / "releases")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(blocking, "CHECK_SECONDS", 0)
    return tmp_path


@pytest.mark.parametrize("mode", MODES)
def test_a_narrow_filter_fills_the_page_from_beyond_the_open_searchs_depth(searcher, mode):
    assert len(RARE & set(ids(searcher.search("mug", 150, mode)))) < 10
    found = ids(searcher.search("mug", 10, mode, filters={"Brand": " ＲＡＲＥ"}))
    assert len(found) == 10
    assert set(found) <= RARE


@pytest.mark.parametrize("mode", MODES)
def test_a_filter_that_leaves_three_items_or_none(searcher, mode):
    filters = {"brand": ["Rare", "nobody"], "colour": "red", "in_stock": True}
    assert set(ids(searcher.search("mug", 1000, mode, filters=filters))) == {"mug0", "mug300"}
    assert searcher.search("mug", mode=mode, filters={"brand": "nobody"}) == []
    assert searcher.search("", mode=mode, filters={"brand": "Rare"}) == []


@settings(max_examples=25)
@given(
    st.sampled_from(["mug", "cup", "lamp", "red mug 7", "台灯"]),
    st.sampled_from(MODES),
    st.sets(st.sampled_from(["red", "green", "blue"]), min_size=1),
    st.booleans(),
)
def test_no_source_label_or_synonym_gets_past_a_filter(searcher, query, mode, colours, in_stock):
    filters = {"colour": sorted(colours), "in_stock": in_stock}
    for item in ids(searcher.search(query, 200, mode, cutoff=False, filters=filters)):
        number = int(item.lstrip("muglap"))
        assert ["red", "green", "blue"][number % 3] in colours
        assert (number % 4 == 0) == in_stock


def test_a_good_label_and_the_cut_off_hold_under_a_filter(searcher):
    assert "lamp1" in ids(searcher.search("mug", filters={"colour": "green"}))
    assert searcher.search("zzyzx", filters={"colour": "green"}) == []


@pytest.mark.parametrize("filters", [{"price": "3"}, {"brand": None}, ["brand=Rare"]])
def test_a_filter_that_cannot_apply_is_refused(searcher, filters):
    with pytest.raises(InputError, match="filter"):
        searcher.search("mug", filters=filters)


@pytest.mark.parametrize(
    ("column", "cells"),
    [
        ("in_stock", ["TRUE", "FALSE", ""]),
        ("instock", ["1", "0", ""]),
        ("availability", ["in stock", "out_of_stock", "preorder"]),
        ("是否有货", ["是", "否", ""]),
        ("库存", ["1,200", "0", ""]),
    ],
)
def test_stock_is_read_as_shops_write_it(column, cells):
    table = pa.table({"item_id": list("abc"), "title": list("abc"), "group_id": [""] * 3, column: cells})
    fields = Fields.of(pack_catalog(table))
    for item, words in enumerate([("True", "yes", "1", "有货"), ("False", "N", "0", "sold out")]):
        assert [set(fields.matching("In Stock", [word])) for word in words] == [{item}] * 4


def test_a_size_is_not_read_as_yes():
    table = pa.table(
        {"item_id": list("abc"), "title": list("abc"), "group_id": [""] * 3, "size": list("1YM")}
    )
    assert Fields.of(pack_catalog(table)).matching("size", ["y"]).tolist() == [1]


@pytest.mark.parametrize("layout", ["Flat", "PQ8x4fs,Refine(SQ8)", "IVF6,PQ8x4fs,Refine(SQ8)"])
@pytest.mark.parametrize("scored", [0, 2000])
def test_faiss_finds_the_best_selected_items_even_far_from_the_query(layout, scored, monkeypatch):
    monkeypatch.setattr("clicktower.vectors.MAX_SCORED_ITEMS", scored)
    vectors = np.random.default_rng(0).normal(size=(3000, 16)).astype(np.float32)
    vectors[:, 0] += np.where(np.arange(3000) < 1500, 8, -8)
    built = faiss.index_factory(16, layout, faiss.METRIC_INNER_PRODUCT)
    built.train(vectors[::4])
    built.add(vectors)
    index = VectorIndex(built)
    index.tune(
        ({"k_factor_rf": 8} if "Refine" in layout else {}) | ({"nprobe": 6} if "IVF" in layout else {})
    )
    [found] = index.search(vectors[None, :1], 20, Selection(np.arange(3000) >= 1500))
    best = 1500 + np.argsort(-vectors[1500:] @ vectors[0])[:20]
    assert len(found) == 20
    assert found.min() >= 1500
    assert len(np.intersect1d(found, best)) >= 17


def test_an_open_searcher_and_the_command_line_obey_the_block_list(replica, capsys):
    searcher = Searcher.open(replica)
    firsts = [searcher.search("mug", mode=mode)[0].item_id for mode in MODES]
    assert main(["block", *firsts, "lamp1", "unborn"]) == 0
    assert "no item 'unborn'" in capsys.readouterr().err
    for opened in (searcher, Searcher.open(replica / "releases" / searcher.release)):
        for mode in MODES:
            assert not {*firsts, "lamp1"} & set(ids(opened.search("mug", 1000, mode)))
    assert not {*firsts, "unborn"} & set(ids(searcher.rerank("mug", [*firsts, "unborn"])))
    assert searcher.explain("mug", "lamp1")["outcome"] == "blocked"
    main(["search", "mug", "--json", "--filter", "in_stock=no"])
    assert json.loads(capsys.readouterr().out)["results"] == searcher.search("mug", filters={"in_stock": 0})
    assert main(["unblock", "lamp1"]) == 0
    assert "lamp1" in ids(searcher.search("mug"))
    assert main(["unblock", "lamp1"]) == main(["block", "two\nlines"]) == 2


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_block_list_from_an_editor_holds_and_outlasts_an_unreadable_one(replica, encoding):
    path = replica / "releases" / "blocked.txt"
    path.write_bytes("mug7 \r\n\r\n杯子".encode(encoding))
    searcher = Searcher.open(replica)
    path.write_bytes("杯子".encode("gbk"))
    assert "mug7" not in ids(searcher.search("mug 7"))
    with pytest.raises(InputError, match="UTF-8"):
        Searcher.open(replica)


def test_reranking_joins_the_callers_hits_with_ours(searcher):
    assert searcher.rerank("lamp", []) == searcher.search("lamp")
    assert searcher.search("zzyzx") == []
    assert ids(searcher.rerank("zzyzx", ["mug5"])) == ["mug5"]
    found = searcher.rerank("lamp", ["mug5", "newborn", "lamp3", "mug5"], 1000)
    assert ids(found)[1] == "newborn"
    assert set(ids(found)) >= {"mug5", *(f"lamp{n}" for n in range(20))}
    assert [hit.score for hit in found] == sorted((hit.score for hit in found), reverse=True)
    assert ids(searcher.rerank("lamp", ["mug5", "lamp3"], only_hits=True)) == ["lamp3", "mug5"]
    assert ids(searcher.rerank("lamp", ["mug5", "lamp3"], filters={"colour": "blue"}, only_hits=True)) == [
        "mug5"
    ]
    assert ids(searcher.rerank("mug", ["mug9", "mug1"], only_hits=True)) == ["mug1"]
    assert ids(searcher.rerank("?", ["mug5"])) == ["mug5"]


@pytest.mark.parametrize("query", ["mug", "cup", "lammp 3"])
def test_an_explanation_has_the_searchs_own_rank_and_scores(searcher, query):
    for rank, result in enumerate(searcher.search(query), 1):
        why = searcher.explain(query, result.item_id)
        assert (why["outcome"], why["rank"], why["score"]) == ("ranked", rank, result.score)
        json.dumps(why, allow_nan=False)


def test_an_explanation_names_the_tokens_and_each_sources_score(searcher):
    why = searcher.explain("lammp 3 zzyzx", "lamp3")
    assert [(term["term"], term["in_item"]) for term in why["terms"]] == [
        ("lamp", True),
        ("3", True),
        ("zzyzx", False),
    ]
    for source, mode in (("towers", "dense"), ("bm25", "bm25")):
        results = searcher.search(why["read_as"], 100, mode)
        own = why["sources"][source]
        assert results[own["rank"] - 1].item_id == "lamp3"
        assert results[own["rank"] - 1].score == pytest.approx(own["score"], abs=1e-5)
    towers = why["sources"]["towers"]
    assert towers["heads"][towers["head"] - 1] == towers["score"]


def test_an_explanation_says_why_an_item_is_not_returned(searcher, replica, capsys):
    assert searcher.explain("mug", "mug9")["outcome"] == "corrected"
    assert searcher.explain("mug", "mug1", filters={"brand": "Rare"})["outcome"] == "filtered"
    assert searcher.explain("", "mug1")["outcome"] == "not_proposed"
    assert searcher.explain("lamp 20", "lamp21")["shown_instead"] == "lamp20"
    assert searcher.explain("lamp zzyzx qwxv", "lamp3")["outcome"] == "cut_off"
    assert main(["explain", "mug", "mug9"]) == 0
    assert "calls it wrong" in capsys.readouterr().out
    assert main(["explain", "mug", "nothing"]) == 2


def test_query_vectors_give_the_dense_scores(searcher):
    heads, nothing = searcher.encode(["lammp", "?"])
    [result] = searcher.search("lammp", 1, "dense")
    [vector] = searcher._ranker.vectors.reconstruct(searcher._item_ids.find([result.item_id]))
    assert (heads @ vector).max() == pytest.approx(result.score, abs=1e-5)
    assert not nothing.any()
    assert searcher.encode([]).shape == (0, *heads.shape)


def test_threads_get_what_one_thread_gets(searcher):
    def search(n):
        filters = {"colour": ["red", "green", "blue"][n % 3]} if n % 2 else None
        return searcher.search(
            f"{['mugg', '臺燈', 'cup'][n % 3]} {n}", 20, MODES[n // 3 % 3], filters=filters
        )

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(search, range(120))) == list(map(search, range(120)))
