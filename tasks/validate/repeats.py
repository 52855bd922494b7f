"""Rows of `sifted` that were delivered more than once."""

from clicktower.tasks.validate.reasons import IS_TRAFFIC, REPEATED_FILE, REPEATED_ROW
from clicktower.tasks.validate.sql import Database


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


def set_aside_repeated_files(db: Database, values: str) -> None:
    """Files with the same rows count once, whatever their format. The last stays, as later labels win."""
    _set_aside_copies(db, values, "0", "true", REPEATED_FILE)


def set_aside_overlaps(db: Database, values: str, has_clock: bool) -> None:
    """Of a log's rows that several files hold, keep as many as the file that has most.

    A row with only a date, a query and an item may well be another shopper's click. Such rows are
    repeats only if two files agree on the whole day.
    """
    _set_aside_copies(db, values, "day", f"day IS NOT NULL AND {IS_TRAFFIC}", REPEATED_ROW)
    telling = f"search_id IS NOT NULL OR timestamp IS NOT NULL AND ({has_clock} OR user_id IS NOT NULL)"
    db.execute(f"""
        WITH shared_days AS (
            SELECT day FROM sifted WHERE {IS_TRAFFIC} GROUP BY day HAVING min(file) < max(file)
        ), candidates AS (
            SELECT id, file, hash({values}) AS digest
            FROM sifted SEMI JOIN shared_days ON sifted.day IS NOT DISTINCT FROM shared_days.day
            WHERE {IS_TRAFFIC} AND ({telling})
        ), shared AS (SELECT digest FROM candidates GROUP BY digest HAVING min(file) < max(file)),
        numbered AS (
            SELECT id, file, digest, row_number() OVER (PARTITION BY digest, file ORDER BY id) AS copy
            FROM candidates SEMI JOIN shared USING (digest)
        )
        UPDATE sifted SET reason = '{REPEATED_ROW}'
        WHERE id IN (SELECT id FROM numbered QUALIFY file < max(file) OVER (PARTITION BY digest, copy))""")


def _set_aside_copies(db: Database, values: str, part: str, eligible: str, reason: str) -> None:
    """Set aside each part of a file that a later file holds too, row for row in any order."""
    db.execute(f"""
        WITH alike AS (
            SELECT file, {part} AS part FROM sifted WHERE {eligible} GROUP BY file, part
            QUALIFY count(*) OVER (PARTITION BY part, sum(hash(item_id))) > 1
        ), contents AS (
            SELECT sifted.file, part, count(*) AS size, sum(hash(hash({values}))) AS digest
            FROM sifted JOIN alike ON sifted.file = alike.file AND {part} = part
            WHERE {eligible} GROUP BY sifted.file, part
        ), copies AS (
            SELECT file, part FROM contents QUALIFY file < max(file) OVER (PARTITION BY part, size, digest)
        )
        UPDATE sifted SET reason = '{reason}' FROM copies
        WHERE sifted.file = copies.file AND {part} = copies.part AND {eligible}""")
