"""`first_seen`: whether a value is new to its key."""

import numpy as np

from stream_ad.features.base import NO_CODE, Feature, KeyedEvents
from stream_ad.kernels import Floats, Ints, kernel
from stream_ad.state.lists import Lists, Nodes, insert_item, read_list, write_list
from stream_ad.state.stateful import stored

MOST_VALUES = 256  # of a key; the least recently seen is forgotten


class FirstSeen(Feature):
    value_type = bool
    seen = stored("seen", Lists(np.int32))  # the latest first

    def update(self, events: KeyedEvents) -> Floats:
        nodes = self.seen.with_room(len(events.slots))
        return _are_new(nodes, events.slots, events.codes(*self.settings.inputs))


@kernel
def _are_new(nodes: Nodes, slots: Ints, codes: Ints) -> Floats:
    are_new, seen = np.full(len(slots), np.nan), np.empty(MOST_VALUES + 1, np.int32)
    for event, slot in enumerate(slots):
        if not slot or codes[event] == NO_CODE:
            continue
        length, at = read_list(nodes, slot, seen), 0
        while at < length and seen[at] != codes[event]:
            at += 1
        if length:
            are_new[event] = at == length
        length = max(length, insert_item(seen, at, 0))
        seen[0] = codes[event]
        write_list(nodes, slot, seen[: min(length, MOST_VALUES)])
    return are_new
