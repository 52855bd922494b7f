"""Logs of events, or of searches with lists of ids, into a row for each item of a search."""

import logging

from clicktower.errors import InputError
from clicktower.settings import Data
from clicktower.tasks.validate.limits import MAX_LIST_IDS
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


def reshape(db: Database, shaping: dict[str, str], data: Data) -> None:
    """Give `raw` the usual columns, a `weight` where a click's is not 1, and each row's `shape`.

    `shaping` has the SQL name of each shaping column that some file holds.
    """
    db.execute("ALTER TABLE raw ADD COLUMN weight FLOAT; ALTER TABLE raw ADD COLUMN shape VARCHAR")
    if not shaping:
        return
    db.execute(MACROS)
    cells = {name: shaping.get(name, "NULL::VARCHAR") for name in (*CLICKS.shaping, "client_id")}
    weights = {"shown": 0.0, "click": 1.0, "cart": data.cart_weight, "purchase": data.purchase_weight}
    for column, action in (("carted", "cart"), ("purchased", "purchase")):
        db.execute(
            f"UPDATE raw SET weight = {weights[action]}, clicked = '1' WHERE happened({cells[column]})"
        )
    if "event" in shaping or "client_id" in shaping:
        _share_within_searches(db, cells["client_id"])
    if "event" in shaping:
        _read_events(db, cells["event"], weights, data)
    if shaping.keys() & {*LISTS, "client_id"}:
        _expand_lists(db, [shaping.get(column, "'[]'") for column in LISTS], list(weights.values()))


def _share_within_searches(db: Database, client: str) -> None:
    """An event may name only its search, and only some rows of a search may name the user."""
    db.execute(f"""
        WITH searches AS (
            SELECT search_id, min(query) AS query, coalesce(min(stated(user_id)), min({client})) AS user_id
            FROM raw WHERE fault IS NULL AND stated(search_id) IS NOT NULL GROUP BY search_id
            HAVING count(DISTINCT query) = 1 AND count(DISTINCT stated(user_id)) <= 1
        )
        UPDATE raw SET query = searches.query, user_id = searches.user_id
        FROM searches WHERE raw.search_id = searches.search_id;

        UPDATE raw SET user_id = {client} WHERE stated(user_id) IS NULL""")


def _read_events(db: Database, event: str, weights: dict[str, float], data: Data) -> None:
    """Where a file has `clicked` as well, an event can only add to it."""
    found = db.execute(f"""
        SELECT {event}, bool_and(clicked <> '{IMPLIED}') FROM raw WHERE fault IS NULL AND {event} IS NOT NULL
        GROUP BY {event} ORDER BY count(*) DESC, {event} LIMIT 1000""").fetchall()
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
        f"WHEN {event} = {literal(name)} THEN {weights[str(action)]}"
        for name, action in actions.items()
        if action in weights
    ]
    db.execute(f"""
        UPDATE raw SET shape = 'event', weight = greatest(
            CASE WHEN false THEN NULL {" ".join(known)} END,
            as_clicked(nullif(clicked, '{IMPLIED}'))::FLOAT, weight)
        WHERE fault IS NULL AND {event} IS NOT NULL;

        UPDATE raw SET clicked = if(weight > 0, '1', '0'), fault = CASE
            WHEN weight IS NULL THEN '{OTHER_EVENT}'
            WHEN query IS NULL AND stated(search_id) IS NULL THEN '{NO_SEARCH}' END
        WHERE shape = 'event'""")


