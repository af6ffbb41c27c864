"""Histogram-based outlier score (Goldstein and Dengel, 2012): the sum of each field's own surprise."""

import math

import numpy as np
from pydantic import Field

from stream_ad.detectors.base import Detector, Queries, WindowSettings
from stream_ad.kernels import Floats, Ints, Singles, kernel
from stream_ad.state.stores import Blocks
from stream_ad.stats.scaling import is_missing, with_gaps_as_nan, without_gaps

_LOW, _WIDTH, _EMPTY, _BINS = range(4)  # a field's row of the model
_WILD = 500  # one in this many values at each end does not stretch the range
_NARROWEST = 1.0  # of a range, in spreads


class HbosSettings(WindowSettings):
    bins: int = Field(20, ge=2, le=1024)


class Histograms(Detector):
    """A field's surprise is ln(fullest bin / its bin), each with one added. It keeps rising out of range."""

    Settings = HbosSettings

    def fit(self, window: Singles, seed: int) -> Singles:
        return _count(np.sort(with_gaps_as_nan(window), axis=1), self.settings.bins)

    def score(self, queries: Queries, models: Blocks) -> Floats:
        return _surprises(queries.rows, queries.slots, models)


@kernel
def _count(ordered: Floats, bins: int) -> Singles:
    model = np.zeros((len(ordered), _BINS + bins), np.float32)
    for field in range(len(ordered)):
        values, row, counts = without_gaps(ordered[field]), model[field], np.ones(bins)
        if len(values):
            low, high = values[len(values) // _WILD], values[len(values) - 1 - len(values) // _WILD]
            # A little wider than the values, so that no rounding moves the extremes out.
            width = max(high - low, _NARROWEST) * 1.001
            row[_LOW], row[_WIDTH] = (low + high - width) / 2, width / bins
        fullest = 1.0
        for value in values:
            place = (value - row[_LOW]) / row[_WIDTH]
            if 0 <= place < bins:
                counts[int(place)] += 1
                fullest = max(fullest, counts[int(place)])
        row[_EMPTY] = math.log(fullest)
        for at in range(bins):
            row[_BINS + at] = math.log(fullest / counts[at])
    return model


@kernel
def _surprises(rows: Singles, slots: Ints, models: Blocks) -> Floats:
    scores = np.zeros(len(rows))
    for event in range(len(rows)):
        model = models[slots[event]]
        bins = model.shape[1] - _BINS
        for field in range(len(model)):
            if is_missing(rows[event, field]) or model[field, _WIDTH] == 0:
                continue
            place = (np.float64(rows[event, field]) - model[field, _LOW]) / model[field, _WIDTH]
            if 0 <= place < bins:
                scores[event] += model[field, _BINS + int(place)]
            else:
                scores[event] += model[field, _EMPTY] + 2 * math.log1p(max(-place, place - bins))
    return scores
