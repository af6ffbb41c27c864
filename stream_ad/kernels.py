"""How hot loops are compiled and cached, and the array types that they take."""

import hashlib
import inspect
import math
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import Enum
from functools import partial
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeVar, overload

import numba
import numpy as np
from numba.core import event
from numba.core.caching import FunctionCache
from numpy.typing import NDArray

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
    compiled = Kernel(function, nogil=True, **options)
    with suppress(RuntimeError):  # no folder can be written, so each process compiles for itself
        compiled._cache = _Cache(compiled)
    _kernels.append(compiled)
    return compiled


def is_cache_empty() -> bool:
    """Whether each kernel that has been imported is still to be compiled."""
    return not any(it.overloads or (isinstance(it._cache, _Cache) and it._cache.is_filled) for it in _kernels)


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


class _Cache(FunctionCache):
    """numba notices a change to a kernel's own file, but not to the constants and kernels that it imports."""

    def __init__(self, compiled: Any) -> None:
        super().__init__(compiled.py_func)  # type: ignore[no-untyped-call]
        self._compiled = compiled

    @property
    def is_filled(self) -> bool:
        with self._guard_against_spurious_io_errors():
            return bool(self._cache_file._load_index())  # type: ignore[no-untyped-call]
        return False

    def _guard_against_spurious_io_errors(self) -> Any:
        """A full disk, or another user's file, only costs a compilation."""
        return suppress(OSError)

    def _index_key(self, signature: Any, codegen: Any) -> str:
        # Text, since an index that held the types could not be read once one of their classes is renamed.
        inputs = _compiler_inputs((self._compiled, tuple(signature)), (), set())
        return hashlib.sha256(repr((codegen.magic_tuple(), *inputs)).encode()).hexdigest()


def _compiler_inputs(value: Any, names: tuple[str, ...], seen: set[Any]) -> Iterator[str]:
    """All that compiled code takes from a value. `names` are those that the code which refers to it uses."""
    if isinstance(value, np.ndarray):
        yield f"{value.dtype} {value.shape} {hashlib.sha256(value.tobytes()).hexdigest()}"
    elif isinstance(value, tuple):
        yield repr(getattr(value, "_fields", len(value)))
        for part in value:
            yield from _compiler_inputs(part, names, seen)
    elif isinstance(value, numba.types.Type):
        record = getattr(value, "instance_class", None)
        yield str(value)
        yield from _compiler_inputs((record, tuple(getattr(value, "types", ()))), (), seen)
    elif isinstance(value, Enum):
        yield repr(value)
    elif isinstance(value, CodeType):
        yield f"{value.co_code.hex()} {value.co_names}"
        yield from _compiler_inputs(value.co_consts, names, seen)
    elif isinstance(value, frozenset):
        yield repr(sorted(map(repr, value)))
    elif isinstance(value, ModuleType | type):
        yield repr((_name(value), getattr(value, "_fields", ()), getattr(value, "_field_defaults", ())))
        if (value, names) not in seen and not _is_library(value):
            seen.add((value, names))
            yield from _compiler_inputs(tuple(map(vars(value).get, names)), names, seen)
    elif callable(value):
        yield repr(getattr(value, "targetoptions", {}))
        function = inspect.unwrap(value)
        yield _name(function)
        if isinstance(function, FunctionType) and function not in seen and not _is_library(function):
            seen.add(function)
            names = tuple(_names_in(function.__code__))
            closure = tuple(cell.cell_contents for cell in function.__closure__ or ())
            used = tuple(map(function.__globals__.get, names))
            yield from _compiler_inputs(
                (function.__code__, function.__defaults__, closure, used), names, seen
            )
    elif isinstance(value, str | bytes | int | float | np.generic | np.dtype | None):
        yield repr(value)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names_in(inner)


def _name(value: Any) -> str:
    """With its module, since cached code imports that when it is loaded."""
    return f"{getattr(value, '__module__', '')}.{getattr(value, '__name__', None) or value}"


def _is_library(value: Any) -> bool:
    """numba has its own versions of what these hold."""
    module = value.__name__ if isinstance(value, ModuleType) else value.__module__
    return module.partition(".")[0] in ("builtins", "llvmlite", "math", "numba", "numpy")
