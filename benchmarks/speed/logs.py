"""Write a simulated search log of any size, a file a day, over a simulated catalog or a real one.

python -m benchmarks.speed.logs FOLDER ROWS [--items N | --catalog FILE] [--days N] [--format csv.gz]

It is for speed and memory alone. Its relevance is too simple to say anything about quality.
"""

import argparse
from functools import partial
from pathlib import Path
from typing import NamedTuple

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clicktower.arrays import Array
from clicktower.tasks.allocation import keep_freed_memory
from clicktower.tasks.database import threads
from clicktower.tasks.validate.parts import in_threads
from clicktower.tasks.validate.sql import literal

PAGE = 10
FIRST_DAY = np.datetime64("2026-03-01", "s")
FORMATS = ("csv", "csv.gz", "parquet")
# Shares of searches without a query, of items that have since been delisted, and of one robot's searches.
EMPTY, DELISTED, ROBOT = 0.002, 0.003, 0.003
WORDS = 20_000
SEARCHES_AT_ONCE = 5000


class Day(NamedTuple):
    number: int
    searches: pa.Table
    items: Array
    """Of shape (searches, PAGE), as `clicked` is."""
    clicked: Array


def _skewed(random: np.random.Generator, choices: int, count: int, head: int) -> Array:
    """Zipf's law: choice n is drawn in proportion to 1 / (n + head)."""
    return (head * (1 + choices / head) ** random.random(count) - head).astype(np.int64)


