"""Named starting points for params.yaml. Each lists only where it departs from the defaults."""

from typing import Any

from clicktower.errors import InputError

PRESETS: dict[str, dict[str, dict[str, Any]]] = {}


def preset_sections(name: str | None) -> dict[str, dict[str, Any]]:
    if name is not None and name not in PRESETS:
        raise InputError(f"There is no preset {name!r}. The presets are: {', '.join(PRESETS)}.")
    return PRESETS[name] if name else {}
