"""Personalisation: what a history holds, what a release keeps, and what a search does with it."""

import json
import logging
import math
from datetime import datetime, timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from shops import QUICK, contents, ids, run_stages, write_shop, write_table

from clicktower import Searcher
from clicktower.catalog import Catalog
from clicktower.cli.main import main
from clicktower.errors import InputError
from clicktower.personal import tilt
from clicktower.tasks.evaluate.personal import likeliest_weight
from clicktower.tasks.examples import NO_ITEM, Examples
from clicktower.tasks.tables import Clicks, Supervision, UserSearches, Visits
from clicktower.tasks.train.shoppers import ShopperSampler
from clicktower.users import Users, id_keys

HEADER = "timestamp,user_id,search_id,query,item_id"
NUMBERED = [(n, f"thing {n}") for n in range(70)]
SENSES = {"phone": "手机", "fruit": "水果"}
MODES = ("hybrid", "dense", "bm25")


def at(minutes):
    return datetime(2026, 1, 1) + timedelta(minutes=minutes)


def personal(level="history"):
    return QUICK | {"model": QUICK["model"] | {"personal": level}}


def training_histories(root, clicks):
    """Each clicked item with the history that it is trained under."""
    prepared = run_stages(write_shop(root, NUMBERED, clicks, header=HEADER), last="mine", **personal()).stage(
        "prepare"
    )
    visits = Visits.load(prepared / "users/visits/train")
    mined = Supervision.load(root / "data/mine/train")
    examples = Examples(Clicks.load(prepared / "clicks/train"), mined, np.arange(70), 70, 1.0)
    histories = ShopperSampler(visits, examples, 0.5).histories(np.arange(len(visits.items)))
    number = [int(item) for item in Catalog.load(prepared / "catalog").cells(np.arange(70), 0)]
    return sorted(
        (number[item], [number[earlier] for earlier in history if earlier != NO_ITEM])
        for item, history in zip(visits.items, histories, strict=True)
    )


def test_a_history_never_holds_the_target_the_same_search_or_anything_later(tmp_path):
    clicks = [
        (at(0), "ann", "s1", "a", 0),
        (at(1), "bob", "s2", "a", 9),
        (at(2), "ann", "s3", "b", 1),
        (at(3), "ann", "s3", "b", 2),
        (at(4), "ann", "s4", "c", 0),
        (at(4), "ann", "s5", "d", 3),
        (at(5), "", "s6", "a", 7),
        (at(6), "", "s7", "a", 8),
    ]
    expected = [(0, []), (0, [1, 2]), (1, [0]), (2, [0]), (3, [0, 1, 2]), (7, []), (8, []), (9, [])]
    assert training_histories(tmp_path, clicks) == expected


def test_of_sixty_earlier_clicks_the_newest_fifty_count(tmp_path):
    # The others keep one busy user from looking like an id that all guests share.
    others = [(at(100), f"u{n // 9}", f"o{n // 9}", f"q{n // 9}", 61 + n % 9) for n in range(9 * 69)]
    clicks = [(at(n), "ann", n, "thing", n) for n in range(61)]
    assert dict(training_histories(tmp_path, clicks + others))[60] == list(range(10, 60))


@given(st.lists(st.integers(0, 9), max_size=8), st.lists(st.integers(0, 9), max_size=8), st.integers(0, 9))
def test_recent_items_end_the_stored_history_within_the_limit(stored, recent, limit):
    offsets, items = np.array([0, len(stored)]), np.array(stored, int)
    users = Users(id_keys(["ann"]), np.zeros((1, 1), int), offsets, items, np.array([limit]))
    found = users.shopper(id_keys(["ann"]).item(), np.array(recent, int))
    assert (found.history.tolist() if found else []) == (stored + recent)[::-1][:limit][::-1]


