"""Where a network runs, how its input gets there, and how much of the GPUs it takes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from stream_ad.errors import UserError

Array = NDArray[Any]


def choose_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise UserError(f"device {name} is not available on this machine; use device: auto")
    return device


@contextmanager
def inference_mode(device: torch.device) -> Iterator[None]:
    """No gradients, and half precision on a GPU."""
    with torch.inference_mode():
        if device.type == "cuda":
            with torch.autocast("cuda", torch.float16):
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
