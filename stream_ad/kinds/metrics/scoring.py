"""The loop over events: each reading goes to its series, and comes back as evidence with its details."""

import math

import numpy as np

from stream_ad.kernels import Floats, Ints, kernel
from stream_ad.kinds.metrics import details as detail
from stream_ad.kinds.metrics.counters import COUNTER, rate_of, role_after
from stream_ad.kinds.metrics.expectation import begin_seasons
from stream_ad.kinds.metrics.layout import FIRST_READINGS, LEARNED_FROM, Series
from stream_ad.kinds.metrics.relations import relate
from stream_ad.kinds.metrics.scales import settle, standardise
from stream_ad.kinds.metrics.step import WARM_UP, step
from stream_ad.state.stores import Blocks

_LEARNS_UNTIL = 512  # when learning is frozen, a younger series still learns
_LARGEST = 1e30


@kernel
def score_readings(
    tables: tuple[Blocks, Blocks],
    events: tuple[Ints, Ints, Ints, Ints],
    readings: tuple[Ints, Floats, Ints],
    verdicts: Ints,
    first_event: int,
    learning: bool,
    accept_after: float,
) -> Floats:
    """Returns a row of details for each reading."""
    (slots, times, local_times, starts), (rows, values, roles) = events, readings
    details = np.full((len(rows), detail.WIDTH), np.nan)
    for event in range(len(slots)):
        slot, time, first, last = slots[event], times[event], starts[event], starts[event + 1]
        fields, seasons = tables[0][slot], tables[1][slot]
        for at in range(first, last):
            series = fields[rows[at]]
            was_counter = series.role == COUNTER
            details[at, detail.VALUE] = value = _measure(series, values[at], time, roles[at], verdicts)
            if was_counter != (series.role == COUNTER):
                fields[rows[at] : rows[at] + 1].view(np.uint8)[LEARNED_FROM:] = 0
            details[at, detail.RATE], details[at, detail.HELD] = series.role == COUNTER, series.held > 0
            details[at, detail.WAITING] = max(WARM_UP - series.count, 0)
            if series.count >= FIRST_READINGS and not math.isnan(value):
                standardise(series, value, first_event + event)
        for at in range(first, last):
            row, value, local = rows[at], details[at, detail.VALUE], float(local_times[event])
            if math.isnan(value):
                continue
            series = fields[row]
            learns = learning or series.count < _LEARNS_UNTIL
            gap = float(abs(time - series.time)) if series.count else 0.0
            series.fractional |= value != math.floor(value)
            if series.count < FIRST_READINGS:
                series.first[series.count], series.first_gaps[series.count] = value, gap
                if series.count == FIRST_READINGS - 1:
                    settle(series)
                    begin_seasons(seasons[row], local, series.cadence)
            else:
                relate(fields, row, first_event + event, learns and last - first > 1)
                if series.partner:
                    details[at, detail.PARTNER] = fields[series.partner - 1].column
                step(series, seasons[row], value, local, gap, learns, accept_after, details[at])
            series.time, series.count = time, series.count + learns
    return details


@kernel
def _measure(series: Series, value: float, time: int, declared_role: int, verdicts: Ints) -> float:
    """What is scored of a reading: a gauge's value or a counter's rate. NaN if there is none."""
    value = min(max(value, -_LARGEST), _LARGEST)
    series.role = declared_role or role_after(series, value, time, verdicts)
    rate = rate_of(series, value, time)
    return rate if series.role == COUNTER else value
