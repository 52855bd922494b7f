"""Logs of events, or of searches with lists of ids, into a row for each item of a search."""

import logging
from pathlib import Path

from clicktower.errors import InputError
from clicktower.settings import Data
from clicktower.tasks.validate.limits import MAX_LIST_IDS
from clicktower.tasks.validate.log import CELLS, Log
from clicktower.tasks.validate.parts import QUERIED_ROWS, Part, Stream, save_queried
from clicktower.tasks.validate.read import IMPLIED
from clicktower.tasks.validate.reasons import MERGED, NO_ITEMS, NO_SEARCH, OTHER_EVENT
from clicktower.tasks.validate.sql import Database, literal
from clicktower.tasks.validate.tables import CLICKS, LISTS, fold, listing

log = logging.getLogger(__name__)

EVENTS = {
    "shown": "impression impressions impress shown show expose exposure view_item_list 曝光 展示 展现",
    "click": "click clicks clicked click_through select_item view_item product_click item_click result_click "
    "search_click 点击 點擊",
    "cart": "cart add_to_cart add_cart added_to_cart add_to_basket add_to_bag atc 加购 加購 加入购物车",
    "purchase": "purchase purchased buy order ordered transaction conversion 购买 購買 下单 支付 成交",
}
# Beside clicks these mean that an item was shown. In a log without clicks they stand for them.
VIEWS = "view viewed pv 浏览"
# Without a search id, events further apart than this belong to different searches.
SAME_SEARCH = "INTERVAL 1 HOUR"
# A time that takes its day from another column, and what spreadsheets and pandas add to a day.
TIME_OF_DAY, MIDNIGHT = r"^(?:[上下]午 *)?\d\d?[:时点]\d\d?", r"[ T]0?0:00(?::00(?:\.0+)?)?$"

MACROS = r"""
CREATE OR REPLACE MACRO unbracket(cell) AS regexp_replace(cell, '^[\[({]|[\])}]$', '', 'g');
CREATE OR REPLACE MACRO separator(cell) AS if(regexp_matches(cell, '[,;|，；、]'), '[,;|，；、]', '\s+');
CREATE OR REPLACE MACRO as_ids(cell) AS coalesce(list_filter(
    CASE WHEN starts_with(cell, '[') AND json_valid(cell)
         THEN list_transform(cell->>'$[*]', lambda id: tidy(id))
         ELSE list_transform(regexp_split_to_array(unbracket(cell), separator(cell)),
                             lambda id: trim(tidy(id), chr(34) || chr(39))) END,
    lambda id: stated(id) <> ''), []);
CREATE OR REPLACE MACRO happened(cell) AS coalesce(as_number(cell) > 0, false);
"""


def reshape(db: Database, parts: list[Part], columns: set[str], data: Data, folder: Path) -> list[Part]:
    """Parts with the usual columns, a `weight` where a click's is not 1, and each row's `shape`.

    `columns` are those that some file has. Each step is a query over the one before, so rows pass through.
    """
    if columns <= set(CLICKS.columns):
        return parts
    db.execute(MACROS)
    db.register("cut", Stream.of(parts, ["text", *CELLS, *CLICKS.shaping, "client_id"]))
    weights = {"shown": 0.0, "click": 1.0, "cart": data.cart_weight, "purchase": data.purchase_weight}
    rows = f"""
        SELECT * REPLACE (
            CASE WHEN happened(purchased) THEN {weights["purchase"]}
                 WHEN happened(carted) THEN {weights["cart"]} END::FLOAT AS weight,
            if(happened(purchased) OR happened(carted), '1', clicked) AS clicked,
            if(date IS NOT NULL AND regexp_matches(narrow(timestamp), '{TIME_OF_DAY}'),
               regexp_replace(date, '{MIDNIGHT}', '') || ' ' || timestamp, timestamp) AS timestamp)
        FROM cut"""
    if columns & {"event", "client_id"}:
        rows = _share_within_searches(db, rows)
    if "event" in columns:
        rows = _read_events(db, rows, weights, data)
    if columns & {*LISTS, "client_id"}:
        lists = [column if column in columns else "'[]'" for column in LISTS]
        rows = _expand_lists(rows, lists, list(weights.values()))
    order = "file, line, try_cast(position AS INTEGER), item_id"
    shaped = db.sql(f"SELECT text, {', '.join(CELLS)} FROM ({rows}) ORDER BY {order}")
    parts = []
    for number, batch in enumerate(shaped.to_arrow_reader(QUERIED_ROWS)):
        parts.append(Part(folder / f"shaped-{number}.arrow"))
        save_queried(batch, parts[-1].path)
    return parts


