"""Product search learned from a shop's clicks."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from clicktower.search import Result, Searcher

__all__ = ["Result", "Searcher"]


def __getattr__(name: str) -> Any:
    # Lazy, so that training never loads FAISS beside torch: the pair crashes on macOS.
    if name in __all__:
        from clicktower import search

        return getattr(search, name)
    raise AttributeError(f"module 'clicktower' has no attribute {name!r}")
