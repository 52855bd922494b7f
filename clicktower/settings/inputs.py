"""Settings for reading and checking the shop's files."""

from typing import Literal
from zoneinfo import ZoneInfo

from pydantic import Field, field_validator
from pydantic.dataclasses import dataclass

from clicktower.settings.values import STRICT, Count, Share, Size, Text

CatalogColumn = Literal["item_id", "title", "brand", "category", "group_id"]
ClicksColumn = Literal["query", "item_id", "timestamp", "user_id", "search_id", "position", "clicked"]
LabelsColumn = Literal["query", "item_id", "label", "source"]


@dataclass(frozen=True, config=STRICT)
class Columns:
    """The shop's own column names, as in {item_id: sku}."""

    catalog: dict[CatalogColumn, Text] = Field(default_factory=dict)
    clicks: dict[ClicksColumn, Text] = Field(default_factory=dict)
    labels: dict[LabelsColumn, Text] = Field(default_factory=dict)
    users: dict[Literal["user_id"], Text] = Field(default_factory=dict)


@dataclass(frozen=True, config=STRICT)
class Data:
    """The shop's files. Each path is a file or a folder of files, relative to the workspace."""

    catalog: Text = "data/raw/catalog.csv"
    clicks: Text = "data/raw/clicks"
    labels: Text = Field(default="data/raw/labels", description="an empty folder means none")
    users: Text = Field(default="data/raw/users", description="an empty folder means none")
    columns: Columns = Field(default_factory=Columns)
    fields: tuple[Text, ...] | None = Field(
        default=None, description="categorical catalog columns beyond brand and category; null finds them"
    )
    timezone: Text = Field(default="UTC", description="of timestamps that name no zone")
    date_order: Literal["dmy", "mdy", "ymd"] | None = Field(
        default=None, description="dmy, mdy or ymd, for dates such as 01/02/26"
    )
    encoding: Text | None = Field(default=None, description="of text files; null detects it")

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (KeyError, ValueError, OSError):
            raise ValueError("expected a time zone such as Asia/Shanghai") from None
        return name

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            "a".encode(name or "utf-8")
        except LookupError:
            raise ValueError("expected an encoding such as gb18030") from None
        return name


@dataclass(frozen=True, config=STRICT)
class Validate:
    """How much may be wrong before the run stops. Shares are of a table's rows."""

    max_malformed: Share = Field(
        default=0.05, description="rows that cannot be split into the header's cells"
    )
    max_missing: Share = Field(default=0.2, description="rows with an empty required cell, per column")
    max_invalid: Share = Field(default=0.05, description="rows with an unreadable value, per column")
    max_duplicate_items: Share = Field(
        default=0.05, description="catalog rows that give an item_id other values"
    )
    max_unknown_items: Share = Field(default=0.3, description="log rows whose item is not in the catalog")
    tolerated_rows: Count = Field(default=5, description="pass any share but 0, if at most half of the table")
    min_items: Size = 1
    min_clicks: Count = 0
