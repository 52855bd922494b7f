"""Clients that do more in a day, or in a minute, than a person can."""

import logging

from clicktower.settings.inputs import Robots
from clicktower.tasks.validate.reasons import IS_TRAFFIC, ROBOT
from clicktower.tasks.validate.sql import Database
from clicktower.tasks.validate.tables import listing

log = logging.getLogger(__name__)

PLACEHOLDER = (
    r"(?i)\W*(0+|-1|guest|anon(ymous)?|visitor|unknown|undefined|none|null|nan|n/?a|游客|访客|匿名)?\W*"
)
# A crowd clicks at least this many different results in a day.
CROWD_PAIRS = 20
# Other shoppers must repeat one another's clicks this often before anyone can be said to differ from them.
MIN_AGREEING_CLICKS = 30


def set_aside_robots(db: Database, limits: Robots, has_clock: bool) -> None:
    """Set aside each robot's rows of the day. One that mostly repeats a click keeps it once, as a shopper.

    An id that everyone shares is just as busy. It is told apart by its name, or by behaving as a crowd:
    it is there whenever other shoppers are, clicks many results, and clicks what they click.
    """
    [(suspects,)] = db.execute(f"""
        CREATE OR REPLACE TABLE suspects AS
        WITH busy AS (
            SELECT user_id, day FROM sifted WHERE user_id IS NOT NULL AND day IS NOT NULL AND {IS_TRAFFIC}
            GROUP BY user_id, day
            HAVING (count_if(clicked) > {min(limits.clicks_per_minute, limits.clicks_per_day)}
                    OR count(*) > {limits.searches_per_day})
                AND NOT regexp_full_match(user_id, '{PLACEHOLDER}')
        ), minutes AS (
            SELECT user_id, day, count_if(clicked) AS clicks,
                   count(DISTINCT hash(query, coalesce(search_id, timestamp::VARCHAR))) AS searches
            FROM sifted SEMI JOIN busy USING (user_id, day) WHERE {IS_TRAFFIC}
            GROUP BY user_id, day, date_trunc('minute', timestamp)
        )
        SELECT user_id, day FROM minutes GROUP BY user_id, day
        HAVING sum(clicks) > {limits.clicks_per_day} OR sum(searches) > {limits.searches_per_day}
            OR {has_clock} AND max(clicks) > {limits.clicks_per_minute}""").fetchall()
    if not suspects:
        return
    db.execute(f"""
        CREATE OR REPLACE TABLE robots AS
        WITH traffic AS NOT MATERIALIZED (
            SELECT user_id, day, clicked, date_trunc('hour', timestamp) AS hour, hash(query, item_id) AS pair,
                   coalesce(user_id, id::VARCHAR) AS shopper
            FROM sifted WHERE day IS NOT NULL AND {IS_TRAFFIC}
        ), theirs AS (FROM traffic SEMI JOIN suspects USING (user_id, day)),
        others AS NOT MATERIALIZED (FROM traffic ANTI JOIN suspects USING (user_id)),
        hours AS (SELECT day, hour, count(*) / sum(count(*)) OVER (PARTITION BY day) AS share
                  FROM others GROUP BY day, hour),
        presence AS (
            SELECT user_id, day, coalesce(sum(share), 0) AS share
            FROM (SELECT DISTINCT user_id, day, hour FROM theirs) LEFT JOIN hours USING (day, hour)
            WHERE day IN (SELECT day FROM hours) GROUP BY user_id, day
        ), pairs AS (
            SELECT pair, count(DISTINCT shopper) AS shoppers FROM others WHERE clicked GROUP BY pair
        ), usual AS (
            SELECT sum(shoppers) FILTER (shoppers > 1) AS agreeing, agreeing / sum(shoppers) AS agreement
            FROM pairs
        ), conduct AS (
            SELECT user_id, day, count(DISTINCT pair) FILTER (clicked) AS variety,
                   avg((shoppers IS NOT NULL)::INTEGER) FILTER (clicked) AS agreement
            FROM theirs LEFT JOIN pairs USING (pair) GROUP BY user_id, day
        )
        SELECT user_id, day FROM conduct LEFT JOIN presence USING (user_id, day), usual
        WHERE EXISTS (FROM others) AND (
            variety < {CROWD_PAIRS} OR presence.share < 0.5
            OR agreeing >= {MIN_AGREEING_CLICKS} AND conduct.agreement < usual.agreement / 2);

        WITH repeated AS (
            SELECT min((timestamp, id))[2] AS id FROM sifted SEMI JOIN robots USING (user_id, day)
            WHERE clicked AND reason IS NULL GROUP BY user_id, day, query, item_id
            QUALIFY 2 * count(*) > greatest(sum(count(*)) OVER (PARTITION BY user_id, day), 2)
        )
        UPDATE sifted SET reason = '{ROBOT}' FROM robots
        WHERE sifted.user_id = robots.user_id AND sifted.day = robots.day AND {IS_TRAFFIC}
            AND id NOT IN (FROM repeated)""")
    if names := db.execute("SELECT DISTINCT user_id FROM robots ORDER BY user_id").fetchall():
        log.info("Taken for robots (see validate.robots): %s", listing([name for (name,) in names]))
