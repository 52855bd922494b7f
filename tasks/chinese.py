"""The dictionaries for Chinese. They are slow to load, so a release carries their results instead."""

import io
import math
from functools import cache, lru_cache
from typing import Any

import numpy as np

from clicktower.arrays import id_keys
from clicktower.tokens import FIRST_SOUND, LAST_SOUND, Tokenizer, text_hash
from clicktower.words import HAN_RUN, Cutter, Dictionary


@cache
def make_tokenizer() -> Tokenizer:
    """A tokenizer that knows each character's most usual pinyin, without tones."""
    from pypinyin.contrib.tone_convert import to_normal
    from pypinyin.pinyin_dict import pinyin_dict

    sound = cache(lambda reading: text_hash(to_normal(reading)))
    readings = (pinyin_dict.get(code, "").partition(",")[0] for code in range(FIRST_SOUND, LAST_SOUND + 1))
    return Tokenizer(np.array([sound(reading) for reading in readings], np.uint64))


@lru_cache(maxsize=2)
def load_jieba(user_words: str) -> Any:
    import jieba

    # jieba's own start-up would unmarshal a cache from the shared temporary folder, and is no faster.
    cutter = jieba.Tokenizer()
    cutter.FREQ, cutter.total = cutter.gen_pfdict(cutter.get_dict_file())
    cutter.initialized = True
    cutter.load_userdict(io.StringIO(user_words))
    return cutter


@lru_cache(maxsize=1)
def make_dictionary(user_words: str = "") -> Dictionary:
    cutter = load_jieba(user_words)
    counts, total = {word: count for word, count in cutter.FREQ.items() if count}, math.log(cutter.total)
    keys, chances = id_keys(counts), np.array([math.log(count) - total for count in counts.values()])
    order = np.argsort(keys)
    return Dictionary(keys[order], np.append(chances[order], -total))


def make_cutter(user_words: str = "") -> Cutter:
    """Finds the Chinese words in a folded text. `user_words` is the text of a jieba user dictionary."""
    loaded = cache(lambda: load_jieba(user_words))
    return lambda folded: (word for run in HAN_RUN.findall(folded) for word in loaded().cut(run, HMM=False))


cut_words = make_cutter()
