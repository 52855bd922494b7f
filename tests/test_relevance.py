"""Exact items above near misses, and the cut-off."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from shops import ids, run_stages, write_shop

from clicktower import Searcher
from clicktower.blend import CLICKS, FEATURES, Blend, Candidates
from clicktower.cli.main import main
from clicktower.relevance import HIGHEST_CUTOFF, exact_first
from clicktower.tasks.evaluate.cutoff import calibrate_cutoff

# For each query: the exact item, which nobody clicks, and the near miss that everybody does.
RIVALS = {
    "显卡rtx3090": (("RTX3090 显卡 公版", "Volt"), ("RTX3080 显卡", "Volt")),
    "5w30 机油": (("机油 5W-30 半合成", "Slick"), ("机油 10W-30 5 升", "Slick")),
    "数据线 1.5米": (("数据线 快充 1.5米", "Volt"), ("数据线 15米", "Volt")),
    "northpeak tent": (("Dome tent for two", "NorthPeak"), ("Tent", "Campo")),
}


@pytest.fixture(scope="module")
def rivals(tmp_path_factory):
    catalog = [
        (f"{side}{query}", *row)
        for query, rows in RIVALS.items()
        for side, row in zip("+-", rows, strict=True)
    ]
    catalog += [(n, f"garden hose {n}", "Campo") for n in range(20)]
    clicks = [(query, f"-{query}") for query in RIVALS] * 30
    shop = write_shop(
        tmp_path_factory.mktemp("rivals"), catalog, clicks, catalog_header="item_id,title,brand"
    )
    return run_stages(shop, model={"width": 128}).root


@pytest.mark.parametrize("query", RIVALS)
def test_no_number_of_clicks_puts_a_near_miss_above_the_exact_item(rivals, query):
    assert ids(Searcher.open(rivals).search(query, k=2)) == [f"+{query}", f"-{query}"]


@given(st.lists(st.tuples(st.floats(1e-12, 1), st.sampled_from("enx")), min_size=1, max_size=12))
def test_raising_exact_items_keeps_the_total_and_the_order_of_the_rest(rows):
    scores, kinds = (np.array(column) for column in zip(*rows, strict=True))
    exact, near = kinds == "e", kinds == "n"
    raised = exact_first(scores, exact, near)
    assert raised[exact].min(initial=np.inf) > raised[near].max(initial=0)
    assert raised.sum() == pytest.approx(scores.sum())
    np.testing.assert_allclose(raised[~exact] * scores[~exact][:1], scores[~exact] * raised[~exact][:1])


@pytest.mark.parametrize("query", ["挖掘机", "钢琴", "lawn mower", "wheelbarrow", "手表"])
def test_what_the_shop_does_not_sell_finds_next_to_nothing(simulated, query):
    searcher = Searcher.open(simulated[0].root)
    assert len(searcher.search(query)) <= 2
    assert len(searcher.search(query, cutoff=False)) == 10


@pytest.mark.parametrize("query", ["番茄", "西红柿", "sofa", "couch"])
def test_the_cutoff_keeps_synonyms_that_were_never_shown(simulated, query):
    workspace, truth = simulated
    assert json.loads(workspace.metrics.read_text())["cutoff"] == HIGHEST_CUTOFF
    results = Searcher.open(workspace.root).search(query, k=200)
    synonyms = {r.item_id for r in results if query not in r.title.lower()} & truth.relevant(query)
    assert synonyms & truth.never_shown
    assert len(set(ids(results)) & truth.relevant(query)) >= 0.9 * len(
        set(ids(Searcher.open(workspace.root).search(query, k=200, cutoff=False))) & truth.relevant(query)
    )


def test_a_trec_run_is_cut_off_only_when_asked(rivals, monkeypatch, capsys):
    def lines(*options):
        assert main(["search", "hose", "--k", "100", *options]) == 0
        return len(capsys.readouterr().out.splitlines())

    monkeypatch.chdir(rivals)
    assert lines("--trec") == lines("--no-cutoff") == lines("--mode", "dense") == 28
    assert lines("--trec", "--cutoff") == lines() < 28


@pytest.mark.parametrize(
    ("cost", "expected"), [(0.0, 0.0), (0.005, 0.04), (0.015, 0.14), (0.5, HIGHEST_CUTOFF)]
)
def test_the_cutoff_is_the_highest_within_its_cost(cost, expected):
    def search(relevance):
        nothing = np.zeros(1, bool)
        features, clicks = np.zeros((1, len(FEATURES))), np.zeros((1, len(CLICKS)))
        return Candidates(np.arange(1), features, clicks, np.array([relevance]), nothing, nothing), [{0: 1}]

    ranker = SimpleNamespace(blend=Blend.fixed(), groups=np.arange(1), best_of_groups=lambda items, _: items)
    # Each of the hundred searches is worth 0.01.
    assert calibrate_cutoff(ranker, [search(r) for r in [0.05, 0.15, *[1.0] * 98]], cost) == expected
