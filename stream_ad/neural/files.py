"""The files that hold a trained network: JSON and safetensors, so nothing in them is code."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import safetensors.torch
import torch

from stream_ad.errors import CorruptState, NewerFormat
from stream_ad.neural.settings import InferenceSettings
from stream_ad.settings import Settings

S = TypeVar("S", bound=Settings)

_FORMAT = 1


def write_files(
    method: str, settings: Settings, facts: Mapping[str, Any], tensors: Mapping[str, torch.Tensor]
) -> dict[str, bytes]:
    description = {"format": _FORMAT, "settings": settings.model_dump(exclude={"inference"}), **facts}
    # Copies, since safetensors refuses tensors that share memory.
    copies = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    return {
        f"{method}.json": json.dumps(description).encode(),
        f"{method}.safetensors": safetensors.torch.save(copies),
    }


@contextmanager
def reading_files(
    method: str, files: Mapping[str, bytes], kind: type[S], inference: InferenceSettings | None
) -> Iterator[tuple[S, dict[str, Any], dict[str, torch.Tensor]]]:
    """Yield what `write_files` was given. Parts that turn out not to fit each other raise CorruptState."""
    try:
        facts = json.loads(files[f"{method}.json"])
        if facts["format"] > _FORMAT:
            raise NewerFormat(f"the {method} model was written by a later release of stream-ad")
        settings = kind.model_validate({**facts["settings"], "inference": inference or InferenceSettings()})
        tensors = safetensors.torch.load(files[f"{method}.safetensors"])
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            raise ValueError("a weight is not finite")
        yield settings, facts, tensors
    except torch.OutOfMemoryError:
        raise
    except (LookupError, TypeError, ValueError, RuntimeError, safetensors.SafetensorError) as error:
        raise CorruptState(f"the {method} model is missing or damaged: train it again") from error
