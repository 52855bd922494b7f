"""What only labels have: rows that nobody has judged yet, and rows that take back earlier ones."""

from pathlib import Path

import pyarrow as pa

from clicktower.tasks.validate.headers import Source
from clicktower.tasks.validate.reasons import NOT_JUDGED, UNKNOWN_ITEM, WITHDRAWN
from clicktower.tasks.validate.sift import WITHDRAWAL
from clicktower.tasks.validate.sql import Database, literal
from clicktower.tasks.validate.tables import SHEET_MARK, fold
from clicktower.text import query_key

STANDING = f"(reason IS NULL OR reason = '{UNKNOWN_ITEM}')"


def review_labels(db: Database, sources: list[Source], path: Path) -> None:
    """Set those rows of `sifted` aside. Write the others to `path` with their origins, unknown items too."""
    sheets = [number for number, source in enumerate(sources) if SHEET_MARK in map(fold, source.names)]
    queries = [
        query for (query,) in db.execute(f"SELECT DISTINCT query FROM sifted WHERE {STANDING}").fetchall()
    ]
    keys = pa.array(map(query_key, queries), pa.int64())
    db.register("label_keys", pa.table({"query": pa.array(queries, pa.string()), "key": keys}))
    db.execute(f"""
        UPDATE sifted SET reason = '{NOT_JUDGED}'
        WHERE reason = 'missing label' AND list_contains({sheets}::INTEGER[], file);
        UPDATE sifted SET reason = '{WITHDRAWN}' WHERE id IN (
            SELECT id FROM sifted JOIN label_keys USING (query) WHERE {STANDING}
            QUALIFY bool_or(label = {WITHDRAWAL})
                OVER (PARTITION BY key, item_id ORDER BY file DESC, line DESC))
    """)
    db.execute(
        f"""
        COPY (SELECT key, query, item_id, label, source,
                     ($names::VARCHAR[])[file + 1] || ' line ' || line AS origin
              FROM sifted JOIN label_keys USING (query) WHERE {STANDING} ORDER BY file, line)
        TO {literal(path)}
        """,
        {"names": [source.file.name for source in sources]},
    )
