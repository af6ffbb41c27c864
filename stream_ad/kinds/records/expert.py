"""A trained supervised detector, with what turns its probabilities into p-values."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from stream_ad.errors import NewerFormat, UserError
from stream_ad.kernels import Floats
from stream_ad.models.version import ModelVersion
from stream_ad.settings.detectors import DetectorChoice
from stream_ad.settings.pipeline import PipelineSettings
from stream_ad.state.packing import pack, unpack
from stream_ad.supervised import registry
from stream_ad.supervised.base import SupervisedDetector
from stream_ad.supervised.examples import NORMAL_CLASS, Examples

_LAYOUT = 1


def supervised_choices(settings: PipelineSettings) -> list[DetectorChoice]:
    return [choice for choice in settings.detectors if choice.name in registry.SETTINGS]


@dataclass(frozen=True)
class Expert:
    method: SupervisedDetector
    levels: Floats  # the distinct probabilities that normal events got, rising
    reaching: Floats  # how many got at least each of those, and a last 0

    @classmethod
    def train(cls, choice: DetectorChoice, examples: Examples) -> Self:
        method, probabilities = registry.lookup(choice.name).fit(examples, choice.settings)
        normal = examples.labels == NORMAL_CLASS
        levels, counts = np.unique(probabilities[normal].max(axis=1), return_counts=True)
        return cls(method, levels, np.append(counts[::-1].cumsum()[::-1], 0).astype(np.float64))

    @classmethod
    def load(cls, name: str, model: ModelVersion) -> Self:
        if name not in model.files:
            raise UserError(f"model {model.name} holds no {name}: train one, with --label FIELD")
        stored = unpack(model.files[name])
        if stored["layout"] > _LAYOUT:
            raise NewerFormat(f"the {name} of model {model.name} is from a later release: upgrade stream-ad")
        return cls(registry.lookup(name).load(stored["method"]), stored["levels"], stored["reaching"])

    def as_files(self) -> Mapping[str, bytes]:
        tail = {"levels": self.levels, "reaching": self.reaching}
        return {self.method.name: pack({"layout": _LAYOUT, "method": self.method.dump(), **tail})}

    def p_values(self, probabilities: Floats) -> Floats:
        """The share of normal events that look as much like a fault. Beyond them all, it goes on falling."""
        as_high = self.reaching[np.searchsorted(self.levels, probabilities)]
        p_values: Floats = (as_high + np.maximum(1 - probabilities, 1e-9)) / (self.reaching[0] + 1)
        return p_values
