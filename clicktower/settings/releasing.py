"""Settings for indexing, scoring and publishing."""

from typing import Annotated

from pydantic import Field
from pydantic.dataclasses import dataclass

from clicktower.settings.values import STRICT, Count, Share, Size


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
    """The gate."""

    confidence: Annotated[float, Field(strict=True, ge=0.5, lt=1)] = Field(
        default=0.95, description="how sure a loss to BM25 must be to refuse the candidate"
    )
