"""The mine stage: most-skipped items, and people's labels and bad cases."""

import logging

import numpy as np
import pyarrow as pa
from duckdb import DuckDBPyConnection

from clicktower import release
from clicktower.catalog import Catalog
from clicktower.settings import Mine, Settings
from clicktower.tasks.database import connect, open_parquet
from clicktower.tasks.tables import Supervision
from clicktower.workspace import Workspace

log = logging.getLogger(__name__)


def find_most_skipped(db: DuckDBPyConnection, settings: Mine) -> None:
    """From the tables `pages` and `groups`, create `skipped` (query, item).

    Only results down to a page's last click count: what lies below was perhaps never seen. A shopper has one
    say per query and product, and sizes of a product are judged together.
    """
    db.execute(
        """
        CREATE TABLE skipped AS
        WITH last_clicks AS (
            SELECT search, max(position) AS last_click FROM pages WHERE clicked GROUP BY search
        ), seen AS (
            SELECT query, product, shopper, min(position) AS position, bool_or(clicked) AS clicked
            FROM pages JOIN last_clicks USING (search) JOIN groups USING (item)
            WHERE clicked OR position < last_click
            GROUP BY query, product, shopper
        ), position_rates AS (
            SELECT position, avg(clicked::INTEGER) AS click_rate FROM seen GROUP BY position
        ), condemned AS (
            SELECT query, product FROM seen JOIN position_rates USING (position)
            GROUP BY query, product
            HAVING count(*) FILTER (NOT clicked) >= $min_skips
               -- Plus one: no clicks at all says little where the positions predict only two.
               AND count(*) FILTER (clicked) + 1 <= $max_click_ratio * round(sum(click_rate), 6)
        )
        SELECT DISTINCT query, item FROM pages JOIN groups USING (item) JOIN condemned USING (query, product)
        """,
        {"min_skips": settings.min_skips, "max_click_ratio": settings.max_click_ratio},
    )


def run(workspace: Workspace, settings: Settings) -> None:
    prepared = workspace.stage("prepare")
    groups = Catalog.load(prepared / release.CATALOG).groups
    with connect(workspace) as db:
        for table in ("pages", "labels"):
            open_parquet(db, prepared / "evidence" / f"{table}.parquet", table)
        db.register("groups", pa.table({"item": np.arange(len(groups), dtype=np.int32), "product": groups}))
        find_most_skipped(db, settings.mine)
        columns = db.sql("""
            WITH judged AS (SELECT query, item, arg_max(label, line) > 0 AS relevant FROM labels GROUP BY query, item)
            SELECT query AS queries, item AS items, coalesce(relevant, false) AS relevant,
                   judged.relevant IS NOT NULL AS human
            FROM judged FULL JOIN skipped USING (query, item) ORDER BY queries, items
        """).fetchnumpy()
    pairs = Supervision(**{name: np.asarray(column) for name, column in columns.items()})
    pairs.save(workspace.output("mine"))
    log.info(
        f"{(~pairs.human).sum():,} most-skipped pairs; people judged {pairs.relevant.sum():,} relevant "
        f"and {(pairs.human & ~pairs.relevant).sum():,} irrelevant"
    )
