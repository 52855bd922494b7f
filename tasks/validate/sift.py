"""Text cells into typed rows, each either kept or set aside with one reason."""

from dataclasses import dataclass
from pathlib import Path

from clicktower.settings import Data
from clicktower.tasks.validate.fields import looks_categorical
from clicktower.tasks.validate.headers import Source
from clicktower.tasks.validate.read import read
from clicktower.tasks.validate.sql import Database, identifier, literal
from clicktower.tasks.validate.tables import CATALOG, CLICKS, LABELS, Table, fold
from clicktower.tasks.validate.timestamps import define_instant

UNKNOWN_ITEM = "unknown item"
REPEATED_FILE = "repeated file"
REPEATED_ROW = "repeated row"

SETUP = r"""
CREATE TABLE IF NOT EXISTS rejected
    ("table" VARCHAR, file VARCHAR, line BIGINT, reason VARCHAR, text VARCHAR);
CREATE OR REPLACE MACRO narrow(cell) AS CASE WHEN strlen(cell) = len(cell) THEN cell
    ELSE translate(cell, '０１２３４５６７８９．：／－', '0123456789.:/-') END;
CREATE OR REPLACE MACRO as_clicked(cell) AS CASE
    WHEN cell = '0' THEN false
    WHEN cell = '1' OR lower(cell) IN ('true', 't', 'yes', 'y', '1.0', '是') THEN true
    WHEN lower(cell) IN ('false', 'f', 'no', 'n', '0.0', '否') THEN false END;
CREATE OR REPLACE MACRO as_position(cell) AS
    CASE WHEN try_cast(cell AS DOUBLE) = abs(try_cast(cell AS INTEGER)::DOUBLE)
         THEN try_cast(cell AS INTEGER) END;
CREATE OR REPLACE MACRO as_number(cell) AS
    coalesce(try_cast(regexp_replace(cell, '^(\d+),(\d\d?)$', '\1.\2') AS DOUBLE), as_clicked(cell)::DOUBLE);
CREATE OR REPLACE MACRO as_label(cell) AS
    CASE WHEN isfinite(as_number(cell)) AND as_number(cell) >= 0 THEN abs(as_number(cell)) END;
CREATE OR REPLACE MACRO as_source(cell) AS CASE regexp_replace(lower(coalesce(cell, 'label')), '[-_ ]', '')
    WHEN 'label' THEN 'label' WHEN 'badcase' THEN 'bad_case' END;
"""
# The macro that reads each typed column; it gives NULL for a value that it cannot read.
PARSERS = {
    "timestamp": "instant",
    "position": "as_position",
    "clicked": "as_clicked",
    "label": "as_label",
    "source": "as_source",
}
# Sorting on every column makes the log's order independent of how it was cut into files.
CLICKS_ORDER = "timestamp, search_id, user_id, query, position, item_id, clicked"


@dataclass(frozen=True)
class Tally:
    """What became of one table's rows."""

    table: Table
    kept: int
    set_aside: dict[str, int]
    faults: tuple[str, ...]
    """The reasons that mean a row could not be cut into cells."""
    present: tuple[str, ...]
    """The columns that hold a value in some row, and the further fields."""
    clicks: int

    @property
    def read(self) -> int:
        return self.kept + sum(self.set_aside.values())


def sift(db: Database, table: Table, sources: list[Source], data: Data, path: Path) -> Tally:
    """Write the table's kept rows to `path` and add the others to `rejected`. The catalog comes first."""
    file_names = [source.file.name for source in sources]
    db.execute(SETUP)
    fields = _choose_fields(db, table, data, read(db, table, sources, data))
    if table is CLICKS:
        define_instant(db, data, file_names)
    columns = {column: identifier(column) for column in table.columns} | fields
    cells = {name: cell if name in table.required else f"stated({cell})" for name, cell in columns.items()}
    counts = ", ".join(f"count({cell})" for cell in cells.values())
    [filled] = db.execute(f"SELECT {counts} FROM raw WHERE fault IS NULL").fetchall()
    present = [name for name, count in zip(columns, filled, strict=True) if count]
    columns = {
        name: column
        for name, column in columns.items()
        if name in present or name not in ("brand", "category")
    }

    _parse(db, table, {name: (column, cells[name]) for name, column in columns.items()}, present)
    values = ", ".join(columns.values())
    if table.key:
        _set_aside_repeated_ids(db, table.key, values)
    elif len(sources) > 1:
        _set_aside_repeated_files(db, values)
    _record_rejects(db, table, file_names, columns)
    faults = db.execute("SELECT DISTINCT fault FROM raw WHERE fault IS NOT NULL ORDER BY fault").fetchall()
    db.execute("DROP TABLE raw; DROP TABLE lines")

    output = ", ".join(f"{column} AS {identifier(name)}" for name, column in columns.items())
    order = table.key or (CLICKS_ORDER if table is CLICKS else "file, line")
    db.execute(f"COPY (SELECT {output} FROM sifted WHERE reason IS NULL ORDER BY {order}) TO {literal(path)}")
    if table is CATALOG:
        db.execute("CREATE TABLE items AS SELECT item_id FROM sifted WHERE reason IS NULL")
    [(kept, clicks)] = db.execute(
        f"SELECT count(*), count(*) FILTER ({'clicked' if table is CLICKS else 'false'}) "
        "FROM sifted WHERE reason IS NULL"
    ).fetchall()
    reasons = db.execute(
        "SELECT reason, count(*) FROM sifted WHERE reason IS NOT NULL GROUP BY reason ORDER BY reason"
    ).fetchall()
    db.execute("DROP TABLE sifted")
    return Tally(table, kept, dict(reasons), tuple(fault for (fault,) in faults), tuple(present), clicks)


