"""What both sides of the `train` and `embed` rows are given and scored by. It imports no clicktower."""

import argparse
import gc
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import torch

from benchmarks.evidence.sets import normal, query_hash, read_rows

WIDTH, BATCH, EPOCHS = 768, 1024, 6
PROBES, PROBED_TITLES = 1000, 50_000
Pair = tuple[str, int]  # a query and the row of the title clicked for it


@dataclass(frozen=True)
class Clicked:
    titles: list[str]
    training: list[Pair]
    held_out: list[Pair]  # a tenth of the training file's queries


def read_clicked(data: Path, limit: int | None) -> Clicked:
    catalog = read_rows(data / "taobao" / "catalog.csv")
    row_of = {row["item_id"]: number for number, row in enumerate(catalog)}
    clicks = read_rows(data / "taobao" / "clicks.csv")[:limit]
    pairs = sorted({(normal(row["query"]), row_of[row["item_id"]]) for row in clicks})
    held = {query for query, _ in pairs if not query_hash(query) // 10 % 10}
    return Clicked(
        [row["title"] for row in catalog],
        [pair for pair in pairs if pair[0] not in held],
        [pair for pair in pairs if pair[0] in held],
    )


def read_titles(data: Path, limit: int | None) -> pa.Table:
    return pq.read_table(data / "titles-1m.parquet")[:limit]


def probes(titles: pa.Table) -> list[Pair]:
    """The first halves of some of the first titles. The million have no queries of their own."""
    first = titles["title"][:PROBED_TITLES].to_pylist()
    return [
        (first[row][: len(first[row]) // 2], row) for row in range(0, len(first), PROBED_TITLES // PROBES)
    ]


def ndcg_at_10(queries: torch.Tensor, items: torch.Tensor, pairs: list[Pair]) -> float:
    best = (queries.float() @ items.float().T).topk(10).indices
    hits = best == torch.tensor([row for _, row in pairs])[:, None]
    return round(float((hits / torch.arange(2, 12).log2()).sum(1).mean()), 4)


def run(measure: Callable[[Path, Path, int | None], dict[str, Any]]) -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path, help="holds taobao/ and titles-1m.parquet")
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--limit", type=int, help="clicks or titles, for a quick look")
    arguments = parser.parse_args()
    gc.set_threshold(200_000)  # as clicktower's command line does
    arguments.scratch.mkdir(parents=True, exist_ok=True)
    print(json.dumps(measure(arguments.data, arguments.scratch, arguments.limit)))
