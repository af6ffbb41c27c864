"""The levels that a key returns to at the same time each day, remembered for longer than any window.

Each segment of a few events is summed up as a centre and a spread for each field, and merged with the regime
that it resembles. Each regime records on which of the key's last 15 days it began, and at which hours it was
seen. An event that the window finds odd is measured by a regime instead, if that fits it far better and is
usual at about this hour.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_ad.inputs.messages import NO_TIME
from stream_ad.kernels import Flags, Ints, Record, Records, Singles, kernel
from stream_ad.state.migrations import as_records
from stream_ad.state.stateful import SavedState, Stateful, stored
from stream_ad.state.stores import Blocks, Rows
from stream_ad.stats.calendar import DAY, HOUR
from stream_ad.stats.drift import lack_of_fit
from stream_ad.stats.scaling import NUMBER, Scaling, is_missing
from stream_ad.stats.windows import Windows

_HOURS = DAY // HOUR
_REGIMES, _SEGMENT = 6, 32
_LONGEST_SEGMENT = 6  # hours
_APART, _WIDER = 1.5, 3.0  # regimes differ by this many spreads, or by this factor in a spread
_FAR = 4.0  # spreads

_CLOCK = np.dtype(
    [
        ("events", np.int32),  # of the present segment
        ("last_hour", np.int32),
        ("last_regime", np.int32),
        ("day", np.int32),
        ("lasting_regime", np.int32),  # the latest to last two segments, counted from 1
    ]
)
# `seen` and `began` have a bit for each day, the latest lowest. An unused regime has no weight.
_REGIME = np.dtype([("weight", np.float32), ("seen", np.int16, _HOURS), ("began", np.int16)])
# Of one field, unscaled. The spread is NaN where the field was missing.
_LEVEL = np.dtype([("centre", np.float64), ("spread", np.float64)])


class TimedEvents(NamedTuple):
    rows: Singles
    deviations: Singles
    slots: Ints
    positions: Ints  # in their windows
    times: Ints


class RegimeFit(NamedTuple):
    explained: Flags
    levels: Records  # of explained events only: by column, the centre and spread that measured it, or NaN


class _Tables(NamedTuple):
    clocks: Records
    regimes: Records  # by slot and regime
    levels: Records  # by slot, column and regime


class Regimes(Stateful):
    version, optional = 2, True
    clocks = stored("clocks", Rows(_CLOCK))
    regimes = stored("regimes", Rows(_REGIME, _REGIMES))
    levels = stored("levels", Rows(_LEVEL, 0))

    def migrate(self, version: int, saved: SavedState) -> None:
        old = saved.per_key
        regimes, days = np.zeros(old["weights"].shape, _REGIME), old["days"].reshape(-1, _REGIMES, _HOURS + 1)
        regimes["weight"], regimes["seen"], regimes["began"] = old["weights"], days[..., :-1], days[..., -1]
        levels = as_records(np.stack([old["centres"], old["spreads"]], axis=-1), _LEVEL)
        saved.per_key = {"clocks": as_records(old["clocks"], _CLOCK), "regimes": regimes, "levels": levels}

    def widen(self, columns: int) -> None:
        self.levels.widen(_REGIMES * columns)

    def match(self, events: TimedEvents, windows: Windows, learning: bool) -> RegimeFit:
        """Marks the events that a regime explains, and changes their deviations to those from it."""
        levels = self.levels.data.reshape(len(self.levels.data), -1, _REGIMES)
        fit = RegimeFit(np.zeros(len(events.slots), np.bool_), np.empty(events.deviations.shape, _LEVEL))
        tables = _Tables(self.clocks.data, self.regimes.data, levels)
        _match(tables, windows.scaling, windows.blocks, events, learning, fit)
        return fit


@kernel
def _match(
    tables: _Tables, scaling: Scaling, windows: Blocks, events: TimedEvents, learning: bool, fit: RegimeFit
) -> None:
    columns = events.deviations.shape[1]
    trial, segment = np.empty(columns, np.float32), np.empty(columns, _LEVEL)
    for event in range(len(events.slots)):
        if events.times[event] == NO_TIME:
            continue
        slot, hour = events.slots[event], events.times[event] // HOUR
        clock = tables.clocks[slot]
        today = int(hour // _HOURS == clock.day)
        for regime in range(_REGIMES):
            if _is_usual(tables.regimes[slot, regime], hour, today):
                _try_regime(tables.levels[slot, :, regime], scaling, events, event, trial, fit)
        if learning:
            clock.events = (clock.events + 1) % _SEGMENT
            if clock.events == 0:
                _summarise(windows[slot], events.positions[event] + 1, scaling, slot, segment)
                regime = _merge(tables, scaling, slot, segment)
                _record_hours(clock, tables.regimes[slot], regime, hour)


@kernel(allocates=False)
def _is_usual(regime: Record, hour: int, today: int) -> bool:
    """Whether it began on two earlier days, which one long outage does not, and was seen on two at this hour.

    An hour either way allows for a change of the clocks.
    """
    if regime.weight == 0 or not _several(regime.began >> today):
        return False
    seen = False
    for near in range(hour - 1, hour + 2):
        seen |= _several(regime.seen[near % _HOURS] >> today)
    return seen


@kernel(allocates=False)
def _several(bits: int) -> bool:
    return bits & (bits - 1) != 0


@kernel(allocates=False)
def _try_regime(
    levels: Records, scaling: Scaling, events: TimedEvents, event: int, trial: Singles, fit: RegimeFit
) -> None:
    """Measures the event by these levels, if they fit it far better. `trial` is working memory."""
    slot, row, deviations = events.slots[event], events.rows[event], events.deviations[event]
    centres, scales = scaling.centres[slot], scaling.scales[slot]
    before, gap = lack_of_fit(deviations), 0.0
    for column in range(len(levels) if before else 0):
        if scaling.roles[column] == NUMBER:
            gap = max(gap, _gap(levels[column], centres[column], scales[column], scales[column]))
    if gap < 1:
        return
    for column in range(len(levels)):
        level, trial[column] = levels[column], deviations[column]
        if scaling.roles[column] == NUMBER and not math.isnan(trial[column]):
            away = centres[column] - level.centre + row[column] * scales[column]
            if level.spread > 0:
                trial[column] = min(max(away / level.spread, -1e12), 1e12)
            elif abs(away) < 1e-4 * scales[column] * (1 + abs(row[column])):
                trial[column] = 0
    # A gross fault in one field must not put the blame on all those that are at the regime's level.
    if lack_of_fit(trial) < before / 2 or _far_fields(deviations) > 2 * max(_far_fields(trial), 1):
        fit.explained[event] = True
        for column in range(len(levels)):
            level, used, deviations[column] = levels[column], fit.levels[event, column], trial[column]
            used.centre, used.spread = level.centre, level.spread if level.spread > 0 else np.nan


@kernel(allocates=False)
def _far_fields(deviations: Singles) -> int:
    count = 0
    for deviation in deviations:
        count += abs(deviation) > _FAR
    return count


@kernel(allocates=False)
def _gap(level: Record, centre: float, spread: float, scale: float) -> float:
    """Above 1 when the level differs from this centre and spread."""
    if not (level.spread >= 0 and spread >= 0 and scale > 0):
        return 0.0
    narrow, wide = min(level.spread, spread), max(level.spread, spread)
    unit = (narrow + wide) / 2 if narrow > 0 else wide if wide > 0 else scale
    return float(
        max(wide / narrow / _WIDER if narrow > 0 else 0.0, abs(level.centre - centre) / unit / _APART)
    )


@kernel(allocates=False)
def _summarise(window: Singles, end: int, scaling: Scaling, slot: int, segment: Records) -> None:
    """The middle and the spread of the segment before `end`, by its fourth lowest and highest values."""
    for column in range(len(segment)):
        a = b = c = d = np.float32(np.inf)
        w = x = y = z = np.float32(-np.inf)
        count = 0
        for value in window[column, max(0, end - _SEGMENT) : end]:
            if not is_missing(value):
                d, z = min(d, max(c, value)), max(z, min(y, value))
                c, y = min(c, max(b, value)), max(y, min(x, value))
                b, x = min(b, max(a, value)), max(x, min(w, value))
                a, w = min(a, value), max(w, value)
                count += 1
        width, scale = float(z - d) if z - d > 1e-4 * abs(z) else 0.0, scaling.scales[slot, column]
        segment[column].centre = scaling.centres[slot, column] + (float(d) + float(z)) / 2 * scale
        segment[column].spread = width / 2.4 * scale if 2 * count > _SEGMENT else np.nan


@kernel(allocates=False)
def _merge(tables: _Tables, scaling: Scaling, slot: int, segment: Records) -> int:
    """With the most similar regime, or in place of the least seen. Returns which."""
    regimes, levels, scales = tables.regimes[slot], tables.levels[slot], scaling.scales[slot]
    chosen, least_gap, least_seen = -1, 1.0, 0
    for regime in range(_REGIMES):
        if regimes[regime].weight < regimes[least_seen].weight:
            least_seen = regime
        if regimes[regime].weight > 0:
            gap = 0.0
            for column, new in enumerate(segment):
                if scaling.roles[column] == NUMBER:
                    gap = max(gap, _gap(levels[column, regime], new.centre, new.spread, scales[column]))
            if gap < least_gap:
                chosen, least_gap = regime, gap
    if chosen < 0:
        chosen = least_seen
        regimes[chosen].weight = regimes[chosen].began = 0
        for hour in range(_HOURS):
            regimes[chosen].seen[hour] = 0
    regimes[chosen].weight += 1
    weight = regimes[chosen].weight
    for column, new in enumerate(segment):
        level = levels[column, chosen]
        if weight == 1 or math.isnan(level.spread):
            level.centre, level.spread = new.centre, new.spread
        elif not math.isnan(new.spread):
            level.centre += (new.centre - level.centre) / weight
            level.spread += (new.spread - level.spread) / weight
    return chosen


@kernel(allocates=False)
def _record_hours(clock: Record, regimes: Records, present: int, hour: int) -> None:
    """Marks a regime as seen since the last segment. A leap, as of a bad clock, counts as a day."""
    day = hour // _HOURS
    if day > clock.day:
        for regime in regimes:
            regime.weight *= 0.75
            regime.began = regime.began << 1 & 0x7FFF
            for at in range(_HOURS):
                regime.seen[at] = regime.seen[at] << 1 & 0x7FFF
    if day != clock.day - 1:  # or else a late event, from before midnight
        clock.day = day
    first = clock.last_hour if 0 <= hour - clock.last_hour <= _LONGEST_SEGMENT else hour
    if present == clock.last_regime:  # a lone segment may straddle a jump, and so span both levels
        for passed in range(first, hour + 1):
            regimes[present].seen[passed % _HOURS] |= 1 << (clock.day - passed // _HOURS)
        if present + 1 != clock.lasting_regime:
            regimes[present].began |= 1
            clock.lasting_regime = present + 1
    clock.last_hour, clock.last_regime = hour, present
