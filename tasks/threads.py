"""Blocks of array work on several cores. NumPy, Arrow and kernels let other threads run meanwhile."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import pyarrow as pa

from clicktower.tasks.allocation import keep_freed_memory
from clicktower.tasks.progress import progress

Block = TypeVar("Block")
Result = TypeVar("Result")
# More would only wait for the interpreter.
MAX_THREADS = 4


def thread_pool() -> ThreadPoolExecutor:
    keep_freed_memory()
    return ThreadPoolExecutor(min(pa.cpu_count(), MAX_THREADS))


def in_threads(work: Callable[[Block], Result], blocks: Sequence[Block], what: str) -> list[Result]:
    """In order, with a progress bar."""
    if len(blocks) < 2:
        return list(map(work, blocks))
    with thread_pool() as pool:
        return list(progress(pool.map(work, blocks), what, len(blocks)))
