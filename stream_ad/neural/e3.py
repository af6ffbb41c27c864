"""E³ Outlier (Wang and others, 2019): a classifier learns which transformation was applied to a picture.

It learns mostly from the common pictures, so it is less sure about the rare ones.

In order: the 111 transformations, the networks (Wide ResNet, ResNet and DenseNet, in their forms for small
pictures), and `E3Model`, which trains and runs one.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import permutations, product
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import grid_sample

from stream_ad.neural.base import reading_files, write_files
from stream_ad.neural.batching import Batcher
from stream_ad.neural.devices import Array, choose_device, device_errors, finite, inference_mode, to_array
from stream_ad.neural.settings import E3Settings, InferenceSettings
from stream_ad.neural.training import IsolatedRng, Progress, Schedule, optimiser_step

COUNT = 111

SCORES = ("pl", "mp", "ne")
_WEIGHT_DECAY = 5e-4


class Transformations:
    """For square pictures whose side is a multiple of 4. In order:

    - 72 regular affine: flipped or not, shifted by a quarter or not along each axis, then turned by
      right angles. The first is the identity.
    - 16 irregular affine: flipped or not, then turned by another multiple of 30 degrees, and zoomed
      so that no corner is empty.
    - 23 rearrangements of the four quarters.
    """

    def __init__(self, side: int, device: torch.device) -> None:
        steps = (torch.arange(side, dtype=torch.float64) * 2 + 1) / side - 1
        places = torch.stack(torch.meshgrid(steps, steps, indexing="xy"))  # [x and y, rows, columns]
        grids = torch.stack([*_regular(places), *_irregular(places), *_rearranged(places)])
        self._grids = grids.permute(0, 2, 3, 1).float().contiguous().to(device)

    def __call__(self, pictures: Tensor, which: Tensor) -> Tensor:
        """Applies one transformation to each of [pictures, channels, rows, columns]."""
        return grid_sample(pictures, self._grids[which], padding_mode="border", align_corners=False)


def _regular(places: Tensor) -> list[Tensor]:
    side = places.shape[-1]
    shifts = (0, -side // 4, side // 4)
    return [
        start[:, _shifted(side, down)][:, :, _shifted(side, right)].rot90(turns, (1, 2))
        for start, right, down, turns in product((places, places.flip(2)), shifts, shifts, range(4))
    ]


def _shifted(side: int, by: int) -> Tensor:
    """The border is mirrored into the gap."""
    sources = torch.arange(side) - by
    return torch.minimum(torch.maximum(sources, -1 - sources), 2 * side - 1 - sources)


def _irregular(places: Tensor) -> list[Tensor]:
    x, y = places
    grids = []
    for mirror, degrees in product((1, -1), (30, 60, 120, 150, 210, 240, 300, 330)):
        cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        grids.append(torch.stack([mirror * (cos * x - sin * y), sin * x + cos * y]) / (abs(cos) + abs(sin)))
    return grids


def _rearranged(places: Tensor) -> list[Tensor]:
    quarters = [quarter for half in places.chunk(2, 1) for quarter in half.chunk(2, 2)]
    return [
        torch.cat([torch.cat(order[:2], 2), torch.cat(order[2:], 2)], 1) for order in permutations(quarters)
    ][1:]


def _convolution(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)


def _activation(channels: int) -> nn.Sequential:
    return nn.Sequential(nn.BatchNorm2d(channels), nn.ReLU(inplace=True))


class _Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.path = nn.Sequential(
            _convolution(inputs, outputs, 3, stride), _activation(outputs), _convolution(outputs, outputs)
        )
        self.reshapes = stride > 1 or inputs != outputs
        # The same as a 1x1 convolution with a stride, whose gradient crashes oneDNN when channels are few.
        reshaping = (nn.MaxPool2d(1, stride), _convolution(inputs, outputs, 1)) if self.reshapes else ()
        self.shortcut = nn.Sequential(*reshaping)


class _WideBlock(_Residual):
    """Activates before its convolutions (Zagoruyko and Komodakis, 2016)."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__(inputs, outputs, stride)
        self.before = _activation(inputs)

    def forward(self, maps: Tensor) -> Tensor:
        active = self.before(maps)
        return torch.add(self.path(active), self.shortcut(active if self.reshapes else maps))


