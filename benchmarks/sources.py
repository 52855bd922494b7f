"""Turn a public download into clicktower's input tables.

    python -m benchmarks.sources NAME DOWNLOAD FOLDER

taobao, homedepot and bestbuy become the sets of docs/evidence.md, with queries.tsv and qrels.txt to test on.
multi-cpr and kuaisearch become tables for `clicktower init`.
"""

import argparse
import csv
import hashlib
import itertools
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from benchmarks.evidence.sets import Row, normal, query_hash, write_rows

CATALOG, CLICKS, LABELS = ("item_id", "title"), ("query", "item_id"), ("query", "item_id", "label")
TAOBAO_PAIRS = 20_000
BESTBUY_TEST_DAYS = ("2011-10-22", "2011-10-27")  # the first, and the one after the last
NO_VALUE = ("UNKNOWN", "无品牌", "其他/other")
Test = tuple[str, dict[str, int]]  # a query, and the gain of each of its answers


def part_of(query: str) -> str:
    """Eight tenths of the queries train and one tests. The last is left unused, for a later check."""
    return {8: "test", 9: "unused"}.get(query_hash(query) % 10, "train")


def write_tests(folder: Path, tests: Sequence[Test]) -> None:
    queries = (
        {"query_id": f"q{number}", "query": " ".join(query.split())}
        for number, (query, _) in enumerate(tests)
    )
    write_rows(folder / "queries.tsv", ("query_id", "query"), queries)
    lines = (f"q{n} 0 {item} {gain}\n" for n, (_, gains) in enumerate(tests) for item, gain in gains.items())
    (folder / "qrels.txt").write_text("".join(lines), encoding="utf-8")


def split_by_query(folder: Path, clicks: Iterable[dict[str, Any]]) -> None:
    train, spelling, gains = [], {}, defaultdict(dict)
    for click in clicks:
        query = click["query"]
        if part_of(query) == "train":
            train.append(click)
        elif part_of(query) == "test":
            gains[spelling.setdefault(normal(query), query)][click["item_id"]] = click.get("gain", 1)
    write_rows(folder / "clicks.csv", CLICKS, train)
    write_tests(folder, list(gains.items()))


def _csv(path: Path, encoding: str = "utf-8") -> list[Row]:
    with path.open(encoding=encoding, newline="") as file:
        return list(csv.DictReader(file))


def _lines(path: Path) -> Iterator[str]:
    with path.open(encoding="utf-8", newline="\n") as file:
        yield from (line.rstrip("\r\n") for line in file if line.strip())


def _texts(path: Path) -> dict[str, str]:
    """Headerless `id<TAB>text`, in which a quote is only a character."""
    return {key: text for key, _, text in (line.partition("\t") for line in _lines(path))}


def _pairs(download: Path) -> Iterator[Row]:
    """Multi-CPR's judgements are `query 0 item 1`, and the contest's are `query item`."""
    queries = _texts(download / "train.query.txt")
    for cells in map(str.split, _lines(download / "qrels.train.tsv")):
        query, item, gain = (*cells, "1") if len(cells) == 2 else (cells[0], *cells[2:])
        if int(gain) > 0:
            yield {"query": queries[query], "item_id": item}


def multi_cpr(download: Path, folder: Path) -> None:
    titles = _texts(download / "corpus.tsv")
    write_rows(
        folder / "catalog.csv", CATALOG, ({"item_id": key, "title": title} for key, title in titles.items())
    )
    write_rows(folder / "clicks.csv", CLICKS, _pairs(download))


def taobao(download: Path, folder: Path) -> None:
    """The first pairs with distinct titles. Their titles are the catalog, and a title's hash is its id."""
    titles, query_of = _texts(download / "corpus.tsv"), {}
    for pair in _pairs(download):
        query_of.setdefault(titles[pair["item_id"]], pair["query"])
    rows = [
        {"item_id": "t" + hashlib.sha256(title.encode()).hexdigest()[:10], "title": title, "query": query}
        for title, query in itertools.islice(query_of.items(), TAOBAO_PAIRS)
    ]
    write_rows(folder / "catalog.csv", CATALOG, sorted(rows, key=lambda row: row["item_id"]))
    split_by_query(folder, rows)


