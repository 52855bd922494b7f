"""Files into one DuckDB table of text cells, each row with its file and physical line.

DuckDB's CSV reader numbers records rather than lines, and lets one stray quote swallow the rows
after it. So text comes in as numbered lines and is cut into cells in SQL, which is no slower.
"""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clicktower.settings import Data
from clicktower.tasks.validate.files import UNDECODABLE
from clicktower.tasks.validate.headers import ENVELOPE, Source, check_named_columns, open_parquet
from clicktower.tasks.validate.parts import Stream
from clicktower.tasks.validate.reasons import REPEATED_HEADER
from clicktower.tasks.validate.sql import Database, identifier, literal
from clicktower.tasks.validate.tables import UBI, Table

log = logging.getLogger(__name__)

# The `clicked` of a file that has no such column.
IMPLIED = "implied"
TAB = "\t"
SPACE = " \t\n\f\r\0\xa0\u200b\u3000\ufeff"
SPACES = "".join(f"\\x{{{ord(each):x}}}" for each in SPACE)
EXACT_BELOW = {"FLOAT": 2**24, "DOUBLE": 2**53}
INSIDE_QUOTES = '(?:[^"]|"")*'

MACROS = f"""
CREATE OR REPLACE MACRO tidy(cell) AS
    CASE WHEN regexp_matches(cell, '^[{SPACES}]|[{SPACES}]$')
         THEN regexp_replace(cell, '^[{SPACES}]+|[{SPACES}]+$', '', 'g') ELSE cell END;
CREATE OR REPLACE MACRO unquote(cell) AS
    CASE WHEN starts_with(cell, '"') AND regexp_full_match(cell, '"{INSIDE_QUOTES}"')
         THEN tidy(replace(cell[2:-2], '""', '"')) ELSE cell END;
CREATE OR REPLACE MACRO stated(cell) AS
    CASE WHEN cell NOT IN ('\\N', 'NULL', 'null', 'NaN', 'nan', 'N/A', 'n/a', '#N/A') THEN cell END;
CREATE OR REPLACE MACRO words(cell) AS
    CASE WHEN regexp_matches(cell, '[\\x{{a0}}\\x{{300}}-\\x{{36f}}]')
         THEN nfc_normalize(replace(cell, chr(160), ' ')) ELSE cell END;
-- Python writes a missing number as NaN, and pandas then writes the column's whole numbers as 12.0.
CREATE OR REPLACE MACRO from_json_cell(cell, text, pointer) AS CASE
    WHEN cell <> 'NaN' AND NOT ends_with(cell, '.0') THEN tidy(cell)
    WHEN cell IS NULL THEN NULL
    WHEN json_type(text, pointer) <> 'DOUBLE' THEN tidy(cell)
    ELSE nullif(replace(cell, '.0', ''), 'NaN') END;
"""


def read(db: Database, table: Table, sources: list[Source], data: Data) -> dict[str, str]:
    """Create the tables `lines(file, line, text)` and `raw(file, line, fault, cells...)`.

    `file` indexes `sources`, `fault` says why a row has no cells, and an empty cell is NULL.
    Returns the SQL name of each further field or shaping column, since a shop's own could clash with ours.
    """
    fields, sources = cut(db, table, sources, data)
    check_sources(table, sources, data)
    return fields


def check_sources(table: Table, sources: list[Source], data: Data) -> None:
    """Once they are read, and so have all their names."""
    for source in sources:
        if source.format == "empty":
            log.warning("%s is empty", source.file.name)
    for encoding in sorted({source.encoding for source in sources if not data.encoding}):
        if not encoding.startswith("utf"):
            file, *others = (source.file for source in sources if source.encoding == encoding)
            more = f" and {len(others):,} more" * bool(others)
            log.warning("Reading %s%s as %s; if that is wrong, %s", file.name, more, encoding, file.remedy)
    if names := [name for source in sources for name in source.names]:
        check_named_columns(table, data, names)


def locate(table: Table, source: Source, data: Data) -> tuple[dict[str, int], dict[str, str]]:
    """The cell that holds each column, and the SQL for those that are nested inside theirs."""
    nested = _nested(source) if table.is_ubi(source.names, data) else {}
    places = {column: place for column, (place, _) in nested.items()}
    places |= table.locate(source.names, data, source.file.name)
    return places, {column: sql for column, (_, sql) in nested.items()}


