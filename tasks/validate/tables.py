"""The four input tables, and how a file's column names are matched to theirs."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from clicktower.errors import InputError
from clicktower.settings import Data
from clicktower.tasks.validate.limits import MAX_COLUMNS

LISTS = ("shown_ids", "clicked_ids", "carted_ids", "purchased_ids")
# User Behavior Insights, the log of OpenSearch and Elasticsearch. Its queries and events share this mapping.
UBI = {
    "query": "user_query",
    "search_id": "query_id",
    "client_id": "client_id",
    "shown_ids": "query_response_hit_ids",
    "event": "action_name",
    "item_id": "event_attributes.object.object_id",
    "position": "event_attributes.position.ordinal",
}
# The column by which a review sheet is known.
SHEET_MARK = "why"


@dataclass(frozen=True)
class Table:
    name: str
    required: tuple[str, ...]
    optional: tuple[str, ...] = ()
    key: str | None = None
    """The id of a table that has one row for each. Only such tables have further fields."""
    may_be_absent: bool = False
    shaping: tuple[str, ...] = ()
    """Columns of a log in another shape, which are turned into the usual ones."""

    @property
    def columns(self) -> tuple[str, ...]:
        return self.required + self.optional

    @property
    def expected(self) -> str:
        optional = f" and optionally {', '.join(self.optional)}" * bool(self.optional)
        return f"Expected a header with {', '.join(self.required)}{optional}."

    def needed(self, present: Sequence[str]) -> list[str]:
        """The columns that each row must fill. A log has times in every row or in none."""
        filled = (*self.required, "clicked", *{"timestamp"}.intersection(present))
        return [column for column in self.columns if column in filled]

    def mapping(self, data: Data) -> dict[str, str]:
        """The shop's names for the columns that it has renamed."""
        return getattr(data.columns, self.name, {})

    def is_ubi(self, names: Sequence[str], data: Data) -> bool:
        found = set(map(fold, names))
        ours = {fold(self.mapping(data).get(column, column)) for column in ("item_id", *LISTS)}
        marks = {fold(UBI[column]) for column in ("item_id", "shown_ids")} | {fold("event_attributes")}
        # A search that found nothing has no hits, and an event such as leaving the page has no object.
        bare = fold("query_id") in found and found & {fold(UBI["query"]), fold(UBI["event"])}
        return self is CLICKS and not found & ours and bool(found & marks or bare)

    def headings(self, names: Sequence[str], data: Data) -> dict[str, str]:
        """What each column is called in a file with this header."""
        usual = {column: column for column in self.columns + self.shaping}
        mapping, found = self.mapping(data), set(map(fold, names))
        # `label` and `review` write our own names, whatever the shop's are.
        if self is LABELS and found >= set(map(fold, self.required)):
            mapping = {column: name for column, name in mapping.items() if fold(name) in found}
        return usual | (UBI if self.is_ubi(names, data) else mapping)

    def lacks(self, names: Sequence[str], data: Data) -> list[str]:
        """The required columns that a file with this header cannot give."""
        if self.is_ubi(names, data):
            return []
        folded = set(map(fold, names))
        found = {column for column, name in self.headings(names, data).items() if fold(name) in folded}
        if found.intersection(LISTS):
            found.add("item_id")
        if {"event", "search_id"} <= found:
            found.add("query")
        return [column for column in self.required if column not in found]

    def locate(self, names: Sequence[str], data: Data, file: str) -> dict[str, int]:
        """Where each column is in a header, counted from 0, with further fields under their own names."""
        headings = self.headings(names, data)
        if len(names) > MAX_COLUMNS:
            raise InputError(f"{file} has {len(names):,} columns, past the limit of {MAX_COLUMNS:,}.")
        if lacking := self.lacks(names, data):
            raise InputError(
                f"{file} has no column {' or '.join(repr(headings[column]) for column in lacking)}. "
                f"Columns found: {listing(names)}. If it has another name there, give that name in "
                f"params.yaml under data.columns.{self.name}, as in {{{lacking[0]}: YOUR_NAME}}."
            )
        folded = [fold(name) for name in names]
        # A column that the shop has mapped, as {clicked_ids: clicked}, is not also read by its own name.
        claimed = {fold(heading) for column, heading in headings.items() if heading != column}
        places = {}
        for column, heading in headings.items():
            if folded.count(fold(heading)) > 1:
                raise InputError(f"{file} has more than one column named {heading!r}. Rename or remove one.")
            if fold(heading) in folded and not (heading == column and fold(heading) in claimed):
                places[column] = folded.index(fold(heading))
        taken = {"", *map(fold, self.columns), *map(fold, headings.values())}
        for place, name in enumerate(names):
            if self.key and folded[place] not in taken:
                places.setdefault(field_name(name), place)
        return places


CATALOG = Table("catalog", ("item_id", "title"), ("group_id", "brand", "category"), key="item_id")
CLICKS = Table(
    "clicks",
    ("query", "item_id"),
    ("timestamp", "user_id", "search_id", "position", "clicked"),
    shaping=("date", "event", "carted", "purchased", *LISTS),
)
LABELS = Table("labels", ("query", "item_id", "label"), ("source",), may_be_absent=True)
USERS = Table("users", ("user_id",), key="user_id", may_be_absent=True)
TABLES = (CATALOG, CLICKS, LABELS, USERS)


def field_name(heading: str) -> str:
    """A heading as a column of our output: `Purchase Power` becomes `purchase_power`."""
    words = re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", heading).casefold())
    return "_".join(words) or heading.strip()


@lru_cache(maxsize=4096)
def fold(heading: str) -> str:
    """The form in which `Item ID`, `itemId` and `item_id` are equal."""
    return field_name(heading).replace("_", "")


def listing(names: Sequence[str]) -> str:
    """Names for a message, cut short because a file without a header offers its data instead."""
    shown = [repr(name[:40]) for name in names[:40]]
    return ", ".join(shown + ["..."] * (len(names) > len(shown))) or "none"
