"""What a click counts for: carts and purchases, sale days and positions."""

from datetime import datetime, timedelta

import numpy as np
import pytest
from shops import QUICK, ids, run_stages, write_shop

from clicktower import Searcher
from clicktower.settings import Prepare
from clicktower.tasks.database import connect
from clicktower.tasks.prepare import split
from clicktower.tasks.prepare.positions import BANDS, examination
from clicktower.tasks.tables import Clicks

CATALOG = [(f"i{n:02}", f"kind{'abcdefgh'[n // 5]} thing") for n in range(40)]
START = datetime(2026, 1, 1)


def weights(root, rows, header):
    workspace = run_stages(write_shop(root, CATALOG, rows, header=header), last="prepare")
    clicks = Clicks.load(workspace.stage("prepare") / "clicks/test")
    return np.bincount(clicks.items, clicks.shoppers).tolist()


def test_a_shopper_counts_once_by_the_furthest_step(tmp_path):
    steps = [("i00", "click"), ("i01", "click"), ("i01", "cart"), ("i02", "cart"), ("i02", "purchase")]
    rows = [(START + timedelta(minutes=n), "u", "thing", *step) for n, step in enumerate(steps)]
    assert weights(tmp_path, rows, "timestamp,user_id,query,item_id,event") == [1, 2, 4]


def test_a_sale_day_is_capped_and_a_launch_week_is_not(tmp_path):
    days = [(0, 25)] * 4 + [(1, 400)] + [(0, 25)] * 4 + [(2, 200)] * 5 + [(0, 25)] * 4 + [(3, 400)]
    rows = [
        (START + timedelta(days=day, minutes=n), f"u{day}-{n}", "thing", f"i{item:02}")
        for day, (item, clicks) in enumerate(days)
        for n in range(clicks)
    ]
    assert weights(tmp_path, rows, "timestamp,user_id,query,item_id") == pytest.approx([300, 75, 1000, 75])


@pytest.mark.parametrize("power", [0, 0.5, 1])
def test_examination_is_not_confused_with_better_items_coming_first(power):
    random = np.random.default_rng(0)
    pairs, usual = np.arange(2000).repeat(2), random.integers(4, size=2000).repeat(2)
    bands, views = usual + np.tile([0, 1], 2000), np.full(4000, 50)
    truth = BANDS[:5] ** -float(power)
    clicks = random.binomial(views, 0.6 / (1 + usual) * truth[bands])
    assert examination(pairs, bands, views, clicks)[:5] == pytest.approx(truth, rel=0.1)


def test_results_that_never_move_are_corrected_in_part_and_within_bounds():
    clicks = np.array([16_000, 1000, 1])
    looks = examination(np.arange(3), np.arange(3), np.full(3, 10**5), clicks)
    assert looks[:3] == pytest.approx([1, 1 / 8, 0.1], rel=0.02)


def test_a_sample_of_a_large_log_gives_the_same_chances(tmp_path, monkeypatch):
    """Every item is as good as any other, and the second of two results is looked at half as often."""
    rows = [
        (search, f"thing {search % 50}", f"i{(search // 50 + place) % 4:02}", place + 1, int(clicked))
        for search in range(4000)
        for place, clicked in enumerate([search < 3200, search < 1600])
    ]
    shop = write_shop(tmp_path, CATALOG, rows, header="search_id,query,item_id,position,clicked")
    validated = run_stages(shop, last="validate").stage("validate")
    monkeypatch.setattr(split, "POSITION_ROWS", 3000)
    with connect() as db:
        split.SplitLog(db, validated, Prepare(), seed=0)
        assert 1000 < db.sql("SELECT sum(views) FROM tallies").fetchall()[0][0] < 3000
        boosts = db.sql("SELECT boost FROM boosts WHERE through = 2 AND band < 2 ORDER BY band").fetchall()
    assert [boost for (boost,) in boosts] == pytest.approx([1, 2], rel=0.05)


def test_what_was_shown_first_does_not_stay_first(tmp_path):
    """The engine mostly agrees with BM25, and puts each kind's best item fourth or fifth."""
    random, rows = np.random.default_rng(0), []
    for search in range(4000):
        kind = search % 8
        for place, item in enumerate(np.argsort(np.arange(5) + random.normal(0, 0.8, 5))):
            clicked = random.random() < (0.7 if item == 4 else 0.3) / (place + 1)
            when, query = START + timedelta(seconds=15 * search), f"kind{'abcdefgh'[kind]}"
            rows.append((when, search, query, f"i{5 * kind + item:02}", place + 1, int(clicked)))
    most_clicked = np.bincount([int(row[3][1:]) % 5 for row in rows if row[5]]).argmax()
    shop = write_shop(tmp_path, CATALOG, rows, header="timestamp,search_id,query,item_id,position,clicked")
    searcher = Searcher.open(run_stages(shop, **QUICK).root)
    assert most_clicked == 0
    assert [ids(searcher.search(f"kind{kind}", 1))[0] for kind in "abcdefgh"] == [
        f"i{n:02}" for n in range(4, 40, 5)
    ]
