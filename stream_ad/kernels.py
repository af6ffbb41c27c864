"""The decorator for hot loops, which numba compiles, and the array types that they take."""

import math
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, overload

import numpy as np
from numba.core import event
from numpy.typing import NDArray

from stream_ad.kernel_cache import KernelCache
from stream_ad.kernel_compiler import Kernel

Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]
# An array with a structured dtype, and one of its items. In a kernel, the fields are attributes.
Records = NDArray[Any]
Record = Any

_PAUSE_SECONDS = 0.5

Function = TypeVar("Function", bound=Callable[..., Any])


def record_dtype(**fields: Any) -> np.dtype[np.void]:
    return np.dtype(list(fields.items()), align=True)


@overload
def kernel(function: Function, /) -> Function: ...
@overload
def kernel(*, allocates: bool) -> Callable[[Function], Function]: ...
def kernel(function: Any = None, /, *, allocates: bool = True) -> Any:
    """Compiles a function at its first call, and caches the result on disk.

    With `allocates=False` it may make and return no array, and is spared reference counts, which can be slow.
    """
    if function is None:
        return partial(kernel, allocates=allocates)
    # Fused multiply-add is the only liberty: reordered sums would make results depend on batch shape.
    options: dict[str, Any] = {"fastmath": {"contract"}, "error_model": "numpy", "_nrt": allocates}
    compiled: Any = Kernel(function, nogil=True, **options)
    compiled._cache = KernelCache(compiled)
    _kernels.append(compiled)
    return compiled


def is_cache_empty() -> bool:
    """Whether each kernel that has been imported is still to be compiled."""
    return not any(it.overloads or it._cache.is_filled for it in _kernels)


def export_compiled(folder: Path) -> None:
    """Writes every kernel that this process has compiled."""
    folder.mkdir(parents=True, exist_ok=True)
    for compiled in _kernels:
        compiled._cache.export(folder)


def is_compiling() -> bool:
    """Also between two kernels, since one is seldom needed alone."""
    return _compiler.depth > 0 or time.monotonic() < _compiler.ended + _PAUSE_SECONDS


class _CompilerListener(event.Listener):
    """numba compiles under one lock, and tells nothing of what it loads from the cache."""

    depth, ended = 0, -math.inf

    def on_start(self, _: Any) -> None:
        self.depth += 1

    def on_end(self, _: Any) -> None:
        self.ended = time.monotonic()
        self.depth -= 1


_kernels: list[Any] = []
_compiler = _CompilerListener()
event.register("numba:compile", _compiler)  # type: ignore[no-untyped-call]
