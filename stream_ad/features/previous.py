"""`since_last` and `speed`, which compare an event with its key's previous one."""

import math

import numpy as np

from stream_ad.features.base import Feature, KeyedEvents
from stream_ad.inputs.messages import NO_TIME
from stream_ad.kernels import Floats, Ints, Record, Records, Singles, kernel
from stream_ad.state.stateful import stored
from stream_ad.state.stores import Rows
from stream_ad.stats.calendar import HOUR

_EARTH_RADIUS_KM = 6371.0
_SHORTEST_TRIP = HOUR // 60  # clocks differ, and a tiny gap would make any distance a vast speed

_PREVIOUS = np.dtype([("time", "i8"), ("known", "?"), ("doubted", "?")])


class SinceLast(Feature):
    previous = stored("previous", Rows(_PREVIOUS))

    def update(self, events: KeyedEvents) -> Floats:
        return _gaps(self.previous.data, events.slots, events.times)


class Speed(Feature):
    previous = stored("previous", Rows(_PREVIOUS))
    places = stored("places", Rows(np.float32, 2))

    def update(self, events: KeyedEvents) -> Floats:
        latitudes, longitudes = map(events.numbers, self.settings.inputs)
        # 0, 0 is in the sea, and is what a failed look-up gives.
        valid = (
            (np.abs(latitudes) <= 90) & (np.abs(longitudes) <= 180) & ((latitudes != 0) | (longitudes != 0))
        )
        slots, tolerance = np.where(valid, events.slots, 0), self.settings.tolerance
        places = np.column_stack([latitudes, longitudes]).clip(-180, 180).astype(np.float32)
        return _speeds(self.previous.data, self.places.data, slots, events.times, places, tolerance)


@kernel(allocates=False)
def _advance(previous: Record, time: int) -> bool:
    """A late event does not become the previous one. A second in a row does: that stamp was too far ahead."""
    previous.doubted = previous.known and time < previous.time and not previous.doubted
    if not previous.doubted:
        previous.time, previous.known = time, True
    return not previous.doubted


@kernel
def _gaps(rows: Records, slots: Ints, times: Ints) -> Floats:
    seconds = np.full(len(slots), np.nan)
    for event, slot in enumerate(slots):
        previous, time = rows[slot], times[event]
        if slot and time != NO_TIME:
            if previous.known and time >= previous.time:
                seconds[event] = (time - previous.time) / 1000
            _advance(previous, time)
    return seconds


@kernel
def _speeds(
    rows: Records, kept: Singles, slots: Ints, times: Ints, places: Singles, tolerance: float
) -> Floats:
    speeds = np.full(len(slots), np.nan)
    for event, slot in enumerate(slots):
        previous, time = rows[slot], times[event]
        if not slot or time == NO_TIME:
            continue
        if previous.known:
            km = _haversine(kept[slot, 0], kept[slot, 1], places[event, 0], places[event, 1])
            hours = max(abs(time - previous.time), _SHORTEST_TRIP) / HOUR
            speeds[event] = np.rint(10 * max(km - tolerance, 0.0) / hours) / 10
        if _advance(previous, time):
            kept[slot, 0], kept[slot, 1] = places[event, 0], places[event, 1]
    return speeds


@kernel(allocates=False)
def _haversine(latitude: float, longitude: float, to_latitude: float, to_longitude: float) -> float:
    radians = math.pi / 180
    north, east = (to_latitude - latitude) * radians, (to_longitude - longitude) * radians
    narrowing = math.cos(latitude * radians) * math.cos(to_latitude * radians)
    half_chord = math.sqrt(math.sin(north / 2) ** 2 + narrowing * math.sin(east / 2) ** 2)
    return 2 * _EARTH_RADIUS_KM * math.asin(min(half_chord, 1.0))