def _choose_fields(db: Database, table: Table, data: Data, fields: dict[str, str]) -> dict[str, str]:
    if table is not CATALOG:
        return dict(sorted(fields.items()))
    if data.fields is None:
        return {name: fields[name] for name in sorted(fields) if looks_categorical(db, name, fields[name])}
    return {name: fields[name] for wanted in data.fields for name in fields if fold(name) == fold(wanted)}


def _parse(db: Database, table: Table, cells: dict[str, tuple[str, str]], present: list[str]) -> None:
    """Create `sifted`: every row with typed values, and the first reason found to set it aside."""
    needed = table.needed(present)
    texts, values, rules = [], [], []
    for name, (column, cell) in cells.items():
        parser = PARSERS.get(name) if name in table.columns else None
        cleaner = "narrow" if parser else "" if name.endswith("_id") else "words"
        texts.append(f"{cleaner}({cell}) AS {column}")
        values.append(f"{parser or ''}(cleaned.{column}) AS {column}")
        if name in needed or parser:
            values.append(f"cleaned.{column} IS NOT NULL AS has_{name}")
        if name in needed:
            rules.append(f"WHEN NOT has_{name} THEN 'missing {name}'")
        if parser:
            rules.append(f"WHEN has_{name} AND {column} IS NULL THEN 'invalid {name}'")
    if table in (CLICKS, LABELS):
        rules.append(f"WHEN item_id NOT IN (SELECT item_id FROM items) THEN '{UNKNOWN_ITEM}'")
    db.execute(f"""
        CREATE TABLE sifted AS
        WITH cleaned AS (SELECT file, line, fault, {", ".join(texts)} FROM raw),
        parsed AS (SELECT file, line, fault, {", ".join(values)} FROM cleaned)
        SELECT file, line, {", ".join(column for column, _ in cells.values())},
            CASE WHEN fault IS NOT NULL THEN fault {" ".join(rules)} END AS reason
        FROM parsed""")


def _set_aside_repeated_ids(db: Database, key: str, values: str) -> None:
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


def _set_aside_repeated_files(db: Database, values: str) -> None:
    """Files with the same rows count once, whatever their format. The last stays, as later labels win."""
    db.execute(f"""
        WITH contents AS (
            SELECT file, count(*) AS size, sum(hash(({values})::VARCHAR)) AS digest
            FROM sifted WHERE file IN (
                SELECT unnest(list(file)) FROM (SELECT file, count(*) AS size FROM sifted GROUP BY file)
                GROUP BY size HAVING count(*) > 1)
            GROUP BY file
        )
        UPDATE sifted SET reason = '{REPEATED_FILE}'
        WHERE file IN (
            SELECT file FROM contents QUALIFY file < max(file) OVER (PARTITION BY size, digest))""")


def _record_rejects(db: Database, table: Table, file_names: list[str], columns: dict[str, str]) -> None:
    """A Parquet row has no text of its own, so its cells are written as JSON."""
    cells = ", ".join(f"{literal(name)}, raw.{column}" for name, column in columns.items())
    db.execute(
        f"""
        INSERT INTO rejected
        WITH bad AS (SELECT file, line, reason FROM sifted WHERE reason IS NOT NULL)
        SELECT '{table.name}', ($names::VARCHAR[])[file + 1], line, reason,
            coalesce(replace(lines.text, chr(65535), chr(65533)), json_object({cells})::VARCHAR)
        FROM bad JOIN raw USING (file, line) LEFT JOIN lines USING (file, line)
        ORDER BY bad.file, line""",
        {"names": file_names},
    )
