from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from shops import QUICK, contents, run_stages, write_shop

from clicktower.catalog import Catalog
from clicktower.tasks.chinese import make_tokenizer
from clicktower.tasks.editions import Edition
from clicktower.tasks.prepare import titles
from clicktower.tasks.tables import Clicks, Searches, Supervision, Texts, Vocabulary
from clicktower.token_table import QueryTable

TIMED = "timestamp,user_id,query,item_id"
CATALOG = [(f"i{n:02}", f"thing {n} of kind {'abcdefg'[n % 7]}") for n in range(40)]


def at(minutes):
    return datetime(2026, 1, 1) + timedelta(minutes=minutes)


def prepared(root, clicks, *labels, header="query,item_id", **sections):
    workspace = write_shop(root, CATALOG, clicks, labels, header=header)
    return run_stages(workspace, last="mine", **sections).stage("prepare")


def held_out_queries(folder, split):
    texts = pq.read_table(folder / "queries.parquet")["text"]
    return texts.take(Searches.load(folder / "searches" / split).queries).to_pylist()


def test_the_newest_searches_are_held_out(tmp_path):
    folder = prepared(tmp_path, [(at(n), n, f"q{n}", "i00") for n in range(3000)], header=TIMED)
    assert set(held_out_queries(folder, "test")) == {f"q{n}" for n in range(2750, 3000)}
    assert set(held_out_queries(folder, "validation")) == {f"q{n}" for n in range(2450, 2750)}
    counts = [len(Clicks.load(folder / "clicks" / split).items) for split in ("train", "validation", "test")]
    assert counts == [2450, 2750, 3000]


def test_without_times_a_query_is_held_out_with_its_other_spellings_and_its_labels(tmp_path):
    clicks = [
        (query, item) for n in range(1200) for query, item in ((f"mug {n}", "i01"), (f"ＭＵＧ{n}", "i02"))
    ]
    folder = prepared(tmp_path, clicks, *((f"Mug {n}", "i03", 0) for n in range(1200)))
    test, train = Searches.load(folder / "searches" / "test"), Clicks.load(folder / "clicks" / "train")
    assert np.diff(test.offsets).tolist() == [2] * 250
    assert not set(test.queries) & set(train.queries)
    assert set(Supervision.load(tmp_path / "data/mine/train").queries) == set(train.queries)
    assert len(Supervision.load(tmp_path / "data/mine/test").queries) == 1200


def test_a_client_that_repeats_a_click_counts_as_one_shopper(tmp_path):
    robot = [(at(n), "robot", "mug", "i00") for n in range(400)]  # more would be set aside before
    people = [(at(n), n, "mug", "i01") for n in range(3)]
    assert Clicks.load(
        prepared(tmp_path, robot + people, header=TIMED) / "clicks/test"
    ).shoppers.tolist() == [1, 3]


def test_a_user_id_that_all_guests_share_is_not_one_shopper(tmp_path):
    guests = [(at(n), "guest", f"mug {n % 60}", "i00") for n in range(180)]
    assert Clicks.load(prepared(tmp_path, guests, header=TIMED) / "clicks/test").shoppers.tolist() == [3] * 60


def test_a_group_id_on_unlike_items_is_no_group():
    names = [f"{word} {n}" for n in range(10) for word in ("mug", "lamp", "sofa")] + ["red dress"] * 30
    table = pa.table({"item_id": names, "title": names, "group_id": ["0"] * 30 + ["1"] * 30})
    assert titles.pack_catalog(table).groups.tolist() == [*range(30), *[30] * 30]


def test_a_click_halves_each_week_even_with_a_stray_time_in_the_future(tmp_path):
    today = [(at(14 * 1440), n, "mug", "i00") for n in range(200)]
    others = [(at(7 * 1440), 0, "mug", "i01"), (at(0), 0, "mug", "i02"), (at(20 * 1440), 0, "mug", "i03")]
    clicks = Clicks.load(prepared(tmp_path, today + others, header=TIMED) / "clicks/test")
    assert clicks.recent.tolist() == pytest.approx([200, 0.5, 0.25, 1])


def test_past_the_vocabulary_cap_rare_tokens_share_rows(tmp_path):
    folder = prepared(tmp_path, [], prepare={"max_vocabulary": 30})
    vocabulary = Vocabulary.load(folder / "vocabulary")
    assert len(vocabulary.keys) > len(vocabulary.idf) == 30
    assert np.bincount(vocabulary.rows)[:27].tolist() == [1] * 27
    assert Texts.load(folder / "item_bags").tokens.max() < 30


def test_tokens_are_the_same_in_one_block_and_in_many(monkeypatch):
    names = [f"红色连衣裙 model {n}" for n in range(50)]
    brands = [(None, "Acme", "七色")[n % 3] for n in range(50)]
    table = pa.table(
        {"item_id": names, "title": names, "group_id": pa.nulls(50, pa.string()), "brand": brands}
    )
    whole = titles.tokenize_catalog(table, make_tokenizer())
    monkeypatch.setattr(titles, "BLOCK", 7)
    split = titles.tokenize_catalog(table, make_tokenizer())
    for name in ("offsets", "tokens", "positions", "keys"):
        assert np.array_equal(getattr(whole, name), getattr(split, name))


def test_the_catalog_keeps_its_cells_and_groups(tmp_path):
    table = pa.table(
        {
            "item_id": ["007", "b", "c", "d"],
            "title": ["裙", '27"', "x", "y"],
            "group_id": [None, "g", None, "g"],
        }
    )
    titles.pack_catalog(table).save(tmp_path)
    catalog = Catalog.load(tmp_path)
    assert [catalog.cells(np.array([1, 0]), column) for column in range(3)] == [
        ["b", "007"],
        ['27"', "裙"],
        ["g", ""],
    ]
    assert catalog.groups.tolist() == [0, 1, 2, 1]


def test_test_searches_touch_nothing_that_scores_them(tmp_path):
    def build(name, shift, word):
        rows = []
        for n in range(1000):
            query, item = (f"{word} {n % 9}", n + shift) if n >= 750 else (f"kind {n % 9}", n)
            if n % 9 == 0:  # this query's first result is always skipped
                rows.append((at(n), n, query, f"i{20 + shift * (n >= 750)}", 1, 0))
            rows.append((at(n), n, query, f"i{item % 9:02}", 1 + (n % 9 == 0), 1))
        shop = write_shop(tmp_path / name, CATALOG, rows, header=f"{TIMED},position,clicked")
        return run_stages(shop, last="bundle", **QUICK)

    one, other = build("one", 0, "kind"), build("other", 4, "unheard")
    for part in ("mine/train", "index/vectors/scored", "index/memory", "match/wording/lexical"):
        assert contents(one.stage(part)) == contents(other.stage(part)) != {}, part
    for fitted in ("evaluate/blend.json", "evaluate/cutoff.json"):
        assert one.stage(fitted).read_text() == other.stage(fitted).read_text()
    tables = [QueryTable.load(Edition.SCORED.towers(shop) / "table") for shop in (one, other)]
    tokens = make_tokenizer()(["kind 3", "unheard"])
    assert np.array_equal(tables[0].pool(tokens), tables[1].pool(tokens))
    assert len(Supervision.load(one.stage("mine/train")).items) == 1
    assert one.metrics.read_text() != other.metrics.read_text()
    assert contents(Edition.FINAL.towers(one)) != contents(Edition.FINAL.towers(other))