def cut(
    db: Database, table: Table, sources: list[Source], data: Data, given: Mapping[int, pa.Table] = {}
) -> tuple[dict[str, str], list[Source]]:
    """The work of `read`, where some files' lines are `given`. Also returns the sources, with all names."""
    cells = ", ".join(f"{identifier(column)} VARCHAR" for column in table.columns)
    db.execute(MACROS)
    db.execute("CREATE OR REPLACE TABLE lines (file INTEGER, line BIGINT, text VARCHAR)")
    db.execute(f"CREATE OR REPLACE TABLE raw (file INTEGER, line BIGINT, fault VARCHAR, {cells})")
    fields: dict[str, str] = {}
    sources = [_load(db, file, source, data, given.get(file)) for file, source in enumerate(sources)]
    for source, files in _by_layout(sources):
        places, nested = locate(table, source, data)
        for name in places:
            if name not in table.columns and name not in fields:
                fields[name] = f"field_{len(fields)}"
                db.execute(f"ALTER TABLE raw ADD COLUMN {fields[name]} VARCHAR")
        reader = {"delimited": _delimited, "jsonl": _json_lines, "parquet": _parquet}[source.format]
        values = {fields.get(name, name): nested.get(name, f"cell_{place}") for name, place in places.items()}
        if "clicked" in table.columns and "clicked" not in places:
            values["clicked"] = literal(IMPLIED)
        cells = ", ".join(f"nullif({value}, '')" for value in values.values())
        try:
            db.execute(
                f"INSERT INTO raw (file, line, fault, {', '.join(map(identifier, values))}) "
                f"SELECT file, line, fault, {cells} "
                f"FROM ({reader(db, files, source, sorted(set(places.values())))})"
            )
        except (duckdb.IOException, duckdb.InvalidInputException, duckdb.ConversionException) as error:
            raise source.file.unreadable(error) from None
    return fields, sources


def _by_layout(sources: list[Source]) -> list[tuple[Source, list[int]]]:
    """Files that one query can cut, since planning a query takes longer than a small day's file."""
    groups: dict[object, list[int]] = defaultdict(list)
    for file, source in enumerate(sources):
        if source.format != "empty":
            layout = file if source.format == "parquet" else (source.names, source.header, source.width)
            groups[layout].append(file)
    return [(sources[files[0]], files) for files in groups.values()]


def _load(db: Database, file: int, source: Source, data: Data, given: pa.Table | None) -> Source:
    """Add the file to `lines`."""
    quoted = False
    if given is not None:
        if quoted := len(given) > 0:
            db.register("block", given)
            db.execute(f"INSERT INTO lines SELECT {file}, line, text FROM block")
    elif source.format in ("delimited", "jsonl"):
        quoted = _load_lines(db, file, source, detected=data.encoding is None)
    if source.format == "jsonl":
        return replace(source, names=_json_keys(db, file))
    if quoted:
        _join_quoted_lines(db, file, source)
    return source


def _load_lines(db: Database, file: int, source: Source, detected: bool) -> bool:
    """Returns whether any has a quote."""
    before, quoted = 0, False
    text = "text"
    if source.format == "jsonl":
        inner = f"""CASE WHEN contains(text, '"{ENVELOPE}"') THEN try(text->>'{ENVELOPE}') END"""
        text = f"coalesce({inner}, text)"
    # One bad byte disproves a detected encoding, and then the rows that do decode cannot be trusted.
    for block in source.file.blocks(source.encoding, strict=detected):
        quoted |= '"' in block
        # Built from buffers because `pa.array` imports pandas, which a search should not wait for.
        content = block.encode()
        ends = np.array([0, len(content) - 1], np.int32)
        whole = pa.Array.from_buffers(pa.string(), 1, [None, pa.py_buffer(ends), pa.py_buffer(content)])
        texts = pc.split_pattern(whole, "\n").values
        numbers = pa.py_buffer(np.arange(before + 1, before + 1 + len(texts), dtype=np.int64))
        lines = pa.table(
            {"line": pa.Array.from_buffers(pa.int64(), len(texts), [None, numbers]), "text": texts}
        )
        db.register("block", lines.slice(0 if before else source.header_line).__arrow_c_stream__())
        db.execute(f"INSERT INTO lines SELECT {file}, line, {text} FROM block")
        before += len(texts)
    return quoted


def _nested(source: Source) -> dict[str, tuple[int, str]]:
    """The place and the SQL of each column that UBI keeps inside a JSON value."""
    found = {}
    for column, heading in UBI.items():
        outer, _, path = heading.partition(".")
        if path and outer in source.names:
            place = source.names.index(outer)
            # Before version 1.3, an ordinal was {"index": n}.
            inner = (f"try(cell_{place}->>'$.{path}{suffix}')" for suffix in (".index", ""))
            found[column] = place, f"tidy(coalesce({', '.join(inner)}))"
    return found


