"""Units to tokens of several kinds, each a 64-bit key with its kind in the top bits.

Keys are hashes, so a release holds no word of any logged query. The hash is a polynomial: the key of two
units written together comes from their own hashes by array arithmetic, and `sk-ii` meets `skii`.
"""

import itertools
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cache, lru_cache

import numpy as np
import Stemmer

from clicktower.arrays import Array, Stored, offsets_of, read_only
from clicktower.text import CHARACTERS, END_OF_TEXT, code_points, fold, units


class Kind(IntEnum):
    CHARACTER = 0  # 裙
    STEM = 1  # dress, for dresses
    NUMBER = 2  # 3090, 1.5
    TRIGRAM = 3  # #dr, dre, res: survives typos
    SOUND = 4  # qun: survives homophones
    PAIR = 5  # two units in a row, one of them a character: 长裙, 5米
    JOINED = 6  # one to three words and numbers written together: skii, rtx3090, 5w30
    SOUND_PAIR = 7  # chang qun
    WORD = 8  # a word by jieba: 连衣裙
    FIELD = 9  # a value of a categorical field, for the item tower


TERMS = (Kind.CHARACTER, Kind.STEM, Kind.NUMBER)  # every unit of a text is one term
KIND_SHIFT = 60
FIRST_SOUND, LAST_SOUND = 0x3400, 0x9FFF
MAX_WORD_CHARACTERS = 4

_ONE_TO_TEN = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_NUMBER_WORDS = {word: str(value) for value, word in enumerate(_ONE_TO_TEN, 1)}
BASE = 0x9E3779B97F4A7C15
_MASK = 2**64 - 1
END = 15  # in place of a kind, for END_OF_TEXT
_NO_WORDS = np.zeros(0, np.int64), np.zeros(0, np.uint64)
_STEMMER, _STEMMING = Stemmer.Stemmer("english", 0), threading.Lock()
_IS_CHARACTER = re.compile(f"[{CHARACTERS}]").match


def text_hash(text: str) -> int:
    value = 0
    for character in text:
        value = (value * BASE + ord(character)) & _MASK
    return value


def key_of(hashed: int, kind: int) -> int:
    return (hashed * BASE & _MASK) >> 64 - KIND_SHIFT | kind << KIND_SHIFT


def kinds_of(keys: Array) -> Array:
    return (keys >> np.uint64(KIND_SHIFT)).astype(np.uint8)


def is_term(keys: Array) -> Array:
    """The terms' kinds come first."""
    return keys < np.uint64(len(TERMS) << KIND_SHIFT)


@cache
def _shift(length: int) -> int:
    """What a hash is multiplied by when that many characters follow."""
    return pow(BASE, length, 2**64)


@lru_cache(maxsize=2**17)
def _describe(unit: str) -> tuple[tuple[int, ...], str]:
    """Kind, first code point, hash and shift as written, the same of the stem; then what has the trigrams."""
    stem, kind = unit, Kind.NUMBER
    if unit == END_OF_TEXT:
        return (END, 0, 0, 0, 0, 0), ""
    if _IS_CHARACTER(unit):
        kind = Kind.CHARACTER
    elif unit[0].isdigit() or unit in _NUMBER_WORDS:
        stem = unit = _NUMBER_WORDS.get(unit, unit.replace(",", ""))
    else:
        with _STEMMING:  # a Stemmer must not be used by two threads at once
            stem, kind = _STEMMER.stemWord(unit), Kind.STEM
    written = (text_hash(unit), _shift(len(unit)))
    stemmed = written if stem == unit else (text_hash(stem), _shift(len(stem)))
    return (kind, ord(unit[0]), *written, *stemmed), f"#{unit}#" if kind == Kind.STEM else ""


@lru_cache(maxsize=2**16)
def latin_key(kind: Kind, *words: str) -> np.uint64:
    """The STEM of one word, or the JOINED token of several."""
    hashed = 0
    for place, word in enumerate(words, 1):
        _, _, *written, stem, stem_shift = _describe(word)[0]
        value, shift = (stem, stem_shift) if place == len(words) else written
        hashed = (hashed * shift + value) & _MASK
    return np.uint64(key_of(hashed, _describe(words[0])[0][0] if kind == Kind.STEM else kind))


@dataclass(frozen=True)
class Tokens:
    """Every token of some texts, text after text, repeats included."""

    offsets: Array
    keys: Array
    positions: Array  # of the token's first unit within its text

    def spans(self) -> Iterator[slice]:
        return itertools.starmap(slice, itertools.pairwise(self.offsets.tolist()))


class UnitTable:
    """What tokens are made of, for some distinct units."""

    def __init__(self, distinct: Iterable[str]) -> None:
        described = list(map(_describe, distinct))
        rows, marked = [row for row, _ in described], [word for _, word in described]
        self.rows = np.fromiter(itertools.chain.from_iterable(rows), np.uint64).reshape(-1, 6)
        # What unit i's trigrams are cut from is letters[starts[i]:starts[i + 1]].
        self.letters = code_points("".join(marked)).astype(np.uint64)
        self.starts = np.array([0, *itertools.accumulate(map(len, marked))])


@dataclass(frozen=True)
class Tokenizer(Stored):
    sounds: Array  # hash of each character's pinyin, from FIRST_SOUND on; 0 where it has none

    def __call__(self, texts: Sequence[str], cut: Callable[[str], Iterable[str]] | None = None) -> Tokens:
        """Tokenise titles with a word cutter, and queries without one.

        A query offers every short run of its characters as a word, and those that the cutter found in some
        title will match. So searching loads no dictionary, and a query cannot be cut the wrong way.
        """
        sequence = units(texts)
        numbers = {unit: number for number, unit in enumerate(dict.fromkeys(sequence))}
        unit = np.fromiter(map(numbers.__getitem__, sequence), np.intp, len(sequence))
        if cut is None:
            return self.of_units(UnitTable(numbers), unit)
        words = [[word for word in cut(fold(text)) if 1 < len(word) <= MAX_WORD_CHARACTERS] for text in texts]
        offsets = offsets_of(np.array([len(found) for found in words], int))
        hashes = np.array([text_hash(word) for found in words for word in found], np.uint64)
        return self.of_units(UnitTable(numbers), unit, (offsets, hashes))

    def of_units(self, table: UnitTable, unit: Array, words: tuple[Array, Array] = _NO_WORDS) -> Tokens:
        """From the texts' units as rows of the table and, for titles, their words' offsets and hashes."""
        # Stages that only pass tokens on are spared numba's start.
        from clicktower.kernels.tokens import make_tokens

        return Tokens(
            *make_tokens(table.rows, table.starts, table.letters, read_only(self.sounds), unit, *words)
        )
