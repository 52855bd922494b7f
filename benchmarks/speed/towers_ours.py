"""What our side of the `train` and `embed` rows share."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import pyarrow as pa

from clicktower.settings import Settings
from clicktower.tasks.chinese import make_tokenizer
from clicktower.tasks.prepare.readings import Read, ShopText, read_for_towers
from clicktower.tasks.prepare.titles import tokenize_catalog
from clicktower.workspace import Workspace


class Clock:
    """Seconds by part of the work, and CPU seconds in all."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self.cpu = 0.0

    @contextmanager
    def __call__(self, part: str) -> Iterator[None]:
        start, cpu = time.perf_counter(), time.process_time()
        yield
        self.seconds[part] = time.perf_counter() - start
        self.cpu += time.process_time() - cpu

    @property
    def total(self) -> float:
        return sum(self.seconds.values())


def best_seconds(work: Callable[[], object]) -> float:
    clock = Clock()
    for attempt in range(8):
        with clock(str(attempt)):
            work()
    return min(clock.seconds.values())


def tokenise(
    titles: pa.Table,
    queries: list[str],
    training: int,
    workspace: Workspace,
    settings: Settings,
    clock: Clock,
) -> Read:
    """As the prepare stage does, and so with BM25's tokens and jieba's words too, which the towers ignore."""
    catalog, tokenizer = (
        titles.append_column("group_id", pa.nulls(len(titles), pa.string())),
        make_tokenizer(),
    )
    with clock("tokenising"):
        shop = ShopText(catalog, tokenize_catalog(catalog, tokenizer), queries, training, tokenizer, "")
        read = read_for_towers(shop, workspace, settings)
        read[1].save(workspace.output("prepare") / "item_bags")
    return read
