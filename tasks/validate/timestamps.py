"""Timestamps as shops spell them, into UTC."""

from contextlib import suppress
from datetime import date

import pyarrow as pa
import pyarrow.compute as pc

from clicktower.errors import InputError
from clicktower.settings import Data
from clicktower.tasks.validate.sql import Database, literal

MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
ISO = r"\d{4}-\d\d-\d\d(?:[ T]\d\d:\d\d:\d\d(?:\.\d+)?)?"
ISO_WITH_ZONE = r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d(?::?\d\d)?)"
COMPACT = r"^((?:19|20)\d\d)(\d\d)(\d\d)(?:T?(\d\d)(\d\d)(\d\d)?)?(Z|[ T+-].*|)$"
UNORDERED = r"^(?:[A-Za-z]+,? +)?(\d\d?)[-/. ]+(\d\d?)[-/. ]+(\d{4}|\d\d)(?:\D|$)"
SPELLED = (
    r"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?"
    r"(\d{1,4}|[a-z]{3,9})[-/. 年]+(\d\d?|[a-z]{3,9})[-/., 月]+(\d{1,4})[日号]?"
    r"(?:[T ,:]*(上午|下午)? *(\d\d?)[:时点](\d\d?)分?(?::?(\d\d?(?:[.,]\d+)?)秒?)? *(am|pm)?)?"
    r" *(z|utc|gmt)? *(?:([+-])(\d\d?):?(\d\d)?|([a-z]+/[a-z_/]+))?$"
)
PARTS = ["a", "b", "c", "cn_half", "hour", "minute", "second", "half", "utc", "sign", "zh", "zm", "region"]


def all_iso(cells: pa.Array) -> bool:
    """Whether each begins with its year, and so has no say in the order of days and months."""
    return pc.all(pc.match_like(cells, "20__-__-%"), min_count=0).as_py()


def define_instant(db: Database, data: Data, file_names: list[str]) -> None:
    """Create the macros `local_day(utc)` and `instant(text)`, which is NULL unless from 1990 to 2099.

    The order of days and months comes from the table `unusual_times(file, line, fault, timestamp)`.
    """
    order = data.date_order or _settle_order(db, file_names)
    local = "clock" if data.timezone == "UTC" else f"timezone({literal(data.timezone)}, clock)::TIMESTAMP"
    there = "utc" if data.timezone == "UTC" else f"timezone({literal(data.timezone)}, utc::TIMESTAMPTZ)"
    db.execute(rf"""
        CREATE OR REPLACE MACRO local_day(utc) AS {there}::DATE;
        CREATE OR REPLACE MACRO from_local(clock) AS {local};
        CREATE OR REPLACE MACRO date_number(part) AS
            coalesce(try_cast(part AS INTEGER), list_position({MONTHS}, lower(part[1:3])));
        CREATE OR REPLACE MACRO full_year(part) AS
            try_cast(part AS INTEGER) + CASE len(part) WHEN 4 THEN 0 WHEN 2 THEN 2000 END;
        CREATE OR REPLACE MACRO spelled_day(p, year_first) AS CASE
            WHEN len(p.a) = 4 AND p.a < 'A' OR year_first
                 OR {order == "ymd"} AND p.a < 'A' AND p.b < 'A' AND len(p.c) <= 2
                THEN make_date(full_year(p.a), date_number(p.b), date_number(p.c))
            WHEN p.a >= 'A' OR p.b < 'A' AND {order == "mdy"}
                THEN make_date(full_year(p.c), date_number(p.a), date_number(p.b))
            WHEN p.b >= 'A' OR {order == "dmy"}
                THEN make_date(full_year(p.c), date_number(p.b), date_number(p.a)) END;
        CREATE OR REPLACE MACRO or_zero(part) AS coalesce(try_cast(replace(part, ',', '.') AS DOUBLE), 0);
        CREATE OR REPLACE MACRO spelled_time(p) AS make_time(
            CASE WHEN lower(p.half) = 'pm' OR p.cn_half = '下午' THEN or_zero(p.hour) % 12 + 12
                 WHEN p.half || p.cn_half <> '' THEN or_zero(p.hour) % 12
                 ELSE or_zero(p.hour) END::BIGINT,
            or_zero(p.minute)::BIGINT, or_zero(p.second));
        CREATE OR REPLACE MACRO in_zone(clock, p) AS CASE
            WHEN p.region <> '' THEN try_cast(clock || ' ' || p.region AS TIMESTAMPTZ)::TIMESTAMP
            WHEN p.utc || p.sign = '' THEN from_local(clock)
            ELSE clock - to_minutes(
                (if(p.sign = '-', -1, 1) * (60 * or_zero(p.zh) + or_zero(p.zm)))::BIGINT) END;
        CREATE OR REPLACE MACRO spelled(text, year_first) AS list_transform(
            [regexp_extract(text, '{SPELLED}', {PARTS})],
            lambda p: try(in_zone(spelled_day(p, year_first) + spelled_time(p), p)))[1];
        CREATE OR REPLACE MACRO any_instant(text) AS CASE
            WHEN regexp_full_match(text, '{ISO}') THEN from_local(try_cast(text AS TIMESTAMP))
            WHEN regexp_full_match(text, '{ISO_WITH_ZONE}') THEN try_cast(text AS TIMESTAMPTZ)::TIMESTAMP
            -- Seconds, milliseconds, microseconds or nanoseconds since 1970.
            WHEN regexp_full_match(text, '\d{{10}}(?:\d{{3}}){{0,3}}(?:\.\d*)?')
                THEN make_timestamp(try_cast(rpad(replace(text, '.', ''), 16, '0') AS BIGINT))
            -- A spreadsheet's count of days.
            WHEN regexp_full_match(text, '\d{{5}}(?:\.\d+)?')
                THEN from_local(TIMESTAMP '1899-12-30' + to_seconds(round(try_cast(text AS DOUBLE) * 86400)))
            WHEN regexp_matches(text, '{COMPACT}')
                THEN spelled(replace(regexp_replace(text, '{COMPACT}', '\1-\2-\3 \4:\5:\6\7'), ' ::', '')
                    .regexp_replace(':($|\D)', '\1'), true)
            ELSE spelled(text, contains(text, '年')) END;
        CREATE OR REPLACE MACRO instant(text) AS CASE
            -- The commonest spelling needs no regular expression.
            WHEN text LIKE '20__-__-__ __:__:__' THEN from_local(try_cast(text AS TIMESTAMP))
            ELSE list_transform([any_instant(text)], lambda at_utc:
                CASE WHEN year(at_utc) BETWEEN 1990 AND 2099 THEN at_utc END)[1] END
    """)


