"""Correcting a query's spelling to the catalog's. A word that the catalog has is never replaced."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from rapidfuzz import process
from rapidfuzz.distance import OSA

from clicktower.arrays import Array, Stored, find
from clicktower.lexical import LexicalIndex
from clicktower.text import CHARACTERS, fold
from clicktower.tokens import Kind, latin_key

MIN_LETTERS, MAX_LETTERS = 4, 24
MAX_WORDS = 12  # of a query; later ones stay as typed
SUGGESTIONS = 12
SAMPLED_POSTINGS = 1000
# Costs in nats, against how common the correction is in the catalog and how well it fits the other words.
EDIT_COST, FIRST_LETTER_COST, SPLIT_COST = 3.5, 2.0, 2.0
# The same for leaving the word alone. The longer it is, the less likely it is near another by chance.
UNKNOWN_COST, UNKNOWN_LETTER_COST = 13.0, 0.3

# A run of the letters a to z. One that touches a digit is part of a model number, and is left out.
PLAIN_WORD = re.compile(rf"[a-z](?<![^\W_{CHARACTERS}].)[a-z]*+(?![^\W_{CHARACTERS}])")


def _letter_sets(letters: Array) -> Array:
    """For each word of a line of ASCII, a bit for each of its letters. The spaces share the lowest."""
    starts = np.append(0, np.flatnonzero(letters == ord(" ")))[: len(letters)]
    return np.bitwise_or.reduceat(np.uint32(1) << (letters & 31), starts) >> 1


@dataclass(frozen=True)
class Dictionary(Stored):
    """The catalog's words."""

    letters: Array  # the words as one line of ASCII, the shortest first
    offsets: Array  # in the list of words, of each length

    @cached_property
    def _words(self) -> list[str]:
        return self.letters.tobytes().decode().split()

    @cached_property
    def _letter_sets(self) -> Array:
        return _letter_sets(self.letters)

    def near(self, word: str) -> Iterator[tuple[str, int]]:
        """The nearest words, each with its number of edits."""
        edits = 1 if len(word) < 8 else 2 if len(word) < 12 else 3
        start, end = self.offsets.take([len(word) - edits, len(word) + edits + 1], mode="clip")
        # An edit takes one letter out of a word's set at most, and puts one in.
        own, sets = _letter_sets(np.frombuffer(word.encode(), np.uint8)), self._letter_sets[start:end]
        alike = np.maximum(np.bitwise_count(sets & ~own), np.bitwise_count(own & ~sets)) <= edits
        others = [self._words[place] for place in (start + np.flatnonzero(alike)).tolist()]
        for other, distance, _ in process.extract(
            word, others, scorer=OSA.distance, score_cutoff=edits, limit=SUGGESTIONS
        ):
            # Short words are often one letter from another real word: rake and race, elder and welder.
            replaced = len(other) == len(word) and sorted(other) != sorted(word)
            if len(word) > 5 or (other[0] == word[0] and not (replaced and len(word) < 5)):
                yield other, int(distance)


def _shared(some: Array, others: Array) -> float:
    """How many items two postings share, estimated from a sample where both are long."""
    short, long = sorted((some, others), key=len)
    step = len(short) // SAMPLED_POSTINGS + 1
    return float(find(long, short[::step])[1].sum() * step)


@dataclass(frozen=True)
class Speller:
    dictionary: Dictionary
    lexical: LexicalIndex
    as_typed: Array  # sorted keys of words to leave alone

    def __call__(self, query: str) -> str:
        return self.corrected(query, self.corrections(query))

    @staticmethod
    def corrected(query: str, edits: list[tuple[int, int, str]]) -> str:
        """The query itself where there is nothing to correct."""
        text = fold(query) if edits else query
        for start, end, correction in reversed(edits):
            text = text[:start] + correction + text[end:]
        return text

    def corrections(self, query: str) -> list[tuple[int, int, str]]:
        """Spans of the folded query, in order, and what replaces each."""
        text = fold(query)
        words = list(PLAIN_WORD.finditer(text))[:MAX_WORDS]
        holders = [self._holders(word[0]) for word in words]
        edits: list[tuple[int, int, str]] = []
        for place, word in enumerate(words):
            if edits and word.start() < edits[-1][1]:
                continue
            following = words[place + 1] if place + 1 < len(words) else None
            if following and following.start() == word.end() + 1 and self._one_word(word[0], following[0]):
                edits.append((word.start(), following.end(), word[0] + following[0]))
            elif not len(holders[place]) and MIN_LETTERS <= len(word[0]) <= MAX_LETTERS:
                better = self._best(word[0], [found for found in holders if len(found)])
                if better != word[0]:
                    edits.append((word.start(), word.end(), better))
        return edits

    def _holders(self, word: str) -> Array:
        return self.lexical.postings(latin_key(Kind.STEM, word))

    def _together(self, first: str, second: str) -> Array:
        """The items that have the two words in a row, or as one."""
        return self.lexical.postings(latin_key(Kind.JOINED, first, second))

    def _one_word(self, first: str, second: str) -> bool:
        """True for `dish washer` where the catalog only ever writes `dishwasher`."""
        whole = self._holders(first + second)
        if not len(whole) or min(len(first), len(second)) < 2 or len(first + second) <= MIN_LETTERS:
            return False
        return bool(find(whole, self._together(first, second))[1].all())

    def _best(self, word: str, context: list[Array]) -> str:
        if find(self.as_typed, np.array([latin_key(Kind.STEM, word)]))[1][0]:
            return word
        size = len(self.lexical.lengths)

        def likelihood(holders: Array) -> float:
            total = math.log(len(holders) / size)
            for other in context:
                by_chance = len(holders) * len(other) / size
                total += math.log((_shared(holders, other) + 0.3 * by_chance + 0.02) / (by_chance + 0.06))
            return total

        options = [(-UNKNOWN_COST - UNKNOWN_LETTER_COST * len(word), word)]
        for other, edits in self.dictionary.near(word):
            if len(holders := self._holders(other)):
                cost = EDIT_COST * edits + FIRST_LETTER_COST * (other[0] != word[0])
                options.append((likelihood(holders) - cost, other))
        for first, second in ((word[:cut], word[cut:]) for cut in range(2, len(word) - 1)):
            holders = self._together(first, second)
            if context and not len(holders) and min(len(first), len(second)) > 2:
                short, long = sorted((self._holders(first), self._holders(second)), key=len)
                holders = short[find(long, short)[1]][::10]
            if len(holders) and len(self._holders(first)) and len(self._holders(second)):
                options.append((likelihood(holders) - SPLIT_COST, f"{first} {second}"))
        return max(options)[1]
