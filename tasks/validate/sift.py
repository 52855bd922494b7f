"""Text cells into typed rows, each either kept or set aside with one reason."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from clicktower.field_values import is_stock
from clicktower.settings import Data
from clicktower.tasks.validate.fields import looks_categorical
from clicktower.tasks.validate.headers import Source
from clicktower.tasks.validate.limits import MAX_CELL_CHARACTERS, MAX_TITLE_CHARACTERS
from clicktower.tasks.validate.read import IMPLIED, read
from clicktower.tasks.validate.reasons import UNKNOWN_ITEM, rounded
from clicktower.tasks.validate.repeats import set_aside_repeated_files, set_aside_repeated_ids
from clicktower.tasks.validate.sql import Database, identifier, literal
from clicktower.tasks.validate.tables import CATALOG, LABELS, Table, fold

# The label of a row that takes back earlier ones.
WITHDRAWAL = -1
SETUP = rf"""
CREATE TABLE IF NOT EXISTS rejected
    ("table" VARCHAR, file VARCHAR, line BIGINT, reason VARCHAR, text VARCHAR);
CREATE OR REPLACE MACRO narrow(cell) AS CASE WHEN strlen(cell) = len(cell) THEN cell
    ELSE translate(cell, '０１２３４５６７８９．：／－', '0123456789.:/-') END;
CREATE OR REPLACE MACRO as_clicked(cell) AS CASE
    WHEN cell = '0' THEN false
    WHEN cell IN ('1', '{IMPLIED}') OR lower(cell) IN ('true', 't', 'yes', 'y', '1.0', '是') THEN true
    WHEN lower(cell) IN ('false', 'f', 'no', 'n', '0.0', '否') THEN false END;
CREATE OR REPLACE MACRO as_position(cell) AS
    CASE WHEN try_cast(cell AS DOUBLE) = abs(try_cast(cell AS INTEGER)::DOUBLE)
         THEN try_cast(cell AS INTEGER) END;
CREATE OR REPLACE MACRO as_number(cell) AS
    coalesce(try_cast(regexp_replace(cell, '^(\d+),(\d\d?)$', '\1.\2') AS DOUBLE), as_clicked(cell)::DOUBLE);
CREATE OR REPLACE MACRO as_label(cell) AS CASE
    WHEN isfinite(as_number(cell)) AND as_number(cell) >= 0 THEN abs(as_number(cell))
    WHEN lower(cell) IN ('good', '相关') THEN 1 WHEN lower(cell) IN ('bad', '不相关') THEN 0
    WHEN lower(cell) = 'withdraw' THEN {WITHDRAWAL} END;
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
REJECTED_CHARACTERS = 2000
ROUNDED = r"\d(?:[.,]\d+)?[Ee]\+\d\d"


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
    clicks: int = 0

    @property
    def read(self) -> int:
        return self.kept + sum(self.set_aside.values())


@dataclass(frozen=True)
class Sifted:
    """Describes the DuckDB table `sifted`: every row, typed, with the reason if it is set aside."""

    table: Table
    file_names: list[str]
    columns: dict[str, str]
    """The SQL name of each column to be written."""
    present: tuple[str, ...]

    @property
    def values(self) -> str:
        return ", ".join(self.columns.values())


def sift(db: Database, table: Table, sources: list[Source], data: Data) -> Sifted:
    """Read any table but the log, and judge each row on its own and as a repeat. The catalog comes first."""
    file_names = [source.file.name for source in sources]
    db.execute(SETUP)
    fields = read(db, table, sources, data)
    columns = {column: identifier(column) for column in table.columns}
    columns |= _choose_fields(db, table, data, fields) if table.key else {}
    cells = {name: _stated(table, name, cell) for name, cell in columns.items()}
    filled = ", ".join(
        f"EXISTS (FROM raw WHERE fault IS NULL AND {cell} IS NOT NULL)" for cell in cells.values()
    )
    [answers] = db.execute(f"SELECT {filled}").fetchall()
    present = [name for name, answer in zip(columns, answers, strict=True) if answer]
    columns = {
        name: column
        for name, column in columns.items()
        if name in present or name not in ("brand", "category")
    }

    _parse(db, table, columns, present)
    sifted = Sifted(table, file_names, columns, tuple(present))
    if table.key:
        set_aside_repeated_ids(db, table.key, sifted.values)
    elif len(sources) > 1:
        set_aside_repeated_files(db, sifted.values, partial(_set_aside, db))
    return sifted


def _set_aside(db: Database, reason: str, ids: str) -> None:
    db.execute(f"UPDATE sifted SET reason = '{reason}' WHERE id IN ({ids})")


