"""What DuckDB counts on each day of the log."""

from dataclasses import dataclass
from datetime import date
from statistics import median

from clicktower.tasks.validate.reasons import MISSING_QUERY, UNKNOWN_ITEM
from clicktower.tasks.validate.sql import Database

# The clicks of each day on which `query_fit` is measured.
FIT_SAMPLE = 1000
# One query may fill only so much of it: on a sale day most clicks may follow `deals`, which fits no title.
QUERY_CLICKS, QUERY_SHARE = 5, 0.05
# Where queries share fewer words than this with titles, fit is measured on repeated clicks instead.
MIN_WORD_FIT = 0.25
# Short, so that a typo or another ending spoils only one.
PIECE = r"\p{Han}|[^\P{L}\p{Han}]{2,3}|\d+"


@dataclass(frozen=True)
class Share:
    value: float
    evidence: float
    """How many independent observations it rests on. The rows of one search are one."""


@dataclass(frozen=True)
class Day:
    date: date
    counts: dict[str, int]
    shares: dict[str, Share]
    """Those that the day's columns allow."""


def count_rows(db: Database) -> dict[date, int]:
    """The traffic of each day. The same pass over `sifted` makes `kinds`, which `measure_days` reads."""
    db.execute("""
        CREATE VIEW traffic AS FROM sifted WHERE day IS NOT NULL AND is_traffic;
        CREATE TABLE kinds AS
            SELECT day, position, clicked, implied, reason, count(*) AS size FROM traffic GROUP BY ALL""")
    return dict(db.execute("SELECT day, sum(size) FROM kinds GROUP BY day").fetchall())


def measure_days(db: Database, last: date) -> list[Day]:
    """Each day up to the `last` that `sifted` has traffic on, in order."""
    db.execute(f"DELETE FROM kinds WHERE day > '{last}'")
    found = db.execute(f"""
        WITH counts AS (
            SELECT day, sum(size) AS rows, sum(size) FILTER (clicked) AS clicks,
                sum(size) FILTER (clicked AND NOT implied) AS chosen,
                sum(size) FILTER (NOT clicked) AS skipped,
                sum(size) FILTER (reason = '{MISSING_QUERY}') AS empty,
                sum(size) FILTER (reason = '{UNKNOWN_ITEM}') AS unknown,
                sum(size) FILTER (reason NOT IN ('{MISSING_QUERY}', '{UNKNOWN_ITEM}')) AS unreadable,
                sum(size) FILTER (position IS NOT NULL) AS placed
            FROM kinds GROUP BY day
        ), results AS (
            SELECT day, approx_count_distinct(hash(query, item_id)) AS results FROM traffic GROUP BY day
        ), searches AS (
            SELECT day, count(DISTINCT hash(query, user_id, search_id,
                if(search_id IS NULL, if(implied, id, epoch_us(timestamp)), NULL))) AS searches
            FROM traffic WHERE NOT same_search GROUP BY day
        ), by_item AS (
            SELECT day, item IS NULL AS gone FROM traffic WHERE clicked AND item_id IS NOT NULL
            GROUP BY day, item, if(item IS NULL, hash(item_id), 0)
        ), items_by_day AS (
            SELECT day, count(*) AS items, count(*) FILTER (gone) AS gone FROM by_item GROUP BY day
        ), by_position AS (
            SELECT day, position, sum(size) AS rows, coalesce(sum(size) FILTER (clicked), 0) AS clicks
            FROM kinds WHERE position IS NOT NULL GROUP BY day, position
        ), upper_half AS (
            -- Each day has one vote on the position down to which half of all clicks fall.
            SELECT quantile_disc(position, 0.5) AS bottom FROM (
                SELECT day, min(position) AS position FROM (
                    FROM by_position WHERE clicks > 0 QUALIFY
                        2 * sum(clicks) OVER (PARTITION BY day ORDER BY position)
                        >= sum(clicks) OVER (PARTITION BY day))
                GROUP BY day)
        ), positions AS (
            SELECT day, max(rows) AS commonest, sum(clicks) AS placed_clicks,
                   sum(if(position <= bottom, clicks, 0)) AS top_clicks
            FROM by_position, upper_half GROUP BY day
        )
        FROM counts JOIN results USING (day) JOIN searches USING (day)
        LEFT JOIN items_by_day USING (day) LEFT JOIN positions USING (day) ORDER BY day""")
    names = [column[0] for column in found.description][1:]
    counted = {
        day: {name: value or 0 for name, value in zip(names, row, strict=True)}
        for day, *row in found.fetchall()
    }
    fits = _query_fit(db)
    return [_day(day, counts, fits.get(day)) for day, counts in counted.items()]


