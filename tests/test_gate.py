"""The gate's checks, on the second night of a simulated shop."""

import shutil
from dataclasses import replace
from types import SimpleNamespace
from urllib.parse import quote

import numpy as np
import pyarrow.parquet as pq
import pytest
from shops import QUICK, run_stages, write_table

from clicktower import Searcher, release
from clicktower.errors import GateRefusedError, InputError
from clicktower.memory import ClickMemory
from clicktower.registry import Registry, State
from clicktower.settings import Publish, Settings
from clicktower.tasks.editions import Edition
from clicktower.tasks.gate import Gate, check_age
from clicktower.tasks.gate.comparing import Trial, paired_test
from clicktower.tasks.gate.trec import read_run
from clicktower.tasks.gate.unseen import find_unseen
from clicktower.tasks.releasing.provenance import describe_log
from clicktower.tasks.simulate import simulate
from clicktower.tasks.verdict import FORCE_VARIABLE, Outcome, Status, Verdict
from clicktower.text import query_key
from clicktower.workspace import Workspace

SMALL = QUICK | {"match": {"epochs": 0}}


@pytest.fixture(scope="module")
def second_night(tmp_path_factory):
    """The first night is live, and a candidate with one more day awaits the gate."""
    shop = Workspace(tmp_path_factory.mktemp("nights"))
    simulate(shop.root / "data/raw", items=200, searches=1700)
    newest = max((shop.root / "data/raw/clicks").iterdir())
    newest.rename(shop.root / "tomorrow.csv")
    run_stages(shop, **SMALL)
    (shop.root / "tomorrow.csv").rename(newest)
    return run_stages(shop, last="bundle", **SMALL)


@pytest.fixture
def shop(second_night, tmp_path):
    return Workspace(shutil.copytree(second_night.root, tmp_path / "shop"))


def publish(shop, **settings):
    run_stages(shop, "publish", publish=settings)
    return Verdict.load(shop.verdict)


def failed(shop, **settings):
    before = Registry(shop.releases).live()
    with pytest.raises(GateRefusedError, match=f"{before} stays live"):
        publish(shop, **settings)
    verdict = Verdict.load(shop.verdict)
    assert (verdict.outcome, verdict.live_after) == (Outcome.REFUSED, before)
    return {check.name: check.detail for check in verdict.checks if check.status == Status.FAILED}


def reseal(shop, name, change):
    """Change one array of the candidate, as a fault in its making would."""
    path = shop.stage("bundle") / name
    np.save(path, change(np.load(path)))
    release.seal(shop.stage("bundle"))


def test_an_ordinary_night_passes_every_check_and_a_rerun_has_no_new_search(shop):
    verdict = publish(shop)
    assert (verdict.outcome, verdict.live_after) == (Outcome.PUBLISHED, verdict.candidate)
    assert {check.status for check in verdict.checks} == {Status.PASSED}
    assert 30 < verdict.metrics["live"].searches < verdict.metrics["bm25"].searches
    assert verdict.changes_against == "live"
    best, worst = verdict.won[0], verdict.lost[0]
    assert best.candidate_ndcg > best.baseline_ndcg
    assert worst.candidate_ndcg < worst.baseline_ndcg
    assert best.candidate_titles != best.baseline_titles
    assert best.query not in (shop.releases / "live.json").read_text()
    assert publish(shop).outcome == Outcome.ALREADY_LIVE

    reseal(shop, "memory/clicks.npy", lambda clicks: 1.01 * clicks)
    verdict = publish(shop)
    [live] = [check for check in verdict.checks if check.name == "live"]
    assert (live.status, verdict.changes_against) == (Status.SKIPPED, "bm25")
    assert "no test search is new" in live.detail


def test_the_searches_compared_are_in_neither_click_memory(shop, tmp_path):
    state = Registry(shop.releases).read()
    gate, live = Gate(shop, Settings(), state), shop.releases / state.live
    reaches = state.entry(state.live)["data"]["reaches"]
    unseen = find_unseen(shop, Settings(), gate.test, live, live, reaches, tmp_path)
    ours, theirs = unseen.memory, ClickMemory.load(live / release.MEMORY)
    pairs = [set(zip(side.keys.tolist(), side.items.tolist(), strict=True)) for side in (ours, theirs)]
    assert pairs[0] == pairs[1]
    log = pq.read_table(shop.stage("validate") / "clicks.parquet").to_pandas()
    today = log[log.clicked & (log.timestamp > state.entry(state.live)["data"]["newest"])]
    assert set(map(query_key, unseen.trial.texts)) <= set(map(query_key, today["query"]))


def test_a_loss_to_the_live_release_is_refused_and_force_overrides_it_on_the_record(shop, monkeypatch):
    monkeypatch.setattr(
        "clicktower.tasks.gate.Searcher",
        lambda folder: Upended(folder) if folder.name == "scored" else Searcher(folder),
    )
    assert list(failed(shop)) == ["live"]
    monkeypatch.setenv(FORCE_VARIABLE, "1")
    assert publish(shop).outcome == Outcome.FORCED
    entry = Registry(shop.releases).releases()[0]
    assert entry["live"] and entry["forced"]
    assert "forced, although it is worse than the live release" in entry["verdict"]


