import math
import shutil
import tracemalloc
from dataclasses import replace
from itertools import product

import faiss
import numpy as np
import pyarrow as pa
import pytest
from shops import ids

from clicktower import Searcher
from clicktower.kernels.codes import to_whole
from clicktower.registry import Registry
from clicktower.settings import Index
from clicktower.tasks.chinese import make_tokenizer
from clicktower.tasks.index import vectors as building
from clicktower.tasks.match.lexical import build_lexical_index
from clicktower.tasks.prepare.titles import tokenize_catalog
from clicktower.vectors import VectorIndex


def unit_vectors(count, width=32, seed=0):
    vectors = np.random.default_rng(seed).normal(size=(count, width)).astype(np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def test_bm25_on_paper():
    titles = ["7 7 ; 裙", "鞋", "7"]
    table = pa.table({"item_id": titles, "title": titles, "group_id": titles})
    tokenizer = make_tokenizer()
    match = build_lexical_index(tokenize_catalog(table, tokenizer)).match(tokenizer(["7"]).keys)
    idf = math.log(1 + (3 - 2 + 0.5) / (2 + 0.5))
    expected = [
        idf * tf * 1.9 / (tf + 0.9 * (0.6 + 0.4 * length / (5 / 3))) for tf, length in ((2, 3), (1, 1))
    ]
    items, scores = match.search(10)
    assert items.tolist() == [0, 2]
    assert scores.tolist() == pytest.approx(expected)
    terms = match.signals(np.arange(3))[0][:, 0] * math.sqrt(1 + idf)
    assert terms.tolist() == pytest.approx([expected[0], 0, expected[1]])


@pytest.mark.parametrize("count", [1, 30, 111])
def test_a_small_catalog_is_searched_exactly(count, tmp_path, capfd):
    vectors, queries = unit_vectors(count), unit_vectors(5, seed=1)
    tuning = building.build_vector_index(vectors, queries, Index(max_exact_items=1), 0, tmp_path)
    assert (tuning["layout"], tuning["recall@100"]) == ("Flat", 1)
    assert capfd.readouterr().err == ""
    assert VectorIndex.load(tmp_path).search(queries[:, None], 1000)[0].tolist() == list(range(count))


@pytest.mark.parametrize(("coarse_from", "layout"), [(10**6, "PQ16x4"), (1000, "IVF12,PQ4x4")])
def test_a_large_catalogs_index_finds_what_numpy_finds(coarse_from, layout, tmp_path, monkeypatch):
    monkeypatch.setattr(building, "CODES", {8: coarse_from, 2: 0})
    monkeypatch.setattr(building, "MIN_LISTED_ITEMS", coarse_from)
    monkeypatch.setattr(building, "LIST_ITEMS", 1000)
    monkeypatch.setattr(building, "BLOCK", 5000)
    centres = unit_vectors(40, seed=2)
    vectors, queries = (centres[np.arange(n) % 40] + 0.7 * unit_vectors(n, seed=n) for n in (12_000, 80))
    faiss.normalize_L2(vectors)
    tuning = building.build_vector_index(vectors, queries, Index(), 0, tmp_path)
    index = VectorIndex.load(tmp_path)
    exact = np.argsort(-queries @ vectors.T)[:, :100]
    found = index.search(queries[:, None], 100)
    recall = np.mean([len(np.intersect1d(ours, true)) for ours, true in zip(found, exact, strict=True)]) / 100
    assert tuning["layout"].startswith(layout)
    assert recall >= 0.97
    assert recall == pytest.approx(tuning["recall@100"], abs=0.001)
    np.testing.assert_allclose(index.whole(exact[0]), to_whole(index.reconstruct(exact[0])), atol=1)
    np.testing.assert_allclose(
        index.score(queries[:2], exact[0]), (vectors[exact[0]] @ queries[:2].T).max(1), atol=0.02
    )
    np.testing.assert_allclose(index.score(queries[:1], exact[0]), vectors[exact[0]] @ queries[0], atol=0.02)


def test_hybrid_search_over_lists_finds_synonyms_and_obeys_filters_as_a_whole_scan_does(
    simulated, simulated_copy, monkeypatch
):
    monkeypatch.setattr(building, "MIN_LISTED_ITEMS", 0)
    monkeypatch.setattr(building, "LIST_ITEMS", 100)
    folder = simulated_copy.releases / Registry(simulated_copy.releases).live()
    whole = Searcher.open(simulated[0].root)
    vectors = whole._ranker.vectors.reconstruct(np.arange(len(whole)))
    queries = ["番茄", "西红柿", "sofa", "couch", "连衣裙"]
    shutil.rmtree(folder / "vectors")
    building.build_vector_index(
        vectors, whole.encode(queries)[:, 0], Index(max_exact_items=1), 0, folder / "vectors"
    )
    listed = Searcher(folder, verified="listed")
    assert listed._ranker.vectors.can_glance(None)
    brand = whole.explain("sofa", whole.search("sofa")[0].item_id)["fields"]["brand"]
    for query, filters in product(queries, (None, {"brand": brand})):
        ours, theirs = (set(ids(each.search(query, 20, filters=filters))) for each in (listed, whole))
        assert len(ours & theirs) >= 0.9 * len(theirs)
    # Evaluation scores the towers alone from a hybrid proposal, and must get what a dense search serves.
    ranker = listed._ranker
    for query, proposal in zip(queries, ranker.propose(queries), strict=True):
        glanced = replace(proposal, near=proposal.near[:3])
        assert (
            ranker.order(glanced, 100, "dense")[0].tolist()
            == next(ranker.rank([query], 100, "dense"))[0].tolist()
        )


def test_an_index_that_cannot_reach_the_recall_gives_way_to_exact_search(tmp_path):
    settings = Index(min_recall=1.0, max_exact_items=1000)
    tuning = building.build_vector_index(unit_vectors(6000), unit_vectors(50, seed=1), settings, 0, tmp_path)
    assert tuning["layout"] == "Flat"


def test_padding_from_faiss_selects_no_item():
    vectors = unit_vectors(400)
    index = faiss.index_factory(32, "IVF8,Flat", faiss.METRIC_INNER_PRODUCT)
    index.train(vectors)
    index.add(vectors)
    (found,) = VectorIndex(index).search(vectors[:1, None], 400)
    assert found.min() == 0
    assert len(found) < 200


def test_an_item_that_two_heads_find_appears_once_with_its_best_score():
    index = faiss.IndexFlatIP(3)
    index.add(np.eye(3, dtype=np.float32))
    heads = np.array([[0.8, 0.6, 0], [0.6, 0, 0.8]], np.float32)
    (found,) = VectorIndex(index).search(heads[None], 2)
    assert found.tolist() == [0, 1, 2]
    assert VectorIndex(index).score(heads, found).tolist() == pytest.approx([0.8, 0.6, 0.8])


def test_exact_search_works_in_blocks():
    vectors, probes = unit_vectors(400_000, 8), unit_vectors(200, 8)
    tracemalloc.start()
    thresholds = building.ExactSearch(vectors, probes).thresholds
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert thresholds[0] == pytest.approx(np.sort(vectors @ probes[0])[-100])
    assert peak < len(vectors) * len(probes) * 4 / 3
