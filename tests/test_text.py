import doctest
import importlib
import pkgutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import clicktower.models
import clicktower.tasks
from clicktower.arrays import top
from clicktower.tasks.chinese import cut_words, make_tokenizer
from clicktower.text import query_key, units
from clicktower.tokens import Kind, kinds_of

TOKENIZER = make_tokenizer()
TEXTS = st.lists(st.text("连衣裙蘋 ab1.5-\n+Ｒé", max_size=12) | st.text(max_size=8), max_size=5)


def shared_kinds(query, title):
    shared = np.intersect1d(TOKENIZER([query]).keys, TOKENIZER([title], cut_words).keys)
    return {Kind(kind) for kind in kinds_of(shared)}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("iPhone15ProMax", "iphone 15 promax"),
        ("蘋果手機殼", "苹 果 手 机 壳"),
        ("Cafe\u0301 CAFÉ", "cafe cafe"),
        ("Men’s Xbox™", "mens xbox"),
        ("1.5米 1½", "1.5 米 1 1 2"),
        ("iPhone 15，100G S24,256GB 12,000", "iphone 15 100 g s 24 256 gb 12,000"),
        ("C++ C# S24+ a+b", "c ++ c # s 24 + a b"),
        ("two\nlines\x00", "two lines"),
        ("Платье 가방", "платье 가 방"),
    ],
)
def test_units(text, expected):
    assert units([text]) == [*expected.split(), "\n"]


@pytest.mark.parametrize(
    ("query", "title", "kind"),
    [
        ("skii", "SK-II", Kind.JOINED),
        ("bathtubs", "bath tub", Kind.JOINED),
        ("dresses", "Dress", Kind.STEM),
        ("batery", "battery", Kind.TRIGRAM),
        ("1000", "1,000 pieces", Kind.NUMBER),
        ("联衣群", "连衣裙", Kind.SOUND_PAIR),
        ("红连衣裙", "夏季连衣裙", Kind.WORD),
    ],
)
def test_spellings_meet(query, title, kind):
    assert kind in shared_kinds(query, title)


def test_numbers_are_not_glued_together():
    assert shared_kinds("12", "1/2") == set()
    assert shared_kinds("1.5", "15") == set()


def test_a_word_that_jieba_did_not_find_is_only_a_pair():
    assert {Kind.PAIR, Kind.WORD} & shared_kinds("和服", "裤子和服装") == {Kind.PAIR}


def test_query_keys_tell_queries_apart():
    assert len({query_key(query) for query in ("c", "c++", "c#", "1.5米", "15米", "1 5米")}) == 6
    assert query_key(" !? ") == 0


@given(TEXTS)
def test_a_text_has_the_same_tokens_alone_and_in_a_batch(texts):
    for cut in (None, cut_words):
        batch = TOKENIZER(texts, cut)
        for text, span in zip(texts, batch.spans(), strict=True):
            alone = TOKENIZER([text], cut)
            assert batch.keys[span].tolist() == alone.keys.tolist()
            assert batch.positions[span].tolist() == alone.positions.tolist()


@given(st.lists(st.integers(0, 4), max_size=20), st.integers(1, 25))
def test_top_is_a_stable_sort_cut_short(scores, k):
    assert top(np.array(scores), k).tolist() == sorted(range(len(scores)), key=lambda i: -scores[i])[:k]


def test_examples_in_docstrings():
    packages = (clicktower, clicktower.models, clicktower.tasks)
    found = (module for p in packages for module in pkgutil.iter_modules(p.__path__, f"{p.__name__}."))
    results = [doctest.testmod(importlib.import_module(module.name)) for module in found if not module.ispkg]
    assert sum(result.attempted for result in results) >= 6
    assert sum(result.failed for result in results) == 0
