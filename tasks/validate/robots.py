"""Clients that do more in a day, or in a minute, than a person can."""

import logging

import pyarrow.compute as pc

from clicktower.settings.inputs import Robots
from clicktower.tasks.validate.log import Log
from clicktower.tasks.validate.reasons import ROBOT
from clicktower.tasks.validate.tables import listing

log = logging.getLogger(__name__)

PLACEHOLDER = (
    r"(?i)\W*(0+|-1|guest|anon(ymous)?|visitor|unknown|undefined|none|null|nan|n/?a|游客|访客|匿名)?\W*"
)
# A crowd clicks at least this many different results in a day.
CROWD_PAIRS = 20
# Other shoppers must repeat one another's clicks this often before anyone can be said to differ from them.
MIN_AGREEING_CLICKS = 30
HOUR_US = 3_600_000_000


def set_aside_robots(rows: Log, limits: Robots, has_clock: bool) -> None:
    """Set aside each robot's rows of the day. One that mostly repeats a click keeps it once, as a shopper.

    An id that everyone shares is just as busy. It is told apart by its name, or by behaving as a crowd:
    it is there whenever other shoppers are, clicks many results, and clicks what they click.
    """
    db = rows.db
    busy = db.sql(f"""
        SELECT DISTINCT user_id FROM sifted
        WHERE (clicked OR NOT same_search) AND user_id IS NOT NULL AND day IS NOT NULL AND is_traffic
        GROUP BY user_id, day
        HAVING count_if(clicked) > {min(limits.clicks_per_minute, limits.clicks_per_day)}
            OR count(*) > {limits.searches_per_day}""").to_arrow_table()[0]
    busy = busy.filter(pc.invert(pc.match_substring_regex(busy, f"^(?:{PLACEHOLDER})$")))
    if not len(busy):
        return
    db.from_arrow(rows.rows_of(busy.combine_chunks())).filter("day IS NOT NULL AND is_traffic").create("busy")
    [(suspects,)] = db.execute(f"""
        CREATE OR REPLACE TABLE suspects AS
        WITH minutes AS (
            SELECT user_id, day, count_if(clicked) AS clicks,
                   count(DISTINCT hash(query, coalesce(search_id, timestamp::VARCHAR))) AS searches
            FROM busy GROUP BY user_id, day, date_trunc('minute', timestamp)
        )
        SELECT user_id, day FROM minutes GROUP BY user_id, day
        HAVING sum(clicks) > {limits.clicks_per_day} OR sum(searches) > {limits.searches_per_day}
            OR {has_clock} AND max(clicks) > {limits.clicks_per_minute}""").fetchall()
    if not suspects:
        return
    [(robots,)] = db.execute(f"""
        CREATE OR REPLACE TABLE robots AS
        WITH suspected AS (
            SELECT user_id, day, clicked, epoch_us(timestamp) // {HOUR_US} AS hour,
                   hash(query, item_id) AS pair
            FROM busy SEMI JOIN suspects USING (user_id)
        ), theirs AS (FROM suspected SEMI JOIN suspects USING (user_id, day)),
        others_clicks AS (
            SELECT hash(query, item_id) AS pair, if(user_id IS NULL, hash(id), hash(user_id)) AS shopper
            FROM (FROM sifted WHERE clicked AND day IS NOT NULL AND is_traffic)
            ANTI JOIN suspects USING (user_id)
        ), others_rows AS (
            SELECT day, hour, sum(rows) AS rows FROM (
                SELECT day, epoch_us(timestamp) // {HOUR_US} AS hour, count(*) AS rows
                FROM sifted WHERE day IS NOT NULL AND is_traffic GROUP BY day, hour
                UNION ALL SELECT day, hour, -1 FROM suspected)
            GROUP BY day, hour HAVING sum(rows) > 0
        ), hours AS (SELECT day, hour, rows / sum(rows) OVER (PARTITION BY day) AS share FROM others_rows),
        presence AS (
            SELECT user_id, day, coalesce(sum(share), 0) AS share
            FROM (SELECT DISTINCT user_id, day, hour FROM theirs) LEFT JOIN hours USING (day, hour)
            WHERE day IN (SELECT day FROM hours) GROUP BY user_id, day
        ), pairs AS (
            SELECT pair, count(DISTINCT shopper) AS shoppers FROM others_clicks GROUP BY pair
        ), usual AS (
            SELECT sum(shoppers) FILTER (shoppers > 1) AS agreeing, agreeing / sum(shoppers) AS agreement
            FROM pairs
        ), conduct AS (
            SELECT user_id, day, count(DISTINCT pair) FILTER (clicked) AS variety,
                   avg((shoppers IS NOT NULL)::INTEGER) FILTER (clicked) AS agreement
            FROM theirs LEFT JOIN pairs USING (pair) GROUP BY user_id, day
        )
        SELECT user_id, day FROM conduct LEFT JOIN presence USING (user_id, day), usual
        WHERE EXISTS (FROM hours) AND (
            variety < {CROWD_PAIRS} OR presence.share < 0.5
            OR agreeing >= {MIN_AGREEING_CLICKS} AND conduct.agreement < usual.agreement / 2)""").fetchall()
    if not robots:
        return
    rows.set_aside(
        ROBOT,
        """
        WITH theirs AS (FROM busy SEMI JOIN robots USING (user_id, day)),
        repeated AS (
            SELECT min((timestamp, file, line, id))[4] AS id FROM theirs
            WHERE clicked AND reason IS NULL GROUP BY user_id, day, query, item_id
            QUALIFY 2 * count(*) > greatest(sum(count(*)) OVER (PARTITION BY user_id, day), 2)
        )
        SELECT id FROM theirs ANTI JOIN repeated USING (id)""",
    )
    names = db.execute("SELECT DISTINCT user_id FROM robots ORDER BY user_id").fetchall()
    log.info("Taken for robots (see validate.robots): %s", listing([name for (name,) in names]))
