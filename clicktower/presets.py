"""Named starting points for params.yaml. Each lists only where it departs from the defaults."""

from typing import Any

from clicktower.errors import InputError

PRESETS: dict[str, dict[str, dict[str, Any]]] = {
    "dpsr-paper": {
        # The paper names no hidden widths.
        "model": {"plain": True, "width": 64, "layers": [256, 128]},
        "train": {
            "loss": "hinge",
            "margin": 0.1,
            "popularity_correction": False,
            "learning_rate": 0.01,
            "batch_size": 64,
            "negatives": 128,
            "warmup_epochs": 0,
        },
    },
    "dssm": {"model": {"kind": "dssm"}, "train": {"unclicked_negatives": 1}},
    "lstm-dssm": {"model": {"kind": "lstm_dssm"}, "train": {"unclicked_negatives": 1}},
}


def preset_sections(name: str | None) -> dict[str, dict[str, Any]]:
    if name is not None and name not in PRESETS:
        raise InputError(f"There is no preset {name!r}. The presets are: {', '.join(PRESETS)}.")
    return PRESETS[name] if name else {}
