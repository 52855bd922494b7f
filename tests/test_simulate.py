"""The simulated shop, judged from the files it writes."""

import tempfile
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from clicktower.errors import InputError
from clicktower.tasks.simulate import EXAMINATION, SHOWCASE, simulate
from clicktower.tasks.simulate.vocabulary import load_vocabulary


class Simulated:
    """A shop with its files read back."""

    def __init__(self, folder: Path, **sizes: int) -> None:
        self.folder, self.shop = folder, simulate(folder, **sizes)
        self.catalog = pd.read_csv(folder / "catalog.csv", index_col="item_id")
        self.users = pd.read_csv(folder / "users/users.csv", index_col="user_id")
        self.labels = pd.read_csv(folder / "labels/labels.csv")
        self.log = pd.concat(map(pd.read_csv, sorted(folder.glob("clicks/*.csv"))), ignore_index=True)

    def shown(self, query: str) -> pd.DataFrame:
        rows = self.log[self.log["query"] == query]
        return rows.join(self.catalog, on="item_id").join(self.users, on="user_id")

    def clicks(self, query: str) -> pd.DataFrame:
        return self.shown(query).query("clicked == 1")


@pytest.fixture(scope="module")
def default(tmp_path_factory):
    return Simulated(tmp_path_factory.mktemp("default"))


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    return Simulated(tmp_path_factory.mktemp("busy"), searches=25_000, users=1000, days=1)


def contents(folder: Path) -> dict[Path, bytes]:
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.csv")}


def test_same_seed_gives_same_bytes(default, tmp_path):
    simulate(tmp_path)
    assert contents(tmp_path) == contents(default.folder)
    simulate(tmp_path, seed=1)
    assert all(data != contents(default.folder)[path] for path, data in contents(tmp_path).items())


def test_sample_data_is_the_default_shop(default):
    assert contents(Path(__file__).parents[1] / "data/raw") == contents(default.folder)


def test_one_more_day_changes_no_earlier_file(tmp_path):
    simulate(tmp_path, items=60, searches=40, days=2)
    before = contents(tmp_path)
    simulate(tmp_path, items=60, searches=60, days=3)
    assert before.items() < contents(tmp_path).items()


def test_days_of_another_log_are_not_mixed_in(tmp_path):
    simulate(tmp_path, items=30, searches=10, days=3)
    with pytest.raises(InputError, match="2026-03-03"):
        simulate(tmp_path, items=30, searches=10, days=2)


def test_relevant_items_are_clicked_less_further_down(busy):
    rows = pd.concat(
        busy.shown(query).loc[lambda rows, query=query: rows.item_id.isin(busy.shop.relevant(query))]
        for query in ("西红柿", "couch", "连衣裙", "手机", "土豆", "torch")
    )
    rates = rows.groupby("position").clicked.mean()
    assert list(rates / rates[1]) == pytest.approx(EXAMINATION, abs=0.1)
    assert rates[1] > 3 * rates[8]


def test_phone_cases_are_shown_high_for_phones_and_skipped(busy):
    top = busy.shown("手机").query("position <= 3")
    case = top.title.str.contains("手机壳")
    assert case.equals(top.item_id.isin(busy.shop.lures("手机")))
    assert case.mean() > 0.3
    assert top[case].clicked.mean() < top[~case].clicked.mean() / 10


def test_brand_and_price_tastes_follow_profiles(busy):
    clicks = busy.clicks("西红柿")
    brand = (clicks.brand == "山野集").groupby(clicks.gender).mean()
    dear = clicks.title.str.contains("高端").groupby(clicks.purchase_power).mean()
    assert brand["female"] > 1.2 * brand["male"]
    assert dear["high"] > 1.2 * dear["low"]


