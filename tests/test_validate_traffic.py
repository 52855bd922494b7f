"""Repeated deliveries, robots and the window."""

import gzip
import random
import tempfile
from collections import Counter
from contextlib import suppress
from datetime import date, datetime, timedelta
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from inputs import ITEMS, Shop

from clicktower.errors import InputError
from clicktower.tasks.validate.window import find_window

START = datetime(2026, 3, 1)
HEADER = "timestamp,user_id,query,item_id\n"


def log(rows):
    return HEADER + "".join(",".join(map(str, row)) + "\n" for row in rows)


def test_overlapping_deliveries_count_once_and_change_no_byte(shop):
    rows = [(START + timedelta(minutes=97 * n), "", "mug", "A") for n in range(40) for _ in range(1 + n % 2)]
    clean = shop.write("clicks/all.csv", log(rows)).run().output("clicks.parquet")
    shop.write("clicks/all.csv", log(rows[:40])).write("clicks/b.gz", gzip.compress(log(rows[20:]).encode()))
    assert shop.write("clicks/0.csv", log(rows[5:9])).run().output("clicks.parquet") == clean
    assert shop.set_aside() == {"repeated row": 24}


def test_rows_with_only_a_date_are_repeats_only_if_the_whole_day_is(shop):
    def clicks(day, *items):
        return [(f"2026-03-0{day}", "", "mug", item) for item in items]

    shop.write("clicks/1.csv", log(clicks(1, *"AAB") + clicks(2, *"AB")))
    shop.write("clicks/2.csv", log(clicks(2, *"BA") + clicks(1, *"AA"))).run()
    assert shop.rows("rejected", "file", "line") == [("clicks/1.csv", 5), ("clicks/1.csv", 6)]


def test_robots_are_set_aside_but_not_crowds_or_keen_customers(empty):
    rng = random.Random(0)

    def shopping(user, clicks, start_hour, hours, wanted=lambda n: n):
        for _ in range(clicks):
            n = rng.randrange(100)
            when = START + timedelta(seconds=int(3600 * (start_hour + hours * rng.random())))
            yield when, user or f"u{rng.randrange(300)}", f"thing {n}", wanted(n)

    people = [*shopping(None, 600, 0, 24), *shopping("keen", 300, 19, 1), *shopping("web", 3000, 0, 24)]
    people += shopping("Guest", 700, 5, 0.1)
    robots = [
        *shopping("crawler", 900, 0, 24, lambda _: rng.randrange(100)),
        *shopping("burst", 200, 3, 0.02),
    ]
    robots += [(START + timedelta(seconds=8 * n), "repeater", "thing 1", 1) for n in range(10_000)]
    empty.write("catalog/c.csv", "item_id,title\n" + "".join(f"{n},thing {n}\n" for n in range(100)))
    empty.write("clicks/d.csv", log(people + robots)).run()
    assert Counter(empty.rows("clicks", "user_id")) == Counter((row[1],) for row in [*people, robots[-1]])
    assert empty.set_aside() == {"robot": len(robots) - 1}


def test_the_window_is_counted_in_the_shops_days_from_the_newest_real_one(shop):
    rows = [(START + timedelta(days=day, hours=1), "", "mug", "A") for day in range(10) for _ in range(3)]
    rows += [("2099-01-01", "", "mug", "A"), ("2026-03-01", "", "mug", "delisted")]
    shop.write("clicks/d.csv", log(rows)).run(window_days=4, timezone="Asia/Shanghai")
    assert shop.set_aside() == {"future timestamp": 1, "outside the window": 19}
    assert [day["day"] for day in shop.report()["days"]] == [f"2026-03-{day:02}" for day in range(7, 11)]


@pytest.mark.parametrize(
    ("later", "newest", "last"),
    [
        ({}, 0, 0),
        ({1: 10}, 0, 1),
        ({5: 1, 20: 2, 400: 1, 20_000: 3}, 0, 5),
        ({3650: 1500}, 0, 0),
        (dict.fromkeys(range(365, 395), 20), 0, 0),
        ({40: 600}, 40, 40),
        ({700: 900, 701: 900, 702: 900}, 702, 702),
        (dict.fromkeys(range(1, 40), 20), 39, 39),
    ],
    ids=["plain", "fragment", "strays", "one wrong date", "a wrong year", "holiday", "old export", "slump"],
)
def test_strays_do_not_move_the_window_but_resumed_trade_does(later, newest, last):
    today = date(2026, 3, 1)
    rows = {-9000: 2} | dict.fromkeys(range(-100, 1), 1000) | later
    window = find_window({today + timedelta(day): count for day, count in rows.items()}, 90)
    assert [(day - today).days for day in vars(window).values()] == [newest - 89, newest, last]


ROWS = st.tuples(
    st.sampled_from(["2026-03-01", "2026-03-02 08:05:00", "2025-01-01", "2099-01-01", "never", ""]),
    st.sampled_from(["", "u", "u,v"]),
    st.sampled_from(["mug", "cup", ""]),
    st.sampled_from(["A", "B", "gone", "1E+17"]),
    st.sampled_from(["click", "impression", "buy", "scroll", ""]),
)


@settings(max_examples=5)
@given(st.lists(st.lists(ROWS, min_size=5, max_size=20), min_size=1, max_size=2))
def test_rows_read_are_rows_kept_and_rows_set_aside(files):
    with tempfile.TemporaryDirectory() as folder:
        shop = Shop(Path(folder)).write("catalog/c.csv", ITEMS)
        files = [*files, files[0], files[-1][2:]]
        for n, rows in enumerate(files):
            shop.write(f"clicks/{n}.csv", log(rows).replace("item_id", "item_id,event"))
        with suppress(InputError):
            shop.run(events={"scroll": "other"})
        rejected = shop.rows("rejected", "file", "line", "reason")
        total = sum(map(len, files))
        assert len(shop.table("clicks")) + len({row[:2] for row in rejected}) == total
        assert shop.report()["tables"]["clicks"]["read"] == total
        assert Counter(row[2] for row in rejected) == shop.set_aside()
