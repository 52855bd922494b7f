"""What a published release finds, under default settings."""

import csv
import itertools
import json
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st
from shops import QUICK, ids, run_stages, write_shop

from clicktower import Searcher
from clicktower.errors import InputError

MODES = ("hybrid", "dense", "bm25")
NAMED = {
    "rtx3080": "显卡 RTX3080 游戏",
    "rtx3090": "显卡 RTX3090 游戏",
    "rtx4090": "显卡 RTX4090 游戏",
    "skii": "SK-II 神仙水 精华",
    "5w30": "机油 5W-30 全合成",
    "5w40": "机油 5W-40 全合成",
    "case": "苹果手机壳 透明",
    "shoes": "跑步鞋 透气",
    "cafe": "Café table oak",
    "15m": "数据线 15米",
    "1.5m": "数据线 1.5米",
    "hit": "纸巾 家用 整箱",
}
COLOURS = ["红色", "蓝色", "黑色", "白色", "新款", "特价"]
SYNONYMS = [("连衣裙", "长裙"), ("番茄", "西红柿")]
OTHERS = ["水杯", "台灯", "雨伞", "背包", "毛巾", "耳机", "键盘", "枕头"]


def catalog_rows():
    rows = [(item, title, "Acme", "") for item, title in NAMED.items()]
    for (shift, word), n in itertools.product(enumerate([*sum(SYNONYMS, ()), *OTHERS]), range(6)):
        rows.append((f"{word}{n}", f"{COLOURS[(n + shift) % 6]} {word}", "Acme", ""))
    rows += [(f"jacket{size}", f"羽绒夹克 {size}码", "Acme", "jacket") for size in range(150)]
    return [*rows, ("new", "手冲咖啡壶 不锈钢", "Neverseen", "")]


def click_rows():
    """Only items 0 to 3 of each word are ever clicked."""
    rows = [(word, f"{word}{n}") for word in OTHERS for n in range(4)]
    rows += [(query, f"{word}{n}") for pair in SYNONYMS for query in pair for word in pair for n in range(4)]
    rows = [*rows, ("sk2", "skii")] * 3
    return rows + [("纸巾", "hit")] * len(rows)


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    root = tmp_path_factory.mktemp("cases")
    run_stages(write_shop(root, catalog_rows(), click_rows(), catalog_header="item_id,title,brand,group_id"))
    return Searcher.open(root)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("query", "item"),
    [
        ("显卡rtx3090", "rtx3090"),
        ("RTX 3090", "rtx3090"),
        ("ＲＴＸ３０９０", "rtx3090"),
        ("skii", "skii"),
        ("5w30", "5w30"),
        ("蘋果手機殼", "case"),
        ("鞋", "shoes"),
        ("cafe", "cafe"),
        ("1.5米", "1.5m"),
        ("咖啡壶", "new"),
        ("neverseen", "new"),
    ],
)
def test_the_query_finds_its_item_first(shop, query, item, mode):
    assert shop.search(query, mode=mode)[0].item_id == item


@pytest.mark.parametrize("mode", ["hybrid", "dense"])
def test_clicks_teach_sk2(shop, mode):
    assert shop.search("sk2", mode=mode)[0].item_id == "skii"


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("query", ["", "   ", "?!。", "\n\x00", "\udc80"])
def test_a_query_with_nothing_to_search_for_finds_nothing(shop, query, mode):
    assert shop.search(query, mode=mode) == []


@pytest.mark.parametrize(("query", "other"), [*SYNONYMS, *(pair[::-1] for pair in SYNONYMS)])
def test_a_synonym_finds_unclicked_items_with_only_the_other_word(shop, query, other):
    expected = {f"{word}{n}" for word in (query, other) for n in range(6)}
    assert set(ids(shop.search(query, k=12))) == expected


def test_bm25_learns_nothing_from_clicks(shop):
    assert set(ids(shop.search("番茄", k=100, mode="bm25"))) == {f"番茄{n}" for n in range(6)}


