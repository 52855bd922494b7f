"""What the server takes and gives, with its limits. Answers are described here, but not validated."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from clicktower.ranker import Mode
from clicktower.search import MAX_K
from clicktower.text import MAX_CHARACTERS

MAX_BATCH, MAX_BATCH_RESULTS, MAX_VECTOR_BATCH = 1000, 100_000, 100
MAX_IDS, MAX_FILTER_FIELDS = 1000, 20
MAX_BODY_BYTES, MAX_HEAD_BYTES = 2**20, 2**16

Text = Annotated[str, Field(max_length=MAX_CHARACTERS)]
# Ids are text, and many shops' code holds them as numbers.
Id = Annotated[str, Field(max_length=MAX_CHARACTERS, coerce_numbers_to_str=True)]
Ids = Annotated[list[Id], Field(max_length=MAX_IDS, fail_fast=True)]
K = Annotated[int, Field(ge=1, le=MAX_K, description="results per query")]
FilterValue = Text | bool | int | float
FilterValues = Annotated[list[FilterValue], Field(max_length=MAX_IDS, fail_fast=True)]


class Input(BaseModel):
    # A misspelt `filters` must not give unfiltered results.
    model_config = ConfigDict(extra="forbid")


class Shopping(Input):
    q: Text = Field(description="the query, as typed", examples=["rtx 3090"])
    user: Id | None = Field(default=None, description="an unknown user searches anonymously")
    recent: Ids = Field(default=[], description="items that the shopper just clicked, oldest first")


class Options(Input):
    k: K = 10
    cutoff: bool = Field(default=True, description="leave out what has little to do with the query")


class Filtered(Options):
    filters: dict[Text, FilterValue | FilterValues] = Field(
        default={},
        max_length=MAX_FILTER_FIELDS,
        description="catalog fields, each with a value or a list of them",
        examples=[{"brand": ["Acme", "Bolt"]}],
    )


class FilteredInUrl(Options):
    filter: list[Text] = Field(default=[], max_length=MAX_IDS, description="FIELD=VALUE, repeated")


class SearchInUrl(FilteredInUrl, Shopping):
    mode: Mode = "hybrid"


class ExplainInUrl(FilteredInUrl, Shopping):
    item_id: Id


class Search(Filtered, Shopping):
    mode: Mode = "hybrid"


class Queries(Input):
    queries: list[Text | Shopping] = Field(max_length=MAX_BATCH, fail_fast=True)

    def columns(self) -> tuple[list[str], list[str | None], list[list[str]]]:
        """The queries, users and recent items."""
        rows = [Shopping(q=each) if isinstance(each, str) else each for each in self.queries]
        return [row.q for row in rows], [row.user for row in rows], [row.recent for row in rows]


class Batch(Filtered, Queries):
    mode: Mode = "hybrid"


class Rerank(Filtered, Shopping):
    hits: Ids = Field(description="the item ids that your engine found, best first")
    only_hits: bool = Field(default=False, description="add no items of ours")


class Encode(Queries):
    release: Text | None = Field(
        default=None, description="that of your item vectors; by default the live one"
    )


class Label(Input):
    q: Text
    item_id: Id
    verdict: Literal["good", "bad", "withdraw"]


class Item(BaseModel):
    item_id: str
    title: str
    score: float


class Page(BaseModel):
    release: str
    results: list[Item]


class Pages(BaseModel):
    release: str
    results: list[list[Item]]


class Vectors(BaseModel):
    release: str
    vectors: list[list[list[float]]] = Field(description="by query and then by head")


class Explanation(BaseModel, extra="allow"):
    release: str
    item_id: str
    outcome: Literal["ranked", "blocked", "filtered", "corrected", "grouped", "not_proposed", "cut_off"]
    rank: int | None
    score: float | None
    terms: list[dict[str, Any]]
    sources: dict[str, Any]
    blend: dict[str, Any]


class Health(BaseModel):
    status: Literal["ok", "stale"] = Field(description="stale: it searches, but could not take up a change")
    release: str
    problems: list[str] = Field(description="empty without the token, where one is needed")


class About(BaseModel):
    release: str
    items: int
    fields: list[str]
    personalised: bool
    labelling: bool
    users: list[str] = Field(description="a few to try, where the server has the workspace")


class Refusal(BaseModel):
    detail: str
