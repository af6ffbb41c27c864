"""Labelled events, as the supervised methods take them."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import msgspec
import numpy as np

from stream_ad.inputs.paths import Path
from stream_ad.kernels import Floats, Ints
from stream_ad.supervised.conditions import EventColumns

NORMAL_CLASS = -1
_USUAL_LISTED = 3


class Feature(msgspec.Struct, frozen=True):
    path: Path
    is_number: bool
    typical: float | str  # among normal events
    usual: tuple[float | str, ...]  # a range, or the commonest categories


@dataclass(frozen=True)
class Examples:
    columns: EventColumns
    fields: dict[Path, bool]  # whether each is a number
    classes: list[str]  # the targets
    labels: Ints  # a position in `classes`, or NORMAL_CLASS
    weights: Floats  # how many events of the input each one stands for

    @cached_property
    def features(self) -> list[Feature]:
        normal, features = self.labels == NORMAL_CLASS, []
        for path, is_number in self.fields.items():
            if is_number:
                numbers = self.columns.numbers(path)[normal]
                numbers = np.sort(numbers[np.isfinite(numbers)])
                places = [len(numbers) // 2, len(numbers) // 100, -1 - len(numbers) // 100]
                typical, *usual = numbers[places].tolist() if len(numbers) else [0.0]
            else:
                common = Counter(self.columns.texts(path)[normal]).most_common(_USUAL_LISTED)
                typical, usual = common[0][0], [text for text, _ in common if text]
            features.append(Feature(path, is_number, typical, tuple(usual)))
        return features
