"""The order in which the messages of several partitions are merged: by event time, each in its own order.

Kafka's time stamps alone would not do: those of history that was loaded in bulk only tell the order of
loading. A message's merge key never falls within a partition, so sorting by key and partition is the merge.
"""

from itertools import accumulate

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from stream_ad.engine.pipeline import Pipeline
from stream_ad.inputs.events import Events
from stream_ad.inputs.messages import NO_TIME, MessageBatch
from stream_ad.kernels import Ints

MergeKey = tuple[int, int]  # an event time, and the Kafka time stamp that breaks ties

FIRST_KEY: MergeKey = NO_TIME, NO_TIME
LOOKAHEAD = 8  # a message's key depends on so many that follow it


def message_times(pipeline: Pipeline, batch: MessageBatch, events: Events | None = None) -> Ints:
    """The time of each message's first event, or NO_TIME. One after its Kafka stamp is from a bad clock."""
    stamps = np.array(batch.timestamps, np.int64)
    if not (pipeline.settings.time or pipeline.kind.has_own_time):
        return stamps
    events, times = pipeline.read(batch).events if events is None else events, np.full(len(stamps), NO_TIME)
    sources, firsts = np.unique(np.array(events.sources, np.int64), return_index=True)
    times[sources] = events.times[firsts]
    return np.where(stamps == NO_TIME, times, np.minimum(times, stamps))


def merge_keys(times: Ints, stamps: Ints, after: MergeKey) -> list[MergeKey]:
    """For consecutive messages of a partition. The last LOOKAHEAD keys hold only if no message follows.

    One wild time would hold back all that follow it, so none counts for more than the median of the next.
    """
    following = np.sort(sliding_window_view(np.append(times, [NO_TIME] * LOOKAHEAD), LOOKAHEAD)[1:], axis=1)
    timed = (following != NO_TIME).sum(axis=1)
    medians = following[np.arange(len(times)), LOOKAHEAD - 1 - timed // 2]
    capped = np.where(timed > 0, np.minimum(times, medians), times)
    return list(accumulate(zip(capped.tolist(), stamps.tolist(), strict=True), max, initial=after))[1:]
