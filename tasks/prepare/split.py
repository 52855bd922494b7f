"""The validated log as numbered searches, split into training, validation and test."""

import logging
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from duckdb import DuckDBPyConnection

from clicktower.arrays import gather, offsets_of
from clicktower.settings import Prepare
from clicktower.tasks.database import read_parquet
from clicktower.tasks.prepare.positions import BANDS, examination, resample
from clicktower.tasks.prepare.rules import RuleSets
from clicktower.tasks.tables import Clicks, Pairs, Searches, Split
from clicktower.text import query_key

log = logging.getLogger(__name__)

# Fewer held-out searches than this measure little, so each split takes them if a quarter of the log allows.
WANTED_HELD_OUT = 250
MIN_SEARCHES = 200
# No one shopper or search clicks this many different results and this share of all those clicked.
PLACEHOLDER_PAIRS, PLACEHOLDER_SHARE = 50, 0.1
UNCLICKED_PER_QUERY = 20
# In a shop with fewer clicks a day, a busy day is chance.
LEAST_USUAL_DAY = 20
# Ten chances of a look need no more rows than this. A larger log gives a sample of its results.
POSITION_ROWS = 4_000_000


def held_out_sizes(searches: int, settings: Prepare) -> tuple[int, int]:
    """How many searches go to validation, and how many to test."""
    if searches < MIN_SEARCHES:
        return 0, 0
    least = min(WANTED_HELD_OUT, searches // 4)
    validation, test = (
        min(max(int(share * searches), least), settings.max_held_out) if share else 0
        for share in (settings.validation_share, settings.test_share)
    )
    return min(validation, searches - test - 1), test


class SplitLog:
    """The log and the labels in DuckDB, with queries and items as row numbers.

    Training's queries are numbered first, so their numbers do not depend on what the held-out ones are.
    """

    def __init__(
        self,
        db: DuckDBPyConnection,
        validated: Path,
        settings: Prepare,
        seed: int,
        snapshot: Path | None = None,
        timezone: str = "UTC",
        rules: RuleSets | None = None,
    ) -> None:
        """No search that the `snapshot` file has seen is held out."""
        self.db, self.settings, self.timezone = db, settings, timezone
        for table in ("catalog", "clicks", "labels"):
            read_parquet(db, validated / f"{table}.parquet").create_view(f"raw_{table}")
        for name, rows in (rules or RuleSets()).tables().items():
            db.register(name, rows)
        self.timed = bool(self._count("SELECT count(timestamp) FROM raw_clicks"))
        # What is held out whole: a search or, in a log without times, a query.
        self.unit = "search" if self.timed else "key::UBIGINT"
        self._read()
        self.searches = self._count("SELECT count(DISTINCT unit) FROM first_clicks")
        self._split(seed, self._unseen_by(snapshot))
        self._weigh_positions()

    def _unseen_by(self, snapshot: Path | None) -> str:
        """SQL for a group of first clicks: true where a pretrained model cannot have learned from it."""
        if snapshot is None or not snapshot.is_file():
            return "true"
        read_parquet(self.db, snapshot).create_view("snapshot")
        if self.timed:
            return "coalesce(min(first_clicks.timestamp) > (SELECT max(searched) FROM snapshot), true)"
        return "unit NOT IN (SELECT key::UBIGINT FROM snapshot WHERE key IS NOT NULL)"

    def _count(self, sql: str) -> int:
        return self.db.execute(sql).fetchall()[0][0]

    def _without_placeholders(self, column: str) -> str:
        """SQL for an id column, with NULL for a value such as `guest` or `0` that stands for everyone."""
        self.db.execute(f"""
            CREATE TABLE placeholder_{column} AS
                WITH pairs AS (SELECT {column} AS id, hash(query, item_id) AS pair
                               FROM raw_clicks WHERE clicked)
                SELECT id FROM pairs WHERE id IS NOT NULL GROUP BY id
                HAVING count(DISTINCT pair) >= greatest(
                    {PLACEHOLDER_PAIRS}, {PLACEHOLDER_SHARE} * (SELECT count(DISTINCT pair) FROM pairs))
        """)
        if found := self.db.sql(f"FROM placeholder_{column} ORDER BY id").fetchall():
            values = ", ".join(repr(value) for (value,) in found[:5])
            log.info(f"{column} {values} has too many different clicks to be one, and counts as empty")
        return f"if({column} IN (FROM placeholder_{column}), NULL, {column}) AS {column}"

    def _read(self) -> None:
        found = self.db.sql(
            "SELECT query FROM raw_clicks UNION SELECT query FROM raw_labels UNION SELECT query FROM rules"
        )
        texts = found.to_arrow_table()["query"]
        keys = np.fromiter((query_key(text.as_py()) for text in texts), np.int64, len(texts))
        self.db.register("keyed", pa.table({"query": texts, "key": keys}))
        # Positions count from 0 in some logs.
        first = self._count("SELECT least(min(position), 1) FROM raw_clicks")
        band = " + ".join(f"(position >= {rank - 1 + first})::INTEGER" for rank in BANDS[1:])
        self.db.execute(f"""
            CREATE TABLE spellings AS SELECT query, key FROM keyed WHERE key <> 0;
            CREATE TABLE items AS SELECT item_id, file_row_number::INTEGER AS item FROM raw_catalog;
            CREATE VIEW labels AS
                SELECT key, item, label, file_row_number AS line
                FROM raw_labels JOIN spellings USING (query) JOIN items USING (item_id);
            CREATE VIEW shown AS
                WITH log AS (
                    SELECT * REPLACE ({self._without_placeholders("user_id")},
                                      {self._without_placeholders("search_id")})
                    FROM raw_clicks
                )
                SELECT key, item, timestamp, position, {band} AS band, clicked, weight, user_id,
                       coalesce(search_id, user_id) IS NOT NULL OR timestamp IS NOT NULL AS has_search,
                       hash(key, user_id, search_id, if(search_id IS NULL, timestamp, NULL)) AS search,
                       if(coalesce(user_id, search_id) IS NULL, hash(file_row_number),
                          hash(user_id IS NULL, coalesce(user_id, search_id))) AS shopper
                FROM log JOIN spellings USING (query) JOIN items USING (item_id);
            -- However often a shopper repeats a click, it counts once, as the furthest step taken.
            CREATE TABLE first_clicks AS
                SELECT key, item, min(timestamp) AS timestamp, min((timestamp, {self.unit}))[2] AS unit,
                       max(weight)::DOUBLE AS weight, min((timestamp, band))[2] AS band
                FROM shown WHERE clicked GROUP BY key, item, shopper;
        """)

    def _split(self, seed: int, eligible: str) -> None:
        validation, test = held_out_sizes(self.searches, self.settings)
        # The newest are taken first. Lots break ties, and without times everything ties.
        self.db.execute(f"""
            CREATE TABLE held_out AS
                WITH taken AS (
                    SELECT unit, min(timestamp) AS timestamp, hash(hash(unit, {seed})) AS lot
                    FROM first_clicks GROUP BY unit HAVING {eligible}
                    ORDER BY timestamp DESC, lot LIMIT {validation + test}
                )
                SELECT unit, timestamp, row_number() OVER (ORDER BY timestamp DESC, lot) AS number,
                       if(number <= {test}, {Split.TEST}, {Split.VALIDATION}) AS split
                FROM taken;
            CREATE VIEW clicks AS
                SELECT key, item, first_clicks.timestamp, weight, band, number,
                       coalesce(split, {Split.TRAIN}) AS split
                FROM first_clicks LEFT JOIN held_out USING (unit);
            -- A rule gives a few of its items, and cancels the clicks on any that it calls wrong.
            CREATE TABLE ruled AS
                WITH keyed_rules AS (SELECT key, rule_set, relevant FROM rules JOIN spellings USING (query)),
                examples AS (
                    SELECT key, item, relevant FROM keyed_rules JOIN members USING (rule_set)
                    WHERE place < {self.settings.items_per_rule} GROUP BY key, item, relevant
                    ORDER BY min(place), hash(key, item), relevant LIMIT {self.settings.max_rule_pairs}
                )
                SELECT key, item, relevant, {Split.TRAIN} AS split FROM examples
                UNION SELECT key, item, relevant, split
                FROM clicks JOIN keyed_rules USING (key) JOIN members USING (rule_set, item)
                WHERE NOT relevant;
            -- Where a whole query is held out, its labels and rules are too.
            CREATE VIEW split_labels AS
                WITH said AS (
                    SELECT key, item, label, line, {Split.TRAIN} AS split FROM labels
                    UNION ALL SELECT key, item, relevant::DOUBLE, NULL, split FROM ruled
                )
                SELECT key, item, label, line, greatest(said.split, held_out.split) AS split
                FROM said LEFT JOIN held_out ON unit = key::UBIGINT;
            CREATE TABLE queries AS
                WITH uses AS (SELECT key, split FROM clicks UNION SELECT key, split FROM split_labels)
                SELECT key, min(split) AS split,
                       (row_number() OVER (ORDER BY min(split), key) - 1)::INTEGER AS query
                FROM uses GROUP BY key;
        """)

    def queries(self) -> pa.Table:
        """In order: each query's key, one spelling of it, and the first split that it occurs in."""
        return self.db.sql("""
            SELECT key, min(spellings.query) AS text, split FROM queries JOIN spellings USING (key)
            GROUP BY key, split, queries.query ORDER BY queries.query
        """).to_arrow_table()

    def _weigh_positions(self) -> None:
        """Create `boosts`: what makes up for the looks that each band gets, as known through each split."""
        one_in = 1 << (self._count("SELECT count(position) FROM raw_clicks") // POSITION_ROWS).bit_length()
        self.db.execute(f"""
            CREATE TABLE tallies AS
                WITH seen AS (
                    SELECT hash(key, item) AS pair, band, bool_or(clicked) AS clicked,
                           {self._is_held_out()}::INTEGER + {self._is_held_out(Split.TEST)}::INTEGER AS split
                    FROM shown WHERE band IS NOT NULL AND hash(hash(key, item)) % {one_in} = 0
                    GROUP BY pair, band, split, shopper
                )
                SELECT pair, band, split, count(*) AS views, count_if(clicked) AS clicks
                FROM seen GROUP BY pair, band, split;
            CREATE TABLE boosts (through INTEGER, band INTEGER, boost DOUBLE)
        """)
        for through in Split:
            tallies = self.db.sql(f"""
                WITH known AS (FROM tallies WHERE split <= {through}),
                -- Pairs that were never clicked only add to a band's views, so they pass as one.
                merged AS (SELECT if(pair IN (SELECT pair FROM known WHERE clicks > 0), pair, 0) AS pair,
                                  band, views, clicks FROM known)
                SELECT dense_rank() OVER (ORDER BY pair) AS pairs, band AS bands,
                       sum(views)::DOUBLE AS views, sum(clicks)::DOUBLE AS clicks
                FROM merged GROUP BY pair, band ORDER BY pair, band
            """).fetchnumpy()
            looks = examination(**{name: np.asarray(column) for name, column in tallies.items()})
            self.db.execute(
                f"INSERT INTO boosts SELECT {through}, unnest(range({len(BANDS)})), unnest(?::DOUBLE[])",
                [(1 / looks).round(4).tolist()],
            )
        if looks[-1] < 1:
            shares = ", ".join(f"{look:.0%} at {rank}" for rank, look in zip(BANDS[:5], looks, strict=False))
            log.info(f"clicks are corrected for how often positions are looked at: {shares}")

    def _boosted(self, through: Split) -> str:
        """SQL for the clicks, each with its `boost` for position: NULL where that is unknown."""
        return f"clicks LEFT JOIN (SELECT band, boost FROM boosts WHERE through = {through}) USING (band)"

    def clicks(self, through: Split) -> Clicks:
        """The clicks of every split up to this one, weighted, and aged from its newest."""
        columns = self.db.execute(
            f"""
            WITH known AS (
                -- Boosts move weight between positions and add none. Decimals give the same sum in any order.
                SELECT key, item, epoch(timestamp) / 86400 AS day,
                       (timezone($zone, timestamp AT TIME ZONE 'UTC'))::DATE AS date,
                       weight * coalesce(boost / avg(boost::DECIMAL(18, 4)) OVER (), 1) AS weight
                FROM {self._boosted(through)} WHERE split <= {through}
            ), days AS (
                SELECT date, sum(weight::DECIMAL(18, 9))::DOUBLE AS total FROM known
                WHERE date IS NOT NULL GROUP BY date
            ), caps AS (
                -- A rise that lasts four days lifts the median, so growth and a launch week are spared.
                SELECT date, $most * greatest(median(total) OVER around, {LEAST_USUAL_DAY}) / total AS share
                FROM days WINDOW around AS (
                    ORDER BY date RANGE BETWEEN INTERVAL 3 DAYS PRECEDING AND INTERVAL 3 DAYS FOLLOWING
                    EXCLUDE CURRENT ROW)
                QUALIFY share < 1 AND count(*) OVER around >= 3
            ), capped AS (
                SELECT key, item, day, weight * coalesce(share, 1) AS weight
                FROM known LEFT JOIN caps USING (date)
            ),
            -- Not the maximum: one timestamp from 2099 would make every real click old.
            newest AS (SELECT quantile_disc(day, 0.99) AS today FROM known)
            SELECT query AS queries, item AS items, sum(weight::DECIMAL(18, 9))::FLOAT AS shoppers,
                   sum((weight * pow(0.5, greatest(today - day, 0) / $half_life))::DECIMAL(18, 9))::FLOAT
                       AS recent
            FROM capped JOIN queries USING (key), newest GROUP BY query, item ORDER BY query, item
            """,
            {
                "zone": self.timezone,
                "most": self.settings.max_day_factor,
                "half_life": self.settings.half_life_days,
            },
        ).fetchnumpy()
        return Clicks(**{name: np.asarray(column) for name, column in columns.items()})

    def held_out(self, split: Split) -> Searches:
        """An item's gain is 1, and one more each time the weight of its clicks doubles.

        Clicks favour whatever the shop's engine put first, and would teach the blend and the gate to do the
        same. So the searches are drawn again, in proportion to the boosts that earlier searches give them.
        """
        found = self.db.execute(f"""
            SELECT number, query, item, avg(coalesce(boost, 1)::DECIMAL(18, 4)) AS boost,
                   1 + floor(log2(sum((weight * coalesce(boost, 1))::DECIMAL(18, 4))))::INTEGER AS gain
            FROM {self._boosted(Split(split - 1))} JOIN queries USING (key) WHERE clicks.split = {split}
            GROUP BY number, query, item ORDER BY number, item
        """).fetchnumpy()
        number, query, item, boost, gain = (np.asarray(column) for column in found.values())
        _, firsts, searches, lengths = np.unique(
            number, return_index=True, return_inverse=True, return_counts=True
        )
        drawn = resample(np.bincount(searches, boost) / lengths)
        places, lengths = gather(offsets_of(lengths), drawn)
        return Searches(query[firsts[drawn]], offsets_of(lengths), item[places], gain[places])

    def _is_held_out(self, first: Split = Split.VALIDATION) -> str:
        """SQL for a row of `shown`: whether it belongs to that split or a later one."""
        held_out = f"FROM held_out WHERE split >= {first}"
        return f"""({self.unit} IN (SELECT unit {held_out})
                    OR coalesce(timestamp > (SELECT min(timestamp) {held_out}), false))"""

    def unclicked(self, through: Split) -> Pairs:
        """For each query, the items shown most often without ever being clicked."""
        columns = self.db.sql(f"""
            SELECT query AS queries, item AS items FROM shown JOIN queries USING (key)
            WHERE {"NOT " + self._is_held_out() if through == Split.TRAIN else "true"}
            GROUP BY query, item HAVING NOT bool_or(clicked)
            QUALIFY row_number() OVER (PARTITION BY query ORDER BY count(*) DESC, item)
                    <= {UNCLICKED_PER_QUERY}
            ORDER BY query, item
        """).fetchnumpy()
        return Pairs(**{name: np.asarray(column) for name, column in columns.items()})

    def training_text(self) -> pa.Table:
        """Every title, and the queries from before any held-out search with their key and first time."""
        return self.db.sql(f"""
            SELECT DISTINCT title AS text, NULL AS key, NULL AS searched FROM raw_catalog
            UNION ALL
            SELECT min(query), key, min(timestamp) FROM clicks JOIN spellings USING (key)
            WHERE split = {Split.TRAIN} AND coalesce(timestamp < (SELECT min(timestamp) FROM held_out), true)
            GROUP BY key ORDER BY ALL
        """).to_arrow_table()

    def has_users(self) -> bool:
        return bool(self._count("SELECT count(user_id) FROM shown WHERE clicked"))

    def user_clicks(self) -> pa.Table:
        """Every click, oldest first. Its `time`, and when its search `began`, are ranks among all times.

        A repeated click counts once in each split. Without the repeats, a held-out search would lack just
        the items that its user likes best.
        """
        return self.db.sql(f"""
            WITH ranked AS (
                SELECT key, item, user_id, shopper, timestamp, {self.unit} AS unit,
                       dense_rank() OVER (ORDER BY timestamp) AS time
                FROM shown WHERE clicked
            ), searches AS (
                SELECT unit, min(time) AS began, min(timestamp) AS moment,
                       unit IN (SELECT unit FROM first_clicks) AS counted
                FROM ranked GROUP BY unit
            ), placed AS (
                -- A search of repeats alone is in no split yet, and goes by its time.
                SELECT unit, began, coalesce(split, CASE
                    WHEN counted THEN {Split.TRAIN}
                    WHEN moment >= (SELECT min(timestamp) FROM held_out WHERE split = {Split.TEST})
                        THEN {Split.TEST}
                    WHEN moment >= (SELECT min(timestamp) FROM held_out) THEN {Split.VALIDATION}
                    ELSE {Split.TRAIN} END) AS split
                FROM searches LEFT JOIN held_out USING (unit)
            )
            SELECT user_id, query, item, placed.split, time, began,
                   dense_rank() OVER (ORDER BY began, unit) AS search
            FROM ranked JOIN placed USING (unit) JOIN queries USING (key)
            QUALIFY row_number() OVER (PARTITION BY key, item, shopper, placed.split ORDER BY time, unit) = 1
            ORDER BY time, item, key, user_id, search
        """).to_arrow_table()

    def write_evidence(self, folder: Path) -> None:
        """What `mine` reads: result pages, labels by line, and rules' pairs; each marked if held out.

        A page goes down to its last click. What lies below was perhaps never seen.
        """
        folder.mkdir(exist_ok=True)
        pages = f"""
            WITH placed AS NOT MATERIALIZED (
                FROM shown
                WHERE has_search AND position IS NOT NULL AND (SELECT NOT bool_and(clicked) FROM raw_clicks)
            ), last_clicks AS (
                SELECT search, max(position) FILTER (clicked) AS last_click FROM placed GROUP BY search
                -- With dates alone and no ids, a day's searches look like one, and say nothing.
                HAVING last_click IS NOT NULL AND count(*) <= 2 * (max(position)::BIGINT - min(position) + 1)
            )
            SELECT shopper, query, item, position, clicked, {self._is_held_out()} AS held_out
            FROM placed JOIN last_clicks USING (search) JOIN queries USING (key)
            WHERE clicked OR position < last_click
            ORDER BY ALL
        """
        labels = f"""
            SELECT query, item, label, line, split_labels.split <> {Split.TRAIN} AS held_out
            FROM split_labels JOIN queries USING (key) ORDER BY line, query, item, label, held_out
        """
        for name, sql in (("pages", pages), ("labels", labels)):
            batches = self.db.sql(sql).to_arrow_reader()
            with pq.ParquetWriter(folder / f"{name}.parquet", batches.schema) as writer:
                for batch in batches:
                    writer.write_batch(batch)
