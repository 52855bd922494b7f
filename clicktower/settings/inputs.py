"""Settings for reading and checking the shop's files."""

from datetime import date
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

from pydantic import Field, JsonValue, field_validator
from pydantic.dataclasses import dataclass

from clicktower.settings.values import STRICT, Count, Share, Size, Text

CatalogColumn = Literal["item_id", "title", "brand", "category", "group_id"]
ClicksColumn = Literal[
    "query", "item_id", "timestamp", "user_id", "search_id", "position", "clicked", "event", "carted",
    "purchased", "shown_ids", "clicked_ids", "carted_ids", "purchased_ids", "date",
]  # fmt: skip
LabelsColumn = Literal["query", "item_id", "label", "source"]
Action = Literal["shown", "click", "cart", "purchase", "other"]
Weight = Annotated[float, Field(strict=True, ge=1, le=1000)]
Configurations = tuple[dict[str, JsonValue], ...]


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
    rules: Text | None = Field(default=None, description="a table of query, rule and value; null is none")
    synonyms: Text | None = Field(default=None, description="Elasticsearch or Solr synonyms; null is none")
    dictionary: Text | None = Field(default=None, description="a jieba user dictionary; null is none")
    columns: Columns = Field(default_factory=Columns)
    fields: tuple[Text, ...] | None = Field(
        default=None, description="categorical catalog columns beyond brand and category; null finds them"
    )
    timezone: Text = Field(default="UTC", description="of timestamps that name no zone")
    date_order: Literal["dmy", "mdy", "ymd"] | None = Field(
        default=None, description="dmy, mdy or ymd, for dates such as 01/02/26"
    )
    encoding: Text | None = Field(default=None, description="of text files; null detects it")
    window_days: Size = Field(default=90, description="of the log are used, counted back from its newest")
    events: dict[Text, Action] = Field(
        default_factory=dict, description="the shop's own event names, as in {tap: click}"
    )
    cart_weight: Weight = Field(default=2.0, description="where a click weighs 1")
    purchase_weight: Weight = 4.0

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
class Robots:
    """More than one person does."""

    clicks_per_minute: Size = 60
    clicks_per_day: Size = 500
    searches_per_day: Size = 2000


@dataclass(frozen=True, config=STRICT)
class Days:
    """How far a day may be from the days before it. A fall is a share of the usual value; 1 allows any."""

    click_rate_fall: Share = 0.75
    skip_rate_fall: Share = 0.75
    empty_queries_rise: Share = 0.2
    unreadable_rows_rise: Share = 0.2
    unknown_items_rise: Share = 0.5
    unknown_rows_rise: Share = 0.8
    position_spread_fall: Share = 0.75
    top_clicks_fall: Share = 0.6
    query_fit_fall: Share = 0.5
    missing_positions_rise: Share = Field(default=0.5, description="only warns")
    volume_factor: Annotated[float, Field(strict=True, gt=1)] = Field(
        default=4.0, description="times more or fewer rows; only warns"
    )


@dataclass(frozen=True, config=STRICT)
class Expectations:
    """The shop's own, as Great Expectations configurations: {type: .., kwargs: .., severity: ..}."""

    days: Configurations = ()
    catalog: Configurations = ()
    clicks: Configurations = ()
    labels: Configurations = ()
    users: Configurations = ()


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
    accept_days: tuple[Text, ...] = Field(
        default=(), description="days on which the log changed on purpose, as in ['2026-03-05']"
    )
    robots: Robots = Field(default_factory=Robots)
    days: Days = Field(default_factory=Days)
    expectations: Expectations = Field(default_factory=Expectations)

    @field_validator("accept_days", mode="before")
    @classmethod
    def _quoted_dates(cls, days: object) -> object:
        # YAML reads a bare date as a date, which DVC cannot hold.
        try:
            return [date.fromisoformat(day).isoformat() for day in days]  # type: ignore[attr-defined]
        except (TypeError, ValueError):
            raise ValueError("expected a list of dates in quotes, such as ['2026-03-05']") from None
