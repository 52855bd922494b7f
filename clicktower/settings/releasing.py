"""Settings for indexing, scoring and publishing."""

from typing import Annotated, Literal

from pydantic import Field
from pydantic.dataclasses import dataclass

from clicktower.settings.values import STRICT, Count, Share, Size, Text


@dataclass(frozen=True, config=STRICT)
class Match:
    """The matcher, which learns how a query's terms should lie in a title."""

    epochs: Count = Field(default=3, description="0 leaves it out")
    max_queries: Size = Field(default=20_000, description="to train on, drawn from a larger log")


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
    cutoff_cost: Share = Field(
        default=0.003, description="nDCG@10 that the relevance cut-off may lose on validation searches"
    )


@dataclass(frozen=True, config=STRICT)
class Publish:
    """The gate, and what is kept."""

    confidence: Annotated[float, Field(strict=True, ge=0.5, lt=1)] = Field(
        default=0.95, description="how sure a loss must be to refuse the candidate"
    )
    tolerance: Share = Field(
        default=0.01, description="nDCG@10 by which two trainings may differ, beyond the searches' noise"
    )
    max_shrink: Share = Field(default=0.3, description="share by which the live catalog may shrink at once")
    baseline_run: Text | None = Field(
        default=None, description="a TREC run of the shop's own engine, to be no worse than; null is none"
    )
    baseline_queries: Text | None = Field(
        default=None, description="its table of query_id and query; null where each id is the query"
    )
    promotion: Literal["auto", "manual"] = Field(
        default="auto", description="manual waits for `clicktower promote`"
    )
    keep: Annotated[int, Field(strict=True, ge=2)] = Field(
        default=5, description="models whose releases, validated data and DVC cache are kept"
    )
