"""Settings for what the towers are, and what and how they learn."""

from typing import Annotated, Literal

from pydantic import Field, model_validator
from pydantic.dataclasses import dataclass

from clicktower.settings.values import STRICT, Count, Positive, Share, Size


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
    personal: Literal["none", "profile", "history"] = Field(
        default="none", description="profile, or history as well, puts data on users in the release"
    )
    history_limit: Annotated[int, Field(strict=True, ge=1, le=1000)] = Field(
        default=50, description="a user's newest clicks that count"
    )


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
    anonymous_share: Share = Field(default=0.5, description="of clicks that train with their user hidden")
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
