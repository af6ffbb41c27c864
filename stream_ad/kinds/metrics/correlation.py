"""Pairs each field with the one of its key that it correlates with most, and tells how far they disagree."""

import math

from stream_ad.kernels import Record, Records, kernel
from stream_ad.kinds.metrics.expectation import least_scale
from stream_ad.kinds.metrics.forecast import rate_for
from stream_ad.kinds.metrics.seasons import mean_of
from stream_ad.kinds.metrics.state import FLAT, GROUP

_LEAST_CORRELATION = 0.9
_ORDINARY = 4.0  # scales from the mean, at which z-scores are clipped
_MEMORY, _FEWEST = 512.0, 192  # readings. In fewer, one shared fault passes for a relation


@kernel(allocates=False)
def standardise(series: Record, value: float, event: int) -> None:
    """For each field of an event, before any of them is scored."""
    distance = value - series.origin - mean_of(series.seasons, series.recent.adjustment)
    scale = max(series.seasons.loss[FLAT], least_scale(series, value))
    series.z_score, series.z_score_event = min(max(distance / scale, -_ORDINARY), _ORDINARY), event


@kernel(allocates=False)
def mismatch_of(fields: Records, row: int) -> tuple[float, float]:
    """The distance from what the partner suggests, and its usual size, in the field's own scales.

    It is zero outside their ordinary ranges, where the two have statistics of their own.
    """
    series = fields[row]
    if not series.partner or fields[series.partner - 1].z_score_event != series.z_score_event:
        return 0.0, 1.0
    partner, at = fields[series.partner - 1], (series.partner - 1) % GROUP
    slope = series.products[at] / max(partner.products[at], 1e-9)
    scatter = math.sqrt(max(series.products[row % GROUP] - slope * series.products[at], 0.0))
    is_ordinary = max(abs(series.z_score), abs(partner.z_score)) < _ORDINARY
    return abs(series.z_score - slope * partner.z_score) if is_ordinary else 0.0, scatter


@kernel(allocates=False)
def learn_correlations(fields: Records, row: int) -> None:
    series, first = fields[row], row - row % GROUP
    group, rate = fields[first : first + GROUP], rate_for(fields[row], _MEMORY)
    for at, other in enumerate(group):
        if other.z_score_event == series.z_score_event:
            series.products[at] += rate * (series.z_score * other.z_score - series.products[at])
    if series.count % 64 == 0 and series.count >= _FEWEST:
        series.partner, best = 0, _LEAST_CORRELATION**2
        for at, other in enumerate(group):
            squared = series.products[at] ** 2 / (series.products[row - first] * other.products[at] + 1e-9)
            if first + at != row and squared > best:
                series.partner, best = first + at + 1, squared
