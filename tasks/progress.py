"""Progress bars, shown only in a terminal."""

from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")


def progress(steps: Iterable[T], what: str, total: int | None = None) -> Iterable[T]:
    return tqdm(steps, desc=what, total=total, disable=None, leave=False, dynamic_ncols=True)
