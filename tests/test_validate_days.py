"""Bad nights, on a simulated shop."""

import shutil

import numpy as np
import pandas as pd
import pytest
from inputs import Shop

from clicktower.errors import InputError
from clicktower.params import update_params, write_params
from clicktower.settings import Settings
from clicktower.tasks.simulate import simulate

DAYS = 20


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("simulated")
    simulate(folder, items=300, searches=120 * DAYS, days=DAYS)
    return folder


@pytest.fixture
def shop(files, tmp_path):
    shop = Shop(tmp_path)
    shutil.copytree(files / "clicks", tmp_path / "clicks", dirs_exist_ok=True)
    shutil.copy(files / "catalog.csv", tmp_path / "catalog")
    return shop


def path(shop, day):
    return shop.root / f"clicks/2026-03-{day:02}.csv"


def change(file, how):
    how(pd.read_csv(file, dtype=str)).to_csv(file, index=False)


def shuffled(rows):
    return rows.assign(item_id=np.random.default_rng(0).permutation(rows.item_id))


def listed(shop, kind):
    """The first words of each day's failures or warnings."""
    days = shop.report()["days"]
    return {
        int(day["day"][-2:]): [" ".join(text.split()[:2]) for text in day[kind]] for day in days if day[kind]
    }


def test_each_kind_of_bad_day_is_set_aside_and_the_others_stay(shop):
    faults = {
        1: (shuffled, "query fit"),
        4: (lambda rows: rows.assign(clicked="0"), "click rate"),
        6: (lambda rows: rows.assign(clicked="1"), "skip rate"),
        8: (lambda rows: rows.assign(query=rows["query"].where(rows.index % 2 == 0)), "empty queries"),
        10: (lambda rows: rows.assign(item_id="new-" + rows.item_id), "unknown items"),
        12: (lambda rows: rows.assign(position="1"), "position spread"),
        14: (lambda rows: rows.assign(position=rows.position + "0"), "top clicks"),
        16: (lambda rows: rows.assign(position="-1"), "unreadable rows"),
    }
    for day, (how, _) in faults.items():
        change(path(shop, day), how)
    failures = listed(shop.run(), "failures")
    assert {day: texts[0] for day, texts in failures.items()} == {
        day: text for day, (_, text) in faults.items()
    }
    assert {time.day for (time,) in shop.rows("clicks", "timestamp")} == set(range(1, DAYS + 1)) - set(faults)
    assert shop.set_aside() == {"failed day": sum(len(pd.read_csv(path(shop, day))) for day in faults)}


def test_ordinary_trade_loses_nothing_and_odd_volume_only_warns(shop):
    def sale(rows):
        deals = pd.concat([rows.assign(search_id=rows.search_id + f"-{n}", query="deals") for n in range(9)])
        return pd.concat([rows, deals])

    change(path(shop, 1), lambda rows: rows.tail(20))
    change(path(shop, 2), lambda rows: rows[rows.clicked == "1"].drop(columns="clicked"))
    change(path(shop, 9), sale)
    change(
        path(shop, 11),
        lambda rows: rows.assign(item_id=rows.item_id.where(rows.index % 2 == 0, "flash sale")),
    )
    for day in range(3, 8):
        change(
            path(shop, day), lambda rows: rows.assign(item_id=rows.item_id.str.replace("p1", "last season "))
        )
    path(shop, 13).unlink()
    change(path(shop, 18), lambda rows: rows.assign(query="viral", item_id="p7", position="1", clicked="1"))
    change(path(shop, 16), lambda rows: rows.drop(columns="position"))
    change(path(shop, DAYS), lambda rows: rows.head(30))
    assert list(shop.run().set_aside()) == ["unknown item"]
    warnings = listed(shop, "warnings")
    assert [warnings[day][0].split()[0] for day in (9, 14, 16, DAYS)] == ["volume", "no", "missing", "volume"]


def test_a_bad_newest_day_stops_the_run_even_with_a_fragment_after_it(shop):
    change(path(shop, DAYS - 1), shuffled)
    change(path(shop, DAYS), lambda rows: rows.head(8))
    message = shop.fails()
    assert "the newest day, 2026-03-19, failed: query fit " in message
    assert "add '2026-03-19' to validate.accept_days" in message


def test_a_long_fault_never_becomes_the_baseline_until_it_is_accepted(shop):
    for day in range(7, DAYS + 1):
        change(path(shop, day), shuffled)
    shop.fails()
    assert list(listed(shop, "failures")) == list(range(7, DAYS + 1))
    assert shop.run({"accept_days": ["2026-03-07"]}).set_aside() == {}


def test_a_shuffled_day_is_caught_where_titles_share_no_words_with_queries(shop):
    change(shop.root / "catalog/catalog.csv", lambda rows: rows[["item_id"]].assign(title="товар"))
    change(path(shop, 9), shuffled)
    assert listed(shop.run(), "failures") == {9: ["query fit"]}


def test_a_catalog_that_lost_half_its_items_stops_the_run_and_condemns_no_day(shop):
    change(shop.root / "catalog/catalog.csv", lambda rows: rows[::2])
    assert "The catalog seems to have lost items" in shop.fails()
    assert listed(shop, "failures") == {}


def expect(kind, severity="critical", **kwargs):
    return {"type": f"expect_column_{kind}", "kwargs": kwargs, "severity": severity}


def test_a_shops_own_expectations_fail_days_warn_and_stop(shop, caplog):
    change(path(shop, 5), lambda rows: rows.head(200))
    own = {
        "days": [expect("values_to_be_between", column="rows", min_value=500)],
        "clicks": [expect("max_to_be_between", "warning", column="position", max_value=5)],
    }
    assert list(listed(shop.run({"expectations": own}), "failures")) == [5]
    assert "clicks: expect_column_max_to_be_between(column='position', max_value=5): found 8" in caplog.text
    own = {"catalog": [expect("values_to_match_regex", column="item_id", regex="^p1$")]}
    assert "regex='^p1$'): not met by 299 rows" in shop.fails({"expectations": own})


@pytest.mark.parametrize(
    ("expectation", "message"),
    [
        (expect("to_be_nice"), "expect_column_to_be_nice not found"),
        (expect("values_to_be_unique", colum="title"), "colum extra fields not permitted"),
        (expect("values_to_be_unique", column="price"), "The columns are item_id, title"),
    ],
)
def test_a_faulty_expectation_is_named(empty, expectation, message):
    empty.write("catalog/c.csv", "item_id,title\nA,mug\n")
    assert message in empty.fails({"expectations": {"catalog": [expectation]}})


def test_accepted_days_must_be_quoted_for_dvc(tmp_path):
    write_params(params := tmp_path / "params.yaml", Settings())
    assert update_params(params, ["validate.accept_days=['2026-03-05']"]).validate.accept_days == (
        "2026-03-05",
    )
    with pytest.raises(InputError, match="dates in quotes"):
        update_params(params, ["validate.accept_days=[2026-03-05]"])
