"""River's anomaly detectors, other than the half-space trees that `hst` compiles.

A River model cannot be saved without pickle. So what is saved is the window that it learned, and the model is
trained on that again whenever it is not in memory. It learns nothing between refits.
"""

import inspect
from functools import lru_cache
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from stream_ad.detectors.base import WindowSettings
from stream_ad.detectors.plain import PlainDetector
from stream_ad.kernels import Floats, Singles
from stream_ad.stats.scaling import missing_as_nan

_MODELS_IN_MEMORY = 256
_LARGEST_COUNT = 1024  # of cuts, bins or neighbours. Even the trial of far more would seem to hang
_FURTHEST = 1e6  # spreads
_OF_ONE_VALUE = ("GaussianScorer", "StandardAbsoluteDeviation")
_DEFAULTS = {"seed": 0, "grace_period": 8}  # River's own grace period is longer than a short window


class RiverSettings(WindowSettings):
    window: int = Field(512, ge=32, le=65_536)
    model: Literal[
        "LODA", "LocalOutlierFactor", "OneClassSVM", "GaussianScorer", "StandardAbsoluteDeviation"
    ] = "LODA"
    parameters: dict[str, int | float] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _river_accepts_them(self) -> Self:
        for name, value in self.parameters.items():
            if name.startswith("n_") and not 1 <= value <= _LARGEST_COUNT:
                raise ValueError(f"River's counts, such as {name!r}, must be from 1 to {_LARGEST_COUNT}")
        trial = np.sin(np.arange(16, dtype=np.float32)).reshape(2, 8)
        try:
            _Learner(self, trial).score({0: 0.5, 1: 0.5})
        except Exception as error:
            raise ValueError(f"River's {self.model} cannot work with these settings: {error}") from None
        return self


class _Learner:
    """A model of one value gets a copy for each field, and the highest of their scores counts."""

    def __init__(self, settings: RiverSettings, window: Singles) -> None:
        from river import anomaly  # slow to import, and most pipelines never need it

        make, self._fields = getattr(anomaly, settings.model), len(window)
        ours = {name: _DEFAULTS[name] for name in inspect.signature(make).parameters if name in _DEFAULTS}
        self._by_field = settings.model in _OF_ONE_VALUE
        self._models: list[Any] = [
            make(**ours | settings.parameters) for _ in range(len(window) if self._by_field else 1)
        ]
        for event in _events(window):
            if self._by_field:
                for field, value in event.items():
                    self._models[field].learn_one(None, value)
            else:
                self._models[0].learn_one(dict.fromkeys(range(len(window)), 0.0) | event)

    def score(self, event: dict[int, float]) -> float:
        if self._by_field:
            return max(
                (self._models[field].score_one(None, value) for field, value in event.items()), default=0.0
            )
        return float(self._models[0].score_one(dict.fromkeys(range(self._fields), 0.0) | event))


class RiverModel(PlainDetector):
    Settings = RiverSettings
    resolution = 0.005

    def __init__(self, settings: RiverSettings) -> None:
        super().__init__(settings)
        self._learner = lru_cache(_MODELS_IN_MEMORY)(self._train)

    def fit(self, window: Singles, seed: int) -> Singles:
        return window

    def score_rows(self, rows: Singles, model: Singles) -> Floats:
        learner = self._learner(model.tobytes(), len(model))
        return np.array([learner.score(event) for event in _events(rows.T[: len(model)].copy())])

    def _train(self, window: bytes, fields: int) -> _Learner:
        return _Learner(self.settings, np.frombuffer(window, np.float32).reshape(fields, -1).copy())


def _events(window: Singles) -> list[dict[int, float]]:
    rows = missing_as_nan(window).clip(-_FURTHEST, _FURTHEST).T.tolist()
    return [{field: value for field, value in enumerate(row) if value == value} for row in rows]
