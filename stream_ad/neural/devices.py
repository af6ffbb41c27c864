"""Where and in what precision a network runs, how a GPU fails, and how much of the GPUs it takes."""

import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from stream_ad.errors import DeviceError, UserError

Array = NDArray[Any]
_Arguments = ParamSpec("_Arguments")
_Results = TypeVar("_Results", bound=Iterable[Array])

log = logging.getLogger(__name__)

_HALF_PRECISION_DEVICES = ("cuda",)
_full_precision = ContextVar("full_precision", default=False)
# Only some of torch's errors on a GPU have a class of their own.
_GPU_ERRORS = "AcceleratorError", "OutOfMemoryError"  # by name, since torch has the first only from 2.8
_GPU_ERROR = re.compile(r"CUDA|CUBLAS|cuDNN|CUDNN|NVIDIA|NVML|Triton")


def choose_device(name: str) -> torch.device:
    if name == "auto":
        return _best_device()
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise UserError(f"device {name} is not available on this machine; use device: auto")
    return device


@cache
def _best_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda")
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if not is_hidden and (torch.cuda.device_count() or any(Path("/dev").glob("nvidia[0-9]*"))):
        try:
            torch.cuda.init()  # type: ignore[no-untyped-call]
        except (RuntimeError, AssertionError) as error:  # the latter from a torch that is built without CUDA
            log.warning("Networks run on the CPU, since torch cannot use the GPU: %s", _first_line(error))
    return torch.device("cpu")


@contextmanager
def device_errors() -> Iterator[None]:
    """Raises DeviceError for a failure of the GPU. Also a decorator."""
    try:
        yield
    except RuntimeError as error:
        if type(error).__name__ in _GPU_ERRORS or _GPU_ERROR.search(str(error)):
            raise DeviceError(f"the GPU has failed: {_first_line(error)}") from error
        raise


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def finite(run: Callable[_Arguments, _Results]) -> Callable[_Arguments, _Results]:
    """For a function that runs a network. A batch that overflows half precision is run again in full."""

    @wraps(run)
    def checked(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Results:
        for in_full in (False, True):
            token = _full_precision.set(in_full)
            try:
                results = run(*arguments, **keywords)
            finally:
                _full_precision.reset(token)
            if all(np.isfinite(it).all() for it in results):
                return results
        raise UserError(
            "a network gives numbers that are not finite, even in full precision: check its weights"
        )

    return checked


@contextmanager
def inference_mode(device: torch.device) -> Iterator[None]:
    """No gradients, and half precision on a GPU. The function that uses it must be `finite`."""
    with torch.inference_mode():
        if device.type in _HALF_PRECISION_DEVICES and not _full_precision.get():
            with torch.autocast(device.type, torch.float16):
                yield
        else:
            yield


def pad(
    sequences: Sequence[Array], device: torch.device, filler: int = 0
) -> tuple[torch.Tensor, torch.Tensor]:
    """The sequences as one tensor, and a mask that is true where they are not padding."""
    lengths = np.array([len(sequence) for sequence in sequences])
    present = np.arange(lengths.max()) < lengths[:, None]
    padded = np.full(present.shape + sequences[0].shape[1:], filler, sequences[0].dtype)
    padded[present] = np.concatenate(sequences)
    return torch.from_numpy(padded).to(device), torch.from_numpy(present).to(device)


def to_array(tensor: torch.Tensor) -> Array:
    return tensor.float().cpu().numpy()


def gpu_memory_bytes() -> float:
    """What this process has reserved, on all GPUs."""
    return sum(map(torch.cuda.memory_reserved, _devices_in_use()))


def gpu_utilization() -> float:
    """The share of time that the busiest of its GPUs works, for any process."""
    with suppress(Exception):  # NVIDIA's management library has errors of its own, and must not fail a scrape
        return max(map(torch.cuda.utilization, _devices_in_use()), default=0) / 100
    return float("nan")


def _devices_in_use() -> list[int]:
    if not torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        return []
    return [device for device in range(torch.cuda.device_count()) if torch.cuda.memory_reserved(device)]