def _simulated_catalog(random: np.random.Generator, items: int) -> pa.Table:
    """Half of it is in made-up Chinese words, and half in made-up English ones."""
    syllables = [first + last for first in "bcdfghklmnprstvw" for last in ("a", "e", "i", "o", "un", "ar")]
    characters = [chr(0x4E00 + 7 * n) for n in range(2500)]
    words = np.array(
        [
            ["".join(row) for row in random.choice(parts, (WORDS, length))]
            for parts, length in ((syllables, 3), (characters, 2))
        ]
    )
    language = random.integers(2, size=(items, 1))
    kinds = _skewed(random, 2000, items, 50)
    picks = np.column_stack([kinds, _skewed(random, WORDS, 7 * items, 20).reshape(items, 7)])
    return pa.table(
        {
            "item_id": [f"p{n}" for n in range(items)],
            "title": [" ".join(row) for row in words[language, picks].tolist()],
            "brand": words[0, _skewed(random, 3000, items, 10)],
            "category": words[language[:, 0], kinds // 10],
        }
    )


def _day(random: np.random.Generator, day: int, searches: int, total: int, items: int) -> Day:
    """A query is about one item, and finds its neighbours by title."""
    queries = _skewed(random, total, searches, 10)
    users = _skewed(random, max(total // 5, 1), searches, max(total // 200, 100))
    seconds = (86_400 * random.beta(2.5, 1.7, searches)).astype(np.int64)
    users[: int(ROBOT * searches)] = -1
    seconds[users < 0] = random.integers(10_000, 10_120, (users < 0).sum())
    order = np.argsort(seconds, kind="stable")
    queries, users, seconds = queries[order], users[order], seconds[order]
    # The engine mostly agrees with itself, and a little with shoppers, who like the nearest items best.
    ranks = np.argsort(np.arange(2 * PAGE) + 4 * random.standard_normal((searches, 2 * PAGE)))[:, :PAGE]
    distances = (ranks + queries[:, None] % 3) % (2 * PAGE)
    looks = np.arange(1, PAGE + 1) ** -0.7
    clicked = random.random(ranks.shape) < looks * 0.7 * 0.75**distances
    targets = queries * 2_654_435_761 % items
    each = {
        "timestamp": FIRST_DAY + 86_400 * day + seconds,
        "user": users,
        "search": np.arange(searches),
        "query": np.where(random.random(searches) < EMPTY, -1, queries),
        "target": targets,
    }
    return Day(day, pa.table(each), (targets[:, None] + distances) % items, clicked)


def _write_day(db: duckdb.DuckDBPyConnection, ids: pa.Array, log: Path, file_format: str, day: Day) -> None:
    """DuckDB spells each search once, and Arrow joins that to each of its items."""
    with db.cursor() as db:
        db.register("searches", day.searches)
        starts = db.sql(f"""
            -- The first word of a title and about two more. A few have a comma, and so are quoted.
            WITH texts AS (
                SELECT query, list_reduce(
                    list_filter([''] || words, lambda word, n: n = 2 OR hash(query, word) % 7 < 2),
                    lambda text, word: text || if(hash(query) % 200 = 0, ', ', ' ') || word
                ).trim(', ') AS text
                FROM (SELECT DISTINCT query, target FROM searches) JOIN catalog ON place = target
                WHERE query >= 0 AND len(words) > 0
            )
            SELECT concat(timestamp, ',u', user + 1, ',s{day.number}-', search, ',', quoted(text))
            FROM searches LEFT JOIN texts USING (query) ORDER BY search""").to_arrow_table()[0]
        ends = pa.array([f"{position + 1},{clicked}\n" for position in range(PAGE) for clicked in (0, 1)])
        path = (
            log / f"{FIRST_DAY.astype('datetime64[D]') + day.number}.{file_format.replace('parquet', 'csv')}"
        )
        with pa.output_stream(path) as file:
            file.write(b"timestamp,user_id,search_id,query,item_id,position,clicked\n")
            for first in range(0, len(starts), SEARCHES_AT_ONCE):
                some = slice(first, first + SEARCHES_AT_ONCE)
                lines = pc.binary_join_element_wise(
                    starts[some].combine_chunks().take(np.arange(day.items[some].size) // PAGE),
                    ids.take(day.items[some].ravel()),
                    ends.take((2 * np.arange(PAGE) + day.clicked[some]).ravel()),
                    ",",
                )
                file.write(lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()])
        if file_format == "parquet":
            rows = db.read_csv(str(path), quotechar='"', dtype={"query": "VARCHAR", "item_id": "VARCHAR"})
            rows.write_parquet(str(path.with_suffix(".parquet")))
            path.unlink()


def write_logs(
    folder: Path,
    rows: int,
    items: int = 100_000,
    days: int = 30,
    file_format: str = "csv",
    catalog: Path | None = None,
    seed: int = 0,
) -> tuple[Path, Path]:
    """Returns the catalog's file and the log's folder. A real `catalog` needs item_id and title."""
    random, log = np.random.default_rng(seed), folder / "clicks"
    log.mkdir(parents=True)
    keep_freed_memory()
    with duckdb.connect() as db:
        db.execute("SET enable_progress_bar = false")
        if catalog is None:
            catalog = folder / "catalog.csv"
            db.from_arrow(_simulated_catalog(random, items)).write_csv(str(catalog))
        read = "read_parquet({})" if catalog.suffix == ".parquet" else "read_csv({}, all_varchar = true)"
        [(items,)] = db.execute(rf"""
            CREATE TABLE catalog AS
            SELECT row_number() OVER (ORDER BY title, item_id) - 1 AS place,
                   if(hash(item_id) % 100000 < {100_000 * DELISTED}, 'old-', '') || item_id AS item_id,
                   regexp_extract_all(title, '\p{{Han}}{{1,2}}|[^\s\p{{Han}}]+')[:8] AS words
            FROM {read.format(literal(catalog))}""").fetchall()
        db.execute("""
            CREATE MACRO quoted(cell) AS
                if(regexp_matches(cell, '[,"]'), '"' || replace(cell, '"', '""') || '"', cell)""")
        ids = (
            db.sql("SELECT quoted(item_id) FROM catalog ORDER BY place").to_arrow_table()[0].combine_chunks()
        )
        total = rows // PAGE
        sizes = np.diff(np.arange(days + 1) * total // days).tolist()
        drawn = (_day(random, day, searches, total, items) for day, searches in enumerate(sizes))
        list(in_threads(partial(_write_day, db, ids, log, file_format), drawn, threads(db)))
    return catalog, log


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("rows", type=int, help="items shown, in pages of ten")
    parser.add_argument("--items", type=int, default=100_000)
    parser.add_argument("--catalog", type=Path, help="a real one, in CSV or Parquet")
    parser.add_argument("--days", type=int, default=30)
    parser.add_argument("--format", choices=FORMATS, default="csv", dest="file_format")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    add_arguments(parser)
    print(*write_logs(**vars(parser.parse_args())), sep="\n")


if __name__ == "__main__":
    main()
