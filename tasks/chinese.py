"""The dictionaries for Chinese. They are slow to load, so a release carries their results instead."""

import math
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np

from clicktower.arrays import id_keys
from clicktower.tokens import FIRST_SOUND, LAST_SOUND, Tokenizer, text_hash
from clicktower.words import HAN_RUN, Dictionary


def make_tokenizer() -> Tokenizer:
    """A tokenizer that knows each character's most usual pinyin, without tones."""
    from pypinyin.contrib.tone_convert import to_normal
    from pypinyin.pinyin_dict import pinyin_dict

    sound = cache(lambda reading: text_hash(to_normal(reading)))
    readings = (pinyin_dict.get(code, "").partition(",")[0] for code in range(FIRST_SOUND, LAST_SOUND + 1))
    return Tokenizer(np.array([sound(reading) for reading in readings], np.uint64))


@cache
def _jieba() -> Any:
    import jieba

    # jieba's own start-up would unmarshal a cache from the shared temporary folder, and is no faster.
    cutter = jieba.Tokenizer()
    cutter.FREQ, cutter.total = cutter.gen_pfdict(cutter.get_dict_file())
    cutter.initialized = True
    return cutter


def make_dictionary() -> Dictionary:
    counts, total = {word: count for word, count in _jieba().FREQ.items() if count}, math.log(_jieba().total)
    keys, chances = id_keys(counts), np.array([math.log(count) - total for count in counts.values()])
    order = np.argsort(keys)
    return Dictionary(keys[order], np.append(chances[order], -total))


def cut_words(folded: str) -> Iterator[str]:
    """The Chinese words in a text."""
    for run in HAN_RUN.findall(folded):
        yield from _jieba().cut(run, HMM=False)
