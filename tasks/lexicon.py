"""jieba's cutting, without its HMM, for thousands of titles at once and with the same result."""

import importlib.util
import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow.csv

from clicktower.arrays import Array, find, offsets_of, rough_order
from clicktower.tasks.chinese import load_jieba
from clicktower.text import code_points
from clicktower.tokens import BASE
from clicktower.words import FIRST_HAN, LAST_HAN


class Lexicon:
    def __init__(self, words: Sequence[str], counts: Array, total: int) -> None:
        """A count of 0 is no word."""
        values, value_of_word = np.unique(counts, return_inverse=True)
        # The very arithmetic of jieba, since rounding settles its ties.
        logs = [math.log(value) - math.log(total) if value else -math.inf for value in values.tolist()]
        self.unknown, chances = -math.log(total), np.array(logs)[value_of_word]
        # For each length: the sorted hashes of words and their beginnings, and each one's log chance.
        self.levels: list[tuple[Array, Array]] = []
        codes, lengths = code_points("".join(words)), np.fromiter(map(len, words), int, len(words))
        starts, hashes = offsets_of(lengths)[:-1], np.zeros(len(words), np.uint64)
        while len(starts) or len(self.levels) < 2:
            hashes = hashes * np.uint64(BASE) + codes[starts + len(self.levels)]
            keys, places = np.unique(hashes, return_inverse=True)
            known, longer = np.full(len(keys), -np.inf), lengths > len(self.levels) + 1
            known[places[~longer]] = chances[~longer]
            self.levels.append((keys, known))
            starts, hashes, lengths, chances = (part[longer] for part in (starts, hashes, lengths, chances))
        self.characters = np.full(LAST_HAN + 1, -np.inf)
        keys, known = self.levels[0]
        self.characters[keys[keys <= LAST_HAN]] = known[keys <= LAST_HAN]

    def _longer_words(self, codes: Array, left: Array) -> Iterator[tuple[Array, Array, Array, Array]]:
        """For each length from 2: the start, end, log chance and hash of every word that fits in its run."""
        starts, hashes = np.arange(len(codes)), codes.astype(np.uint64)
        for length, (keys, chances) in enumerate(self.levels[1:], 2):
            fits = left[starts] >= length
            starts = starts[fits]
            hashes = hashes[fits] * np.uint64(BASE) + codes[starts + (length - 1)]
            order = rough_order(hashes)  # searching in order is several times quicker
            hashes = hashes[order]
            places, found = find(keys, hashes)
            starts, hashes, chance = starts[order[found]], hashes[found], chances[places[found]]
            words = np.flatnonzero(chance > -np.inf)
            yield starts[words], starts[words] + length, chance[words], hashes[words]

    def cut(self, text: Array) -> tuple[Array, Array, Array]:
        """The start, length and hash of each word of two characters or more in these code points."""
        han = np.flatnonzero((text >= FIRST_HAN) & (text <= LAST_HAN))
        codes, each = text[han], np.arange(len(han))
        firsts = np.flatnonzero(np.diff(han, prepend=-2) > 1)
        sizes = np.diff(firsts, append=len(han))
        left = (np.repeat(firsts + sizes, sizes) - each).astype(np.int16)  # of its run, itself included
        starts, ends, chances, hashes = map(
            np.concatenate, zip(*self._longer_words(codes, left), strict=True)
        )
        # A character that is no word stands alone only where no word starts.
        alone, fallback = self.characters[codes], np.full(len(han), self.unknown)
        fallback[starts] = -np.inf
        alone = np.where(alone > -np.inf, alone, fallback)

        # The log chance of the best cut from each character to its run's end. The last entry is past any end.
        best = np.zeros(len(han) + 1)
        following = np.where(ends - starts == left[starts], len(han), ends)
        for characters, words in zip(_by_value(left, left), _by_value(left[starts], left), strict=True):
            best[characters] = alone[characters] + (best[characters + 1] if left[characters[0]] > 1 else 0)
            np.maximum.at(best, starts[words], chances[words] + best[following[words]])
        # Of equally good words the longest wins, which is the latest in the list.
        winners, chosen = np.flatnonzero(chances + best[following] == best[starts]), np.full(len(han), -1)
        np.maximum.at(chosen, starts[winners], winners)

        steps, reached = np.append(ends - starts, 1)[chosen], np.zeros(len(han), bool)
        while len(firsts):
            reached[firsts] = True
            firsts = (firsts + steps[firsts])[steps[firsts] < left[firsts]]
        found = np.flatnonzero(reached & (chosen >= 0))
        return han[found], steps[found], hashes[chosen[found]]

    def split(self, runs: Sequence[str]) -> list[list[str]]:
        """All the words of each run of Chinese characters."""
        text = " ".join(runs)
        starts, lengths, _ = self.cut(code_points(text))
        length_at, words, place = dict(zip(starts.tolist(), lengths.tolist(), strict=True)), [], 0
        while place < len(text):
            words.append(text[place : (place := place + length_at.get(place, 1))])
        return [run.split() for run in "\n".join(words).split(" ")][: len(runs)]


def _by_value(values: Array, highest_of: Array) -> list[Array]:
    """The places of the 1s, of the 2s, and so on."""
    counts = np.bincount(values, minlength=highest_of.max(initial=0) + 1)
    return np.split(np.argsort(values, kind="stable"), counts.cumsum())[1:-1]


@lru_cache(maxsize=2)
def make_lexicon(user_words: str = "") -> Lexicon:
    """`user_words` is the text of a jieba user dictionary."""
    if user_words:  # jieba decides the count of a word that is given none
        cutter = load_jieba(user_words)
        return Lexicon(
            [*filter(None, cutter.FREQ)], np.array([n for w, n in cutter.FREQ.items() if w]), cutter.total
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
    return Lexicon(table["word"].to_pylist(), counts, int(counts.sum()))
