"""params.yaml as typed, immutable sections. Each description becomes the setting's comment there."""

from typing import Annotated

from pydantic import Field
from pydantic.dataclasses import dataclass

from clicktower.settings.inputs import Columns, Data, Validate
from clicktower.settings.learning import Mine, Model, Prepare, Train
from clicktower.settings.releasing import Evaluate, Index, Publish
from clicktower.settings.values import STRICT

__all__ = [
    "Columns",
    "Data",
    "Evaluate",
    "Index",
    "Mine",
    "Model",
    "Prepare",
    "Publish",
    "Settings",
    "Train",
    "Validate",
]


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