def _settle_order(db: Database, file_names: list[str]) -> str | None:
    """The one order in which the column's dates of the form 01/02/26 make sense, if it has any."""
    found = db.execute(f"""
        SELECT regexp_extract(timestamp, '{UNORDERED}', ['a', 'b', 'c']) AS parts,
               min((file, line, timestamp)) AS example
        FROM unusual_times
        WHERE fault IS NULL AND timestamp NOT LIKE '20__-__-%' AND regexp_matches(timestamp, '{UNORDERED}')
        GROUP BY parts ORDER BY example""").fetchall()
    # Nearly any date can also be read year first, but a log has more different days than years.
    firsts, lasts = ({parts[part] for parts, _ in found} for part in "ac")
    orders = ["dmy", "mdy", "ymd"]
    if len(firsts) > len(lasts) or any(len(last) == 4 for last in lasts):
        orders = ["dmy", "mdy"]
    elif len(lasts) > 2 * len(firsts):
        orders = ["ymd"]
    readings: dict[str, dict[tuple[int, int, str], date]] = {order: {} for order in orders}
    for parts, example in found:
        for order, days in readings.items():
            year, month, day = (parts["abc"[order.index(unit)]] for unit in "ymd")
            with suppress(ValueError, KeyError):
                days[example] = date(int(year) + {2: 2000, 4: 0}[len(year)], int(month), int(day))
    readable = sorted({example for days in readings.values() for example in days})
    if not readable:
        return None
    fitting = {order: days for order, days in readings.items() if len(days) == len(readable)}
    if len({tuple(days.values()) for days in fitting.values()}) == 1:
        return next(iter(fitting))
    file, line, text = readable[0]
    problem = f"can be read as {' or '.join(fitting)}" if fitting else "follow no single order"
    raise InputError(
        f"The dates in the clicks column timestamp {problem}, such as {text!r} ({file_names[file]} line "
        f"{line}). Set data.date_order in params.yaml to dmy, mdy or ymd."
    )
