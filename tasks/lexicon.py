"""jieba's cutting, without its HMM, for thousands of titles at once and with the same result."""

import importlib.util
import math
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from clicktower.arrays import Array, read_only
from clicktower.kernels import kernel
from clicktower.kernels.hashing import home_row, new_table, row_of
from clicktower.kernels.lanes import prefetch
from clicktower.tasks.chinese import load_jieba
from clicktower.text import code_points
from clicktower.tokens import BASE
from clicktower.words import FIRST_HAN, LAST_HAN

_BASE = np.uint64(BASE)
# A value's lowest bit says that longer words begin so. The bits above are the word's place in `chances`.
_GOES_ON, _PLACE = np.uint64(1), np.uint64(1)


@kernel
def _enter(table: Array, codes: Array, lengths: Array, places: Array) -> None:
    """Each word and each beginning of one, by its hash."""
    start = 0
    for word, length in enumerate(lengths):
        hashed = np.uint64(0)
        for place in range(start, start + length):
            hashed = hashed * _BASE + codes[place]
            row = row_of(table, hashed)
            table[row, 0] = hashed
            if place + 1 < start + length:
                table[row, 1] |= _GOES_ON
            else:
                table[row, 1] = table[row, 1] & _GOES_ON | np.uint64(places[word]) << _PLACE
        start += length


@kernel
def _cut(table: Array, chances: Array, unknown: float, text: Array) -> tuple[Array, Array, Array]:
    # From each character: the log chance of the best cut to its run's end, and the first word of that cut.
    best, sizes, hashes = (
        np.zeros(len(text) + 1),
        np.ones(len(text), np.int64),
        np.empty(len(text), np.uint64),
    )
    end = len(text)
    for start in range(len(text) - 1, -1, -1):
        if start >= 12:
            prefetch(table, 2 * np.int64(home_row(table, text[start - 12] * _BASE + text[start - 11])))
        if not FIRST_HAN <= text[start] <= LAST_HAN:
            end = start
            continue
        hashed, highest = np.uint64(0), -np.inf
        for last in range(start, end):
            hashed = hashed * _BASE + text[last]
            value = table[row_of(table, hashed), 1]
            chance = chances[value >> _PLACE] + best[last + 1]
            if chance >= highest and chance > -np.inf:  # of equally good words the longest wins
                highest, sizes[start], hashes[start] = chance, last + 1 - start, hashed
            if not value & _GOES_ON:
                break
        # A character that is no word stands alone only where no word starts.
        best[start] = highest if highest > -np.inf else unknown + best[start + 1]
    starts, count, start = np.empty(len(text), np.int64), 0, 0
    while start < len(text):
        size = sizes[start]
        starts[count], sizes[count], hashes[count] = start, size, hashes[start]
        count, start = count + (size > 1), start + size
    return starts[:count], sizes[:count], hashes[:count]


class Lexicon:
    def __init__(self, words: pa.Array, counts: Array, total: int) -> None:
        """A count of 0 is no word."""
        values, value_of_word = np.unique(counts, return_inverse=True)
        # The very arithmetic of jieba, since rounding settles its ties.
        logs = [math.log(value) - math.log(total) if value else -math.inf for value in values.tolist()]
        self.unknown, self.chances = -math.log(total), np.array([-math.inf, *logs])
        lengths = pc.utf8_length(words).to_numpy().astype(np.int64)
        whole = pc.binary_join(pa.ListArray.from_arrays([0, len(words)], words), "")[0].as_py()
        self.table = new_table(int(lengths.sum()) - len(words) + min(len(words), 2**17))
        _enter(self.table, code_points(whole), lengths, value_of_word + 1)

    def cut(self, text: Array) -> tuple[Array, Array, Array]:
        """The start, length and hash of each word of two characters or more in these code points."""
        return _cut(self.table, self.chances, self.unknown, read_only(text))

    def split(self, runs: Sequence[str]) -> list[list[str]]:
        """All the words of each run of Chinese characters."""
        text = " ".join(runs)
        starts, lengths, _ = self.cut(code_points(text))
        length_at, words, place = dict(zip(starts.tolist(), lengths.tolist(), strict=True)), [], 0
        while place < len(text):
            words.append(text[place : (place := place + length_at.get(place, 1))])
        return [run.split() for run in "\n".join(words).split(" ")][: len(runs)]


@lru_cache(maxsize=2)
def make_lexicon(user_words: str = "") -> Lexicon:
    """`user_words` is the text of a jieba user dictionary."""
    if user_words:  # jieba decides the count of a word that is given none
        cutter = load_jieba(user_words)
        return Lexicon(
            pa.array(filter(None, cutter.FREQ)),
            np.array([n for w, n in cutter.FREQ.items() if w]),
            cutter.total,
        )
    # jieba itself takes most of a second to start.
    spec = importlib.util.find_spec("jieba")
    assert spec and spec.origin
    table = pyarrow.csv.read_csv(
        Path(spec.origin).with_name("dict.txt"),
        pyarrow.csv.ReadOptions(column_names=["word", "count", "tag"]),
        pyarrow.csv.ParseOptions(delimiter=" ", quote_char=False),
    )
    counts = table["count"].to_numpy()
    return Lexicon(table["word"].combine_chunks(), counts, int(counts.sum()))
