"""params.yaml as typed, immutable sections. Each description becomes the setting's comment there."""

from typing import Annotated, Literal
from zoneinfo import ZoneInfo

from pydantic import ConfigDict, Field, field_validator, model_validator
from pydantic.dataclasses import dataclass

STRICT = ConfigDict(extra="forbid", allow_inf_nan=False)

Count = Annotated[int, Field(strict=True, ge=0)]
Size = Annotated[int, Field(strict=True, ge=1)]
Positive = Annotated[float, Field(strict=True, gt=0)]
Share = Annotated[float, Field(strict=True, ge=0, le=1)]
Text = Annotated[str, Field(min_length=1)]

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


@dataclass(frozen=True, config=STRICT)
class Prepare:
    """Held-out searches are the newest ones, or whole queries in a log without times."""

    validation_share: Share = Field(default=0.1, description="stops training and fits the blend")
    test_share: Share = Field(default=0.05, description="scores the candidate")
    max_held_out: Size = Field(default=4000, description="searches in each of the two, at most")
    max_vocabulary: Size = Field(default=100_000, description="tokens with a vector of their own")
    half_life_days: Positive = Field(default=7.0, description="age at which a click counts half as recent")

    @model_validator(mode="after")
    def _leaves_training_data(self) -> "Prepare":
        if self.validation_share + self.test_share >= 1:
            raise ValueError("validation_share and test_share must add up to less than 1")
        return self


@dataclass(frozen=True, config=STRICT)
class Mine:
    """An item is skipped when it was shown above a click and not clicked."""

    min_skips: Size = Field(default=5, description="shoppers who must have skipped it for the query")
    max_click_ratio: Share = Field(
        default=0.25, description="its clicks over what its positions predict, at most"
    )


@dataclass(frozen=True, config=STRICT)
class Model:
    """The towers."""

    kind: Literal["dpsr"] = "dpsr"
    width: Annotated[int, Field(strict=True, ge=8, le=4096, multiple_of=4)] = 512
    heads: Annotated[int, Field(strict=True, ge=1, le=16)] = Field(default=1, description="vectors per query")
    beta: Positive = Field(default=0.1, description="temperature of the soft choice among heads")
    layers: tuple[Size, ...] = Field(default=(), description="hidden widths of a residual MLP in each tower")


@dataclass(frozen=True, config=STRICT)
class Train:
    """Warm-up on queries cut from titles, then clicks until validation stops improving."""

    loss: Literal["softmax", "hinge"] = Field(default="softmax", description="softmax or hinge")
    temperature: Positive = Field(default=0.05, description="softmax only")
    margin: Positive = Field(default=0.3, description="hinge only")
    alpha: Share = Field(default=0.5, description="share of negatives drawn uniformly; the rest are in-batch")
    negatives: Size = Field(default=1024, description="shared by a batch")
    mined_negatives: Count = Field(default=2, description="added to each click whose query has any")
    label_weight: Positive = Field(default=3.0, description="clicks that a person's label is worth")
    batch_size: Annotated[int, Field(strict=True, ge=2)] = 512
    learning_rate: Positive = 0.08
    warmup_epochs: Count = 2
    max_warmup_items: Size = Field(default=60_000, description="per epoch, drawn from a larger catalog")
    epochs: Count = Field(default=8, description="on clicks, at most")
    patience: Size = Field(default=2, description="epochs without a gain before stopping")
    catch_up_epochs: Count = Field(
        default=3, description="on all searches, held-out ones too, before publishing"
    )
    max_epoch_examples: Size = Field(default=200_000, description="a larger epoch is sampled down")
    device: Literal["auto", "cpu", "cuda"] = Field(
        default="auto", description="auto takes CUDA when there is one"
    )


@dataclass(frozen=True, config=STRICT)
class Index:
    """The FAISS index is chosen for the catalog's size and tuned against exact search."""

    min_recall: Annotated[float, Field(strict=True, gt=0, le=1)] = Field(
        default=0.97, description="share of the exact top 100 that it must find"
    )
    max_exact_items: Size = Field(default=10_000, description="catalogs up to this size are searched exactly")


@dataclass(frozen=True, config=STRICT)
class Evaluate:
    """Fitting the blend and scoring the candidate."""

    min_searches: Annotated[int, Field(strict=True, ge=2)] = Field(
        default=200, description="with fewer test searches, the blend is fixed and not compared"
    )


@dataclass(frozen=True, config=STRICT)
class Publish:
    """The gate."""

    confidence: Annotated[float, Field(strict=True, ge=0.5, lt=1)] = Field(
        default=0.95, description="how sure a loss to BM25 must be to refuse the candidate"
    )


@dataclass(frozen=True, config=STRICT)
class Settings:
    seed: Annotated[int, Field(strict=True, ge=0, lt=2**31)] = 0
    data: Data = Field(default_factory=Data)
    validate: Validate = Field(default_factory=Validate)
    prepare: Prepare = Field(default_factory=Prepare)
    mine: Mine = Field(default_factory=Mine)
    model: Model = Field(default_factory=Model)
    train: Train = Field(default_factory=Train)
    index: Index = Field(default_factory=Index)
    evaluate: Evaluate = Field(default_factory=Evaluate)
    publish: Publish = Field(default_factory=Publish)
