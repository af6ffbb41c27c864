"""A partition's progress in events and in event time."""

from typing import Any

import numpy as np

from stream_ad.inputs.chunks import Chunk
from stream_ad.inputs.events import Events
from stream_ad.inputs.messages import NO_TIME, MessageBatch
from stream_ad.kernels import Ints, Records, kernel
from stream_ad.state.migrations import as_records
from stream_ad.state.stateful import SavedState, Stateful, stored
from stream_ad.stats.calendar import HOUR

USUAL_INTERVAL = 512  # events from one maintenance to the next
_BUSY_INTERVAL, _BUSY_RATE, _BUSY_AGE = 4096, 2000, 32_768  # from so many a second, and so many in all
_RATE_EVENTS, _RATE_TIME = 8192, HOUR / 6  # the rate looks back over at least both


class Clock(Stateful):
    """Maintenance comes at fixed event counts, more often while a model is young.

    The watermark follows the median time of each stretch of events, so a few bad clocks do not move it. A
    jump counts for at most an hour, or four times the step before it, so many do no harm either.
    """

    events = stored("events", 0)
    age = stored("age", 0)  # events since the models last started afresh
    maintained_at = stored("reviewed_at", 0)
    times: Ints = stored("times", np.zeros(0, np.int64))  # since the last maintenance
    watermark: int | None = stored("watermark", None)
    step = stored("step", 0)  # milliseconds
    elapsed = stored("elapsed", 0)
    recent_events = stored("recent_events", 0.0)
    recent_time = stored("recent_time", 0.0)

    def __init__(self, relaxes: bool = False) -> None:
        """With `relaxes`, maintenance is rarer in a busy stream, where it would come many times a second."""
        super().__init__()
        self._relaxes = relaxes

    @property
    def interval(self) -> int:
        if self._relaxes and self.age >= _BUSY_AGE and (self.rate or _BUSY_RATE) >= _BUSY_RATE:
            return _BUSY_INTERVAL
        return 32 if self.age < 512 else 128 if self.age < 4096 else USUAL_INTERVAL

    @property
    def until_maintenance(self) -> int:
        return self.interval - self.age % self.interval

    @property
    def rate(self) -> float | None:
        """Events a second, or None when they have no time."""
        return self.recent_events / max(self.recent_time / 1000, 1.0) if self.recent_events else None

    def advance(self, times: Ints) -> None:
        self.events += len(times)
        self.age += len(times)
        self.times = np.concatenate([self.times, times[times != NO_TIME]])

    def maintain(self) -> None:
        events, self.maintained_at = self.events - self.maintained_at, self.events
        times, self.times = np.sort(self.times), self.times[:0]
        if not len(times):
            return
        median = int(times[len(times) // 2])
        # Sparse events take long steps in good faith, and their own spread shows it.
        within = 2 * int(times[len(times) * 3 // 4] - times[len(times) // 4])
        step = within if self.watermark is None else median - self.watermark
        longest = max(HOUR, 4 * self.step, min(4 * within, 24 * HOUR))
        self.step = min(max(step, 0), longest)
        if self.watermark is None or not -longest <= step <= 0:  # far back: the watermark was wrong
            self.watermark = median
        self.elapsed += self.step
        self.recent_events += events
        self.recent_time += self.step
        if self.recent_events > 2 * _RATE_EVENTS and self.recent_time > 2 * _RATE_TIME:
            self.recent_events /= 2
            self.recent_time /= 2


# A source is idle once the others have been routed for this long without it. A halt of all counts for little.
_IDLE_AFTER, _LONGEST_STEP = 30_000, 3_000

_ROUTING = np.dtype([("last_arrival", "i8"), ("elapsed", "i8")])  # the time spent routing
# The event time that it has reached, `elapsed` at its latest event, and how many in a row were earlier.
_SOURCE = np.dtype([("time", "i8"), ("heard", "i8"), ("earlier", "i8")])
_GOES_BACK_AFTER = 64  # earlier events. Fewer are late ones, or those of a key whose clock is behind


class SourceWatermarks(Stateful):
    """How far event time has come in a routed partition, whose sources catch up at their own pace."""

    version, optional = 2, True
    clock = stored("clock", np.zeros(1, _ROUTING))
    latest = stored("latest", np.zeros(0, _SOURCE))
    resting: list[int] = stored("resting", [])  # the sources that have said so since their last event
    last: list[Any] = stored("last", [])  # of the latest event: partition, offset, index, whether history

    def migrate(self, version: int, saved: SavedState) -> None:
        saved.shared["clock"] = as_records(saved.shared["clock"][None], _ROUTING)
        saved.shared["latest"] = as_records(np.pad(saved.shared["latest"], ((0, 0), (0, 1))), _SOURCE)

    def watermarks(self, batch: MessageBatch, events: Events, partitions: int, past: bool) -> Ints:
        """For each event, the time that every source has reached, unless it is idle."""
        if batch.arrivals is None or not len(events):
            return events.times
        sources, arrivals = (
            np.array(it, np.int64)[events.sources] for it in (batch.partitions, batch.arrivals)
        )
        # Sources beyond the known ones hold nothing up until they are heard.
        for source in range(len(self.latest), max(partitions, int(sources.max()) + 1)):
            since = self.clock["elapsed"][0] if source < partitions else -_IDLE_AFTER
            self.latest = np.append(self.latest, np.array([(NO_TIME, since, 0)], _SOURCE))
        self.resting = np.setdiff1d(self.resting, sources).astype(np.int64).tolist()
        self.last = [int(sources[-1]), batch.offsets[events.sources[-1]], events.indexes[-1], past]
        return _watermarks(self.clock, self.latest, sources, arrivals, events.times)

    def rest(self, source: int, arrival: int, events: int) -> Chunk | None:
        """Once all sources rest, a stand-in for the last of so many events, at the time now reached."""
        self.resting = sorted({*self.resting, source})
        if not self.last or set(range(len(self.latest))) - set(self.resting):
            return None
        (partition, offset, index, past), self.last = self.last, []
        time = min(int(self.latest["time"].max()), arrival)  # a stamp after its arrival is from a bad clock
        if time == NO_TIME:
            return None
        self.latest["time"] = np.maximum(self.latest["time"], time)
        return stand_in(partition, offset, index, time, past, events)


def stand_in(partition: int, offset: int, index: int | None, time: int, past: bool, events: int) -> Chunk:
    """For the last of so many events, at a later time."""
    batch, times = MessageBatch([None], [partition], [offset], [NO_TIME]), np.array([time])
    return Chunk(batch, Events([{}], [None], times, [0], [index]), times, np.array([past]), first=events - 1)


@kernel
def _watermarks(routing: Records, latest: Records, sources: Ints, arrivals: Ints, times: Ints) -> Ints:
    watermarks, clock = times.copy(), routing[0]
    for event in range(len(times)):
        if arrivals[event] > clock.last_arrival:
            clock.elapsed += min(arrivals[event] - clock.last_arrival, _LONGEST_STEP)
            clock.last_arrival = arrivals[event]
        if times[event] != NO_TIME:
            own = latest[sources[event]]
            own.heard, own.earlier = clock.elapsed, own.earlier + 1
            if times[event] >= own.time or own.earlier >= _GOES_BACK_AFTER:
                own.time, own.earlier = times[event], 0
        for source in latest:
            if clock.elapsed - source.heard < _IDLE_AFTER:
                watermarks[event] = min(watermarks[event], source.time)
    return watermarks
