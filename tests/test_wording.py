"""The speller, the term sequences and what the matcher learns."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from shops import QUICK, run_stages, write_shop

from clicktower.terms import BRAND, HABITS, TITLE, UNKNOWN
from clicktower.text import fold
from clicktower.tokens import Tokenizer
from clicktower.wording import Wording

TITLES = [
    "toilet seat white",
    "toilet brush",
    "dishwasher rack",
    "door knob brass",
    "bridge lamp",
    "race car bed",
    "chair cushion",
    "chain saw",
    "battery DW745 saw",
    "Uncle Ian&#39;s 1-piece repellent",
]


def load(workspace, split="test"):
    matched = workspace.stage("match")
    wording = Wording.load(matched / "wording", matched / "habits" / split)
    return wording, Tokenizer.load(workspace.stage("prepare") / "tokenizer")


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    catalog = [(n, title, "Acme") for n, title in enumerate(TITLES)]
    clicks = [("fridge", 2), ("toliet", 0)]
    shop = write_shop(tmp_path_factory.mktemp("words"), catalog, clicks, catalog_header="item_id,title,brand")
    return load(run_stages(shop, last="match", **QUICK))


@pytest.mark.parametrize(
    ("typed", "corrected"),
    [
        ("Toliet seat", "toilet seat"),
        ("白色 toilt", "白色 toilet"),
        ("dish washer", "dishwasher"),
        ("doorknob", "door knob"),
        ("chaim saw", "chain saw"),
        ("chaim cushion", "chair cushion"),
    ],
)
def test_misspellings_become_the_catalogs_words(small, typed, corrected):
    assert small[0].speller(typed) == corrected


@pytest.mark.parametrize(
    "typed", ["Toilets", "chair saw", "rake", "batery18v", "DW754", "trampoline", "fridge"]
)
def test_catalog_words_model_numbers_and_other_real_words_stay_as_typed(small, typed):
    assert small[0].speller(typed) == typed


@given(st.text("toilet racb'é鞋&;1 ", max_size=30) | st.text(max_size=20))
def test_spelling_keeps_every_digit_and_character(small, query):
    def kept(text):
        return [character for character in fold(text) if character.isdigit() or character == "鞋"]

    assert kept(small[0].speller(query)) == kept(query)


def test_an_item_is_its_terms_in_order_then_its_brand(small):
    wording, tokenizer = small
    terms = wording.terms
    brush, repellent = (slice(*terms.offsets[item : item + 2]) for item in (1, 9))
    assert terms.rows[brush].tolist() == terms.of_query(tokenizer(["toilet brushes acme"]).keys).tolist()
    assert terms.parts[brush].tolist() == [TITLE, TITLE, BRAND]
    spelt_out = wording.terms.of_query(tokenizer(["uncle ian's one piece repellent acme"]).keys)
    assert terms.rows[repellent].tolist() == spelt_out.tolist()
    assert wording.terms.of_query(tokenizer(["zebra"]).keys).tolist() == [UNKNOWN]


def test_a_rare_terms_habits_in_titles_do_not_show_that_its_item_was_clicked(small):
    wording, tokenizer = small
    clicked, unclicked = wording.habits.table[wording.terms.of_query(tokenizer(["seat brush"]).keys)]
    assert clicked.tolist() == unclicked.tolist()


def test_the_scored_habits_know_nothing_of_held_out_searches(tmp_path):
    clicks = [(f"2026-03-0{1 + n // 100} 08:00", f"u{n}", "mug", n % 20) for n in range(300)]
    clicks += [("2026-03-04 08:00", f"late{n}", "tumbler", 1) for n in range(5)]
    shop = write_shop(
        tmp_path, [(n, f"mug {n}") for n in range(20)], clicks, header="timestamp,user_id,query,item_id"
    )
    run_stages(shop, last="match", **QUICK)
    (scored, tokenizer), (final, _) = load(shop, "train"), load(shop)
    (row,) = scored.terms.of_query(tokenizer(["tumbler"]).keys)
    assert scored.habits.table[row].tolist() == scored.habits.table[UNKNOWN].tolist()
    assert final.habits.table[row, HABITS.index("known")] == 1


def test_the_matcher_learns_word_order_which_bm25_cannot_see_and_applies_it_to_unclicked_items(tmp_path):
    # Each pair of titles has the same words. Shoppers want the one that ends in what they typed.
    pairs = [(chr(0x4E00 + 2 * n), chr(0x4E01 + 2 * n)) for n in range(420)]
    catalog = [
        row
        for n, (a, b) in enumerate(pairs)
        for row in ((1000 + 2 * n, f"{a} x {b}"), (1001 + 2 * n, f"{b} x {a}"))
    ]
    shop = write_shop(tmp_path, catalog, [(a, 1001 + 2 * n) for n, (a, _) in enumerate(pairs[:400])])
    wording, tokenizer = load(
        run_stages(shop, last="match", prepare={"validation_share": 0.0, "test_share": 0.0})
    )
    for n, (a, _) in enumerate(pairs[400:], 400):
        keys, items = tokenizer([a]).keys, np.array([2 * n, 2 * n + 1])
        signals, _ = wording.lexical.match(keys).signals(items)
        query = wording.terms.of_query(keys)
        starts, ends = wording.matcher.score(
            query, wording.terms, items, signals, wording.habits, np.zeros(2)
        )
        assert ends > starts + 1