def test_richer_shoppers_mean_the_phone(default):
    phones, fruit = default.shop.senses("苹果")
    assert set(default.catalog.brand[list(phones)]) == {"苹果"}
    assert set(default.catalog.category[list(fruit)]) == {"新鲜水果"}
    clicks = default.clicks("苹果")
    share = clicks.item_id.isin(phones).groupby(clicks.purchase_power).mean()
    assert share["high"] > 0.6 > 0.4 > share["low"]


@pytest.mark.parametrize(("word", "synonym"), [("西红柿", "番茄"), ("couch", "sofa"), ("连衣裙", "长裙")])
def test_clicks_link_synonyms_that_no_title_links(default, word, synonym):
    assert default.shop.relevant(word) == default.shop.relevant(synonym)
    titles = default.catalog.title[list(default.shop.relevant(word))].str.lower()
    assert (titles.str.contains(word) != titles.str.contains(synonym)).all()
    assert default.clicks(word).title.str.contains(synonym, case=False).sum() >= 10


def test_near_misses_are_shown_but_not_relevant(default):
    exact = default.catalog.index[default.catalog.title.str.contains("RTX3090")]
    assert default.shop.relevant("显卡rtx3090") == set(exact)
    assert default.shown("显卡rtx3090").title.str.contains("RTX3080|RTX4090").any()


def test_default_shop_has_a_head_a_tail_and_unseen_items(default):
    searches = default.log.drop_duplicates("search_id")["query"].value_counts()
    assert all(len(default.clicks(query)) >= 40 for query in SHOWCASE)
    assert (searches <= 2).mean() > 0.5
    assert 100 < len(default.shop.never_shown) < 500
    assert default.catalog.group_id.value_counts().min() >= 2
    assert len(default.labels.groupby(["label", "source"])) == 4


def test_no_two_kinds_share_a_model_series():
    kinds = load_vocabulary().kinds
    assert len({kind.series for kind in kinds}) == len(kinds)


def test_titles_stay_distinct_in_a_large_catalog(tmp_path):
    assert Simulated(tmp_path, items=30_000, searches=0, days=1).catalog.title.is_unique


def test_thirty_items_answer_the_showcase(tmp_path):
    shop = simulate(tmp_path, items=30, searches=0)
    assert all(shop.relevant(query) for query in SHOWCASE)
    with pytest.raises(InputError, match="piano"):
        shop.relevant("piano")


@pytest.mark.parametrize("size", [{"items": 0}, {"searches": -1}, {"users": 0}, {"days": 0}, {"items": 1.5}])
def test_impossible_sizes_are_refused_before_writing(tmp_path, size):
    with pytest.raises(InputError, match=next(iter(size))):
        simulate(tmp_path, **size)
    assert not any(tmp_path.iterdir())


@settings(derandomize=True, max_examples=20, deadline=None, database=None)
@given(st.integers(1, 300), st.integers(0, 60), st.integers(1, 20), st.integers(1, 3), st.integers(0, 99))
@example(1, 5, 1, 1, 0)
@example(30, 0, 1, 2, 0)
def test_files_agree_with_each_other_and_the_truth(items, searches, users, days, seed):
    with tempfile.TemporaryDirectory() as folder:
        made = Simulated(Path(folder), items=items, searches=searches, users=users, days=days, seed=seed)
    log, shop = made.log, made.shop
    assert (len(made.catalog), log.search_id.nunique(), len(made.users)) == (items, searches, users)
    assert set(log.item_id) == set(made.catalog.index) - shop.never_shown
    assert set(log.user_id) <= set(made.users.index)
    assert log.timestamp.is_monotonic_increasing
    assert list(log.position) == list(log.groupby("search_id").cumcount() + 1)
    assert not log.duplicated(["search_id", "item_id"]).any()
    assert sorted(shop.queries) == sorted(set(log["query"]))
    assert all(shop.relevant(query) for query in shop.queries)
    for query, item_id, label, _ in made.labels.itertuples(index=False):
        assert (item_id in shop.relevant(query)) == label
