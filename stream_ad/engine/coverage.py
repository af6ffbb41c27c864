"""Notices that much of what a partition is given goes unwatched."""

from collections.abc import Iterable, Iterator

import numpy as np

from stream_ad import blind_spots
from stream_ad.blind_spots import BlindSpot
from stream_ad.engine.clock import Clock
from stream_ad.engine.keys import Keys
from stream_ad.fields.presence import has_lasted
from stream_ad.inputs.messages import NO_TIME, MessageBatch
from stream_ad.kinds.base import Scorer
from stream_ad.state.stateful import Stateful, stored
from stream_ad.stats.calendar import HOUR

_LOSS = 3  # what a loss adds to the level, which any other item lowers by one: it rises past a quarter lost
_FEWEST = 50  # losses
_RECENT = 1000  # times the level


class Losses(Stateful):
    """A CUSUM of the items that are lost, such as the messages that cannot be read."""

    optional, counted = True, False
    items = stored("items", 0)
    level = stored("level", 0)
    began = stored("began", NO_TIME)
    is_told = stored("is_told", False)
    ceiling = stored("ceiling", 0)  # the level at which it last was
    high_at = stored("high_at", 0)  # the latest item at a high level
    hold = stored("hold", 0)  # items after that, before it may end. Losses that recur have one alert
    since = stored("since", 0)  # losses since it was told

    def observe(
        self,
        rule: str,
        batch: MessageBatch,
        sources: range | list[int],
        lost: Iterable[tuple[int, float, str]],
    ) -> Iterator[BlindSpot]:
        """`sources` has each item's message. Of each loss: its item, how many are tolerated, and its words.

        The spots are placed by message.
        """
        done = 0
        for item, tolerated, summary in (*lost, (len(sources), 0, "")):
            calm_at = max(done + self.level - 1, self.high_at + self.hold - self.items, done)
            if self.is_told and calm_at < item:
                self.is_told = False
                yield BlindSpot(sources[calm_at], rule, None)
            self.level, done = max(self.level - (item - done), 0), item + 1
            if summary and self._lose(batch.timestamps[sources[item]], tolerated, self.items + item):
                yield BlindSpot(sources[item], rule, summary)
        self.items += len(sources)

    def _lose(self, time: int, tolerated: float, items: int) -> bool:
        """Returns whether to tell of it: at first, and now and then in case the alert is held."""
        self.began, self.level = self.began if self.level else time, self.level + _LOSS
        if self.is_told:
            self.level, self.since = min(self.level, self.ceiling), self.since + 1
            self.high_at = items if self.level >= _LOSS * _FEWEST else self.high_at
            return self.since % (8 * _FEWEST) == 0
        losses = self.level / _LOSS
        if losses >= max(_FEWEST, tolerated) and has_lasted(self.began, time, losses, float(items)):
            apart = items - self.high_at
            self.hold = 2 * apart if apart <= _RECENT * self.ceiling else 0
            self.is_told, self.ceiling, self.high_at, self.since = True, self.level, items, 0
        return self.is_told


_FEWEST_EVENTS = 256  # in a period
_ENOUGH_EVENTS = 100_000  # however little time they span
_PERIODS = 3  # in a row. A fleet that arrives at once shows in two at most
_HELD_FOR = 24  # periods, so that what comes each day has one alert


class KeyCoverage(Stateful):
    """Finds keys that are too short-lived or too sparse to be judged, an hour at a time."""

    optional, counted = True, False
    began = stored("began", [0, 0])  # the period: the clock's events and elapsed time
    unjudged = stored("unjudged", 0)
    new_keys = stored("new_keys", 0)
    periods = stored("periods", 0)
    held_for = stored("held_for", 0)
    has_judged = stored("has_judged", False)  # since the last maintenance

    def review(self, clock: Clock, keys: Keys, scorer: Scorer, is_crowded: bool) -> list[BlindSpot]:
        first, since = self.began
        events = clock.events - first
        if events < (_FEWEST_EVENTS if clock.elapsed - since >= HOUR else _ENOUGH_EVENTS):
            return []
        churns = self.unjudged > events / 2 and self.new_keys * scorer.warm_up_events > self.unjudged / 2
        self.periods = self.periods + 1 if churns and not is_crowded else 0
        self.held_for, summary = _HELD_FOR if self.periods >= _PERIODS else max(self.held_for - 1, 0), None
        if self.held_for:
            summary = blind_spots.short_lived_keys(self.unjudged / events, scorer.warm_up_events)
        recent = np.flatnonzero(keys.last_event.data > first)
        for name, sparse in scorer.sparse_series(recent).items():
            if sparse > len(recent) / 2:
                summary = blind_spots.sparse_keys(sparse, len(recent), name)
        self.began, self.unjudged, self.new_keys = [clock.events, clock.elapsed], 0, 0
        return [BlindSpot(0, blind_spots.SPARSE_KEYS, summary)]
