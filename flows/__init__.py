"""Prefect: the nightly flow over the graph in dvc.yaml, its schedule and its alerts."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from clicktower.flows.once import run_night

__all__ = ["run_night"]


def __getattr__(name: str) -> Any:
    # Lazy, as the worker and the server start from this package and need little of it.
    if name in __all__:
        from clicktower.flows import once

        return getattr(once, name)
    raise AttributeError(f"module 'clicktower.flows' has no attribute {name!r}")
