"""The catalog's tokeniser, which works on arrays, against the one that reads a text at a time with jieba."""

import re

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from clicktower.arrays import offsets_of
from clicktower.tasks.chinese import load_jieba, make_cutter, make_tokenizer
from clicktower.tasks.lexicon import Lexicon, make_lexicon
from clicktower.tasks.prepare import titles, vocabulary
from clicktower.tasks.tables import LAST_IN_TITLE, Texts
from clicktower.words import WordTokenizer

PARTS = [
    *re.split("/", "连衣裙/南京市/长江/大桥/蘋果/手機殼/的/鿕/长/中华人民共和国/가/\u1100\u1161/𠀀"),
    *re.split("/", "c/Dress/two/+/#/12/,/000/./½/Ｒ/e\u0301/™/'/ /\n/&#10;/&amp;"),
]
TEXT = st.lists(st.sampled_from(PARTS) | st.characters(exclude_categories=["Cs"]), max_size=10).map("".join)


@pytest.mark.parametrize("by_words", [False, True])
@given(texts=st.lists(TEXT, min_size=1, max_size=7))
@example(texts=["c#编程 c++ s24+\n", "a+长 1,250元", "", "南京市长江大桥" * 200, "#长江"])
@example(texts=[""])
def test_a_catalog_has_the_tokens_of_its_titles(by_words, texts):
    tokenizer = WordTokenizer(make_tokenizer(), 32) if by_words else make_tokenizer()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(titles, "BLOCK", 3)
        found = titles.tokenize_catalog(
            pa.table({"item_id": texts, "title": texts, "group_id": texts}), tokenizer
        )
    expected = tokenizer(texts, make_cutter())
    assert found.offsets.tolist() == expected.offsets.tolist()
    assert found.keys[found.tokens].tolist() == expected.keys.tolist()
    assert found.positions.tolist() == np.minimum(expected.positions, LAST_IN_TITLE).tolist()
    assert found.keys.tolist() == sorted(set(expected.keys.tolist()))


@given(
    st.dictionaries(st.text("甲乙丙", min_size=1, max_size=4), st.integers(0, 3), min_size=1),
    st.lists(st.text("甲乙丙丁", min_size=1, max_size=12), max_size=4),
)
def test_any_dictionary_cuts_as_in_jieba_ties_included(counts, runs):
    jieba = type(load_jieba(""))()
    jieba.FREQ = {word[:end]: 0 for word in counts for end in range(1, len(word))} | counts
    jieba.total, jieba.initialized = sum(counts.values()) + 1, True
    lexicon = Lexicon(pa.array(counts.keys()), np.array(list(counts.values())), jieba.total)
    assert lexicon.split(runs) == [jieba.lcut(run, HMM=False) for run in runs]


def test_a_shops_dictionary_adds_and_removes_words():
    runs = ["森特莲", "连衣裙"]
    assert [run in words for run, words in zip(runs, make_lexicon().split(runs), strict=True)] == [
        False,
        True,
    ]
    assert make_lexicon("森特莲\n连衣裙 0").split(runs) == [["森特莲"], ["连", "衣裙"]]


@given(st.lists(st.lists(st.integers(0, 5), max_size=8), min_size=1, max_size=7))
def test_a_bag_has_each_known_row_once_at_its_first_place(texts):
    rows, tokens = (
        np.array([2, -1, 0, 2, 1, 3], np.int32),
        np.array([t for text in texts for t in text], np.int32),
    )
    places = np.array([place for text in texts for place in range(len(text))], np.uint8)
    bags = vocabulary.distinct_rows(Texts(offsets_of(np.array(list(map(len, texts)))), tokens, places), rows)
    for number, text in enumerate(texts):
        bag, known = bags.take(np.array([number])), rows[text].tolist()
        assert bag.tokens.tolist() == [row for row in dict.fromkeys(known) if row >= 0]
        assert bag.positions.tolist() == [known.index(row) for row in bag.tokens]
