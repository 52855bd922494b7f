"""Which further catalog columns are categorical."""

import re

from clicktower.tasks.validate.sql import Database

MAX_VALUES = 10_000
MIN_ITEMS_PER_VALUE = 3
MAX_MEAN_CHARACTERS = 40
MEASURE_NAME = re.compile(
    r"(^|_)(cost|msrp|stock|inventory|quantity|qty|sales|sold|count|rating|description)($|_)"
    r"|price|价|價|库存|庫存|销量|銷量|数量|描述"
)
# Amounts, dates, addresses and nested values.
NO_CATEGORY = r"^(?:-?[\d,]*\d[.,]\d+$|[$€£¥￥]|[\d.]+元$|\d{4}[-/年]\d\d?[-/月]\d|\d{10,}$|https?:|[\[{])"


def looks_categorical(db: Database, name: str, column: str) -> bool:
    """Judged on the `raw` table: several items share each of a limited number of short values."""
    if MEASURE_NAME.search(name):
        return False
    [(verdict,)] = db.execute(f"""
        SELECT count(DISTINCT {column}) BETWEEN 2 AND {MAX_VALUES}
           AND count(DISTINCT item_id) >= {MIN_ITEMS_PER_VALUE} * count(DISTINCT {column})
           AND avg(len({column})) <= {MAX_MEAN_CHARACTERS}
           AND avg(regexp_matches({column}, '{NO_CATEGORY}')::INTEGER) < 0.5
        FROM raw WHERE fault IS NULL AND {column} IS NOT NULL""").fetchall()
    return bool(verdict)
