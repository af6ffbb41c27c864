"""The shape that the trainable text methods share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Generic, Self, TypeVar

from stream_ad.neural.devices import Array
from stream_ad.neural.settings import InferenceSettings
from stream_ad.neural.training import Progress
from stream_ad.neural.words import OddWord
from stream_ad.settings import Settings

S = TypeVar("S", bound=Settings)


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