@given(st.lists(st.tuples(st.floats(1e-6, 1), st.floats(-2, 2)), min_size=1), st.floats(0, 60))
def test_the_tilt_multiplies_scores_by_the_exponent_of_the_lift(pairs, weight):
    scores, lifts = np.array(pairs).T
    tilted = tilt(scores, lifts, weight)
    assert tilted.sum() == pytest.approx(scores.sum())
    assert np.ptp(np.log(tilted / scores) - weight * lifts) < 1e-6


@pytest.mark.parametrize(("lifted_clicks", "weight"), [(300, 10 * math.log(3)), (50, 0)])
def test_the_weight_is_the_likeliest_and_never_negative(lifted_clicks, weight):
    even, lifts = np.array([0.5, 0.5]), np.array([0.1, 0.0])
    searches = [(even, lifts, np.array([n < lifted_clicks, n >= lifted_clicks])) for n in range(400)]
    assert likeliest_weight(searches) == pytest.approx(weight, rel=0.03)


def apple_shop(root, late=lambda sense: sense):
    """Half of the users mean the phone and half the fruit. `late` changes what the test searches click."""
    random = np.random.default_rng(0)
    catalog = [(f"{sense}{n}", f"苹果 {word} {n}号") for sense, word in SENSES.items() for n in range(12)]
    catalog += [(f"mug{n}", f"水杯 {n}号") for n in range(12)]
    clicks, unused = [], [random.permutation(12).tolist() for _ in range(200)]
    for n in range(1000):
        user = n * 37 % 200
        sense = list(SENSES)[user % 2]
        query = random.choice(["苹果", "苹果", SENSES[sense]])
        item = f"{late(sense) if n >= 900 else sense}{unused[user].pop()}"
        clicks.append((at(n), f"secret{user}", n, query, item))
    shop = write_shop(
        root, catalog, [*clicks, (at(1000), "newcomer", "last", "水果", "fruit1")], header=HEADER
    )
    users = [(f"secret{n}", ("rich", "frugal")[n % 2], f"name {n}") for n in range(200)]
    write_table(root / "data/raw/users/users.csv", users, "user_id,purse,name")
    return shop


def run_apples(shop, level="history", **stages):
    return run_stages(
        shop,
        **stages,
        **personal(level) | {"train": QUICK["train"] | {"epochs": 3, "patience": 3, "learning_rate": 0.2}},
    )


@pytest.fixture(scope="module")
def apples(tmp_path_factory):
    return run_apples(apple_shop(tmp_path_factory.mktemp("apples")))


def senses(results):
    return {item.rstrip("0123456789") for item in ids(results)}


@pytest.mark.parametrize("mode", ["hybrid", "dense"])
def test_an_ambiguous_query_is_resolved_by_user_or_by_recent_items(apples, mode):
    searcher = Searcher.open(apples.root)
    assert senses(searcher.search("苹果", 20, mode)) == {"phone", "fruit"}
    for user, sense in enumerate(SENSES):
        assert senses(searcher.search("苹果", 5, mode, user=f"secret{user}")) == {sense}
        recent = [f"{sense}{n}" for n in range(3)]
        assert senses(searcher.search("苹果", 5, mode, recent=[*recent, "gone"])) == {sense}
    assert senses(searcher.search("水杯", 5, mode, user="secret0")) == {"mug"}


def test_the_run_records_the_gain(apples):
    found = json.loads(apples.metrics.read_text())["personal"]
    assert found["weight"] > 0
    for gain in (found["dense_gain"], found["hybrid_gain"]):
        assert gain["ndcg@10"] > 3 * gain["standard_error"] > 0


@pytest.mark.parametrize("mode", MODES)
def test_unknown_users_and_items_search_anonymously(apples, mode):
    searcher = Searcher.open(apples.root)
    found = searcher.search_many(["苹果"] * 3, 10, mode, ["stranger", None, ""], [None, ["gone"], []])
    assert list(found) == [searcher.search("苹果", 10, mode)] * 3
    assert searcher.search(" ", 10, mode, user="secret0") == []


