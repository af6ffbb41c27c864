"""The classifiers: Wide ResNet, ResNet and DenseNet, in their forms for small pictures."""

import torch
from torch import Tensor, nn

from stream_ad.neural.e3.settings import E3Settings
from stream_ad.neural.e3.transformations import COUNT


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


class Classifier(nn.Module):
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