def _undecodable(source: Source) -> str:
    reason = f"not {source.encoding.replace('_', '-')} text (see data.encoding)"
    return f"WHEN contains(text, '{UNDECODABLE}') THEN {literal(reason)}"


class Quoting(NamedTuple):
    """Patterns for a quoted cell, and for lines that end inside quotes, stay inside them or leave them."""

    quoted: str
    opens: str
    continues: str
    closes: str


def quoting(source: Source) -> Quoting:
    mark = re.escape(source.separator)
    quoted = f' *"{INSIDE_QUOTES}" *'
    # A cell that starts with a quote is plain text too if more text follows the closing quote.
    whole = f'(?:{quoted}| *(?:[^ "{mark}][^{mark}]*)?| *"(?:[^"{mark}]|"")*" *[^ "{mark}][^{mark}]*)'
    opens = f'(?:{whole}{mark})* *"{INSIDE_QUOTES}'
    continues = f'{INSIDE_QUOTES}(?:" *{mark}{opens})?'
    return Quoting(quoted, opens, continues, f'{INSIDE_QUOTES}" *(?:{mark}{whole})*')


def _delimited(db: Database, files: list[int], source: Source, places: list[int]) -> str:
    separator, tabbed = source.separator, source.separator == TAB
    mark = re.escape(separator)
    quoted, opens, _, _ = quoting(source)
    # Quotes around cells that need none can simply go, which is ten times as fast as cutting around them.
    simple = f'(?:"[^"{mark}]*"|[^"{mark}]*)'
    bare = f"""CASE WHEN contains(text, '"') AND regexp_full_match(text, '{simple}(?:{mark}{simple})*')
        THEN replace(text, '"', '') ELSE text END"""
    plain = f"string_split(bare, '{separator}')"
    by_quotes = f"regexp_extract_all(bare || '{separator}', '({quoted}|[^{mark}]*){mark}', 1)"
    has_quotes = "contains(bare, '\"')"
    unclosed = f"{has_quotes} AND regexp_full_match(text, '{opens}')"
    unquoted = "unquote(tidy(cell))"
    if tabbed:
        # Most TSV is written with no quoting, so quotes count only where a writer would have added them.
        has_quotes, unclosed = f"{has_quotes} AND len({plain}) <> {source.width}", "false"
        if '"' not in source.header:
            bare = "text"
            unquoted = (
                f"""CASE WHEN regexp_matches(cell, '""|[,\\t\\n]') THEN {unquoted} ELSE tidy(cell) END"""
            )
    untidy = f'"|(?:^|{mark})[{SPACES}]|[{SPACES}](?:{mark}|$)'
    return f"""
        WITH filled AS (
            SELECT file, line, text, {bare} AS bare FROM lines
            WHERE file IN {files} AND NOT regexp_full_match(text, '(?:""|[{SPACES}{mark}])*')
        ), cut AS (
            SELECT *, CASE WHEN {has_quotes} THEN {by_quotes} ELSE {plain} END AS pieces
            FROM filled
        ), tidied AS (
            SELECT *, CASE WHEN regexp_matches(bare, '{untidy}')
                THEN list_transform(pieces, lambda cell: {unquoted}) ELSE pieces END AS cells
            FROM cut
        )
        SELECT file, line, {", ".join(f"cells[{place + 1}] AS cell_{place}" for place in places)},
            CASE {_undecodable(source)}
                 WHEN text = {literal(source.header)} THEN '{REPEATED_HEADER}'
                 WHEN {unclosed} THEN 'unclosed quote'
                 WHEN len(cells) < {source.width} THEN 'too few cells'
                 WHEN len(cells) > {source.width} OR cells[{source.width}] <> ''
                      AND {source.width > source.header.count(separator) + 1} THEN 'too many cells'
            END AS fault
        FROM tidied"""


