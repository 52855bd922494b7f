"""Making the next things while the last one is used."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import torch

Part = TypeVar("Part")
Result = TypeVar("Result")


def _early(work: Callable[[Part], Result], parts: Iterable[Part], threads: int) -> Iterator[Result]:
    with ThreadPoolExecutor(threads) as pool:
        waiting: deque[Future[Result]] = deque()
        for part in parts:
            waiting.append(pool.submit(work, part))
            if len(waiting) > threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


def ahead(work: Callable[[Part], Result], parts: Iterable[Part], device: torch.device) -> Iterator[Result]:
    """`map`, one part early. One other thread does them all in order, so a seeded `work` stays repeatable."""
    # On a CPU every core is busy already, and a further thread would hold the others up.
    return map(work, parts) if device.type == "cpu" else _early(work, parts, 1)


def side_by_side(work: Callable[[Part], Result], parts: Iterable[Part]) -> Iterator[Result]:
    """`map`, with each of torch's threads on a part of its own. None waits for another, or for the disk."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield from _early(work, parts, threads)
    finally:
        torch.set_num_threads(threads)
