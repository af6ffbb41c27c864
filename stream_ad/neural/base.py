"""What trained networks share: the interface of the text models, and the files that hold a network.

The files are JSON and safetensors, so nothing in them is code.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Generic, Self, TypeVar

import safetensors.torch
import torch

from stream_ad.errors import CorruptState, NewerFormat
from stream_ad.neural.devices import Array, device_errors
from stream_ad.neural.settings import InferenceSettings
from stream_ad.neural.training import Progress
from stream_ad.neural.words import OddWord
from stream_ad.settings import Settings

S = TypeVar("S", bound=Settings)

_FORMAT = 1


class TextModel(ABC, Generic[S]):
    """A trained network. It never changes, and any number of threads may use it at once."""

    settings: S

    @classmethod
    @abstractmethod
    def train(
        cls,
        texts: Sequence[str],
        settings: S,
        seed: int = 0,
        time_limit: float | None = None,
        progress: Progress | None = None,
    ) -> Self:
        """Learn what is normal from unlabelled texts, in about `time_limit` seconds at most.

        Without a time limit, the same texts, settings and seed give the same model on the same kind of CPU
        with the same number of threads. Global random state is left alone.
        """

    @abstractmethod
    def score(self, texts: Sequence[str]) -> Array:
        """One finite float64 for each text, whatever it holds. Higher is more anomalous."""

    @abstractmethod
    def explain(self, text: str, count: int = 5) -> list[OddWord]:
        """The words most to blame for the score, worst first."""

    @abstractmethod
    def to_files(self) -> dict[str, bytes]:
        """JSON and safetensors files, whose names start with the method's."""

    @classmethod
    @abstractmethod
    def from_files(cls, files: Mapping[str, bytes], inference: InferenceSettings | None = None) -> Self:
        """The model that `to_files` saved; other files are ignored. Raises CorruptState or NewerFormat."""


@device_errors()
def write_files(
    method: str, settings: Settings, metadata: Mapping[str, Any], tensors: Mapping[str, torch.Tensor]
) -> dict[str, bytes]:
    description = {"format": _FORMAT, "settings": settings.model_dump(exclude={"inference"}), **metadata}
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
        metadata = json.loads(files[f"{method}.json"])
        if metadata["format"] > _FORMAT:
            raise NewerFormat(f"the {method} model was written by a later release of stream-ad")
        settings = kind.model_validate(
            {**metadata["settings"], "inference": inference or InferenceSettings()}
        )
        tensors = safetensors.torch.load(files[f"{method}.safetensors"])
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            raise ValueError("a weight is not finite")
        with device_errors():
            yield settings, metadata, tensors
    except (LookupError, TypeError, ValueError, RuntimeError, safetensors.SafetensorError) as error:
        raise CorruptState(f"the {method} model is missing or damaged: train it again") from error
