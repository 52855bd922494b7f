"""Work on the host while a GPU does its own."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import torch

Part = TypeVar("Part")
Result = TypeVar("Result")


def ahead(work: Callable[[Part], Result], parts: Iterable[Part], device: torch.device) -> Iterator[Result]:
    """`map`, one part early. One other thread does them all in order, so a seeded `work` stays repeatable."""
    if device.type == "cpu":  # every core is busy already, and a further thread would hold the others up
        yield from map(work, parts)
        return
    with ThreadPoolExecutor(1) as thread:
        waiting: deque[Future[Result]] = deque()
        for part in parts:
            waiting.append(thread.submit(work, part))
            if len(waiting) > 1:
                yield waiting.popleft().result()
        if waiting:
            yield waiting.pop().result()