def homedepot(download: Path, folder: Path) -> None:
    titles, clicks, labels = {}, [], []
    for row in _csv(download / "train.csv", "latin-1"):
        pair, rating = {"query": row["search_term"], "item_id": row["product_uid"]}, float(row["relevance"])
        titles.setdefault(row["product_uid"], row["product_title"])
        if rating >= 2.33:
            clicks.append(pair | {"gain": 2 if rating == 3 else 1})
        elif rating < 2 and part_of(pair["query"]) == "train":
            labels.append(pair | {"label": 0})
    write_rows(
        folder / "catalog.csv", CATALOG, ({"item_id": key, "title": title} for key, title in titles.items())
    )
    write_rows(folder / "labels.csv", LABELS, labels)
    split_by_query(folder, clicks)


def bestbuy(download: Path, folder: Path) -> None:
    """Clicks on items that the catalog lacks stay in training, as in a real log, but are not tested."""
    titles = {
        product.findtext("sku"): product.findtext("name").removesuffix(" - Xbox 360")
        for product in ElementTree.parse(download / "small_product_data.xml").findall("product")
    }
    write_rows(
        folder / "catalog.csv", CATALOG, ({"item_id": key, "title": title} for key, title in titles.items())
    )
    start, end = BESTBUY_TEST_DAYS
    users, clicks, tests = {}, [], []
    for row in sorted(_csv(download / "train.csv"), key=lambda row: row["click_time"]):
        time, query, item = row["click_time"], row["query"].strip(), row["sku"]
        if time < start:
            user = users.setdefault(row["user"], f"u{len(users)}")
            clicks.append({"timestamp": time, "user_id": user, "query": query, "item_id": item})
        elif time < end and item in titles:
            tests.append((query, {item: 1}))
    write_rows(folder / "clicks.csv", ("timestamp", "user_id", *CLICKS), clicks)
    write_tests(folder, tests)


def kuaisearch(download: Path, folder: Path) -> None:
    """Training sessions only. `time_index` is no date, so the log has no timestamps.

    Judgements name a title and no item: those whose title is in the catalog become labels, and the two lower
    of their four scores count as irrelevant.
    """

    def read(name: str) -> Iterator[dict[str, Any]]:
        return map(json.loads, _lines(download / f"{name}.jsonl"))

    def known(value: str) -> str:
        return "" if value in NO_VALUE else value

    judgements = list(read("relevance"))
    judged: dict[str, list[int]] = {row["item_title"]: [] for row in judgements}

    def items() -> Iterator[dict[str, Any]]:
        for item in read("items"):
            if item["item_title"] in judged:
                judged[item["item_title"]].append(item["item_id"])
            levels = (known(item[f"category_level{level}_name"]) for level in (3, 2, 1))
            yield {
                "item_id": item["item_id"],
                "title": item["item_title"],
                "brand": known(item["brand_name"]),
                "category": next(filter(None, levels), ""),
            }

    def shown() -> Iterator[dict[str, Any]]:
        for session in (session for session in read("recall") if session["split"] == "train"):
            search = {
                "user_id": session["user_id"],
                "search_id": session["session_id"],
                "query": session["query"],
            }
            clicked = {*session["clicked_item_ids"], *session["purchased_item_ids"]}
            for position, item in enumerate(session["impressed_item_ids"], 1):
                yield search | {"item_id": item, "position": position, "clicked": int(item in clicked)}

    write_rows(folder / "catalog.csv", (*CATALOG, "brand", "category"), items())
    write_rows(folder / "clicks.csv", ("user_id", "search_id", *CLICKS, "position", "clicked"), shown())
    write_rows(folder / "users.csv", ("user_id", "gender", "age_bucket", "fre_province"), read("users"))
    labels = (
        {"query": row["query"], "item_id": item, "label": max(0, row["score"] - 1)}
        for row in judgements
        for item in judged[row["item_title"]]
    )
    write_rows(folder / "labels.csv", LABELS, labels)


SOURCES = {
    "taobao": taobao,
    "homedepot": homedepot,
    "bestbuy": bestbuy,
    "multi-cpr": multi_cpr,
    "kuaisearch": kuaisearch,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("name", choices=SOURCES)
    parser.add_argument("download", type=Path, help="the folder of unpacked files")
    parser.add_argument("folder", type=Path, help="where the tables go")
    arguments = parser.parse_args()
    try:
        SOURCES[arguments.name](arguments.download, arguments.folder)
    except FileNotFoundError as error:
        parser.error(f"{error.filename} is missing; unpack the download there.")


if __name__ == "__main__":
    main()
