"""The mine stage: most-skipped items, and people's labels and bad cases."""

import logging

import numpy as np
import pyarrow as pa
from duckdb import DuckDBPyConnection

from clicktower import release
from clicktower.catalog import Catalog
from clicktower.settings import Mine, Settings
from clicktower.tasks.database import connect, read_parquet
from clicktower.tasks.tables import Split, Supervision
from clicktower.workspace import Workspace

log = logging.getLogger(__name__)


def find_most_skipped(db: DuckDBPyConnection, settings: Mine) -> None:
    """From the tables `pages` and `groups`, create `skipped` (query, item).

    Only results down to a page's last click count: what lies below was perhaps never seen. A shopper has one
    say per query and product, and sizes of a product are judged together.
    """
    db.execute(
        """
        CREATE OR REPLACE TABLE skipped AS
        WITH last_clicks AS (
            SELECT search, max(position) FILTER (clicked) AS last_click FROM pages GROUP BY search
            -- With dates alone and no ids, a day's searches look like one, and say nothing of what was seen.
            HAVING count(*) <= 2 * count(DISTINCT position)
        ), seen AS (
            SELECT query, product, shopper, min(position) AS position, bool_or(clicked) AS clicked
            FROM pages JOIN last_clicks USING (search) JOIN groups USING (item)
            WHERE clicked OR position < last_click
            GROUP BY query, product, shopper
        ), tallies AS (
            SELECT query, product, position, count(*) AS views, count(*) FILTER (clicked) AS clicks
            FROM seen GROUP BY query, product, position
        ), predicted AS (
            -- A position's click rate is that of the other products there, so that one which always comes
            -- first cannot set its own bar. Where they are few, it leans on the overall rate.
            SELECT query, product, views, clicks,
                   views * (sum(clicks) OVER here - clicks + 5 * sum(clicks) OVER () / sum(views) OVER ())
                         / (sum(views) OVER here - views + 5) AS expected
            FROM tallies WINDOW here AS (PARTITION BY position)
        ), condemned AS (
            SELECT query, product FROM predicted GROUP BY query, product
            HAVING sum(views - clicks) >= $min_skips
               -- Plus one: no clicks at all says little where the positions predict only two.
               AND sum(clicks) + 1 <= $max_click_ratio * round(sum(expected), 6)
        )
        SELECT DISTINCT query, item FROM pages JOIN groups USING (item) JOIN condemned USING (query, product)
        """,
        {"min_skips": settings.min_skips, "max_click_ratio": settings.max_click_ratio},
    )


def supervision(db: DuckDBPyConnection, settings: Mine) -> Supervision:
    """From the tables `pages`, `labels` and `groups`. A label outranks skips and earlier labels."""
    find_most_skipped(db, settings)
    columns = db.sql("""
        WITH judged AS (
            SELECT query, item, arg_max(label, line) > 0 AS relevant FROM labels GROUP BY query, item
        )
        SELECT query AS queries, item AS items, coalesce(relevant, false) AS relevant,
               judged.relevant IS NOT NULL AS human
        FROM judged FULL JOIN skipped USING (query, item) ORDER BY queries, items
    """).fetchnumpy()
    return Supervision(**{name: np.asarray(column) for name, column in columns.items()})


def run(workspace: Workspace, settings: Settings) -> None:
    prepared = workspace.stage("prepare")
    groups = Catalog.load(prepared / release.CATALOG).groups
    with connect(workspace) as db:
        db.register("groups", pa.table({"item": np.arange(len(groups), dtype=np.int32), "product": groups}))
        for through, wanted in ((Split.TRAIN, "NOT held_out"), (Split.TEST, "true")):
            for table in ("pages", "labels"):
                read_parquet(db, prepared / "evidence" / f"{table}.parquet").filter(wanted).create_view(table)
            pairs = supervision(db, settings.mine)
            pairs.save(workspace.output("mine") / through.folder)
    log.info(
        f"{(~pairs.human).sum():,} most-skipped pairs; people judged {pairs.relevant.sum():,} relevant "
        f"and {(pairs.human & ~pairs.relevant).sum():,} irrelevant"
    )