class _PlainBlock(_Residual):
    """Activates after the sum (He and others, 2016)."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__(inputs, outputs, stride)
        self.after = nn.BatchNorm2d(outputs)

    def forward(self, maps: Tensor) -> Tensor:
        return torch.relu(self.after(self.path(maps)) + self.shortcut(maps))


class _DenseLayer(nn.Module):
    """Adds its maps to all before it (Huang and others, 2017)."""

    def __init__(self, inputs: int, growth: int) -> None:
        super().__init__()
        self.path = nn.Sequential(_activation(inputs), _convolution(inputs, growth))

    def forward(self, maps: Tensor) -> Tensor:
        return torch.cat([maps, self.path(maps)], 1)


class E3Network(nn.Module):
    """Three stages, each at half the resolution of the one before. `features` ends in `width` numbers."""

    def __init__(self, settings: E3Settings) -> None:
        super().__init__()
        width = 16
        layers: list[nn.Module] = [_convolution(3, width, 3, settings.stride)]
        if settings.network == "resnet":
            layers.append(_activation(width))
        for stage in range(3):
            if settings.network == "densenet":
                if stage:
                    layers += [_activation(width), _convolution(width, width, 1), nn.AvgPool2d(2)]
                for _ in range(4 * settings.blocks):
                    layers.append(_DenseLayer(width, settings.width // 4))
                    width += settings.width // 4
                continue
            block = _WideBlock if settings.network == "wide_resnet" else _PlainBlock
            for at in range(settings.blocks):
                layers.append(block(width, settings.width << stage, 2 if stage and not at else 1))
                width = settings.width << stage
        if settings.network != "resnet":
            layers.append(_activation(width))
        self.width = width
        self.features = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())
        self.head = nn.Linear(width, COUNT)

    def forward(self, pictures: Tensor) -> Tensor:
        logits: Tensor = self.head(self.features(pictures))
        return logits


def anomaly_scores(logits: Tensor) -> Tensor:
    """From [pictures, applied, guessed] to a column for each of SCORES, turned so that higher is odder.

    PL is the mean chance given to the right answer, MP that given to the likeliest one, and NE the mean
    negative entropy. The columns are 1 - PL, 1 - MP and -NE.
    """
    chances = logits.double().softmax(2)
    right, likeliest = chances.diagonal(dim1=1, dim2=2), chances.amax(2)
    return torch.stack([1 - right, 1 - likeliest, torch.special.entr(chances).sum(2)], 2).mean(1)


class E3Model:
    """Pictures are uint8 arrays of [side, side, 3]. A trained model never changes; threads may share it."""

    @device_errors()
    def __init__(self, settings: E3Settings, seed: int = 0) -> None:
        self.settings = settings
        self._device = choose_device(settings.inference.device)
        with IsolatedRng(seed, torch.device("cpu")).active():
            self._network = E3Network(settings).eval()
        self._network.to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._transform = Transformations(settings.side, self._device)
        self.dimensions = self._network.width
        self._scores = Batcher(self._score, settings.inference)
        self._features = Batcher(self._represent, settings.inference)

    @classmethod
    @device_errors()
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
        batches = _shuffled_pairs(len(pictures) * COUNT, settings.batch_size, np.random.default_rng(seed))
        for done in schedule.steps(min(steps, settings.steps or steps)):
            if settings.schedule == "linear":
                optimiser.param_groups[0]["lr"] = settings.learning_rate * min(0.1 + 20 * done, 1 - done)
            copies = next(batches).to(model._device)
            logits = network(model._transformed(pixels[copies // COUNT], copies % COUNT))
            optimiser_step(
                optimiser, torch.nn.functional.cross_entropy(logits, copies % COUNT), clip=math.inf
            )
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

    @finite
    def _score(self, pictures: list[Array]) -> Array:
        pixels = torch.from_numpy(np.stack(pictures)).to(self._device)
        which = torch.arange(COUNT, device=self._device)
        with inference_mode(self._device):
            logits = [
                self._network(self._transformed(group.repeat_interleave(COUNT, 0), which.repeat(len(group))))
                for group in self._groups(pixels)
            ]
            return to_array(anomaly_scores(torch.cat(logits).view(-1, COUNT, COUNT)))

    @finite
    def _represent(self, pictures: list[Array]) -> Array:
        pixels = torch.from_numpy(np.stack(pictures)).to(self._device)
        identity = torch.zeros(len(pixels), dtype=torch.long, device=self._device)
        with inference_mode(self._device):
            groups = self._groups(self._transformed(pixels, identity))
            return to_array(torch.cat([self._network.features(group) for group in groups]))

    def _groups(self, pictures: Tensor) -> Sequence[Tensor]:
        """One at a time on a CPU: the maps fit its cache, and a result does not depend on the batch."""
        return torch.split(pictures, 1 if self._device.type == "cpu" else len(pictures))


def _optimiser(network: E3Network, settings: E3Settings) -> torch.optim.Optimizer:
    if settings.optimiser == "sgd":
        return torch.optim.SGD(network.parameters(), settings.learning_rate, 0.9, weight_decay=_WEIGHT_DECAY)
    return torch.optim.Adam(network.parameters(), settings.learning_rate, weight_decay=_WEIGHT_DECAY)


def _shuffled_pairs(total: int, size: int, random: np.random.Generator) -> Iterator[Tensor]:
    """Batches of numbers that each stand for one transformation of one picture, epoch after epoch."""
    while True:
        yield from torch.from_numpy(random.permutation(total)).tensor_split(math.ceil(total / size))
