"""Follows each field's median between refits, so that a gradual change is not taken for a run of faults."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_ad.kernels import Flags, Floats, Ints, Record, Records, Singles, kernel
from stream_ad.state.migrations import as_records
from stream_ad.state.stateful import SavedState, Stateful, stored
from stream_ad.state.stores import Rows
from stream_ad.stats.scaling import NUMBER, Scaling

# All in spreads. Only values within reach pull the median along, so it never follows a jump.
_STEP, _REACH, _NOISE, _FAR, _LOST = 1 / 32, 2.0, 0.5, 1.0, 64.0
_LONGEST_STREAK = 32  # a median that has not caught up by then was chasing a jump after all

# Once a key has a history, only a little more drift is allowed than it showed in earlier periods of events.
_PERIOD, _YOUNG, _DECAY, _BEYOND_WINDOW = 2048, 4096, 0.998, 1.75
_HISTORY = np.dtype([("events", np.float64), ("largest_now", np.float64), ("largest_before", np.float64)])


class _Medians(NamedTuple):
    medians: Floats
    streaks: NDArray[np.int8]
    histories: Records


class Drift(Stateful):
    version, optional = 2, True
    medians = stored("medians", Rows(np.float64, 0))  # unscaled, and zero until first followed
    streaks = stored("streaks", Rows(np.int8, 0))  # values in a row above the median, or if negative below it
    histories = stored("histories", Rows(_HISTORY))

    def migrate(self, version: int, saved: SavedState) -> None:
        saved.per_key["histories"] = as_records(saved.per_key.pop("habits"), _HISTORY)

    def widen(self, columns: int) -> None:
        self.medians.widen(columns)
        self.streaks.widen(columns)

    def discount(self, deviations: Singles, slots: Ints, scaling: Scaling) -> Flags:
        """Shrinks the deviations that the drift accounts for, and marks where the window is stale."""
        state = _Medians(self.medians.data, self.streaks.data, self.histories.data)
        stale = np.zeros(len(slots), np.bool_)
        _discount(state, scaling, deviations, slots, stale)
        return stale


@kernel(allocates=False)
def _discount(state: _Medians, scaling: Scaling, deviations: Singles, slots: Ints, stale: Flags) -> None:
    for event in range(len(slots)):
        slot, largest = slots[event], 0.0
        medians, streaks, history = state.medians[slot], state.streaks[slot], state.histories[slot]
        allowed = _LOST if history.events < _YOUNG else _NOISE + 1.1 * history.largest_before
        for column in range(deviations.shape[1]):
            centre, scale = scaling.centres[slot, column], scaling.scales[slot, column]
            deviation, drift = deviations[event, column], (medians[column] - centre) / scale
            drift = drift if abs(drift) < _LOST and medians[column] != 0 else 0.0
            side, streak = int(deviation > drift) - int(deviation < drift), streaks[column]
            streak = streak + side if streak * side >= 0 else side
            streaks[column] = min(max(streak, -_LONGEST_STREAK), _LONGEST_STREAK)
            step = side * _STEP if abs(deviation - drift) < _REACH else 0.0
            step = step if abs(streak) <= _LONGEST_STREAK else -drift / 16
            medians[column] = centre + (drift + step) * scale
            if abs(drift) > _NOISE and scaling.roles[column] == NUMBER:
                size = min(abs(drift), allowed)
                rest = deviation - math.copysign(size - _NOISE, drift)
                deviations[event, column] = rest if abs(rest) < abs(deviation) else deviation
                largest = max(largest, size)
        stale[event] = largest > _FAR
        _remember(history, largest)


@kernel(allocates=False)
def _remember(history: Record, drift: float) -> None:
    history.events += 1
    # Neither a cycle that the window covers nor a window that is still filling counts as earlier drift.
    if drift > _BEYOND_WINDOW and history.events > _PERIOD:
        history.largest_now = max(history.largest_now, drift)
    if int(history.events) % _PERIOD == 0:
        history.largest_before = max(history.largest_before * _DECAY, history.largest_now)
        history.largest_now = 0
