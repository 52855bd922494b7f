"""numba's cache of compiled code, made safe for upgrades, full disks and processes that start together."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.runtime import rtsys

_SHARED = b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py"))))


class KernelCache(FunctionCache):  # type: ignore[misc]
    """Raises RuntimeError where no folder can be written."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        # numba looks at the kernel's own file alone, but compiles in the steps and constants of others too.
        self._made_from = xxhash.xxh3_64(_SHARED + Path(function.__code__.co_filename).read_bytes())
        for value in function.__globals__.values():
            if isinstance(value, int | float | np.number | np.ndarray):
                self._made_from.update(np.asarray(value).tobytes())

    def _use_files_for(self, signature: Any, codegen: Any) -> None:
        """Files of their own for each version and signature, so that no two processes race to number them."""
        digest = self._made_from.copy()
        digest.update(repr((tuple(signature), codegen.magic_tuple())).encode())
        self._cache_file = IndexDataCacheFile(
            self.cache_path, f"{self._impl.filename_base}-{digest.hexdigest()}", 0
        )

    def load_overload(self, signature: Any, context: Any) -> Any:
        # numba would first import all that it can compile, which takes longer than the rest of a search.
        rtsys.initialize(context)
        self._use_files_for(signature, context.codegen())
        try:
            return self._load_overload(signature, context)
        except Exception:  # whatever is wrong with the files, the kernel can be compiled again
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        self._use_files_for(signature, compiled.codegen)
        with suppress(Exception):
            super().save_overload(signature, compiled)