def _day(day: date, n: dict[str, int], fit: Share | None) -> Day:
    shown = n["chosen"] + n["skipped"]
    fractions = {
        "click_rate": (n["chosen"], shown),
        "skip_rate": (n["skipped"], shown),
        "empty_queries": (n["empty"], n["rows"]),
        "unreadable_rows": (n["unreadable"], n["rows"]),
        "unknown_items": (n["gone"], n["items"]),
        "unknown_rows": (n["unknown"], n["rows"]),
        "missing_positions": (n["rows"] - n["placed"], n["rows"]),
        "position_spread": (n["placed"] - n["commonest"], n["placed"]),
        "top_clicks": (n["top_clicks"], n["placed_clicks"]),
    }
    shares = {
        # Clicks vary by the row, while most else goes wrong for a whole search at once. And a rush on
        # one result, however large, says little about the logging.
        name: Share(part / whole, min(whole, n["results"], whole if name == "click_rate" else n["searches"]))
        for name, (part, whole) in fractions.items()
        if whole > 0
    }
    return Day(
        day,
        {name: n[name] for name in ("rows", "clicks", "searches", "items")},
        shares | ({"query_fit": fit} if fit else {}),
    )


def _query_fit(db: Database) -> dict[date, Share]:
    """For each day, the share of clicks that fit their query, of those that would not by chance.

    Chance is measured by giving each query the item of another click, so a shuffled day scores 0
    however few items the shop has. A click fits if the item's text holds half of the query's pieces.
    """
    found = db.execute(f"""
        WITH sampled AS (
            SELECT day, unnest(min((hash(hash(query, item_id, user_id, timestamp)), query, item_id),
                                   {FIT_SAMPLE})) AS click
            FROM traffic WHERE clicked AND reason IS NULL GROUP BY day
        ), capped AS (
            SELECT day, click[2] AS query, click[3] AS item_id,
                   row_number() OVER (PARTITION BY day, click[2] ORDER BY click) AS nth
            FROM sampled
            QUALIFY nth <= greatest({QUERY_CLICKS}, {QUERY_SHARE} * count(*) OVER (PARTITION BY day))
        ), clicks AS (
            SELECT day, query, item_id,
                   coalesce(lead(item_id) OVER lots, first_value(item_id) OVER lots) AS other_id
            FROM capped WINDOW lots AS (PARTITION BY day ORDER BY hash(hash(query, nth)))
        ), seen AS (SELECT query, item_id, min(day) AS since, max(day) AS until FROM clicks GROUP BY ALL),
        pairings AS (
            SELECT day, query, item_id, true AS real FROM clicks
            UNION ALL SELECT day, query, other_id, false FROM clicks
        ), judged AS (
            SELECT day, real, hash(query, item_id) AS pair,
                regexp_extract_all(lower(query), '{PIECE}') AS pieces,
                2 * len(list_filter(pieces, lambda piece: contains(text, piece))) >= greatest(len(pieces), 1)
                    AS by_words,
                coalesce(since < day OR until > day, false) AS by_repeats
            FROM pairings JOIN item_texts USING (item_id) LEFT JOIN seen USING (query, item_id)
        )
        SELECT day, count(DISTINCT pair) FILTER (real), count_if(real),
            [count_if(by_words AND real), count_if(by_repeats AND real)],
            [count_if(by_words AND NOT real), count_if(by_repeats AND NOT real)]
        FROM judged GROUP BY day""").fetchall()
    by_words, by_repeats = (
        {
            day: Share(max(fit[way] - chance[way], 0) / open_to_doubt, min(open_to_doubt, pairs))
            for day, pairs, clicks, fit, chance in found
            if (open_to_doubt := clicks - chance[way])
        }
        for way in range(2)
    )
    # The upper quartile, so that a long run of bad days does not switch the measure.
    scores = sorted(share.value for share in by_words.values())
    return by_words if scores and median(scores[len(scores) // 2 :]) >= MIN_WORD_FIT else by_repeats
