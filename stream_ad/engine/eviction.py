"""Which keys to forget when there are too many.

The least recently seen go first. But where keys report in turn, that forgets each just before it returns. So
a sample of the forgotten ones is followed. While those return, most of the room stays with the keys that
have it, and only the rest is shared out by recency.
"""

import statistics
from typing import Any

import numpy as np

from stream_ad.engine.clock import USUAL_INTERVAL, Clock
from stream_ad.engine.keys import Keys
from stream_ad.kernels import Ints
from stream_ad.state.stateful import Stateful, stored

_PROTECTED = 0.9  # of the keys that stay
_RETURNS, _RETURNING = 5, 0.25  # so many returns must stand for this share of the sample
_KEPT_FOR = 16  # further samples. Every second one is kept twice as long, and so on


class Eviction(Stateful):
    optional, counted = True, False
    sampled = stored("sampled", 0)
    followed: list[list[Any]] = stored("followed", [])  # the sample's number, its key, and its last event
    returns: list[list[int]] = stored("returns", [])  # `sampled` then, its weight, and the events it was away
    crowded_until = stored("crowded_until", 0)  # an event's number
    protected = stored("protected", 0)  # the slots below it, while it is crowded

    def choose(self, keys: Keys, count: int, clock: Clock) -> Ints:
        """So many slots."""
        events = clock.events
        self._note_returns(keys)
        slots = keys.evictable()
        slots = slots[np.argsort(keys.last_event.data[slots], kind="stable")]
        horizon = self._horizon()
        gone = int((keys.last_event.data[slots] < events - horizon).sum()) if horizon else len(slots)
        if gone < count < len(slots):
            live = slots[gone:]
            self.protected = int(np.sort(live)[int(_PROTECTED * (len(slots) - count))])
            self.crowded_until = events + horizon + 4 * max(clock.interval, USUAL_INTERVAL)
            slots = np.r_[slots[:gone], live[live >= self.protected]]
        if len(chosen := slots[:count]):
            self.sampled += 1
            slot = int(chosen[self.sampled * 7919 % len(chosen)])
            self.followed.append([self.sampled, keys.names.data[slot], int(keys.last_event.data[slot])])
            self.followed = [
                it for it in self.followed if self.sampled - it[0] < _KEPT_FOR * (it[0] & -it[0])
            ]
        return chosen

    def _note_returns(self, keys: Keys) -> None:
        for entry in [it for it in self.followed if it[1] in keys]:
            self.followed.remove(entry)
            number, name, last = entry
            weight = 1 << ((self.sampled - number) // _KEPT_FOR).bit_length()
            away = int(keys.last_event.data[keys.slots_of([name])[0]]) - last
            self.returns = [*self.returns[1 - _RETURNS :], [self.sampled, weight, away]]

    def _horizon(self) -> int:
        """The events after which a key is taken to be gone. Zero unless forgotten keys return."""
        if len(self.returns) < _RETURNS:
            return 0
        (first, *_), weights, absences = zip(*self.returns, strict=True)
        do_return = sum(weights[1:]) >= _RETURNING * (self.sampled - first)
        return 2 * int(statistics.median(absences)) if do_return else 0
