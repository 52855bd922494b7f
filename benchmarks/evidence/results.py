"""Kept results: one small file of numbers for each run, with no text or id from any data set.

A run's file has `checksum` (of the judgements), `cpu_seconds`, and for each search mode the rank of every
judged item. A set's `judgements` file says what those items are; see judgements.py.
"""

import resource
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

Result = dict[str, np.ndarray]
DEPTH = 1000


def cpu_seconds() -> float:
    """Used so far by this process and its finished children. Unlike the clock, it ignores other work."""
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def path_of(results: Path, key: str) -> Path:
    return results / f"{key}.npz"


def save(path: Path, numbers: dict[str, ArrayLike]) -> None:
    arrays = {name: np.asarray(value) for name, value in numbers.items()}
    if others := [name for name, array in arrays.items() if array.dtype.kind not in "biuf"]:
        raise ValueError(f"Only numbers may be kept, which {', '.join(others)} is not.")
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".draft")
    with draft.open("wb") as file:
        np.savez_compressed(file, **arrays)
    draft.replace(path)


def load(path: Path) -> Result:
    with np.load(path) as arrays:
        return dict(arrays)
