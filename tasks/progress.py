"""How far a stage is: bars in a terminal, and events for the flow that started it."""

import json
import os
import time
from collections.abc import Iterable, Iterator, Sized
from typing import Any, TypeVar

from tqdm import tqdm

from clicktower.tasks import LOG_VARIABLE

T = TypeVar("T")

# What sets an event apart from anything else that is printed, as in a JSON text sequence.
EVENT_MARK = b"\x1e"
PROGRESS_INTERVAL_S = 1.0


def tell(kind: str, **fields: Any) -> None:
    """Send an event to the flow, if there is one. A pipe carries it even when the disk is full."""
    if LOG_VARIABLE in os.environ:
        try:
            with open(1, "wb", closefd=False) as pipe:
                pipe.write(EVENT_MARK + json.dumps({"kind": kind, **fields}).encode() + b"\n")
        except BrokenPipeError:  # the flow is gone, so nobody would record this stage's outputs
            os._exit(1)


def _told(steps: Iterable[T], what: str, total: int) -> Iterator[T]:
    due = 0.0
    for done, step in enumerate(steps):
        if time.monotonic() >= due:
            tell("progress", what=what, share=done / total)
            due = time.monotonic() + PROGRESS_INTERVAL_S
        yield step
    tell("progress", what=what, share=1.0)


def progress(steps: Iterable[T], what: str, total: int | None = None) -> Iterable[T]:
    if total is None and isinstance(steps, Sized):
        total = len(steps)
    if total and LOG_VARIABLE in os.environ:
        steps = _told(steps, what, total)
    return tqdm(steps, desc=what, total=total, disable=None, leave=False, dynamic_ncols=True)