def _join_quoted_lines(db: Database, file: int, source: Source) -> None:
    """Merge the lines of each row that has a line break inside quotes into its first line."""
    _, opens, continues, closes = quoting(source)
    with_quotes = f"""FROM lines WHERE file = {file} AND contains(text, '"')"""
    db.execute(
        f"CREATE OR REPLACE TABLE opening AS SELECT line {with_quotes} AND regexp_full_match(text, '{opens}')"
    )
    if not db.execute("SELECT line FROM opening LIMIT 1").fetchall():
        return
    candidates = db.execute(f"""
        WITH stops AS (
            SELECT line, regexp_full_match(text, '{closes}') AS closes
            {with_quotes} AND NOT regexp_full_match(text, '{continues}')
        )
        SELECT opening.line, stops.line FROM opening ASOF JOIN stops ON opening.line < stops.line
        WHERE closes ORDER BY opening.line""").fetchall()
    # A line inside an earlier row may look as if it opened a quote, as one that starts `",` does.
    heads, tails = [0], [0]
    for head, tail in candidates:
        if head > tails[-1]:
            heads.append(head)
            tails.append(tail)
    db.execute(
        "CREATE OR REPLACE TABLE spans AS "
        f"SELECT unnest('{heads}'::BIGINT[]) AS head, unnest('{tails}'::BIGINT[]) AS tail"
    )
    # In a TSV, lines that are whole rows already hold stray quotes, such as `"Big mug` and `screen 27"`.
    is_row = f"tidy(text) = '' OR len(string_split(text, '{TAB}')) = {source.width}"
    apart = f"{source.separator == TAB} AND bool_and({is_row})"
    db.execute(f"""
        CREATE OR REPLACE TABLE joined AS
        WITH members AS (SELECT head, tail, unnest(generate_series(head, tail)) AS line FROM spans)
        SELECT head, tail, string_agg(text, chr(10) ORDER BY line) AS text
        FROM members JOIN lines USING (line) WHERE file = {file}
        GROUP BY head, tail HAVING NOT ({apart});

        DELETE FROM lines
        WHERE file = {file} AND line IN (SELECT unnest(generate_series(head, tail)) FROM joined);

        INSERT INTO lines SELECT {file}, head, text FROM joined""")


def _json_keys(db: Database, file: int) -> tuple[str, ...]:
    keys = db.execute(
        "SELECT DISTINCT unnest(json_keys(text)) AS name FROM lines "
        f"WHERE file = {file} AND json_valid(text) ORDER BY name"
    ).fetchall()
    return tuple(name for (name,) in keys)


def _json_lines(db: Database, files: list[int], source: Source, places: list[int]) -> str:
    pointers = [literal("/" + source.names[at].replace("~", "~0").replace("/", "~1")) for at in places]
    cells = [
        f"from_json_cell(cells[{index}], text, {pointer}) AS cell_{place}"
        for index, (place, pointer) in enumerate(zip(places, pointers, strict=True), 1)
    ]
    return f"""
        WITH checked AS (
            SELECT file, line, text,
                CASE {_undecodable(source)}
                     WHEN NOT (json_valid(text) AND regexp_matches(text, '^\\s*[{{]'))
                     THEN 'not a JSON object'
                END AS fault
            FROM lines WHERE file IN {files} AND tidy(text) <> ''
        ), extracted AS (
            SELECT file, line, fault, text,
                json_extract_string(CASE WHEN fault IS NULL THEN text END, [{", ".join(pointers)}]) AS cells
            FROM checked
        )
        SELECT file, line, fault, {", ".join(cells)} FROM extracted"""


def _parquet(db: Database, files: list[int], source: Source, places: list[int]) -> str:
    names = [source.names[place] for place in places]
    with open_parquet(source.file) as parquet:
        fields = {f"value_{at}": parquet.schema_arrow.field(source.names[at]).type for at in places}
    schema = pa.schema(fields)

    def batches() -> Iterator[pa.RecordBatch]:
        with open_parquet(source.file) as parquet:
            for batch in parquet.iter_batches(columns=names):
                yield pa.record_batch([batch[name] for name in names], schema=schema)

    db.register("block", Stream(schema, batches))
    types = [row[1] for row in db.execute("DESCRIBE block").fetchall()]
    cells = [
        f"{_as_text(f'value_{place}', kind)} AS cell_{place}"
        for place, kind in zip(places, types, strict=True)
    ]
    numbers = f"{files[0]} AS file, row_number() OVER () AS line"
    return f"SELECT {numbers}, NULL AS fault, {', '.join(cells)} FROM block"


def _as_text(value: str, kind: str) -> str:
    if kind.endswith("]") or kind.startswith(("STRUCT", "MAP")):
        return f"to_json({value})::VARCHAR"
    if kind in EXACT_BELOW or kind.startswith("DECIMAL"):
        # pandas turns whole-number ids into floats as soon as one is missing.
        return f"""CASE WHEN isnan({value}) THEN NULL
            WHEN abs({value}) > {EXACT_BELOW.get(kind, 1e38)} THEN printf('%.16E', {value}::DOUBLE)
            WHEN {value} = trunc({value}) THEN {value}::HUGEINT::VARCHAR ELSE {value}::VARCHAR END"""
    return f"tidy(decode({value}))" if kind == "BLOB" else f"tidy({value}::VARCHAR)"