@pytest.mark.parametrize(("losing", "status"), [(12, Status.PASSED), (100, Status.FAILED)])
def test_a_swap_on_one_query_is_noise_unless_that_query_is_much_of_the_traffic(losing, status):
    judged = [[{0: 1}] * losing, *[[{0: 1}]] * 200]
    trial = Trial([], [], judged, SimpleNamespace(groups=np.arange(2)), None)
    found = trial.compare([[1, 0], *[[0]] * 200], [[0]] * 201)
    assert found.gain == pytest.approx((1 / np.log2(3) - 1) * losing / (200 + losing), abs=1e-5)
    assert paired_test("live", found, "it", "searches", 0.95, tolerance=0.01).status == status


class Upended(Searcher):
    def search_many(self, *arguments, **options):
        return (page[::-1] for page in super().search_many(*arguments, **options))


def test_final_towers_that_are_broken_but_finite_are_refused(shop):
    table = Edition.FINAL.towers(shop) / "table" / "rows.npy"
    np.save(table, np.random.default_rng(0).permutation(np.load(table)))
    run_stages(shop, "bundle", "bundle")
    assert list(failed(shop)) == ["final edition"]


def test_an_index_of_other_vectors_is_refused(shop):
    vectors = Edition.FINAL.vectors(shop)
    np.save(vectors, np.load(vectors)[::-1])
    assert list(failed(shop)) == ["index"]


def test_postings_that_name_the_wrong_items_are_refused(shop):
    reseal(shop, "wording/lexical/items.npy", lambda items: np.zeros_like(items))
    assert "by their titles" in failed(shop)["catalog"]


def test_bad_cases_that_do_not_hold_are_refused(shop):
    shutil.rmtree(shop.stage("bundle") / release.CORRECTIONS)
    release.seal(shop.stage("bundle"))
    assert "do not hold" in failed(shop)["bad cases"]


def test_older_data_and_a_shrunken_catalog_are_refused(shop):
    first = Registry(shop.releases).read().releases[0]["data"]
    publish(shop)
    registry = Registry(shop.releases)
    state = registry.read()
    assert check_age(first, state).status == Status.FAILED
    state.releases[0]["items"] = 400
    registry.write(state)
    path = shop.stage("validate") / "clicks.parquet"
    log = pq.read_table(path)
    path.unlink()
    pq.write_table(log[:-200], path)
    reseal(shop, "memory/clicks.npy", lambda clicks: 1.01 * clicks)
    assert list(failed(shop)) == ["newer data", "catalog size"]


def test_a_stray_time_in_the_live_log_does_not_make_later_logs_old(shop):
    ours, path = describe_log(shop), shop.stage("validate") / "clicks.parquet"
    log = pq.read_table(path).to_pandas()
    log.loc[log.index[log.clicked][-1], "timestamp"] += np.timedelta64(5, "D")
    log.to_parquet(path)
    state = State("a", releases=[{"id": "a", "model": "a", "data": describe_log(shop)}])
    assert state.releases[0]["data"]["newest"] > ours["newest"]
    assert check_age(ours, state).status == Status.PASSED


def test_without_times_an_earlier_and_smaller_log_is_older():
    def data(name, clicks):
        return {"clicks": clicks, "newest": None, "reaches": None, "files": {"clicks.parquet": name}}

    entries = [{"id": name, "model": name, "data": data(name, size)} for name, size in (("b", 20), ("a", 10))]
    assert check_age(data("a", 10), State("b", releases=entries)).status == Status.FAILED
    assert check_age(data("c", 10), State("b", releases=entries)).status == Status.SKIPPED


def test_an_engine_that_knows_the_answers_beats_the_candidate(shop):
    test = Gate(shop, Settings(), State()).test
    lines = [
        f"{quote(text)} Q0 {item_id} 1 1 shop\n"
        for text, judged in zip(test.texts, test.judged, strict=True)
        for item_id in test.catalog.cells(np.array([group for gains in judged for group in gains]), 0)
    ]
    (shop.root / "run.txt").write_text("".join(lines))
    assert list(failed(shop, baseline_run="run.txt")) == ["trec"]
    assert Verdict.load(shop.verdict).metrics["trec"].searches == test.searches


def test_a_run_is_ordered_by_score_and_a_bad_line_is_named(tmp_path):
    settings = Publish(baseline_run="run.txt", baseline_queries="queries.csv")
    write_table(tmp_path / "queries.csv", [("q 1", "台灯"), ("2", "sofa")], "query_id,query")
    (tmp_path / "run.txt").write_text("q%201\tQ0\t007 1 0.5 x\r\n\r\nq%201 Q0 a%20b 2 7 x", "utf-16")
    assert read_run(tmp_path, settings) == {query_key("台灯"): ["a b", "007"], query_key("sofa"): []}
    (tmp_path / "run.txt").write_text("3 Q0 007 1 1 x\n")
    with pytest.raises(InputError, match="query_id '3'"):
        read_run(tmp_path, settings)
    (tmp_path / "run.txt").write_text("2 Q0 007 1 1 x\n2 Q0 008 2\n")
    with pytest.raises(InputError, match=r"run\.txt line 2"):
        read_run(tmp_path, replace(settings, baseline_queries=None))