def test_misshapen_users_and_recent_items_are_refused(apples):
    searcher = Searcher.open(apples.root)
    with pytest.raises(InputError, match="list of item ids"):
        searcher.search("苹果", recent="fruit1")
    with pytest.raises(InputError, match="one entry for each query"):
        searcher.search_many(["苹果", "水果"], users=["secret0"])


def test_the_release_has_histories_to_the_newest_day_and_no_user_id_or_profile_text(apples):
    assert Users.load(apples.stage("bundle") / "users").shopper(id_keys(["newcomer"]).item())
    scoring = Users.load(apples.stage("prepare") / "users/known/validation")
    assert scoring.shopper(id_keys(["newcomer"]).item()) is None
    assert scoring.profiles.max() == 2  # names are no profile
    held = b"".join(contents(apples.stage("bundle")).values())
    assert not any(private in held for private in (b"secret", b"newcomer", b"frugal"))


def test_the_command_line_takes_users_and_recent_items(apples, monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(apples.root)
    searcher = Searcher.open(apples.root)
    write_table(tmp_path / "q.csv", [(1, "苹果", "secret0"), (2, "苹果", "")], "query_id,query,user_id")
    main(["search", "--queries", str(tmp_path / "q.csv"), "--json"])
    main(["search", "苹果", "--user", "secret1", "--recent", "phone1", "--recent", "phone2", "--json"])
    assert [json.loads(line)["results"] for line in capsys.readouterr().out.splitlines()] == [
        searcher.search("苹果", user="secret0"),
        searcher.search("苹果"),
        searcher.search("苹果", user="secret1", recent=["phone1", "phone2"]),
    ]


def test_test_searches_touch_nothing_that_personalises_them(apples, tmp_path):
    other = run_apples(apple_shop(tmp_path, {"phone": "fruit", "fruit": "phone"}.get), last="evaluate")
    for part in ("train/towers/scored", "prepare/users/known/validation", "evaluate"):
        assert contents(other.stage(part)) == contents(apples.stage(part)) != {}, part
    assert other.metrics.read_text() != apples.metrics.read_text()


def test_a_held_out_search_keeps_a_click_that_its_user_made_before(tmp_path):
    clicks = [(at(n), n, n, "thing", 0) for n in range(400)] + [
        (at(400 + n), 0, 400 + n, "thing", 0) for n in range(9)
    ]
    shop = run_stages(write_shop(tmp_path, NUMBERED, clicks, header=HEADER), last="prepare", **personal())
    users = UserSearches.load(shop.stage("prepare") / "users/searches/test").users
    assert (users == id_keys(["0"])).sum() == 1


def test_profiles_alone_ignore_recent_items(tmp_path):
    searcher = Searcher.open(run_apples(apple_shop(tmp_path), "profile").root)
    assert senses(searcher.search("苹果", 5, user="secret1")) == {"fruit"}
    assert searcher.search("苹果", user="newcomer", recent=["fruit1"]) == searcher.search("苹果")


@pytest.mark.parametrize(
    ("level", "header", "line"),
    [
        ("none", "timestamp,user_id", None),
        ("history", "timestamp,note", "no user_id"),
        ("history", "note,user_id", "no timestamp"),
        ("profile", "timestamp,user_id", "no users"),
    ],
)
def test_without_the_setting_or_its_columns_a_release_holds_nothing_on_users(
    tmp_path, caplog, level, header, line
):
    clicks = [(at(n), "ann", "thing", n) for n in range(5)]
    with caplog.at_level(logging.INFO, "clicktower.tasks.prepare"):
        shop = run_stages(
            write_shop(tmp_path, NUMBERED, clicks, header=f"{header},query,item_id"),
            last="bundle",
            **personal(level),
        )
    said = [message for message in caplog.messages if "Switched off: personalisation" in message]
    assert [line in message for message in said] == ([True] if line else [])
    assert not [name for name in contents(shop.stage("bundle")) if "user" in name or "personal" in name]
