"""The levels that a key returns to at the same time each day, remembered for longer than any window.

Every few events are summed up as a centre and a spread for each field, and merged with the regime that they
resemble. Each regime notes on which of the key's last 15 days it began, and at which hours it was seen. An
event that the window finds odd is measured by a regime instead, if that fits it far better and is usual at
about this hour.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_ad.inputs.messages import NO_TIME
from stream_ad.kernels import Flags, Floats, Ints, Singles, kernel
from stream_ad.state.stateful import Stateful, stored
from stream_ad.state.stores import Blocks, Rows
from stream_ad.stats.drift import misfit
from stream_ad.stats.scaling import NUMBER, Roles, is_missing
from stream_ad.stats.windows import Windows

_REGIMES, _STRETCH = 6, 32
_HOUR, _LONGEST_STRETCH = 3_600_000, 6  # milliseconds; hours
_APART, _WIDER = 1.5, 3.0  # regimes differ by this many spreads, or by this factor in a spread
_FAR = 4.0  # spreads
_EVENTS, _LAST_HOUR, _LAST_REGIME, _DAY, _LASTING = range(5)  # the last counts regimes from 1
_BEGAN, _NOTES = 24, 25  # a regime's days: those on which it was seen at each hour, then those when it began

Days = NDArray[np.int16]  # a bit for each day, the latest lowest


class Recalled(NamedTuple):
    explained: Flags
    levels: Floats  # of explained events only: by column, the centre and spread that measured it, or NaN


class Regimes(Stateful):
    optional = True
    clocks = stored("clocks", Rows(np.int32, 5))
    weights = stored("weights", Rows(np.float32, _REGIMES))
    days = stored("days", Rows(np.int16, _REGIMES * _NOTES))
    # By column, then regime, and unscaled. A spread is NaN where the field was missing.
    centres = stored("centres", Rows(np.float64, 0))
    spreads = stored("spreads", Rows(np.float64, 0))

    def widen(self, columns: int) -> None:
        self.centres.widen(_REGIMES * columns)
        self.spreads.widen(_REGIMES * columns)

    def recall(
        self,
        deviations: Singles,
        queries: tuple[Singles, Ints, Ints, Blocks],
        times: Ints,
        windows: Windows,
        learning: bool,
    ) -> Recalled:
        """Marks the events that a regime explains, and changes their deviations to those from it."""
        scaling = windows.roles, windows.centres.data, windows.scales.data
        stores = self.clocks.data, self.weights.data, self.days.data, self.centres.data, self.spreads.data
        return Recalled(*_recall(deviations, *queries, times, *scaling, *stores, learning))


@kernel
def _recall(
    deviations: Singles,
    rows: Singles,
    slots: Ints,
    ends: Ints,
    blocks: Blocks,
    times: Ints,
    roles: Roles,
    window_centres: Floats,
    window_scales: Floats,
    clocks: NDArray[np.int32],
    weights: Singles,
    days: Days,
    centres: Floats,
    spreads: Floats,
    learning: bool,
) -> tuple[Flags, Floats]:
    columns = deviations.shape[1]
    explained, trial = np.zeros(len(rows), np.bool_), np.empty(columns, np.float32)
    latest, levels = np.empty((2, columns)), np.empty((len(rows), columns, 2))
    for event in range(len(rows)):
        if times[event] == NO_TIME:
            continue
        slot, hour = slots[event], times[event] // _HOUR
        centre, scale = window_centres[slot, :columns], window_scales[slot, :columns]
        today = int(hour // 24 == clocks[slot, _DAY])
        for regime in range(_REGIMES):
            if weights[slot, regime] == 0 or not _is_usual(days[slot], regime, hour, today):
                continue
            before = misfit(deviations[event])
            if before == 0 or _gap(centres[slot], spreads[slot], regime, centre, scale, scale, roles) < 1:
                continue
            for column in range(columns):
                at, trial[column] = column * _REGIMES + regime, deviations[event, column]
                if roles[column] == NUMBER and not math.isnan(trial[column]):
                    away = centre[column] - centres[slot, at] + rows[event, column] * scale[column]
                    if spreads[slot, at] > 0:
                        trial[column] = min(max(away / spreads[slot, at], -1e12), 1e12)
                    elif abs(away) < 1e-4 * scale[column] * (1 + abs(rows[event, column])):
                        trial[column] = 0
            # A gross fault in one field must not put the blame on all those that are at the regime's level.
            if misfit(trial) < before / 2 or _far_fields(deviations[event]) > 2 * max(_far_fields(trial), 1):
                explained[event] = True
                for column in range(columns):
                    at, deviations[event, column] = column * _REGIMES + regime, trial[column]
                    levels[event, column, 0] = centres[slot, at]
                    levels[event, column, 1] = spreads[slot, at] if spreads[slot, at] > 0 else np.nan
        if learning:
            clocks[slot, _EVENTS] = (clocks[slot, _EVENTS] + 1) % _STRETCH
            if clocks[slot, _EVENTS] == 0:
                _summarise(blocks[slot], ends[event] + 1, centre, scale, latest)
                regime = _merge(weights[slot], days[slot], centres[slot], spreads[slot], latest, scale, roles)
                _mark(clocks[slot], weights[slot], days[slot], regime, hour)
    return explained, levels


@kernel(allocates=False)
def _far_fields(deviations: Singles) -> int:
    count = 0
    for deviation in deviations:
        count += abs(deviation) > _FAR
    return count


@kernel(allocates=False)
def _is_usual(days: Days, regime: int, hour: int, today: int) -> bool:
    """Whether it began on two earlier days, which one long outage does not, and was seen on two at this hour.

    An hour either way allows for a change of the clocks.
    """
    seen = False
    for near in range(hour - 1, hour + 2):
        seen |= _several(days[regime * _NOTES + near % 24] >> today)
    return seen and _several(days[regime * _NOTES + _BEGAN] >> today)


@kernel(allocates=False)
def _several(bits: int) -> bool:
    return bits & (bits - 1) != 0


@kernel(allocates=False)
def _gap(
    centres: Floats, spreads: Floats, regime: int, centre: Floats, spread: Floats, scale: Floats, roles: Roles
) -> float:
    """Above 1 when the regime differs in some field from this centre and spread."""
    gap = 0.0
    for column in range(len(centre)):
        at = column * _REGIMES + regime
        if roles[column] == NUMBER and spreads[at] >= 0 and spread[column] >= 0 and scale[column] > 0:
            narrow, wide = min(spreads[at], spread[column]), max(spreads[at], spread[column])
            if narrow > 0:
                gap = max(gap, wide / narrow / _WIDER)
            unit = (narrow + wide) / 2 if narrow > 0 else wide if wide > 0 else scale[column]
            gap = max(gap, abs(centres[at] - centre[column]) / unit / _APART)
    return gap


@kernel(allocates=False)
def _summarise(block: Singles, end: int, centre: Floats, scale: Floats, summary: Floats) -> None:
    """The middle and the spread of the stretch before `end`, by its fourth lowest and highest values."""
    for column in range(len(centre)):
        a = b = c = d = np.float32(np.inf)
        w = x = y = z = np.float32(-np.inf)
        count = 0
        for value in block[column, max(0, end - _STRETCH) : end]:
            if not is_missing(value):
                a, b, c, d = (
                    min(a, value),
                    min(b, max(a, value)),
                    min(c, max(b, value)),
                    min(d, max(c, value)),
                )
                w, x, y, z = (
                    max(w, value),
                    max(x, min(w, value)),
                    max(y, min(x, value)),
                    max(z, min(y, value)),
                )
                count += 1
        width = float(z - d) if z - d > 1e-4 * abs(z) else 0.0
        summary[0, column] = centre[column] + (float(d) + float(z)) / 2 * scale[column]
        summary[1, column] = width / 2.4 * scale[column] if 2 * count > _STRETCH else np.nan


@kernel(allocates=False)
def _merge(
    weights: Singles,
    days: Days,
    centres: Floats,
    spreads: Floats,
    latest: Floats,
    scale: Floats,
    roles: Roles,
) -> int:
    """With the most similar regime, or in place of the least seen. Returns which."""
    chosen, least_gap, least_seen = -1, 1.0, 0
    for regime in range(_REGIMES):
        if weights[regime] < weights[least_seen]:
            least_seen = regime
        if weights[regime] > 0:
            gap = _gap(centres, spreads, regime, latest[0], latest[1], scale, roles)
            if gap < least_gap:
                chosen, least_gap = regime, gap
    if chosen < 0:
        chosen, weights[least_seen] = least_seen, 0
        for note in range(_NOTES):
            days[chosen * _NOTES + note] = 0
    weights[chosen] += 1
    for column in range(latest.shape[1]):
        at = column * _REGIMES + chosen
        if weights[chosen] == 1 or math.isnan(spreads[at]):
            centres[at], spreads[at] = latest[0, column], latest[1, column]
        elif not math.isnan(latest[1, column]):
            centres[at] += (latest[0, column] - centres[at]) / weights[chosen]
            spreads[at] += (latest[1, column] - spreads[at]) / weights[chosen]
    return chosen


@kernel(allocates=False)
def _mark(clock: NDArray[np.int32], weights: Singles, days: Days, regime: int, hour: int) -> None:
    """Notes the regime at the hours since the last stretch. A leap, as of a bad clock, counts as a day."""
    day = hour // 24
    if day > clock[_DAY]:
        for at in range(len(days)):
            days[at] = days[at] << 1 & 0x7FFF
        for other in range(_REGIMES):
            weights[other] *= 0.75
    if day != clock[_DAY] - 1:  # or else a late event, from before midnight
        clock[_DAY] = day
    first = clock[_LAST_HOUR] if 0 <= hour - clock[_LAST_HOUR] <= _LONGEST_STRETCH else hour
    if regime == clock[_LAST_REGIME]:  # a lone stretch may straddle a jump, and so span both levels
        for passed in range(first, hour + 1):
            days[regime * _NOTES + passed % 24] |= 1 << (clock[_DAY] - passed // 24)
        if regime + 1 != clock[_LASTING]:
            days[regime * _NOTES + _BEGAN] |= 1
            clock[_LASTING] = regime + 1
    clock[_LAST_HOUR], clock[_LAST_REGIME] = hour, regime
