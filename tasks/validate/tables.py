"""The four input tables, and how a file's column names are matched to theirs."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from clicktower.errors import InputError
from clicktower.settings import Data


@dataclass(frozen=True)
class Table:
    name: str
    required: tuple[str, ...]
    optional: tuple[str, ...] = ()
    key: str | None = None
    """The id of a table that has one row for each. Only such tables have further fields."""
    may_be_absent: bool = False

    @property
    def columns(self) -> tuple[str, ...]:
        return self.required + self.optional

    def needed(self, present: Sequence[str]) -> list[str]:
        """The columns that each row must fill. A log has times in every row or in none."""
        filled = (*self.required, "clicked", *{"timestamp"}.intersection(present))
        return [column for column in self.columns if column in filled]

    def mapping(self, data: Data) -> dict[str, str]:
        """The shop's names for the columns that it has renamed."""
        return getattr(data.columns, self.name, {})

    def headings(self, data: Data) -> dict[str, str]:
        """What each column is called in the shop's files."""
        return {column: column for column in self.columns} | self.mapping(data)

    def lacks(self, names: Sequence[str], data: Data) -> list[str]:
        """The required columns that are not among a header's names."""
        found, headings = set(map(fold, names)), self.headings(data)
        return [column for column in self.required if fold(headings[column]) not in found]

    def locate(self, names: Sequence[str], data: Data, file: str) -> dict[str, int]:
        """Where each column is in a header, counted from 0, with further fields under their own names."""
        headings = self.headings(data)
        if lacking := self.lacks(names, data):
            raise InputError(
                f"{file} has no column {' or '.join(repr(headings[column]) for column in lacking)}. "
                f"Columns found: {listing(names)}. If it has another name there, give that name in "
                f"params.yaml under data.columns.{self.name}, as in {{{lacking[0]}: YOUR_NAME}}."
            )
        folded = [fold(name) for name in names]
        places = {}
        for column, heading in headings.items():
            if folded.count(fold(heading)) > 1:
                raise InputError(f"{file} has more than one column named {heading!r}. Rename or remove one.")
            if fold(heading) in folded:
                places[column] = folded.index(fold(heading))
        taken = {"", *map(fold, self.columns), *map(fold, headings.values())}
        for place, name in enumerate(names):
            if self.key and folded[place] not in taken:
                places.setdefault(field_name(name), place)
        return places


CATALOG = Table("catalog", ("item_id", "title"), ("group_id", "brand", "category"), key="item_id")
CLICKS = Table("clicks", ("query", "item_id"), ("timestamp", "user_id", "search_id", "position", "clicked"))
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
