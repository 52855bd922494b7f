"""Text as a sequence of words, for the LSTM."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from clicktower.arrays import Array, Stored, find, gather, id_keys, offsets_of
from clicktower.text import fold, units
from clicktower.tokens import Tokenizer, Tokens

FIRST_HAN, LAST_HAN = 0x4E00, 0x9FD5  # what jieba cuts
HAN_RUN = re.compile(f"([{FIRST_HAN:c}-{LAST_HAN:c}]{{2,}})")
LONGEST_WORD = 16

Cutter = Callable[[str], Iterable[str]]


@dataclass(frozen=True)
class Dictionary(Stored):
    """jieba's dictionary as arrays that map into memory. jieba itself would take a second to load it."""

    keys: Array  # of words, sorted
    log_chances: Array  # of each, and lastly of a character that begins no word

    def cut(self, run: str) -> list[str]:
        """The likeliest words of a run of Chinese characters, as jieba finds them without its HMM."""
        size = len(run)
        spans = [(a, b) for a in range(size) for b in range(a + 1, min(a + LONGEST_WORD, size) + 1)]
        places, known = find(self.keys, id_keys(run[start:end] for start, end in spans))
        options: list[list[tuple[float, int]]] = [[] for _ in run]
        for span, chance in zip(np.flatnonzero(known), self.log_chances[places[known]].tolist(), strict=True):
            options[spans[span][0]].append((chance, spans[span][1]))
        best = [(0.0, size)] * (size + 1)
        for start in reversed(range(size)):
            choices = options[start] or [(self.log_chances[-1], start + 1)]
            best[start] = max((chance + best[end][0], end) for chance, end in choices)
        words, start = [], 0
        while start < size:
            words.append(run[start : best[start][1]])
            start = best[start][1]
        return words


def split_words(text: str, cut: Cutter) -> list[str]:
    """
    >>> split_words("RTX3090显卡", cut=lambda run: [run])
    ['rtx', '3090', '显卡']
    """
    parts = enumerate(HAN_RUN.split(fold(text)))
    return [
        word for place, part in parts if part for word in (cut(part) if place % 2 else units([part])[:-1])
    ]


@dataclass(frozen=True)
class WordTokenizer:
    """A word's tokens are the word itself and its parts, so a word that the table lacks has a meaning."""

    tokenizer: Tokenizer
    max_words: int

    def spell(self, words: Sequence[str]) -> Tokens:
        return self.tokenizer(words, HAN_RUN.findall)

    def __call__(self, texts: Sequence[str], cut: Cutter) -> Tokens:
        """Each token's position is the number of its word."""
        sequences = [split_words(text, cut)[: self.max_words] for text in texts]
        numbers: dict[str, int] = {}
        used = [numbers.setdefault(word, len(numbers)) for words in sequences for word in words]
        spelt = self.spell(list(numbers))
        places, lengths = gather(spelt.offsets, np.array(used, int))
        starts = offsets_of(np.array([len(words) for words in sequences], int))
        positions = np.arange(len(used)) - np.repeat(starts[:-1], np.diff(starts))
        return Tokens(offsets_of(lengths)[starts], spelt.keys[places], np.repeat(positions, lengths))