def _share_within_searches(db: Database, rows: str) -> str:
    """An event may name only its search, and only some rows of a search may name the user."""
    db.execute("""
        CREATE TABLE searches AS
        SELECT search_id, min(query) AS asked, coalesce(min(stated(user_id)), min(client_id)) AS asker
        FROM cut WHERE fault IS NULL AND stated(search_id) IS NOT NULL GROUP BY search_id
        HAVING asked = max(query) AND min(stated(user_id)) IS NOT DISTINCT FROM max(stated(user_id))""")
    return f"""
        SELECT own.* REPLACE (coalesce(asked, query) AS query,
            coalesce(stated(if(asked IS NULL, user_id, asker)), client_id) AS user_id)
        FROM ({rows}) AS own LEFT JOIN searches USING (search_id)"""


def _read_events(db: Database, rows: str, weights: dict[str, float], data: Data) -> str:
    """Where a file has `clicked` as well, an event can only add to it."""
    found = db.execute(f"""
        SELECT event, bool_and(clicked <> '{IMPLIED}' OR happened(purchased) OR happened(carted))
        FROM cut WHERE fault IS NULL AND event IS NOT NULL
        GROUP BY event ORDER BY count(*) DESC, event LIMIT 1000""").fetchall()
    meanings = {fold(name): action for action, names in EVENTS.items() for name in names.split()}
    meanings |= {fold(name): action for name, action in data.events.items()}
    has_clicks = any(flagged or meanings.get(fold(name)) == "click" for name, flagged in found)
    meanings = dict.fromkeys(VIEWS.split(), "shown" if has_clicks else "click") | meanings
    actions = {name: meanings.get(fold(name)) for name, _ in found}
    if unknown := [name for name, flagged in found if not (actions[name] or flagged)]:
        advice = (
            "Say what they mean in data.events, as in {NAME: click}: shown, click, cart, purchase or other."
        )
        if not has_clicks and "click" not in actions.values():
            raise InputError(
                f"No event in the log is a click, and these are unknown: {listing(unknown)}. {advice}"
            )
        log.warning("Unknown events are set aside: %s. %s", listing(unknown), advice)
    known = [
        f"WHEN event = {literal(name)} THEN {weights[str(action)]}"
        for name, action in actions.items()
        if action in weights
    ]
    return f"""
        WITH weighed AS (
            SELECT *, fault IS NULL AND event IS NOT NULL AS is_event,
                greatest(CASE WHEN false THEN NULL {" ".join(known)} END,
                         as_clicked(nullif(clicked, '{IMPLIED}'))::FLOAT, weight)::FLOAT AS worth
            FROM ({rows})
        )
        SELECT * REPLACE (if(is_event, 'event', NULL) AS shape, if(is_event, worth, weight) AS weight,
            if(is_event, if(worth > 0, '1', '0'), clicked) AS clicked,
            CASE WHEN NOT is_event THEN fault WHEN worth IS NULL THEN '{OTHER_EVENT}'
                 WHEN query IS NULL AND stated(search_id) IS NULL THEN '{NO_SEARCH}' END AS fault)
        FROM weighed"""


