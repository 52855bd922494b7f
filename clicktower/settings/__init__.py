"""params.yaml as typed, immutable sections. Each description becomes the setting's comment there."""

from dataclasses import replace
from typing import Annotated

from pydantic import Field, model_validator
from pydantic.dataclasses import dataclass

from clicktower.settings.inputs import Columns, Data, Validate
from clicktower.settings.kinds import filled
from clicktower.settings.learning import Cluster, Mine, Model, Prepare, Pretrain, Train
from clicktower.settings.releasing import Evaluate, Index, Match, Publish
from clicktower.settings.running import Alerts, Run, Schedule
from clicktower.settings.values import STRICT

__all__ = [
    "Alerts",
    "Cluster",
    "Columns",
    "Data",
    "Evaluate",
    "Index",
    "Match",
    "Mine",
    "Model",
    "Prepare",
    "Pretrain",
    "Publish",
    "Run",
    "Schedule",
    "Settings",
    "Train",
    "Validate",
]


@dataclass(frozen=True, config=STRICT)
class Settings:
    seed: Annotated[int, Field(strict=True, ge=0, lt=2**31)] = 0
    data: Data = Field(default_factory=Data)
    validate: Validate = Field(default_factory=Validate)
    pretrain: Pretrain = Field(default_factory=Pretrain)
    prepare: Prepare = Field(default_factory=Prepare)
    mine: Mine = Field(default_factory=Mine)
    match: Match = Field(default_factory=Match)
    model: Model = Field(default_factory=Model)
    train: Train = Field(default_factory=Train)
    cluster: Cluster = Field(default_factory=Cluster)
    index: Index = Field(default_factory=Index)
    evaluate: Evaluate = Field(default_factory=Evaluate)
    publish: Publish = Field(default_factory=Publish)
    run: Run = Field(default_factory=Run)
    schedule: Schedule = Field(default_factory=Schedule)
    alerts: Alerts = Field(default_factory=Alerts)

    @model_validator(mode="after")
    def _transformer_has_a_model(self) -> "Settings":
        if self.model.kind == "transformer" and not self.pretrain.model:
            raise ValueError("model.kind transformer needs pretrain.model, a Hugging Face name or a folder")
        return self

    @property
    def pretrained(self) -> str | None:
        """The pretrained model, if the kind of towers uses one."""
        return self.pretrain.model if self.model.kind in ("lstm_dssm", "transformer") else None

    def filled(self) -> "Settings":
        """With the kind's own value in place of each null under `model` and `train`."""
        kind = self.model.kind
        return replace(self, model=filled(self.model, kind), train=filled(self.train, kind))
