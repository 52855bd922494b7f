"""Rows of `sifted` that were delivered more than once."""

from collections.abc import Callable

from clicktower.tasks.validate.reasons import REPEATED_FILE, REPEATED_ROW
from clicktower.tasks.validate.sql import Database

# Takes a reason, and a query for the ids of the rows that it holds for.
SetAside = Callable[[str, str], None]


def set_aside_repeated_ids(db: Database, key: str, values: str) -> None:
    db.execute(f"""
        WITH valid AS (SELECT file, line, {values} FROM sifted WHERE reason IS NULL),
        repeated AS (SELECT {key} FROM valid GROUP BY {key} HAVING count(*) > 1),
        later AS (
            SELECT file, line, ({values}) IS NOT DISTINCT FROM first_value(({values})) OVER same_id AS same
            FROM valid SEMI JOIN repeated USING ({key})
            WINDOW same_id AS (PARTITION BY {key} ORDER BY file, line)
            QUALIFY row_number() OVER same_id > 1
        )
        UPDATE sifted SET reason = if(same, '{REPEATED_ROW}', 'conflicting {key}')
        FROM later WHERE sifted.file = later.file AND sifted.line = later.line""")


def set_aside_repeated_files(db: Database, values: str, set_aside: SetAside) -> None:
    """Files with the same rows count once, whatever their format. The last stays, as later labels win."""
    if copies := _copies(db, values, "0", "true"):
        set_aside(REPEATED_FILE, copies)


def set_aside_overlaps(db: Database, values: str, has_clock: bool, set_aside: SetAside) -> None:
    """Of a log's rows that several files hold, keep as many as the file that has most.

    A row with only a date, a query and an item may well be another shopper's click. Such rows are
    repeats only if two files agree on the whole day. `deliveries` has each file's times on each day.
    """
    [(shared,)] = db.execute("""
        CREATE TABLE shared_times AS
        SELECT one.day, min(greatest(one.since, other.since)) AS since,
               max(least(one.until, other.until)) AS until
        FROM deliveries AS one JOIN deliveries AS other ON one.day IS NOT DISTINCT FROM other.day
        WHERE one.file < other.file
            AND (one.day IS NULL OR one.since <= other.until AND other.since <= one.until)
        GROUP BY one.day""").fetchall()
    if not shared:
        return
    set_aside_repeated_files(db, values, set_aside)
    if copies := _copies(db, values, "day", "day IN (SELECT day FROM shared_times) AND is_traffic"):
        set_aside(REPEATED_ROW, copies)
    telling = f"search_id IS NOT NULL OR timestamp IS NOT NULL AND ({has_clock} OR user_id IS NOT NULL)"
    set_aside(
        REPEATED_ROW,
        f"""
        WITH candidates AS (
            SELECT id, file, line, hash({values}) AS digest
            FROM sifted JOIN shared_times ON sifted.day IS NOT DISTINCT FROM shared_times.day
            WHERE coalesce(timestamp BETWEEN since AND until, true) AND is_traffic AND ({telling})
        ), shared AS (SELECT digest FROM candidates GROUP BY digest HAVING min(file) < max(file)),
        numbered AS (
            SELECT id, file, digest, row_number() OVER (PARTITION BY digest, file ORDER BY line, id) AS copy
            FROM candidates SEMI JOIN shared USING (digest)
        )
        SELECT id FROM numbered QUALIFY file < max(file) OVER (PARTITION BY digest, copy)""",
    )


def _copies(db: Database, values: str, part: str, eligible: str) -> str | None:
    """A query for the ids in each part of a file that a later file holds too, row for row in any order."""
    [(alike,)] = db.execute(f"""
        CREATE OR REPLACE TABLE alike AS
        SELECT file, {part} AS part FROM sifted WHERE {eligible} GROUP BY file, part
        QUALIFY count(*) OVER (PARTITION BY part, sum(hash(item_id))) > 1""").fetchall()
    query = f"""
        WITH contents AS (
            SELECT sifted.file, part, count(*) AS size, sum(hash(hash({values}))) AS digest
            FROM sifted JOIN alike ON sifted.file = alike.file AND {part} = part
            WHERE {eligible} GROUP BY sifted.file, part
        ), copies AS (
            SELECT file, part FROM contents QUALIFY file < max(file) OVER (PARTITION BY part, size, digest)
        )
        SELECT id FROM sifted JOIN copies ON sifted.file = copies.file AND {part} = copies.part
        WHERE {eligible}"""
    return query if alike else None