def _expand_lists(rows: str, lists: list[str], weights: list[float]) -> str:
    """Replace each search by a row for each id that it lists. The lists run from shown to purchased."""
    # An id may itself hold a space or a comma.
    parsed = [
        f"if({cell} IN (FROM items), [{cell}], as_ids({cell})) AS list_{n}" for n, cell in enumerate(lists)
    ]
    every = f"flatten([{', '.join(f'list_{n}' for n in range(len(lists)))}])"
    entries = [
        f"SELECT file, line, unnest(list_{n}) AS item_id, {weight}::FLOAT AS weight, "
        f"{'NULL' if n else 'generate_subscripts(list_0, 1)'} AS position FROM usable"
        for n, weight in enumerate(weights)
    ]
    is_search, cells = "fault IS NULL AND item_id IS NULL AND shape IS NULL", ", ".join(["text", *CELLS])
    return f"""
        WITH given AS NOT MATERIALIZED ({rows}),
        parsed AS (SELECT {cells}, {", ".join(parsed)} FROM given WHERE {is_search}),
        judged AS MATERIALIZED (
            SELECT * REPLACE (CASE WHEN len({every}) = 0 THEN '{NO_ITEMS}'
                                   WHEN len({every}) > {MAX_LIST_IDS} THEN 'too many ids' END AS fault)
            FROM parsed
        ), usable AS NOT MATERIALIZED (FROM judged WHERE fault IS NULL),
        entries AS ({" UNION ALL ".join(entries)}),
        listed AS (
            SELECT file, line, item_id, max(weight) AS weight, min(position) AS position
            FROM entries GROUP BY file, line, item_id
        )
        SELECT {cells} FROM given WHERE NOT ({is_search})
        UNION ALL SELECT {cells} FROM judged WHERE fault IS NOT NULL
        UNION ALL BY NAME
        SELECT file, line, query, timestamp, user_id, search_id, listed.item_id, listed.weight,
            listed.position::VARCHAR AS position, 'list' AS shape,
            CASE WHEN listed.weight = 0 THEN '0' WHEN len(list_0) = 0 THEN '{IMPLIED}' ELSE '1' END AS clicked
        FROM listed JOIN usable USING (file, line)"""


def assemble_searches(log: Log) -> None:
    """Number the searches that came as lists, and make one row of the events on one result."""
    if "list" in log.shapes:
        # Made from the content, so that it does not depend on what the files are called.
        log.update("""
            SELECT id, hash(timestamp, user_id, query) || '-' || dense_rank() OVER (
                PARTITION BY timestamp, user_id, query ORDER BY file, line) AS search_id
            FROM sifted WHERE shape = 'list' AND search_id IS NULL AND reason IS NULL""")
    if "event" not in log.shapes:
        return
    # Only a step up, as from shown to clicked, joins the row before it: two clicks stay two.
    log.db.execute(f"""
        CREATE TABLE merged AS
        WITH events AS (
            SELECT id, weight, position, timestamp, shape = 'list' AS listed, search_id IS NULL AS loose,
                   hash(query, item_id, user_id, search_id) AS result
            FROM sifted WHERE shape IS NOT NULL AND reason IS NULL
        ), repeated AS (SELECT result FROM events GROUP BY result HAVING count(*) > 1),
        steps AS (
            SELECT id, weight, position, result, row_number() OVER same AS step,
                coalesce(if(loose,
                            weight > lag(weight) OVER same
                                AND coalesce(timestamp <= lag(timestamp) OVER same + {SAME_SEARCH}, true),
                            weight > lag(weight) OVER same OR weight + lag(weight) OVER same = 0),
                         false) AS joins
            FROM events SEMI JOIN repeated USING (result)
            WINDOW same AS (
                PARTITION BY result ORDER BY if(loose, timestamp, NULL), weight, listed DESC, timestamp, id)
        ), runs AS (
            SELECT *, count(*) FILTER (NOT joins) OVER (PARTITION BY result ORDER BY step) AS run FROM steps
        )
        SELECT id, joins, max(weight) OVER one AS weight, arg_min(position, step) OVER one AS position
        FROM runs WINDOW one AS (PARTITION BY result, run) QUALIFY count(*) OVER one > 1""")
    log.update("SELECT id, weight, weight > 0 AS clicked, position FROM merged WHERE NOT joins")
    log.set_aside(MERGED, "SELECT id FROM merged WHERE joins")
    log.db.execute("DROP TABLE merged")
