"""NumPy arrays on disk, and the few operations on ragged and sorted arrays that everything shares."""

import ctypes
import mmap
import sys
from collections.abc import Iterable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Self

import numpy as np
import xxhash

Array = np.ndarray
LARGE_BYTES = 2**21


def load_array(path: Path) -> Array:
    """Memory-mapped and read-only. The plain view indexes faster than np.memmap does."""
    return np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))


def read_only(array: Array) -> Array:
    """As a loaded array is. numba would compile a kernel a second time for one that can be written."""
    view = array.view()
    view.flags.writeable = False
    return view


@dataclass(frozen=True)
class Stored:
    """A dataclass of arrays, kept as a folder with one .npy file per field."""

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for field in fields(self):
            np.save(folder / f"{field.name}.npy", getattr(self, field.name), allow_pickle=False)

    def saved(self, folder: Path) -> Self:
        """Save it and map it back in, which frees its memory."""
        self.save(folder)
        return self.load(folder)

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(**{field.name: load_array(folder / f"{field.name}.npy") for field in fields(cls)})


def touch(holder: object) -> None:
    """Read a byte of each page of the large arrays that it holds, itself or in a `Stored`."""
    for part in vars(holder).values():
        if isinstance(part, Stored):
            touch(part)
        elif isinstance(part, Array) and part.nbytes > LARGE_BYTES:
            if sys.platform == "linux":  # with huge pages, reading scattered items takes half the time
                start, skipped = part.ctypes.data, part.ctypes.data % mmap.PAGESIZE
                span = ctypes.c_void_p(start - skipped), ctypes.c_size_t(part.nbytes + skipped)
                ctypes.CDLL(None).madvise(*span, mmap.MADV_HUGEPAGE)
            part.ravel("K").view(np.uint8)[:: mmap.PAGESIZE].max(initial=0)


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


def unique(*parts: Array) -> Array:
    """The distinct values of all the parts, sorted. np.unique takes several times as long."""
    values = np.concatenate(parts)
    values.sort()
    is_new = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=is_new[1:])
    return values[is_new]


def top(scores: Array, k: int) -> Array:
    """The places of the k highest scores, best first. Ties go to the lower place, whatever k is."""
    if k >= len(scores):
        return np.argsort(-scores, kind="stable")
    places = np.flatnonzero(scores >= np.partition(scores, -k)[-k])
    return places[np.argsort(-scores[places], kind="stable")[:k]]
