"""Follows each field's median between refits, so that a gradual change is not taken for a run of faults."""

import math

import numpy as np
from numpy.typing import NDArray

from stream_ad.kernels import Flags, Floats, Ints, Singles, kernel
from stream_ad.state.stateful import Stateful, stored
from stream_ad.state.stores import Rows
from stream_ad.stats.scaling import NUMBER, Roles
from stream_ad.stats.windows import Windows

# All in spreads. Only values within reach pull the median along, so it never follows a jump.
_STEP, _REACH, _NOISE, _FAR, _LOST = 1 / 32, 2.0, 0.5, 1.0, 64.0
_LONGEST_STREAK = 32  # a median that has not caught up by then was chasing a jump after all

# Once a key has a history, only a little more drift is excused than it showed in earlier spells of events.
_SPELL, _YOUNG, _FADING, _BEYOND_WINDOW = 2048, 4096, 0.998, 1.75
_EVENTS, _FURTHEST_NOW, _FURTHEST_BEFORE = range(3)


class Drift(Stateful):
    optional = True
    medians = stored("medians", Rows(np.float64, 0))  # unscaled, and zero until first followed
    streaks = stored("streaks", Rows(np.int8, 0))  # values in a row above the median, or if negative below it
    habits = stored("habits", Rows(np.float64, 3))

    def widen(self, columns: int) -> None:
        self.medians.widen(columns)
        self.streaks.widen(columns)

    def discount(self, deviations: Singles, slots: Ints, windows: Windows) -> Flags:
        """Shrinks the deviations that the drift accounts for, and marks the events that it explains."""
        scaling = windows.roles, windows.centres.data, windows.scales.data
        return _discount(deviations, slots, *scaling, self.medians.data, self.streaks.data, self.habits.data)


@kernel
def misfit(deviations: Singles) -> float:
    """How badly a centre and spread suit an event. Ordinary deviations do not count."""
    total = 0.0
    for deviation in deviations:
        total += float(deviation) ** 2 if abs(deviation) > _REACH else 0.0
    return total


@kernel
def _discount(
    deviations: Singles,
    slots: Ints,
    roles: Roles,
    centres: Floats,
    scales: Floats,
    medians: Floats,
    streaks: NDArray[np.int8],
    habits: Floats,
) -> Flags:
    explained = np.zeros(len(slots), np.bool_)
    for event in range(len(slots)):
        slot, before, furthest = slots[event], misfit(deviations[event]), 0.0
        excused = _LOST if habits[slot, _EVENTS] < _YOUNG else _NOISE + 1.1 * habits[slot, _FURTHEST_BEFORE]
        for column in range(deviations.shape[1]):
            deviation, centre, scale = deviations[event, column], centres[slot, column], scales[slot, column]
            drift = (medians[slot, column] - centre) / scale
            drift = drift if abs(drift) < _LOST and medians[slot, column] != 0 else 0.0
            side, streak = int(deviation > drift) - int(deviation < drift), streaks[slot, column]
            streak = streak + side if streak * side >= 0 else side
            streaks[slot, column] = min(max(streak, -_LONGEST_STREAK), _LONGEST_STREAK)
            step = side * _STEP if abs(deviation - drift) < _REACH else 0.0
            step = step if abs(streak) <= _LONGEST_STREAK else -drift / 16
            medians[slot, column] = centre + (drift + step) * scale
            if abs(drift) > _NOISE and roles[column] == NUMBER:
                size = min(abs(drift), excused)
                rest = deviation - math.copysign(size - _NOISE, drift)
                deviations[event, column] = rest if abs(rest) < abs(deviation) else deviation
                furthest = max(furthest, size)
        explained[event] = furthest > _FAR and misfit(deviations[event]) < before / 2
        habits[slot, _EVENTS] += 1
        # Neither a cycle that the window covers nor a window that is still filling makes a habit.
        if furthest > _BEYOND_WINDOW and habits[slot, _EVENTS] > _SPELL:
            habits[slot, _FURTHEST_NOW] = max(habits[slot, _FURTHEST_NOW], furthest)
        if int(habits[slot, _EVENTS]) % _SPELL == 0:
            remembered = max(habits[slot, _FURTHEST_BEFORE] * _FADING, habits[slot, _FURTHEST_NOW])
            habits[slot, _FURTHEST_NOW], habits[slot, _FURTHEST_BEFORE] = 0, remembered
    return explained
