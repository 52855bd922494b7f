"""Giving the tokens of many blocks of text one vocabulary."""

import threading

import numpy as np

from clicktower.arrays import Array, offsets_of
from clicktower.kernels.hashing import new_table, number_keys
from clicktower.tasks.tables import LAST_IN_TITLE, Texts, Titles
from clicktower.tasks.threads import in_threads
from clicktower.tokens import Tokens


class Numbering:
    """Numbers keys as they come, from any thread."""

    def __init__(self) -> None:
        self.table, self.count, self.lock = new_table(0), 0, threading.Lock()

    def keys(self) -> Array:
        """In the order of their numbers."""
        keys = np.empty(1 + self.count, np.uint64)  # the empty rows all land on the first
        keys[self.table[:, 1].view(np.int64)] = self.table[:, 0]
        return keys[1:]

    def __call__(self, keys: Array) -> Array:
        with self.lock:
            if self.count + len(keys) > 0.75 * len(self.table):
                known, self.table = self.keys(), new_table(self.count + len(keys))
                number_keys(self.table, 0, known)
            numbers, self.count = number_keys(self.table, self.count, keys)
        return numbers

    def texts(self, tokens: Tokens) -> Texts:
        positions = np.minimum(tokens.positions, LAST_IN_TITLE).astype(np.uint8)
        return Texts(tokens.offsets, self(tokens.keys), positions)

    def titles(self, blocks: list[Texts]) -> Titles:
        """The blocks joined, and numbered by sorted key, so that the order of arrival leaves no trace."""
        keys = self.keys()
        order, ranks = keys.argsort(), np.empty(len(keys), np.int32)
        ranks[order] = np.arange(len(keys))
        starts = offsets_of(np.array([len(block.tokens) for block in blocks]))
        tokens, positions = np.empty(starts[-1], np.int32), np.empty(starts[-1], np.uint8)

        def place(number: int) -> None:
            span = slice(starts[number], starts[number + 1])
            ranks.take(blocks[number].tokens, out=tokens[span], mode="clip")  # the default would copy `out`
            positions[span] = blocks[number].positions

        in_threads(place, range(len(blocks)), "numbering")
        offsets = offsets_of(np.concatenate([np.diff(block.offsets) for block in blocks]))
        return Titles(offsets, tokens, positions, keys[order])