@pytest.mark.parametrize("mode", MODES)
def test_an_item_with_half_of_all_clicks_leads_only_its_own_query(shop, mode):
    assert shop.search("纸巾", mode=mode)[0].item_id == "hit"
    for query in [*OTHERS, *COLOURS]:
        assert "hit" not in ids(shop.search(query, k=6, mode=mode))


@pytest.mark.parametrize("mode", MODES)
def test_sizes_of_one_product_are_one_result_and_the_page_still_fills(shop, mode):
    found = ids(shop.search("羽绒夹克 42码 红色", mode=mode))
    assert [item for item in found if item.startswith("jacket")] == ["jacket42"]
    assert len(found) == 10


def test_k_beyond_the_catalog_gives_each_product_once(shop):
    found = ids(shop.search("红色", k=1000, cutoff=False))
    assert len(found) == len(set(found)) == len(catalog_rows()) - 149


def test_an_unknown_user_searches_anonymously(shop):
    assert shop.search("水杯", user="stranger") == shop.search("水杯")


@pytest.mark.parametrize("arguments", [{"k": 0}, {"k": 1001}, {"mode": "magic"}])
def test_impossible_arguments_are_refused(shop, arguments):
    with pytest.raises(InputError, match=next(iter(arguments))):
        shop.search("水杯", **arguments)


@given(st.text("红色水杯 rtx3090.-", max_size=10) | st.text(max_size=10), st.sampled_from(MODES))
def test_results_are_distinct_and_best_first(shop, query, mode):
    results = shop.search(query, 20, mode)
    scores = [result.score for result in results]
    assert scores == sorted(scores, reverse=True)
    assert len(set(ids(results))) == len(results)


def test_many_queries_take_no_more_memory_than_a_block_of_them(shop):
    def peak(count):
        queries = [f"水杯 {n % 50}" for n in range(count)]
        tracemalloc.start()
        assert sum(1 for _ in shop.search_many(queries, 1, "bm25")) == count
        highest = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return highest

    assert peak(3000) < 1.5 * peak(600)


def test_no_source_returns_an_item_that_left_the_catalog(tmp_path):
    catalog, clicks = [(n, f"mug {n}") for n in range(30)], [("mug", 7)] * 3 + [("mug", n) for n in range(30)]
    run_stages(write_shop(tmp_path, catalog, clicks), **QUICK)
    assert Searcher.open(tmp_path).search("mug")[0].item_id == "7"
    run_stages(write_shop(tmp_path, catalog[:7] + catalog[8:], clicks), **QUICK)
    for mode in MODES:
        assert set(ids(Searcher.open(tmp_path).search("mug", 100, mode))) == set(map(str, range(30))) - {"7"}


@pytest.mark.parametrize("catalog", [[("a", "mug")], [("a", "mug"), ("b", "mug"), ("c", "!!!")]])
def test_the_smallest_shops_publish_without_any_click(catalog, tmp_path):
    run_stages(write_shop(tmp_path, catalog, []), **QUICK)
    assert Searcher.open(tmp_path).search("mugs")[0].item_id == "a"


@pytest.mark.parametrize("query", ["西红柿", "番茄", "couch", "连衣裙", "手机"])
def test_the_simulated_shops_first_page_is_right(simulated, query):
    workspace, truth = simulated
    assert len(set(ids(Searcher.open(workspace.root).search(query))) & truth.relevant(query)) >= 9


def test_the_release_knows_the_newest_day_and_its_scores_do_not(simulated_copy):
    with (simulated_copy.root / "data/raw/clicks/2026-03-15.csv").open("w", newline="") as file:
        rows = [("2026-03-15 09:00", f"fan{n}", f"late{n}", "网红爆款", "p7", 1, 1) for n in range(200)]
        csv.writer(file).writerows(
            [["timestamp", "user_id", "search_id", "query", "item_id", "position", "clicked"], *rows]
        )
    run_stages(simulated_copy)
    for mode in ("hybrid", "dense"):
        assert Searcher.open(simulated_copy.root).search("网红爆款", mode=mode)[0].item_id == "p7"
    # Those 200 searches are most of the test, and nothing before them hints at their answer.
    assert json.loads(simulated_copy.metrics.read_text())["hybrid"]["mrr@10"] < 0.25
