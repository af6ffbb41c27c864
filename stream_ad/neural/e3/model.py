"""Training the classifier, and the scores and features that it gives."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor

from stream_ad.neural.batching import Batcher
from stream_ad.neural.devices import Array, choose_device, inferring, to_array
from stream_ad.neural.e3.networks import Classifier
from stream_ad.neural.e3.settings import E3Settings
from stream_ad.neural.e3.transformations import COUNT, Transformations
from stream_ad.neural.files import reading_files, write_files
from stream_ad.neural.settings import InferenceSettings
from stream_ad.neural.training import PrivateRandom, Progress, Schedule, descend

SCORES = ("pl", "mp", "ne")
_WEIGHT_DECAY = 5e-4


def scores_of(logits: Tensor) -> Tensor:
    """From [pictures, applied, guessed] to a column for each of SCORES, turned so that higher is odder.

    PL is the mean chance given to the right answer, MP that given to the likeliest one, and NE the mean
    negative entropy. The columns are 1 - PL, 1 - MP and -NE.
    """
    chances = logits.double().softmax(2)
    right, likeliest = chances.diagonal(dim1=1, dim2=2), chances.amax(2)
    return torch.stack([1 - right, 1 - likeliest, torch.special.entr(chances).sum(2)], 2).mean(1)


class E3Model:
    """Pictures are uint8 arrays of [side, side, 3]. A trained model never changes; threads may share it."""

    def __init__(self, settings: E3Settings, seed: int = 0) -> None:
        self.settings = settings
        self._device = choose_device(settings.inference.device)
        with PrivateRandom(seed, torch.device("cpu")).lent():
            self._network = Classifier(settings).eval()
        self._network.to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._transform = Transformations(settings.side, self._device)
        self.dimensions = self._network.width
        self._scores = Batcher(self._score, settings.inference)
        self._features = Batcher(self._represent, settings.inference)

    @classmethod
    def train(
        cls,
        pictures: Array,
        settings: E3Settings,
        seed: int = 0,
        time_limit: float | None = None,
        progress: Progress | None = None,
    ) -> Self:
        """The pictures need no labels, and may include outliers."""
        schedule, model = Schedule(time_limit, progress), cls(settings, seed)
        network, pixels = model._network.train(), torch.from_numpy(pictures).to(model._device)
        optimiser = _optimiser(network, settings)
        steps = math.ceil(settings.epochs * len(pictures) * COUNT / settings.batch_size)
        batches = _copies(len(pictures) * COUNT, settings.batch_size, np.random.default_rng(seed))
        for done in schedule.steps(min(steps, settings.steps or steps)):
            if settings.schedule == "linear":
                optimiser.param_groups[0]["lr"] = settings.learning_rate * min(0.1 + 20 * done, 1 - done)
            copies = next(batches).to(model._device)
            logits = network(model._transformed(pixels[copies // COUNT], copies % COUNT))
            descend(optimiser, torch.nn.functional.cross_entropy(logits, copies % COUNT), clip=math.inf)
        network.eval()
        return model

    def scores(self, pictures: Sequence[Array]) -> Array:
        """A row for each picture and a column for each of SCORES. A picture takes 111 passes."""
        return np.array(self._scores(pictures), np.float64).reshape(len(pictures), len(SCORES))

    def features(self, pictures: Sequence[Array]) -> Array:
        """The last layer's view of each untransformed picture, in one pass."""
        return np.array(self._features(pictures), np.float32).reshape(len(pictures), self.dimensions)

    def to_files(self) -> dict[str, bytes]:
        return write_files("e3", self.settings, {}, self._network.state_dict())

    @classmethod
    def from_files(cls, files: Mapping[str, bytes], inference: InferenceSettings | None = None) -> Self:
        with reading_files("e3", files, E3Settings, inference) as (settings, _, tensors):
            model = cls(settings)
            model._network.load_state_dict(tensors)
        return model

    def _transformed(self, pixels: Tensor, which: Tensor) -> Tensor:
        moved = self._transform(pixels.permute(0, 3, 1, 2) / 127.5 - 1, which)
        return moved.contiguous(memory_format=torch.channels_last)

    def _score(self, pictures: list[Array]) -> Array:
        pixels = torch.from_numpy(np.stack(pictures)).to(self._device)
        which = torch.arange(COUNT, device=self._device)
        with inferring(self._device):
            logits = [
                self._network(self._transformed(group.repeat_interleave(COUNT, 0), which.repeat(len(group))))
                for group in self._groups(pixels)
            ]
            return to_array(scores_of(torch.cat(logits).view(-1, COUNT, COUNT)))

    def _represent(self, pictures: list[Array]) -> Array:
        pixels = torch.from_numpy(np.stack(pictures)).to(self._device)
        identity = torch.zeros(len(pixels), dtype=torch.long, device=self._device)
        with inferring(self._device):
            groups = self._groups(self._transformed(pixels, identity))
            return to_array(torch.cat([self._network.features(group) for group in groups]))

    def _groups(self, pictures: Tensor) -> Sequence[Tensor]:
        """One at a time on a CPU: the maps fit its cache, and a result does not depend on the batch."""
        return torch.split(pictures, 1 if self._device.type == "cpu" else len(pictures))


def _optimiser(network: Classifier, settings: E3Settings) -> torch.optim.Optimizer:
    if settings.optimiser == "sgd":
        return torch.optim.SGD(network.parameters(), settings.learning_rate, 0.9, weight_decay=_WEIGHT_DECAY)
    return torch.optim.Adam(network.parameters(), settings.learning_rate, weight_decay=_WEIGHT_DECAY)


def _copies(total: int, size: int, random: np.random.Generator) -> Iterator[Tensor]:
    """Batches of numbers that each stand for one transformation of one picture, epoch after epoch."""
    while True:
        yield from torch.from_numpy(random.permutation(total)).tensor_split(math.ceil(total / size))
