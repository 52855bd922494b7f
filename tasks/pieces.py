"""Finding the units of a whole catalog, which `text.units` would do a character at a time.

Texts are folded as arrays and cut into pieces that no unit crosses. Only the distinct pieces are then read.
"""

import re
from collections.abc import Sequence, Sized
from functools import cache
from itertools import pairwise

import numpy as np
import pyarrow as pa

from clicktower.arrays import Array, gather, offsets_of
from clicktower.text import CHARACTERS, END_OF_TEXT, FOLDING, code_points, compose, folded_units

CODE_POINTS = 0x110000
SPACE, ALONE, SIGN, OTHER = range(4)


@cache
def _classes() -> Array:
    classes = np.full(CODE_POINTS, OTHER, np.uint8)
    for first, last in re.findall("(.)-(.)", CHARACTERS):
        classes[ord(first) : ord(last) + 1] = ALONE
    classes[code_points(" +#" + END_OF_TEXT)] = SPACE, SIGN, SIGN, ALONE
    return classes


def _lengths(parts: Sequence[Sized]) -> Array:
    return np.fromiter(map(len, parts), int, len(parts))


def folded_codes(texts: Sequence[str]) -> Array:
    """The code points of `fold(text) + END_OF_TEXT`, text after text."""
    composed = list(map(compose, texts))
    codes = code_points(" ".join([*composed, ""])).astype(np.intp)
    present = np.flatnonzero(np.bincount(codes))
    forms = [END_OF_TEXT, *(FOLDING[code] for code in present.tolist())]
    numbers = np.empty(codes.max(initial=0) + 1, np.intp)
    numbers[present] = np.arange(1, len(forms))
    form = numbers.take(codes)
    form[_lengths(composed).cumsum() + np.arange(len(texts))] = 0
    return code_points("".join(forms)).take(gather(offsets_of(_lengths(forms)), form)[0])


def cut_pieces(codes: Array) -> pa.DictionaryArray:
    """Each Chinese character and END_OF_TEXT, and each run of anything else but spaces, in UTF-32."""
    classes = _classes().take(codes)
    before = np.append(np.uint8(SPACE), classes[:-1])
    # What follows a sign decides whether it is a unit, and so stays with it.
    starts = (before <= ALONE) | ((classes == ALONE) & (before != SIGN))
    kept = np.flatnonzero(classes != SPACE)
    offsets = np.append(np.flatnonzero(starts[kept]), len(kept)) * codes.itemsize
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(codes[kept])]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers).dictionary_encode()


class PieceUnits:
    """The units of every block's pieces."""

    def __init__(self, blocks: Sequence[pa.DictionaryArray]) -> None:
        pieces = pa.concat_arrays([block.dictionary for block in blocks]).dictionary_encode()
        self.blocks, ends = blocks, np.cumsum([len(block.dictionary) for block in blocks])
        self.piece_numbers = np.split(pieces.indices.to_numpy(), ends[:-1])
        _, ends_in_bytes, encoded = pieces.dictionary.buffers()
        places = np.frombuffer(ends_in_bytes, np.int64, len(pieces.dictionary) + 1)
        text = str(encoded[: places[-1]], "utf-32-le")
        found = [folded_units(text[start:end]) for start, end in pairwise((places // 4).tolist())]
        self.offsets = offsets_of(_lengths(found))
        units = pa.array([unit for units in found for unit in units], pa.large_string()).dictionary_encode()
        self.distinct: list[str] = units.dictionary.to_pylist()
        self.numbers = units.indices.to_numpy().astype(np.intp)

    def of_block(self, number: int) -> Array:
        """What `text.units` gives for its texts, as places in `distinct`."""
        pieces = self.piece_numbers[number].astype(np.intp).take(self.blocks[number].indices.to_numpy())
        return self.numbers[gather(self.offsets, pieces)[0]]
