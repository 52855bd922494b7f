"""NumPy arrays on disk, and the few operations on ragged and sorted arrays that everything shares."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Self

import numpy as np
import xxhash

Array = np.ndarray


def load_array(path: Path) -> Array:
    """Memory-mapped and read-only. The plain view indexes faster than np.memmap does."""
    return np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))


@dataclass(frozen=True)
class Stored:
    """A dataclass of arrays, kept as a folder with one .npy file per field."""

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for field in fields(self):
            np.save(folder / f"{field.name}.npy", getattr(self, field.name), allow_pickle=False)

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(**{field.name: load_array(folder / f"{field.name}.npy") for field in fields(cls)})


def offsets_of(lengths: Array) -> Array:
    """Where each row of a ragged array starts, and then where the last one ends."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def gather(offsets: Array, rows: Array) -> tuple[Array, Array]:
    """The places of those rows' values in a ragged array, and each row's length.

    >>> gather(np.array([0, 2, 5]), np.array([1, 0]))
    (array([2, 3, 4, 0, 1]), array([3, 2]))
    """
    starts = offsets[rows]
    lengths = offsets[rows + 1] - starts
    packed = offsets_of(lengths)
    return np.repeat(starts - packed[:-1], lengths) + np.arange(packed[-1]), lengths


def id_keys(texts: Iterable[str]) -> Array:
    """A 64-bit hash of each text, exactly as it is written."""
    return np.array(
        [xxhash.xxh3_64_intdigest(text.encode(errors="surrogatepass")) for text in texts], np.uint64
    )


def find(haystack: Array, needles: Array) -> tuple[Array, Array]:
    """Each needle's place in a sorted array, and whether it is really there."""
    if not len(haystack):
        return np.zeros(len(needles), np.intp), np.zeros(len(needles), bool)
    places = np.minimum(haystack.searchsorted(needles), len(haystack) - 1)
    return places, haystack[places] == needles


def rough_order(keys: Array) -> Array:
    """The stable order of 64-bit keys, ignoring as many of their lowest bits as it takes to number them.

    Sorting values is several times quicker than np.argsort, so each key carries its place in those bits.

    >>> rough_order(np.array([9, 4, 8], np.uint64))
    array([1, 0, 2])
    """
    low = np.uint64((1 << len(keys).bit_length()) - 1)
    packed = keys & ~low
    packed |= np.arange(len(keys), dtype=np.uint64)
    packed.sort()
    packed &= low
    return packed.view(np.int64)


def top(scores: Array, k: int) -> Array:
    """The places of the k highest scores, best first. Ties go to the lower place, whatever k is."""
    if k >= len(scores):
        return np.argsort(-scores, kind="stable")
    places = np.flatnonzero(scores >= np.partition(scores, -k)[-k])
    return places[np.argsort(-scores[places], kind="stable")[:k]]
