"""Settings for what the towers are, and what and how they learn."""

from typing import Annotated, Any, Literal

from pydantic import Field, WrapValidator, model_validator
from pydantic.dataclasses import dataclass

from clicktower.settings.values import STRICT, Count, Positive, Share, Size, Text

# Such a setting may be null, and is None until Settings.filled() puts the kind's own value there.
OWN = WrapValidator(lambda value, check: None if value is None else check(value))
MAX_WORDS = 60


def _own(description: str = "") -> Any:
    return Field(default=None, description=f"{description}; null is the kind's own".removeprefix("; "))


@dataclass(frozen=True, config=STRICT)
class Prepare:
    """Held-out searches are the newest ones, or whole queries in a log without times."""

    validation_share: Share = Field(default=0.1, description="stops training and fits the blend")
    test_share: Share = Field(default=0.05, description="scores the candidate")
    max_held_out: Size = Field(default=4000, description="searches in each of the two, at most")
    max_vocabulary: Size = Field(default=100_000, description="tokens with a vector of their own")
    half_life_days: Positive = Field(default=7.0, description="age at which a click counts half as recent")
    max_day_factor: Annotated[float, Field(strict=True, ge=1)] = Field(
        default=3.0, description="a day's clicks weigh at most this many times those of the days around it"
    )
    items_per_rule: Size = Field(default=8, description="that a rule or a synonym gives to training")
    max_rule_pairs: Count = Field(default=20_000, description="from all rules and synonyms together")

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
    max_click_share: Share = Field(default=0.1, description="of the query's clicks; with more, it is spared")


@dataclass(frozen=True, config=STRICT)
class Pretrain:
    """The pretrained model that lstm_dssm's words, or the transformer towers, start from."""

    model: Text | None = Field(default=None, description="a Hugging Face name or a folder; null is none")
    epochs: Count = Field(default=0, description="of further masked-language training, on the snapshot")
    snapshot: Text = Field(
        default="data/raw/snapshot.parquet", description="the shop's text, frozen; taken when missing"
    )
    max_texts: Size = Field(default=100_000, description="a larger snapshot is sampled down")
    max_length: Annotated[int, Field(strict=True, ge=1, le=500)] = Field(
        default=48, description="pieces read of a text"
    )
    batch_size: Size = 32
    learning_rate: Positive = 5e-5

    @model_validator(mode="after")
    def _has_a_model_to_train(self) -> "Pretrain":
        if self.epochs and not self.model:
            raise ValueError("epochs above 0 need pretrain.model, such as google-bert/bert-base-chinese")
        return self


@dataclass(frozen=True, config=STRICT)
class Model:
    """The towers."""

    kind: Literal["dpsr", "dssm", "lstm_dssm", "transformer"] = Field(
        default="dpsr", description="dpsr, dssm, lstm_dssm or transformer"
    )
    width: Annotated[int, Field(strict=True, ge=8, le=4096, multiple_of=4), OWN] = _own("of the vectors")
    heads: Annotated[int, Field(strict=True, ge=1, le=16)] = Field(default=1, description="vectors per query")
    beta: Positive = Field(default=0.1, description="temperature of the soft choice among heads")
    layers: Annotated[tuple[Size, ...], OWN] = _own("hidden widths, for dpsr and dssm")
    plain: bool = Field(default=False, description="dpsr as in its paper: plain means and ReLU layers")
    max_length: Annotated[int, Field(strict=True, ge=1, le=500), OWN] = _own(
        "lstm_dssm's words or transformer's pieces"
    )
    personal: Literal["none", "profile", "history"] = Field(
        default="none", description="profile, or history as well, puts data on users in the release"
    )
    history_limit: Annotated[int, Field(strict=True, ge=1, le=1000)] = Field(
        default=50, description="a user's newest clicks that count"
    )

    @model_validator(mode="after")
    def _suits_the_kind(self) -> "Model":
        if self.plain and self.kind != "dpsr":
            raise ValueError(f"plain is for the kind dpsr, not {self.kind}")
        if self.layers and self.kind not in ("dpsr", "dssm"):
            raise ValueError(f"the kind {self.kind} takes no layers; set model.layers to null")
        if self.kind == "lstm_dssm" and (self.max_length or 0) > MAX_WORDS:
            raise ValueError(f"the kind lstm_dssm reads a max_length of at most {MAX_WORDS} words")
        return self


@dataclass(frozen=True, config=STRICT)
class Train:
    """Warm-up on queries cut from titles, then clicks until validation stops improving."""

    loss: Literal["softmax", "hinge"] = Field(default="softmax", description="softmax or hinge")
    temperature: Annotated[Positive, OWN] = _own("softmax only")
    margin: Positive = Field(default=0.6, description="hinge only")
    alpha: Share = Field(default=0.5, description="share of negatives drawn uniformly; the rest are in-batch")
    popularity_correction: bool = Field(
        default=True, description="spares items that are often in-batch negatives"
    )
    negatives: Annotated[Size, OWN] = _own("shared by a batch")
    mined_negatives: Count = Field(default=2, description="added to each click whose query has any")
    unclicked_negatives: Count = Field(default=0, description="shown but never clicked, added to each click")
    hard_negatives: Count = Field(default=0, description="mined by the towers, added to each click")
    hard_ranks: tuple[Size, Size] = Field(default=(101, 500), description="the first and last rank mined")
    label_weight: Positive = Field(default=3.0, description="clicks that a person's label is worth")
    anonymous_share: Share = Field(default=0.5, description="of clicks that train with their user hidden")
    batch_size: Annotated[int, Field(strict=True, ge=2), OWN] = _own()
    learning_rate: Annotated[Positive, OWN] = _own()
    warmup_epochs: Annotated[Count, OWN] = _own()
    max_warmup_items: Size = Field(default=60_000, description="per epoch, drawn from a larger catalog")
    epochs: Annotated[Count, OWN] = _own("on clicks, at most")
    patience: Size = Field(default=2, description="epochs without a gain before stopping")
    catch_up_epochs: Annotated[Count, OWN] = _own("on all searches, held-out ones too")
    max_epoch_examples: Annotated[Size, OWN] = _own("a larger epoch is sampled down")
    device: Literal["auto", "cpu", "cuda"] = Field(
        default="auto", description="auto takes CUDA when there is one"
    )
    precision: Literal["auto", "float32", "bfloat16"] = Field(
        default="auto", description="of large products; auto takes bfloat16 where the hardware has it"
    )

    @model_validator(mode="after")
    def _ranks_in_order(self) -> "Train":
        if not self.hard_ranks[0] <= self.hard_ranks[1] <= 2000:
            raise ValueError("hard_ranks is a first rank and a last, of at most 2000, as in [101, 500]")
        return self


@dataclass(frozen=True, config=STRICT)
class Cluster:
    """Training and embedding under torchrun, when there is more than one node or process."""

    nodes: Size = Field(default=1, description="machines; all but this one run `clicktower worker`")
    processes: Size = Field(default=1, description="on each machine: one for each GPU")
    address: Text | None = Field(default=None, description="of the machine that runs the flow")
    port: Annotated[int, Field(strict=True, ge=1, le=65535)] = 29500
    timeout_s: Size = Field(default=600, description="to wait for a node before the run fails")

    @model_validator(mode="after")
    def _can_be_found(self) -> "Cluster":
        if self.nodes > 1 and not self.address:
            raise ValueError("nodes above 1 need cluster.address, where the others can reach this machine")
        return self
