"""Product search learned from a shop's clicks."""

import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from clicktower.search import Result, Searcher

__all__ = ["Result", "Searcher"]

# Libraries read these as they load. Without them, they report usage to their makers.
os.environ.update(
    DISABLE_SAFETENSORS_CONVERSION="1",
    DO_NOT_TRACK="1",
    DVC_NO_ANALYTICS="1",
    GX_ANALYTICS_ENABLED="false",
    HF_HUB_DISABLE_TELEMETRY="1",
    ORT_DISABLE_TELEMETRY="1",
    PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY="false",
    PREFECT_SERVER_ANALYTICS_ENABLED="false",
)


def __getattr__(name: str) -> Any:
    # Lazy, so that training never loads FAISS beside torch: the pair crashes on macOS.
    if name in __all__:
        from clicktower import search

        return getattr(search, name)
    raise AttributeError(f"module 'clicktower' has no attribute {name!r}")
