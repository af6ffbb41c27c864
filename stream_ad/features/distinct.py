"""`distinct` over a sliding window: exact for few values, and a k-minimum-values sketch for many.

If n hashes are uniform, the k-th smallest lies at about k/n of their range. So a value can be forgotten once
k values with smaller hashes will outlast it in the window.
"""

import heapq

import numpy as np

from stream_ad.features.base import CODES, NO_CODE, Feature, KeyedEvents
from stream_ad.inputs.messages import NO_TIME
from stream_ad.kernels import Floats, Ints, Records, kernel
from stream_ad.state.lists import Lists, Nodes, insert_item, read_list, write_list
from stream_ad.state.stateful import stored

EXACT_UP_TO = 256
MOST_SPANS = 1024  # of a key
_AFTER_PRUNING = MOST_SPANS * 7 // 8

# The times at which a value is in the window. In order of code.
_SPAN = np.dtype([("since", "i8"), ("until", "i8"), ("code", "i4")])


class Distinct(Feature):
    value_type = int
    spans = stored("spans", Lists(_SPAN))

    def update(self, events: KeyedEvents) -> Floats:
        nodes, codes = self.spans.with_room(len(events.slots)), events.codes(*self.settings.inputs)
        return _counts(nodes, events.slots, events.times, codes, self.settings.millis, events.watermark)


@kernel
def _counts(nodes: Nodes, slots: Ints, times: Ints, codes: Ints, over: int, watermark: int) -> Floats:
    counts, spans = np.full(len(slots), np.nan), np.empty(MOST_SPANS + 1, _SPAN)
    for event, slot in enumerate(slots):
        time = times[event]
        if not slot or time == NO_TIME:
            continue
        length = _drop_ended(spans[: read_list(nodes, slot, spans)], min(time, watermark))
        if codes[event] != NO_CODE:
            length = _add(spans, length, codes[event], time, time + over)
        counts[event] = _count(spans[:length], time)
        if length > MOST_SPANS:
            length = min(_prune(spans[: _drop_ended(spans, time)], time), _AFTER_PRUNING)
        write_list(nodes, slot, spans[:length])
    return counts


@kernel(allocates=False)
def _drop_ended(spans: Records, time: int) -> int:
    kept = 0
    for at in range(len(spans)):
        if spans[at].until > time:
            spans[kept] = spans[at]
            kept += 1
    return kept


@kernel(allocates=False)
def _add(spans: Records, length: int, code: int, since: int, until: int) -> int:
    at = 0
    while at < length and spans[at].code <= code:
        span = spans[at]
        if span.code == code and since <= span.until and span.since <= until:
            span.since, span.until = min(span.since, since), max(span.until, until)
            return length
        at += 1
    length = insert_item(spans, length, at)
    spans[at].since, spans[at].until, spans[at].code = since, until, code
    return length


@kernel(allocates=False)
def _count(spans: Records, time: int) -> float:
    count, last = 0, NO_CODE
    for span in spans:
        if span.since <= time < span.until and span.code != last:
            count, last = count + 1, span.code
            if count > EXACT_UP_TO:
                return float(max(count, round(EXACT_UP_TO * CODES / last)))
    return float(count)


@kernel
def _prune(spans: Records, time: int) -> int:
    kept, latest_ends = 0, [time] * (EXACT_UP_TO + 1)  # a heap
    for at in range(len(spans)):
        if spans[at].until > latest_ends[0]:
            if spans[at].since <= time:
                heapq.heapreplace(latest_ends, spans[at].until)
            spans[kept] = spans[at]
            kept += 1
    return kept
