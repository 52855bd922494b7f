"""The arithmetic of the evidence page, and the converters of public downloads, on made-up rows."""

import itertools
import json
import math
import sys
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

from clicktower.tasks import metrics as product_metrics

sys.path.append(str(Path(__file__).parents[1]))  # benchmarks/ is not installed

from benchmarks import sources
from benchmarks.evidence import metrics, results, sets, tables
from benchmarks.evidence.judgements import MODEL_NUMBER, Judgements
from benchmarks.evidence.scores import Scores
from benchmarks.evidence.sets import DataSet, Search, ranks_of, read_rows, read_set

# Their hashes, modulo 10, are 8, 9 and less than 8.
TEST, UNUSED, TRAIN = "lamp", "tape", "mug"


def judge(searches, items=50, clicks=()):
    clicks = [{"query": query, "item_id": item} for query, item in clicks or [("other", "z")]]
    return Judgements.of(DataSet([{}] * items, clicks, [], searches))


def test_metrics_from_ranks_agree_with_those_from_rankings():
    rng = np.random.default_rng(0)
    searches = [
        Search(str(n), {str(item): int(rng.integers(1, 3)) for item in rng.choice(150, 1 + n, replace=False)})
        for n in range(30)
    ]
    rankings = [[str(item) for item in rng.permutation(150)[:120]] for _ in searches]
    judged, ranks = judge(searches), ranks_of(searches, rankings)
    for ours, theirs in ((metrics.ndcg, product_metrics.ndcg), (metrics.recall, product_metrics.recall)):
        expected = [theirs(ranking, search.gains) for search, ranking in zip(searches, rankings, strict=True)]
        assert ours(judged, ranks, judged.answers) == pytest.approx(expected)


def test_a_slice_scores_only_its_own_answers():
    judged = judge([Search("a", {"x": 2, "y": 1}), Search("b", {"x": 1})])
    values = metrics.ndcg(judged, np.array([1, 3, 1]), np.array([False, True, False]))
    assert values == pytest.approx([0.5, math.nan], nan_ok=True)


def test_top_among_1024_is_the_chance_of_drawing_few_better_items():
    searches, ranks = [Search(query, {"x": 1}) for query in "abcd"], np.array([1, 2, 11, 0], np.uint16)
    large, small = judge(searches, items=2047), judge(searches, items=437)
    all_ten_drawn = math.prod((1023 - n) / (2046 - n) for n in range(10))
    assert metrics.sampled_top(large, ranks, large.answers, 1)[[0, 1, 3]] == pytest.approx([1, 0.5, 0])
    assert metrics.sampled_top(large, ranks, large.answers, 10) == pytest.approx([1, 1, 1 - all_ten_drawn, 0])
    assert metrics.sampled_top(small, ranks, small.answers, 10) == pytest.approx([1, 1, 0, 0])


def test_auc_counts_pairs_in_order_and_absent_items_as_ties():
    judged = judge([Search("a", {"x": 1}), Search("b", {"p": 1, "q": 1, "m": 0, "n": 0}, labelled=True)])
    assert metrics.auc(judged, np.array([1, 2, 0, 5, 0])) == pytest.approx([math.nan, 2.5 / 4], nan_ok=True)
    assert judged.answers.tolist() == [True, False, False, False, False]


def test_interval_matches_the_standard_error_and_repeats_do_not_narrow_it():
    values, queries = np.random.default_rng(0).normal(size=400), np.arange(400)
    once = metrics.estimate(values, queries)
    assert once.high - once.low == pytest.approx(2 * 1.96 * values.std() / 20, rel=0.1)
    assert metrics.estimate(values.repeat(9), queries.repeat(9)) == pytest.approx(once)
    assert metrics.estimate(np.array([1.0, 1, 1, 0]), np.array([0, 0, 0, 1])).mean == 0.75


def test_slices_follow_the_training_clicks():
    clicks = [("Mug", "x")] * 3 + [("cup", "x"), ("jug", "x")]
    judged = judge(
        [Search("mug ", {"x": 1}), Search("cup", {"y": 1}), Search("pot", {"x": 1})], clicks=clicks
    )
    assert judged.head.tolist() == [True, False, False]
    assert judged.unseen.tolist() == [False, False, True]
    assert judged.unclicked.tolist() == [False, True, False]
    queries = ("显卡rtx3090", "sc-141 paint", "x100", "12v pump", "2x4", "2 x4", "fifa 2012")
    assert [query for query in queries if MODEL_NUMBER.search(query)] == list(queries[:3])


def test_differences_are_paired_and_unmeasured_figures_are_missing(tmp_path):
    judged = judge([Search(str(n), {"x": 1, "y": 1}) for n in range(20)])
    first = np.arange(20) % 2
    run = {
        "checksum": judged.checksum,
        "bm25": np.column_stack([first, np.zeros(20, int)]).ravel(),
        "dense": np.column_stack([first, np.full(20, 50)]).ravel(),
    }
    results.save(tmp_path / "taobao/judgements.npz", asdict(judged))
    results.save(tmp_path / "taobao/default.npz", run)
    scores = Scores(tmp_path, "taobao")
    assert scores.gain(tables.DENSE, tables.BM25, "Recall@100") == pytest.approx((0.5, 0.5, 0.5))
    assert "| DSSM" + " | missing" * 5 + " |" in tables.quality(scores)

    results.save(tmp_path / "taobao/dssm.npz", run | {"checksum": judged.checksum + 1})
    with pytest.raises(SystemExit, match="taobao/dssm was scored on other judgements"):
        Scores(tmp_path, "taobao")


