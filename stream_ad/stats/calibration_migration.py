"""Converts the histograms by which format 1 calibrated all but metrics."""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtr

from stream_ad.kernels import Floats, Records, Singles
from stream_ad.stats import exceedances

# A row of floats held a histogram of 1,024 bins, two more tables, and then the number of events.
_BINS, _SEEN = 1024, 3 * 1024
_EDGES = np.arange(_BINS + 1) / 32 - 4
_VALUES = _EDGES[:-1] + 1 / 64
_COUNTED_FROM = 2.0  # a field's smaller deviations were not kept


def of_detectors(tails: Singles) -> Records:
    """The last row was of their mean, which needs no history now."""
    statistics = exceedances.fresh(len(tails) - 1)
    fill(statistics, lambda values: np.sinh(values) - 1, tails[:-1])
    return statistics


def sample_size(tails: Singles) -> float:
    """That the detectors' p-values rested on."""
    return float(tails[-1, _SEEN + 3])


def fill_fields(statistics: Records, tails: Singles) -> None:
    """The rows were of the runs, of the breadth, and then two for each field. A share was not measured."""
    fill(statistics[:1], _signed_square, tails[:1])
    fill(statistics[2:3], _signed_square, tails[1:2])
    fields, gaussian = tails[2:].copy(), np.diff(ndtr(np.sinh(_EDGES).clip(0, _COUNTED_FROM)))
    ordinary = np.maximum(fields[:, _SEEN] / 2 - fields[:, :_BINS].sum(axis=1), 0)
    fields[:, :_BINS] += ordinary[:, None] * gaussian / gaussian.sum()
    fill(statistics[3:], np.sinh, fields)


def histogram(tail: Floats) -> tuple[Floats, Floats, float]:
    """Its values, their counts, and the number of events."""
    return _VALUES, tail[:_BINS], float(tail[_SEEN])


def fill(statistics: Records, size: Callable[[Floats], Floats], tails: Singles) -> None:
    """`size` gives what a value of a histogram is now."""
    counts, events = tails[:, :_BINS].astype(np.float64), tails[:, _SEEN].astype(np.float64)
    exceedances.assume(statistics, size(_VALUES), counts, events)


def _signed_square(values: Floats) -> Floats:
    return 4 * values * abs(values)
