"""Loops that numba compiles, for work that NumPy would do in many small or scattered steps.

A kernel checks no index. numba notices changes to a kernel's own file alone, so after changing something that
kernels in other files use, delete the `*.nbi` files.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numba

Function = TypeVar("Function", bound=Callable[..., Any])
# Sums may be regrouped, so that they use SIMD. Infinities and NaN keep their meaning.
_OPTIONS = {"fastmath": {"reassoc", "contract", "nsz"}, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """Compiled at its first call and then kept on disk. Other threads run meanwhile."""
    try:
        return numba.njit(function, nogil=True, cache=True, **_OPTIONS)
    except RuntimeError:  # no folder can be written, so each process compiles for itself
        return numba.njit(function, nogil=True, **_OPTIONS)


def step(function: Function) -> Function:
    """A part of a kernel, which allocates nothing. Python cannot call it."""
    return numba.njit(function, forceinline=True, no_cpython_wrapper=True, _nrt=False, **_OPTIONS)