def test_text_cannot_be_kept(tmp_path):
    with pytest.raises(ValueError, match="queries"):
        results.save(tmp_path / "run.npz", {"queries": ["mug"]})


def convert(source, folder, files, encoding="utf-8"):
    for name, lines in files.items():
        (folder / name).write_text("".join(f"{line}\n" for line in lines), encoding=encoding)
    source(folder, folder / "set")
    return folder / "set"


def cells(path):
    return [tuple(row.values()) for row in read_rows(path)]


def test_homedepot_is_split_and_graded_and_labelled_queries_leave_training(tmp_path, monkeypatch):
    ratings = [
        (TRAIN, 2.33),
        (TRAIN, 2),
        (TRAIN, 1.67),
        (TEST, 3),
        (TEST.upper(), 2.67),
        (TEST, 1),
        (UNUSED, 3),
    ]
    rows = [f'{n},{n},"Tür, {n}","{query}",{rating}' for n, (query, rating) in enumerate(ratings)]
    header = '"id","product_uid","product_title","search_term","relevance"'
    folder = convert(sources.homedepot, tmp_path, {"train.csv": [header, *rows]}, "latin-1")
    assert cells(folder / "catalog.csv") == [(str(n), f"Tür, {n}") for n in range(7)]
    assert cells(folder / "clicks.csv") == [(TRAIN, "0")]
    assert cells(folder / "labels.csv") == [(TRAIN, "2", "0")]

    data = read_set(folder)
    assert data.searches == [Search(TEST, {"3": 2, "4": 1}), Search(TRAIN, {"0": 1, "2": 0}, labelled=True)]
    assert data.clicks == data.labels == []
    monkeypatch.setattr(sets, "LABELLED_QUERIES", 0)
    assert len(read_set(folder).clicks) == 1


def test_bestbuy_is_split_by_the_time_of_the_click(tmp_path):
    clicks = [
        ("1", "22 00:00:00"),
        ("9", "21 23:59:59.9"),
        ("1", "02 08:00:00"),
        ("9", "23 08:00:00"),
        ("1", "27 00:00:00"),
    ]
    rows = [
        f'abc{n},{sku},games,"kart {n} ","2011-10-{time}",2011-10-01' for n, (sku, time) in enumerate(clicks)
    ]
    files = {
        "train.csv": ["user,sku,category,query,click_time,query_time", *rows],
        "small_product_data.xml": [
            "<products><product><sku>1</sku><name>Kart - Xbox 360</name></product></products>"
        ],
    }
    folder = convert(sources.bestbuy, tmp_path, files)
    assert cells(folder / "catalog.csv") == [("1", "Kart")]
    assert [row[1:] for row in cells(folder / "clicks.csv")] == [("u0", "kart 2", "1"), ("u1", "kart 1", "9")]
    assert read_set(folder).searches == [Search("kart 0", {"1": 1})]


PAIRS = {"corpus.tsv": ['7\t"杯子', "8\t茶壶", "9\t水壶"], "train.query.txt": [f"1\t{TRAIN}", f"2\t{TEST}"]}


def test_taobao_keeps_only_the_titles_of_its_pairs(tmp_path):
    data = read_set(convert(sources.taobao, tmp_path, PAIRS | {"qrels.train.tsv": ["1\t7", "2\t8"]}))
    ids = {row["title"]: row["item_id"] for row in data.catalog}
    assert ids.keys() == {'"杯子', "茶壶"}
    assert data.clicks == [{"query": TRAIN, "item_id": ids['"杯子']}]
    assert data.searches == [Search(TEST, {ids["茶壶"]: 1})]


def test_multi_cpr_keeps_the_whole_corpus(tmp_path):
    folder = convert(sources.multi_cpr, tmp_path, PAIRS | {"qrels.train.tsv": ["1\t0\t7\t1", "2\t0\t9\t1"]})
    assert cells(folder / "catalog.csv") == [("7", '"杯子'), ("8", "茶壶"), ("9", "水壶")]
    assert cells(folder / "clicks.csv") == [(TRAIN, "7"), (TEST, "9")]


def test_kuaisearch_sessions_become_shown_items_and_judgements_join_by_title(tmp_path):
    levels = {f"category_level{n}_name": name for n, name in enumerate(("家居", "杯具", "UNKNOWN"), 1)}
    session = {"user_id": 3, "session_id": 4, "query": "杯", "impressed_item_ids": [2, 1]}
    session |= {"clicked_item_ids": [1], "purchased_item_ids": []}
    rows = {
        "items": [{"item_id": 1, "item_title": "杯子", "brand_name": "无品牌"} | levels],
        "recall": [session | {"split": split} for split in ("train", "test")],
        "relevance": [
            {"query": f"q{score}", "item_title": title, "score": score}
            for title, score in itertools.product(("杯子", "别的"), (1, 3))
        ],
        "users": [
            {"user_id": 3, "gender": "F", "age_bucket": "24-30", "fre_province": "吉林", "fre_city": "x"}
        ],
    }
    folder = convert(
        sources.kuaisearch, tmp_path, {f"{name}.jsonl": map(json.dumps, rows[name]) for name in rows}
    )
    assert cells(folder / "catalog.csv") == [("1", "杯子", "", "杯具")]
    assert cells(folder / "clicks.csv") == [("3", "4", "杯", "2", "1", "0"), ("3", "4", "杯", "1", "2", "1")]
    assert cells(folder / "labels.csv") == [("q1", "1", "0"), ("q3", "1", "2")]
    assert cells(folder / "users.csv") == [("3", "F", "24-30", "吉林")]