def write(db: Database, sifted: Sifted, path: Path) -> Tally:
    """Write the kept rows to `path`, and add the others to `rejected`."""
    table = sifted.table
    reasons = db.execute(
        "SELECT reason, count(*) FROM sifted WHERE reason IS NOT NULL GROUP BY reason ORDER BY reason"
    ).fetchall()
    if reasons:
        bad = """(
            SELECT raw.*, text, id, reason FROM (SELECT id, reason FROM sifted WHERE reason IS NOT NULL)
            JOIN raw ON raw.rowid = id LEFT JOIN lines USING (file, line))"""
        record_rejects(db, table, sifted.file_names, sifted.columns, bad)
    faults = db.execute("SELECT DISTINCT fault FROM raw WHERE fault IS NOT NULL ORDER BY fault").fetchall()
    db.execute("DROP TABLE raw; DROP TABLE lines")

    output = ", ".join(f"{column} AS {identifier(name)}" for name, column in sifted.columns.items())
    order = table.key or "file, line"
    db.execute(f"COPY (SELECT {output} FROM sifted WHERE reason IS NULL ORDER BY {order}) TO {literal(path)}")
    if table is CATALOG:
        text = ", ".join(name for name in ("title", "brand", "category") if name in sifted.columns)
        db.execute(f"""
            CREATE TABLE item_texts AS
                SELECT item_id, lower(concat_ws(' ', {text})) AS text FROM sifted WHERE reason IS NULL;
            CREATE VIEW items AS SELECT item_id FROM item_texts""")
    [(kept,)] = db.execute("SELECT count(*) FROM sifted WHERE reason IS NULL").fetchall()
    db.execute("DROP TABLE sifted")
    return Tally(table, kept, dict(reasons), tuple(fault for (fault,) in faults), sifted.present)


def _choose_fields(db: Database, table: Table, data: Data, fields: dict[str, str]) -> dict[str, str]:
    if table is not CATALOG:
        return dict(sorted(fields.items()))
    if data.fields is None:
        chosen = [name for name in sorted(fields) if looks_categorical(db, name, fields[name])]
    else:
        chosen = [name for wanted in data.fields for name in fields if fold(name) == fold(wanted)]
    # Stock is kept for filters, even on a day when every item has the same.
    return {name: fields[name] for name in [*chosen, *filter(is_stock, sorted(fields))]}


def _stated(table: Table, name: str, cell: str) -> str:
    return cell if name in table.required else f"stated({cell})"


class Parsing(NamedTuple):
    """One column's SQL in three steps, each over the one before. The first step is called `cleaned`."""

    cleaned: str
    values: str
    faults: str
    """The branches of a CASE."""


def parsing(table: Table, name: str, column: str, cell: str, needed: bool) -> Parsing:
    """How a `cell` becomes the column `name`, which SQL calls `column`."""
    parser = PARSERS.get(name) if name in table.columns else None
    cleaner = "narrow" if parser else "" if name.endswith("_id") else "words"
    values, faults = [f"{parser or ''}(cleaned.{column}) AS {column}"], []
    if needed or parser:
        values.append(f"cleaned.{column} IS NOT NULL AS has_{name}")
    if needed:
        faults.append(f"WHEN NOT has_{name} THEN 'missing {name}'")
    if parser:
        faults.append(f"WHEN has_{name} AND {column} IS NULL THEN 'invalid {name}'")
    elif name in table.columns:
        most = MAX_CELL_CHARACTERS if name == "query" or name.endswith("_id") else MAX_TITLE_CHARACTERS
        faults.append(f"WHEN strlen({column}) > {most} AND len({column}) > {most} THEN '{name} too long'")
        if name.endswith("_id"):
            spoilt = f"contains({column}, '+') AND regexp_full_match({column}, '{ROUNDED}')"
            faults.append(f"WHEN {spoilt} THEN '{rounded(name)}'")
    return Parsing(
        f"{cleaner}({_stated(table, name, cell)}) AS {column}", ", ".join(values), " ".join(faults)
    )


def _parse(db: Database, table: Table, columns: dict[str, str], present: list[str]) -> None:
    """Create `sifted`: every row with typed values, and the first reason found to set it aside."""
    needed = table.needed(present)
    steps = [parsing(table, name, column, column, name in needed) for name, column in columns.items()]
    cleaned, values, faults = zip(*steps, strict=True)
    unknown = f"WHEN item_id NOT IN (FROM items) THEN '{UNKNOWN_ITEM}'" * (table is LABELS)
    db.execute(f"""
        CREATE TABLE sifted AS
        WITH cleaned AS (SELECT rowid AS id, file, line, fault, {", ".join(cleaned)} FROM raw),
        parsed AS (SELECT id, file, line, fault, {", ".join(values)} FROM cleaned)
        SELECT id, file, line, {", ".join(columns.values())},
            CASE WHEN fault IS NOT NULL THEN fault {" ".join(faults)} {unknown} END AS reason
        FROM parsed""")


def record_rejects(db: Database, table: Table, names: list[str], columns: dict[str, str], bad: str) -> None:
    """Add the table `bad` to `rejected`. A Parquet row or a list's id has no text, and is written as JSON."""
    cells = ", ".join(f"{literal(name)}, {column}" for name, column in columns.items())
    db.execute(
        f"""
        INSERT INTO rejected
        SELECT '{table.name}', ($names::VARCHAR[])[file + 1], line, reason,
            if(text IS NOT NULL, replace(text, chr(65535), chr(65533)),
               json_object({cells})::VARCHAR)[:{REJECTED_CHARACTERS}]
        FROM {bad} AS bad ORDER BY bad.file, line, id""",
        {"names": names},
    )
