"""`count` and `sum` over a sliding window."""

import math

import numpy as np

from stream_ad.features.base import Feature, KeyedEvents
from stream_ad.inputs.messages import NO_TIME
from stream_ad.kernels import Floats, Ints, Records, kernel, record_dtype
from stream_ad.state.lists import Lists, Nodes, insert_item, read_list, write_list
from stream_ad.state.stateful import stored

MOST_BUCKETS = 128  # of a key. Each holds one time stamp, until there are more
STEPS = 64  # then those in the same such part of the window are merged

_BUCKET = record_dtype(time="i8", total="f8")  # in order of time


class Sum(Feature):
    buckets = stored("buckets", Lists(_BUCKET))

    def update(self, events: KeyedEvents) -> Floats:
        nodes, amounts = self.buckets.with_room(len(events.slots)), self._amounts(events)
        return _sums(nodes, events.slots, events.times, amounts, self.settings.millis, events.watermark)

    def _amounts(self, events: KeyedEvents) -> Floats:
        return events.numbers(*self.settings.inputs)


class Count(Sum):
    value_type = int

    def _amounts(self, events: KeyedEvents) -> Floats:
        return np.ones(len(events.slots))


@kernel
def _sums(nodes: Nodes, slots: Ints, times: Ints, amounts: Floats, over: int, watermark: int) -> Floats:
    sums, buckets = np.full(len(slots), np.nan), np.empty(MOST_BUCKETS + 1, _BUCKET)
    for event, slot in enumerate(slots):
        time = times[event]
        if not slot or time == NO_TIME:
            continue
        first, end = 0, read_list(nodes, slot, buckets)
        if not math.isnan(amounts[event]):
            end = _add(buckets, end, time, amounts[event])
        total = 0.0
        for at in range(end):
            if time - over < buckets[at].time <= time:
                total += buckets[at].total
        sums[event] = total
        # Not by this event's time alone, or one bad clock would empty the window.
        while first < end and buckets[first].time <= min(time, watermark) - over:
            first += 1
        if end - first > MOST_BUCKETS:
            if buckets[0].time <= time - over:
                first = 1
            else:
                end = min(_merge(buckets, max(over // STEPS, 1)), MOST_BUCKETS)
        write_list(nodes, slot, buckets[first:end])
    return sums


@kernel(allocates=False)
def _add(buckets: Records, length: int, time: int, amount: float) -> int:
    at = length
    while at and buckets[at - 1].time > time:
        at -= 1
    if at and buckets[at - 1].time == time:
        buckets[at - 1].total += amount
        return length
    length = insert_item(buckets, length, at)
    buckets[at].time, buckets[at].total = time, amount
    return length


@kernel(allocates=False)
def _merge(buckets: Records, step: int) -> int:
    """A merged bucket leaves the window with its latest event. Returns how many are left."""
    last = 0
    for at in range(1, len(buckets)):
        if buckets[at].time // step == buckets[last].time // step:
            buckets[last].time = buckets[at].time
            buckets[last].total += buckets[at].total
        else:
            last += 1
            buckets[last] = buckets[at]
    return last + 1
