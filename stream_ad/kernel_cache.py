"""Where compiled kernels are kept: in numba's cache for this CPU, or precompiled for a class of CPUs."""

import hashlib
import inspect
import os
import pickle
import platform
import sys
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum
from functools import cache, cached_property
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.core import serialize
from numba.core.caching import FunctionCache, NullCache
from numba.core.compiler import CompileResult
from numba.core.registry import cpu_target

PRECOMPILED_VARIABLE = "STREAM_AD_KERNELS"

# LLVM's names for the levels of the x86-64 psABI, and the features that each one needs.
_V2 = {"cx16", "sahf", "popcnt", "sse3", "ssse3", "sse4.1", "sse4.2"}
_V3 = _V2 | {"avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave"}
_V4 = _V3 | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}
_PORTABLE_CPUS = {"x86_64": {"x86-64-v4": _V4, "x86-64-v3": _V3}, "aarch64": {"generic": {"neon"}}}


def portable_cpus(machine: str, features: str) -> list[str]:
    """Those whose code runs on a CPU with these features, such as `+avx,-avx512f`. Fastest first."""
    present = {it.removeprefix("+") for it in features.split(",")}
    return [cpu for cpu, needed in _PORTABLE_CPUS.get(machine, {}).items() if needed <= present]


@cache
def portable_cpus_here() -> list[str]:
    _, _, features = cpu_target.target_context.codegen().magic_tuple()
    return portable_cpus(platform.machine(), features)


def _precompiled_folders() -> list[Path]:
    root = os.environ.get(PRECOMPILED_VARIABLE)
    return [Path(root, cpu) for cpu in portable_cpus_here()] if root else []


class KernelCache(NullCache):
    """One kernel's. What is precompiled is only read, and goes by neither the source's path nor its time."""

    def __init__(self, kernel: Any) -> None:
        self._kernel = kernel

    @property
    def is_filled(self) -> bool:
        is_cached = isinstance(self._local, _LocalCache) and self._local.is_filled
        return is_cached or any(map(os.path.isdir, _precompiled_folders()))

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        for folder in _precompiled_folders():
            with suppress(OSError):
                saved = self._path_in(folder, sig).read_bytes()
                target_context.refresh()  # loads numba's runtime
                return CompileResult._rebuild(target_context, *pickle.loads(saved))
        return self._local.load_overload(sig, target_context)

    def save_overload(self, sig: Any, cres: Any) -> None:
        self._local.save_overload(sig, cres)

    def export(self, folder: Path) -> None:
        """Writes what this process has compiled, to be found as precompiled."""
        for signature, compiled in self._kernel.overloads.items():
            self._path_in(folder, signature).write_bytes(serialize.dumps(compiled._reduce()))

    @cached_property
    def _local(self) -> Any:
        try:
            return _LocalCache(self._kernel)
        except RuntimeError:  # no folder can be written, so each process compiles for itself
            return NullCache()

    def _path_in(self, folder: Path, signature: Any) -> Path:
        build = sys.platform, platform.machine(), sys.implementation.cache_tag, numba.__version__
        return folder / f"{self._kernel.__name__}-{_fingerprint(self._kernel, signature, build)}"


class _LocalCache(FunctionCache):
    """numba notices a change to a kernel's own file, but not to the constants and kernels that it imports."""

    def __init__(self, kernel: Any) -> None:
        super().__init__(kernel.py_func)
        self._kernel = kernel

    @property
    def is_filled(self) -> bool:
        with self._guard_against_spurious_io_errors():
            return bool(self._cache_file._load_index())
        return False

    def _guard_against_spurious_io_errors(self) -> Any:
        """A full disk, or another user's file, only costs a compilation."""
        return suppress(OSError)

    def _index_key(self, signature: Any, codegen: Any) -> str:
        # Text, since an index that held the types could not be read once one of their classes is renamed.
        return _fingerprint(self._kernel, signature, codegen.magic_tuple())


def _fingerprint(kernel: Any, signature: Any, target: tuple[Any, ...]) -> str:
    inputs = _compiler_inputs((kernel, tuple(signature)), (), set())
    return hashlib.sha256(repr((target, *inputs)).encode()).hexdigest()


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
