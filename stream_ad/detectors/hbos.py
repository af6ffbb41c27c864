"""Histogram-based outlier score (Goldstein and Dengel, 2012): the sum of each field's own surprise."""

import math
from typing import NamedTuple

import numpy as np
from pydantic import Field

from stream_ad.detectors.base import Detector, Queries, WindowSettings
from stream_ad.kernels import Floats, Singles, kernel
from stream_ad.state.stores import Blocks
from stream_ad.stats.scaling import drop_nan, is_missing, missing_as_nan

_TRIMMED = 500  # one in this many values at each end does not stretch the range
_NARROWEST = 1.0  # of a range, in spreads


class HbosSettings(WindowSettings):
    bins: int = Field(20, ge=2, le=1024)


class Histograms(Detector):
    """A field's surprise is ln(fullest bin / its bin), each with one added. It keeps rising out of range.

    >>> detector, models = Histograms(HbosSettings(bins=2)), Blocks("float32")
    >>> window = np.array([[1, 1, 1, 1, 1, 5]], np.float32)
    >>> models[0] = detector.fit(window, seed=0)
    >>> np.exp(detector.score(Queries.against([[1.0], [5.0]], window), models)).round(3)
    array([1., 3.])
    """

    Settings = HbosSettings

    def fit(self, window: Singles, seed: int) -> Singles:
        return _count(np.sort(missing_as_nan(window), axis=1), self.settings.bins)

    def score(self, queries: Queries, models: Blocks) -> Floats:
        return _surprises(queries, models)


class _Model(NamedTuple):
    """Views of a model's array, each by field."""

    lows: Singles
    bin_widths: Singles
    empty_bin: Singles  # the surprise of a bin that holds nothing
    surprises: Singles  # of each bin


@kernel
def _parts(array: Singles) -> _Model:
    return _Model(array[:, 0], array[:, 1], array[:, 2], array[:, 3:])


@kernel
def _count(ordered: Floats, bins: int) -> Singles:
    array = np.zeros((len(ordered), 3 + bins), np.float32)
    model = _parts(array)
    for field in range(len(ordered)):
        values, counts = drop_nan(ordered[field]), np.ones(bins)
        if len(values):
            low, high = values[len(values) // _TRIMMED], values[len(values) - 1 - len(values) // _TRIMMED]
            # A little wider than the values, so that no rounding moves the extremes out.
            width = max(high - low, _NARROWEST) * 1.001
            model.lows[field], model.bin_widths[field] = (low + high - width) / 2, width / bins
        fullest = 1.0
        for value in values:
            place = (value - model.lows[field]) / model.bin_widths[field]
            if 0 <= place < bins:
                counts[int(place)] += 1
                fullest = max(fullest, counts[int(place)])
        model.empty_bin[field] = math.log(fullest)
        for at in range(bins):
            model.surprises[field, at] = math.log(fullest / counts[at])
    return array


@kernel
def _surprises(queries: Queries, models: Blocks) -> Floats:
    scores = np.zeros(len(queries.rows))
    for event in range(len(scores)):
        model = _parts(models[queries.slots[event]])
        fields, bins = model.surprises.shape
        for field in range(fields):
            value = queries.rows[event, field]
            if is_missing(value) or model.bin_widths[field] == 0:
                continue
            place = (np.float64(value) - model.lows[field]) / model.bin_widths[field]
            if 0 <= place < bins:
                scores[event] += model.surprises[field, int(place)]
            else:
                scores[event] += model.empty_bin[field] + 2 * math.log1p(max(-place, place - bins))
    return scores
