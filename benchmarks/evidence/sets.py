"""A data set as every system sees it: what it may train on, and the judgements it is scored by."""

import csv
import hashlib
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

Row = dict[str, str]
LABELLED_QUERIES = 300


class Search(NamedTuple):
    query: str
    gains: dict[str, int]  # by item id; 0 is a negative label
    labelled: bool = False  # a training query held out for AUC, and no test search
    user: str | None = None


@dataclass(frozen=True)
class DataSet:
    catalog: list[Row]
    clicks: list[Row]
    labels: list[Row]
    searches: list[Search]
    users: list[Row] = field(default_factory=list)

    def count_clicks(self, column: str) -> Counter[str]:
        """Training clicks by `item_id`, or by `query` in its normal form."""
        values = (row[column] for row in self.clicks if row.get("clicked", "1") == "1")
        return Counter(map(normal, values) if column == "query" else values)

    @property
    def checksum(self) -> int:
        """Tells whether two results' ranks are of the same judgements."""
        return zlib.crc32(repr([(search.query, search.gains) for search in self.searches]).encode())


def normal(query: str) -> str:
    return query.strip().lower()


def query_hash(query: str) -> int:
    return int(hashlib.sha256(normal(query).encode()).hexdigest()[:8], 16)


def read_rows(path: Path) -> list[Row]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t" if path.suffix == ".tsv" else ","))


def write_rows(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        delimiter = "\t" if path.suffix == ".tsv" else ","
        writer = csv.DictWriter(
            file, columns, extrasaction="ignore", delimiter=delimiter, lineterminator="\n"
        )
        writer.writeheader()
        writer.writerows(rows)


def items_by_query(rows: Iterable[Row]) -> dict[str, list[str]]:
    items = defaultdict(list)
    for row in rows:
        items[normal(row["query"])].append(row["item_id"])
    return dict(items)


def read_test_searches(folder: Path) -> list[Search]:
    gains: dict[str, dict[str, int]] = defaultdict(dict)
    for line in (folder / "qrels.txt").read_text(encoding="utf-8").splitlines():
        query_id, _, item, gain = line.split()
        gains[query_id][item] = int(gain)
    return [
        Search(row["query"], gains[row["query_id"]])
        for row in read_rows(folder / "queries.tsv")
        if row["query_id"] in gains
    ]


def read_set(folder: Path) -> DataSet:
    """Test queries have no negative labels, so some training queries that do are held out for AUC."""
    clicks = read_rows(folder / "clicks.csv")
    labels = read_rows(folder / "labels.csv") if (folder / "labels.csv").exists() else []
    clicked, wrong = items_by_query(clicks), items_by_query(row for row in labels if row["label"] == "0")
    held = sorted(clicked.keys() & wrong.keys(), key=lambda query: (query_hash(query), query))
    labelled = {
        query: Search(query, dict.fromkeys(clicked[query], 1) | dict.fromkeys(wrong[query], 0), labelled=True)
        for query in held[:LABELLED_QUERIES]
    }
    return DataSet(
        read_rows(folder / "catalog.csv"),
        [row for row in clicks if normal(row["query"]) not in labelled],
        [row for row in labels if normal(row["query"]) not in labelled],
        [*read_test_searches(folder), *labelled.values()],
    )


def ranks_of(searches: Sequence[Search], rankings: Iterable[Sequence[str]]) -> np.ndarray:
    """The rank of each judged item of each search in turn, from 1; 0 where it was not returned."""
    ranks = []
    for search, ranking in zip(searches, rankings, strict=True):
        ranks += [ranking.index(item) + 1 if item in ranking else 0 for item in search.gains]
    return np.array(ranks, np.uint16)
