"""Most-skipped items."""

from dataclasses import asdict

from duckdb import DuckDBPyConnection

from clicktower.settings import Mine


def find_most_skipped(db: DuckDBPyConnection, settings: Mine) -> None:
    """From the tables `pages`, `clicks` and `groups`, create `skipped` (query, item).

    A shopper has one say per query and product, and sizes of a product are judged together.
    """
    db.execute(
        """
        CREATE OR REPLACE TABLE skipped AS
        WITH seen AS (
            SELECT query, product, shopper, min(position) AS position, bool_or(clicked) AS clicked
            FROM pages JOIN groups USING (item) GROUP BY query, product, shopper
        ), tallies AS (
            SELECT query, product, position, count(*) AS views, count(*) FILTER (clicked) AS clicks
            FROM seen GROUP BY query, product, position
        ), positions AS (
            SELECT position, sum(views)::BIGINT AS all_views, sum(clicks)::BIGINT AS all_clicks,
                   5 * sum(sum(clicks)) OVER () / sum(sum(views)) OVER () AS presumed
            FROM tallies GROUP BY position
        ), predicted AS (
            -- A position's click rate is that of the other products there, so that one which always comes
            -- first cannot set its own bar. Where they are few, it leans on the overall rate.
            SELECT query, product, views, clicks,
                   views * (all_clicks - clicks + presumed) / (all_views - views + 5) AS expected
            FROM tallies JOIN positions USING (position)
        ), condemned AS (
            SELECT query, product FROM predicted GROUP BY query, product
            HAVING sum(views - clicks) >= $min_skips
               -- Plus one: no clicks at all says little where the positions predict only two.
               AND sum(clicks) + 1 <= $max_click_ratio * round(sum(expected), 6)
        ), chosen AS (
            -- Clicks outrank skips, and those without a position count here too.
            SELECT query, product, sum(weight::DECIMAL(18, 4)) AS total FROM clicks JOIN groups USING (item)
            SEMI JOIN condemned USING (query)
            GROUP BY query, product QUALIFY total > $max_click_share * sum(total) OVER (PARTITION BY query)
        )
        SELECT DISTINCT query, item FROM pages JOIN groups USING (item) JOIN condemned USING (query, product)
        ANTI JOIN chosen USING (query, product)
        """,
        asdict(settings),
    )
