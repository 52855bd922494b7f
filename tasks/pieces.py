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
from clicktower.kernels import kernel
from clicktower.text import CHARACTERS, END_OF_TEXT, FOLDING, code_points, compose, folded_units

CODE_POINTS = 0x110000
SPACE, ALONE, SIGN, OTHER = range(4)
_END = ord(END_OF_TEXT)


@cache
def _classes() -> Array:
    classes = np.full(CODE_POINTS, OTHER, np.uint8)
    # No unit holds any other sign, or depends on one being there rather than a space.
    common = "".join(map(chr, range(0xD800)))
    classes[code_points("".join(re.findall(r"[^\w.,]", common)))] = SPACE
    for first, last in re.findall("(.)-(.)", CHARACTERS):
        classes[ord(first) : ord(last) + 1] = ALONE
    classes[code_points("+#" + END_OF_TEXT)] = SIGN, SIGN, ALONE
    return classes


def _lengths(parts: Sequence[Sized]) -> Array:
    return np.fromiter(map(len, parts), int, len(parts))


@kernel
def _present(codes: Array, size: int) -> Array:
    present = np.zeros(size, np.bool_)
    for code in codes:
        present[code] = True
    return present


@kernel
def _replaced(
    codes: Array, lengths: Array, numbers: Array, offsets: Array, forms: Array, longest: int
) -> Array:
    """Texts of those lengths with each code as `forms[offsets[n]:offsets[n + 1]]`, for its number n."""
    found, start, count = np.empty(longest * len(codes) + len(lengths), np.uint32), 0, np.uintp(0)
    for length in lengths:
        for code in codes[start : start + length]:
            for place in range(
                np.uintp(offsets[numbers[code]]), np.uintp(offsets[numbers[code] + np.uint32(1)])
            ):
                found[count] = forms[place]
                count += np.uintp(1)
        found[count] = _END
        start, count = start + length, count + np.uintp(1)
    return found[:count]


def folded_codes(texts: Sequence[str]) -> Array:
    """The code points of `fold(text) + END_OF_TEXT`, text after text."""
    composed = list(map(compose, texts))
    codes = code_points("".join(composed))
    numbers = np.empty(codes.max(initial=0) + 1, np.uint32)
    present = np.flatnonzero(_present(codes, len(numbers)))
    forms, numbers[present] = list(map(FOLDING.__getitem__, present.tolist())), np.arange(len(present))
    sizes, joined = _lengths(forms), code_points("".join(forms))
    return _replaced(
        codes, _lengths(composed), numbers, offsets_of(sizes), joined, sizes.max(initial=0)
    ).copy()


@kernel
def _pieces(codes: Array, classes: Array) -> tuple[Array, Array]:
    """The codes without the spaces, and each piece's offset among their bytes."""
    kept, offsets = np.empty(len(codes), np.uint32), np.empty(len(codes) + 1, np.int64)
    before, count, pieces = SPACE, np.uintp(0), np.uintp(0)
    for code in codes:
        own, kept[count], offsets[pieces] = classes[code], code, 4 * np.int64(count)
        # What follows a sign decides whether it is a unit, and so stays with it.
        pieces += np.uintp((own != SPACE) & ((before <= ALONE) | (own == ALONE) & (before != SIGN)))
        before, count = own, count + np.uintp(own != SPACE)
    offsets[pieces] = 4 * np.int64(count)
    return kept[:count], offsets[: np.int64(pieces) + 1]


def cut_pieces(codes: Array) -> pa.DictionaryArray:
    """Each Chinese character and END_OF_TEXT, and each run of anything else but spaces, in UTF-32."""
    kept, offsets = _pieces(codes, _classes())
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(kept)]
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
