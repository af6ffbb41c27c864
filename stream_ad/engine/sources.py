"""How far event time has come in a routed partition, whose source partitions catch up at their own pace."""

from typing import Any

import numpy as np

from stream_ad.engine.outputs import Outputs
from stream_ad.engine.run import Run
from stream_ad.inputs.events import Events
from stream_ad.inputs.messages import NO_TIME, MessageBatch
from stream_ad.kernels import Ints, kernel
from stream_ad.state.stateful import Stateful, stored

# A source is idle once the others have been routed for this long without it. A halt of all counts for little.
_IDLE_AFTER, _LONGEST_STEP = 30_000, 3_000


class Sources(Stateful):
    optional = True
    clock: Ints = stored("clock", np.zeros(2, np.int64))  # the last arrival, and the time spent routing
    latest: Ints = stored("latest", np.zeros((0, 2), np.int64))  # for each source: an event time, and when
    resting: list[int] = stored("resting", [])  # the sources that have said so since their last event
    last: list[Any] = stored("last", [])  # of the latest event: partition, offset, index, whether history

    def ceilings(self, batch: MessageBatch, events: Events, partitions: int, past: bool) -> Ints:
        """For each event, the time that every source has reached, unless it is idle."""
        if batch.arrivals is None or not len(events):
            return events.times
        sources, arrivals = (
            np.array(it, np.int64)[events.sources] for it in (batch.partitions, batch.arrivals)
        )
        # Sources beyond the known ones hold nothing up until they are heard.
        for source in range(len(self.latest), max(partitions, int(sources.max()) + 1)):
            since = self.clock[1] if source < partitions else -_IDLE_AFTER
            self.latest = np.vstack([self.latest, [NO_TIME, since]])
        self.resting = np.setdiff1d(self.resting, sources).astype(np.int64).tolist()
        self.last = [int(sources[-1]), batch.offsets[events.sources[-1]], events.indexes[-1], past]
        return _ceilings(self.clock, self.latest, sources, arrivals, events.times)

    def rest(self, source: int, arrival: int, events: int) -> Run | None:
        """Once all sources rest, a stand-in for the last of so many events, at the time now reached."""
        self.resting = sorted({*self.resting, source})
        if not self.last or set(range(len(self.latest))) - set(self.resting):
            return None
        (partition, offset, index, past), self.last = self.last, []
        time = min(int(self.latest[:, 0].max()), arrival)  # a stamp after its arrival is from a bad clock
        if time == NO_TIME:
            return None
        self.latest[:, 0] = np.maximum(self.latest[:, 0], time)
        batch, times = MessageBatch([None], [partition], [offset], [NO_TIME]), np.array([time])
        stand_in = Events([{}], [None], times, [0], [index])
        return Run(batch, stand_in, times, Outputs(), np.array([past]), first=events - 1)


@kernel
def _ceilings(clock: Ints, latest: Ints, sources: Ints, arrivals: Ints, times: Ints) -> Ints:
    ceilings = times.copy()
    for event in range(len(times)):
        if arrivals[event] > clock[0]:
            clock[1] += min(arrivals[event] - clock[0], _LONGEST_STEP)
            clock[0] = arrivals[event]
        if times[event] != NO_TIME:
            latest[sources[event], 0], latest[sources[event], 1] = times[event], clock[1]
        for source in range(len(latest)):
            if clock[1] - latest[source, 1] < _IDLE_AFTER:
                ceilings[event] = min(ceilings[event], latest[source, 0])
    return ceilings
