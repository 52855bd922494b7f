"""What each kind of towers takes for the settings that are left null."""

from dataclasses import replace
from typing import Any, TypeVar

from clicktower.settings.learning import Model, Train

_USUAL: dict[str, Any] = {
    "layers": (),
    "max_length": None,
    "temperature": 0.05,
    "negatives": 1024,
    "batch_size": 512,
    "learning_rate": 0.08,
    "epochs": 8,
    "catch_up_epochs": 3,
    "max_epoch_examples": 200_000,
}
KINDS: dict[str, dict[str, Any]] = {
    "dpsr": _USUAL | {"width": 768, "batch_size": 1024, "warmup_epochs": 1},
    "dssm": _USUAL | {"width": 128, "layers": (300, 300), "warmup_epochs": 6},
    "lstm_dssm": _USUAL
    | {"width": 192, "max_length": 32, "negatives": 384, "batch_size": 256, "warmup_epochs": 3}
    | {"epochs": 3, "catch_up_epochs": 1, "max_epoch_examples": 40_000},
    # Its width stays null, for the encoder's own.
    "transformer": _USUAL
    | {"width": None, "max_length": 48, "negatives": 128, "batch_size": 64, "learning_rate": 5e-5}
    | {"warmup_epochs": 0, "epochs": 2, "catch_up_epochs": 1},
}

Section = TypeVar("Section", Model, Train)


def filled(section: Section, kind: str) -> Section:
    """The section with the kind's own value in place of each null."""
    return replace(
        section, **{name: value for name, value in KINDS[kind].items() if getattr(section, name, 0) is None}
    )