def _expand_lists(db: Database, lists: list[str], weights: list[float]) -> None:
    """Replace each search by a row for each id that it lists. The lists run from shown to purchased."""
    # An id may itself hold a space or a comma.
    parsed = [
        f"if({cell} IN (FROM items), [{cell}], as_ids({cell})) AS list_{n}" for n, cell in enumerate(lists)
    ]
    every = f"flatten([{', '.join(f'list_{n}' for n in range(len(lists)))}])"
    entries = [
        f"SELECT file, line, unnest(list_{n}) AS item_id, {weight} AS weight, "
        f"{'NULL' if n else 'generate_subscripts(list_0, 1)'} AS position FROM usable"
        for n, weight in enumerate(weights)
    ]
    db.execute(f"""
        CREATE TABLE searches AS
        WITH parsed AS (
            SELECT file, line, query, timestamp, user_id, search_id, {", ".join(parsed)}
            FROM raw WHERE fault IS NULL AND item_id IS NULL AND shape IS NULL
        )
        SELECT *, CASE WHEN len({every}) = 0 THEN '{NO_ITEMS}'
                       WHEN len({every}) > {MAX_LIST_IDS} THEN 'too many ids' END AS fault
        FROM parsed;

        UPDATE raw SET fault = searches.fault FROM searches
        WHERE raw.file = searches.file AND raw.line = searches.line AND searches.fault IS NOT NULL;
        DELETE FROM raw WHERE fault IS NULL AND item_id IS NULL AND shape IS NULL;

        INSERT INTO raw BY NAME
        WITH usable AS (FROM searches WHERE fault IS NULL),
        entries AS ({" UNION ALL ".join(entries)}),
        listed AS (
            SELECT file, line, item_id, max(weight) AS weight, min(position) AS position
            FROM entries GROUP BY file, line, item_id
        )
        SELECT file, line, query, timestamp, user_id, search_id, item_id, position, weight, 'list' AS shape,
               CASE WHEN weight = 0 THEN '0' WHEN len(list_0) = 0 THEN '{IMPLIED}' ELSE '1' END AS clicked
        FROM listed JOIN usable USING (file, line) ORDER BY file, line, position, item_id;

        DROP TABLE searches""")


def assemble_searches(db: Database) -> None:
    """In `sifted`, number the searches that came as lists, and make one row of the events on one result."""
    shapes = {shape for (shape,) in db.execute("SELECT DISTINCT shape FROM sifted").fetchall()}
    if "list" in shapes:
        # Made from the content, so that it does not depend on what the files are called.
        db.execute("""
            WITH numbered AS (
                SELECT id, hash(timestamp, user_id, query) || '-' || dense_rank() OVER (
                    PARTITION BY timestamp, user_id, query ORDER BY file, line) AS search_id
                FROM sifted WHERE shape = 'list' AND search_id IS NULL AND reason IS NULL
            )
            UPDATE sifted SET search_id = numbered.search_id FROM numbered WHERE sifted.id = numbered.id""")
    if "event" not in shapes:
        return
    # Only a step up, as from shown to clicked, joins the row before it: two clicks stay two.
    db.execute(f"""
        CREATE TABLE merged AS
        WITH steps AS (
            SELECT id, weight, position, query, item_id, user_id, search_id, row_number() OVER result AS step,
                coalesce(if(search_id IS NULL,
                            weight > lag(weight) OVER result
                                AND coalesce(timestamp <= lag(timestamp) OVER result + {SAME_SEARCH}, true),
                            weight > lag(weight) OVER result OR weight + lag(weight) OVER result = 0),
                         false) AS joins
            FROM sifted WHERE shape IS NOT NULL AND reason IS NULL
            WINDOW result AS (PARTITION BY query, item_id, user_id, search_id
                ORDER BY if(search_id IS NULL, timestamp, NULL), weight, shape DESC, timestamp, id)
        ), runs AS (
            SELECT *, count(*) FILTER (NOT joins) OVER (
                PARTITION BY query, item_id, user_id, search_id ORDER BY step) AS run
            FROM steps
        )
        SELECT list(id ORDER BY step) AS ids, max(weight) AS weight, arg_min(position, step) AS position
        FROM runs GROUP BY query, item_id, user_id, search_id, run HAVING count(*) > 1;

        UPDATE sifted SET weight = merged.weight, clicked = merged.weight > 0, position = merged.position
        FROM merged WHERE id = ids[1];
        UPDATE sifted SET reason = '{MERGED}' WHERE id IN (SELECT unnest(ids[2:]) FROM merged);
        DROP TABLE merged""")
