"""Loops that numba compiles, for work that NumPy would do in many small or scattered steps.

A kernel checks no index, so its caller must pass arrays that fit each other.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import numba

from clicktower.kernels.cache import KernelCache

Function = TypeVar("Function", bound=Callable[..., Any])
Result = TypeVar("Result")
# Sums may be regrouped, so that they use SIMD. Infinities and NaN keep their meaning.
_OPTIONS = {"fastmath": {"reassoc", "contract", "nsz"}, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """Compiled at its first call and then kept on disk. Other threads run meanwhile."""
    compiled = numba.njit(function, nogil=True, **_OPTIONS)
    with suppress(RuntimeError):  # each process then compiles for itself
        compiled._cache = KernelCache(function)
    return compiled


def step(function: Callable[..., Result]) -> Callable[..., Result]:
    """A part of a kernel, which allocates nothing. Python cannot call it."""
    return numba.njit(function, forceinline=True, no_cpython_wrapper=True, _nrt=False, **_OPTIONS)
