import json
import shutil

import duckdb
import ir_measures
import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ir_measures import RR, R, nDCG
from scipy.optimize import approx_fprime
from shops import QUICK, run_stages, write_table

from clicktower import Searcher
from clicktower.blend import CLICKS, FEATURES, Blend, Candidates
from clicktower.catalog import Catalog
from clicktower.tasks.evaluate import summarise
from clicktower.tasks.evaluate.fit import POPULARITY, Likelihood, fit_blend, within_reach
from clicktower.tasks.metrics import METRICS
from clicktower.tasks.tables import Searches

MEASURES = {"ndcg@10": nDCG @ 10, "mrr@10": RR @ 10, "recall@100": R @ 100}
NAMES = list(FEATURES)


def by_ir_measures(rankings, judgements):
    qrels = {
        str(q): {str(item): gain for item, gain in judged.items()} for q, judged in enumerate(judgements)
    }
    run = {
        str(q): {str(item): -float(place) for place, item in enumerate(ranked)}
        for q, ranked in enumerate(rankings)
    }
    found = ir_measures.calc_aggregate(MEASURES.values(), qrels, run)
    return {name: found[measure] for name, measure in MEASURES.items()}


def random_candidates(random, size=8, clicks=0.0):
    features = random.random((size, len(FEATURES)), np.float32)
    counts, nothing = random.poisson(clicks, (size, len(CLICKS))).astype(np.float32), np.zeros(size, bool)
    return Candidates(np.arange(size), features, counts, np.ones(size), nothing, nothing)


@given(
    st.permutations(range(130)),
    st.integers(1, 130),
    st.dictionaries(st.integers(0, 140), st.integers(1, 4), min_size=1, max_size=40),
)
def test_metrics_agree_with_ir_measures(order, length, judged):
    ours = {name: metric(order[:length], judged) for name, metric in METRICS.items()}
    assert ours == pytest.approx(by_ir_measures([order[:length]], [judged]))


def test_reported_bm25_is_what_the_release_scores_by_ir_measures(simulated):
    workspace, _ = simulated
    prepared = workspace.stage("prepare")
    catalog, test = Catalog.load(prepared / "catalog"), Searches.load(prepared / "searches" / "test")
    group = dict(zip(catalog.cells(np.arange(len(catalog)), 0), catalog.groups, strict=True))
    queries = pq.read_table(prepared / "queries.parquet")["text"].take(test.queries).to_pylist()
    found = Searcher.open(workspace.root).search_many(queries, 100, "bm25")
    expected = by_ir_measures(
        [[group[r.item_id] for r in results] for results in found], test.judgements(catalog.groups)
    )
    metrics = json.loads(workspace.metrics.read_text())
    assert metrics["bm25"] == pytest.approx(expected, abs=1e-4)
    assert metrics["blend"] == "fitted"
    assert metrics["hybrid"]["ndcg@10"] > metrics["bm25"]["ndcg@10"] + 0.1


def test_the_paired_gain_on_paper():
    scores = {"hybrid": np.array([[1.0] * 3, [0.5] * 3, [0.6] * 3]), "bm25": np.full((3, 3), 0.5)}
    # Gains of 0.5, 0 and 0.1 have a sample standard deviation of 0.26458.
    assert summarise(scores)["gain_over_bm25"] == {"ndcg@10": 0.2, "standard_error": 0.15275}


def test_the_fit_minimises_the_log_of_the_served_score_by_its_true_gradient():
    random = np.random.default_rng(0)
    candidates = [random_candidates(random, size, clicks=0.3) for size in (3, 8, 5)]
    chosen = [np.eye(len(found.items))[1] * 2 for found in candidates]

    def served_loss(weights):
        blend = Blend(weights[: len(FEATURES)], weights[len(FEATURES) :])
        return -sum(
            votes @ np.log(blend.score(found)) for found, votes in zip(candidates, chosen, strict=True)
        )

    weights = random.random(len(FEATURES) + len(CLICKS))
    loss, *gradients = Likelihood(candidates, chosen)(
        Blend(weights[: len(FEATURES)], weights[len(FEATURES) :])
    )
    assert loss == pytest.approx(served_loss(weights), 1e-5)
    np.testing.assert_allclose(np.concatenate(gradients), approx_fprime(weights, served_loss), atol=1e-4)


def test_the_fit_finds_the_useful_signal_but_never_holds_clicks_against_an_item():
    random = np.random.default_rng(0)
    candidates = [random_candidates(random, clicks=0.2) for _ in range(500)]
    words, popularity = NAMES.index("bm25_words"), NAMES.index("popularity")
    merits = (c.features[:, words] - c.features[:, popularity] - c.clicks.sum(1) for c in candidates)
    blend = fit_blend(candidates, [np.eye(8)[merit.argmax()] for merit in merits])
    assert blend.feature_weights.argmax() == words
    assert blend.feature_weights[popularity] == 0
    assert (blend.click_weights > 0).all()


@pytest.mark.parametrize(
    ("clicked", "timed", "kept"), [(10, False, 0.1 / 3), (500, False, 1), (10, True, 1)], ids=str
)
def test_a_log_without_times_about_a_sliver_of_the_catalog_barely_moves_the_blend(clicked, timed, kept):
    fixed, popularity = Blend.fixed(), np.zeros(1000)
    popularity[:clicked] = 1
    step = np.full(len(NAMES), 0.2)
    step[POPULARITY] = 1.5
    blend = within_reach(Blend(fixed.feature_weights + step, fixed.click_weights), popularity, timed)
    np.testing.assert_allclose(blend.feature_weights, fixed.feature_weights + kept * step)


@given(st.integers(0, 1000))
def test_a_click_never_lowers_an_items_score(seed):
    found = random_candidates(np.random.default_rng(seed), clicks=1.0)
    before = Blend.fixed().score(found)
    found.clicks[3] += 1
    assert Blend.fixed().score(found)[3] > before[3]


def test_with_too_few_test_searches_the_blend_is_fixed_and_the_verdict_says_so(simulated_copy):
    run_stages(simulated_copy, "evaluate", evaluate={"min_searches": 251})
    entry = json.loads((simulated_copy.releases / "live.json").read_text())["releases"][0]
    assert "250 test searches are under 251, so it has the fixed blend" in entry["verdict"]
    published = Blend.load(simulated_copy.releases / entry["id"] / "blend.json")
    assert np.array_equal(published.feature_weights, Blend.fixed().feature_weights)


def test_a_log_that_never_repeats_a_click_turns_the_memory_down_and_is_published(simulated_copy):
    folder = simulated_copy.root / "data/raw/clicks"
    rows = duckdb.read_csv(f"{folder}/*.csv").filter("clicked = 1")
    once = rows.aggregate("min(timestamp), query, item_id").fetchall()
    shutil.rmtree(folder)
    write_table(folder / "log.csv", once, "timestamp,query,item_id")
    blend = Searcher.open(run_stages(simulated_copy, **QUICK).root)._ranker.blend
    assert (blend.click_weights < 0.01).all()
