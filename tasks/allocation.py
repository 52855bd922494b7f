"""Sparing page faults, which otherwise take a fifth of the time of loops over large temporary arrays."""

import ctypes
import platform

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
KEPT_BYTES, LARGEST_KEPT_BYTES = 256 << 20, 32 << 20


def keep_freed_memory() -> None:
    """Have glibc keep what one step frees for the next, for the rest of this process."""
    if platform.libc_ver()[0] == "glibc":
        library = ctypes.CDLL(None)
        library.mallopt(M_TRIM_THRESHOLD, KEPT_BYTES)
        library.mallopt(M_MMAP_THRESHOLD, LARGEST_KEPT_BYTES)
