"""Loops that numba compiles, for work that NumPy would do in many small or scattered steps.

A kernel checks no index, so its caller must pass arrays that fit each other.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba
import xxhash

Function = TypeVar("Function", bound=Callable[..., Any])
Result = TypeVar("Result")
# Sums may be regrouped, so that they use SIMD. Infinities and NaN keep their meaning.
_OPTIONS = {"fastmath": {"reassoc", "contract", "nsz"}, "error_model": "numpy", "no_cfunc_wrapper": True}
# numba notices changes to a kernel's own file alone, so the parts shared from here go into its name on disk.
_SHARED = xxhash.xxh32_hexdigest(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py")))))


def kernel(function: Function) -> Function:
    """Compiled at its first call and then kept on disk. Other threads run meanwhile."""
    function.__qualname__ += f"_{_SHARED}"
    try:
        return numba.njit(function, nogil=True, cache=True, **_OPTIONS)
    except RuntimeError:  # no folder can be written, so each process compiles for itself
        return numba.njit(function, nogil=True, **_OPTIONS)


def step(function: Callable[..., Result]) -> Callable[..., Result]:
    """A part of a kernel, which allocates nothing. Python cannot call it."""
    return numba.njit(function, forceinline=True, no_cpython_wrapper=True, _nrt=False, **_OPTIONS)
