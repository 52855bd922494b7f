"""The shop's synonyms: other ways to read a query."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import xxhash

from clicktower.arrays import Array, Stored, find, offsets_of
from clicktower.text import fold, unit_matches, units
from clicktower.tokens import Kind, latin_key

# Each reading costs a search.
MAX_READINGS, MAX_PHRASES = 8, 3
MAX_PHRASE_UNITS, MAX_QUERY_UNITS = 12, 40


def phrase_key(parts: Iterable[str]) -> int:
    """The same for `Couches` and `couch`."""
    return xxhash.xxh3_64_intdigest(b"".join(latin_key(Kind.STEM, part).tobytes() for part in parts))


@dataclass(frozen=True)
class Synonyms(Stored):
    keys: Array  # of phrases, sorted
    offsets: Array
    text: Array  # each phrase's alternatives, as lines of UTF-8

    @classmethod
    def of(cls, alternatives: Mapping[str, Sequence[str]]) -> "Synonyms":
        """A phrase with no alternatives is a word of its own: nothing inside it is replaced."""
        merged: dict[int, dict[str, None]] = {}
        for phrase, others in alternatives.items():
            merged.setdefault(phrase_key(units([phrase])[:-1]), {}).update(dict.fromkeys(map(fold, others)))
        keys = sorted(merged)
        texts = ["\n".join(list(merged[key])[:MAX_READINGS]).encode() for key in keys]
        lengths = np.array([len(text) for text in texts], int)
        return cls(np.array(keys, np.uint64), offsets_of(lengths), np.frombuffer(b"".join(texts), np.uint8))

    def readings(self, query: str) -> list[str]:
        """The query with synonyms in place of its phrases. From the left, the longest phrase wins.

        >>> Synonyms.of({"couch": ["sofa"], "手机": ["电话"], "手机壳": []}).readings("Red couches 手机壳")
        ['red sofa 手机壳']
        """
        text = fold(query)
        found = unit_matches(text)[:MAX_QUERY_UNITS]
        pieces: list[list[str]] = []
        start = done = 0
        while start < len(found) and len(pieces) < 2 * MAX_PHRASES:
            length, others = self._longest([unit[0] for unit in found[start : start + MAX_PHRASE_UNITS]])
            if others:
                begin, end = found[start].start(), found[start + length - 1].end()
                pieces += [[text[done:begin]], [text[begin:end], *others]]
                done = end
            start += length
        choices = sorted(itertools.product(*(range(len(options)) for options in pieces)), key=sum)
        return [
            "".join(options[pick] for options, pick in zip(pieces, choice, strict=True)) + text[done:]
            for choice in choices[1 : 1 + MAX_READINGS]
        ]

    def _longest(self, parts: list[str]) -> tuple[int, list[str]]:
        """The length and the alternatives of the longest phrase that these units begin with."""
        keys = [phrase_key(parts[:length]) for length in range(1, len(parts) + 1)]
        places, known = find(self.keys, np.array(keys, np.uint64))
        if not known.any():
            return 1, []
        last = int(np.flatnonzero(known)[-1])
        start, end = self.offsets[places[last] : places[last] + 2]
        return last + 1, self.text[start:end].tobytes().decode().splitlines()
