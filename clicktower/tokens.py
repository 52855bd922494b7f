"""Units to tokens of several kinds, each a 64-bit key with its kind in the top bits.

Keys are hashes, so a release holds no word of any logged query. The hash is a polynomial: the key of two
units written together comes from their own hashes by array arithmetic, and `sk-ii` meets `skii`.
"""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cache, lru_cache

import numpy as np
import Stemmer

from clicktower.arrays import Array, Stored, offsets_of, rough_order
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
_END = 15
_IS_CHARACTER = re.compile(f"[{CHARACTERS}]").match


def text_hash(text: str) -> int:
    value = 0
    for character in text:
        value = (value * BASE + ord(character)) & _MASK
    return value


def keys_of(hashes: Array, kinds: Array | int) -> Array:
    return (hashes * np.uint64(BASE)) >> np.uint64(64 - KIND_SHIFT) | np.uint64(kinds) << np.uint64(
        KIND_SHIFT
    )


def kinds_of(keys: Array) -> Array:
    return (keys >> np.uint64(KIND_SHIFT)).astype(np.uint8)


@cache
def _shift(length: int) -> int:
    """What a hash is multiplied by when that many characters follow."""
    return pow(BASE, length, 2**64)


@lru_cache(maxsize=2**17)
def _describe(unit: str) -> tuple[tuple[int, ...], str]:
    """Kind, first code point, hash and shift as written, the same of the stem; then what has the trigrams."""
    stem, kind = unit, Kind.NUMBER
    if unit == END_OF_TEXT:
        return (_END, 0, 0, 0, 0, 0), ""
    if _IS_CHARACTER(unit):
        kind = Kind.CHARACTER
    elif unit[0].isdigit() or unit in _NUMBER_WORDS:
        stem = unit = _NUMBER_WORDS.get(unit, unit.replace(",", ""))
    else:
        # A Stemmer must not be shared between threads, and costs little to make.
        stem, kind = Stemmer.Stemmer("english", 0).stemWord(unit), Kind.STEM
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
    return keys_of(np.array([hashed], np.uint64), _describe(words[0])[0][0] if kind == Kind.STEM else kind)[0]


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
        codes = code_points("".join(marked)).astype(np.uint64)
        # Those of unit i start at starts[i]. The two that straddle the next unit go unused.
        self.trigrams = keys_of((codes[:-2] * BASE + codes[1:-1]) * BASE + codes[2:], Kind.TRIGRAM)
        lengths = np.fromiter(map(len, marked), int, len(marked))
        self.starts, self.counts = lengths.cumsum() - lengths, np.maximum(lengths - 2, 0)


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
        owners = np.repeat(np.arange(len(texts)), [len(found) for found in words])
        hashes = np.array([text_hash(word) for found in words for word in found], np.uint64)
        return self.of_units(UnitTable(numbers), unit, (owners, hashes))

    def of_units(self, table: UnitTable, unit: Array, words: tuple[Array, Array] | None = None) -> Tokens:
        """From the texts' units as rows of the table and, for titles, the text and the hash of each word."""
        kind, code, written, written_shift, stem, stem_shift = table.rows.take(unit, axis=0).T.copy()
        is_end, is_character, is_number = kind == _END, kind == Kind.CHARACTER, kind == Kind.NUMBER
        is_latin = ~(is_end | is_character)
        starts = np.concatenate([[0], np.flatnonzero(is_end) + 1])
        places: list[Array] = []
        keys: list[Array] = []

        def add(token_kind: Array | int, hashes: Array, where: Array) -> None:
            places.append(np.flatnonzero(where))
            keys.append(keys_of(hashes, token_kind).take(places[-1]))

        add(kind, stem, ~is_end)

        counts = table.counts.take(unit)
        places.append(np.repeat(np.arange(len(unit)), counts))
        shifts = table.starts.take(unit) - offsets_of(counts)[:-1]
        keys.append(table.trigrams.take(shifts.take(places[-1]) + np.arange(len(places[-1]))))

        # Two numbers in a row are kept apart: 1/2 is not 12.
        written = written + np.append(is_number[:-1] & is_number[1:], False)[: len(unit)] * np.uint64(2**40)
        two = written[:-1] * stem_shift[1:] + stem[1:]
        three = (written[:-2] * written_shift[1:-1] + written[1:-1]) * stem_shift[2:] + stem[2:]
        both_latin = is_latin[:-1] & is_latin[1:]
        add(Kind.PAIR, two, ~(is_end[:-1] | is_end[1:] | both_latin))
        add(Kind.JOINED, stem, is_latin & ~is_number)
        add(Kind.JOINED, two, both_latin)
        add(
            Kind.JOINED,
            three,
            both_latin[:-1] & both_latin[1:] & (is_number[:-2] | is_number[1:-1] | is_number[2:]),
        )

        in_table = (code >= FIRST_SOUND) & (code <= LAST_SOUND)
        sound = self.sounds[np.where(in_table, code - FIRST_SOUND, 0)] * in_table
        spoken = sound > 0
        add(Kind.SOUND, sound, spoken)
        add(Kind.SOUND_PAIR, sound[:-1] * np.uint64(BASE**7 & _MASK) + sound[1:], spoken[:-1] & spoken[1:])

        if words is None:
            word, whole = code, is_character
            for extra in range(1, MAX_WORD_CHARACTERS):
                word, whole = word[:-1] * np.uint64(BASE) + code[extra:], whole[:-1] & is_character[extra:]
                add(Kind.WORD, word, whole)
        else:
            places.append(starts[words[0]])
            keys.append(keys_of(words[1], Kind.WORD))

        place = np.concatenate(places)
        order = rough_order((place << 32).view(np.uint64))
        place = place.take(order)
        offsets = place.searchsorted(starts)
        return Tokens(
            offsets, np.concatenate(keys).take(order), place - np.repeat(starts[:-1], np.diff(offsets))
        )
