"""P-values for named statistics of a stream of events, of which most are zero in most events.

A size, such as a CUSUM's, is judged by `exceedances.py`. A rank only puts the ordinary events in order, and
gets the share of events that reached it. News, such as a message never seen, has no size to fit. It is a
fault, unless the stream keeps bringing its like: then its p-value is their rate.
"""

import math
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from stream_ad.inputs.messages import NO_TIME
from stream_ad.kernels import Flags, Floats, Ints, Record, Records, kernel, record_dtype
from stream_ad.state.stateful import Fingerprint, SavedState, Stateful, stored
from stream_ad.stats import calibrator, exceedances
from stream_ad.stats.calendar import DAY, HOUR
from stream_ad.stats.calibrator import PEERS
from stream_ad.stats.exceedances import BLOCK_CLOCK, EXCEEDANCES
from stream_ad.stats.recurrence import FAULT_SIZE, push

RANKS, RANKS_PER_UNIT = 256, 32  # the bins of a rank
GROUPS = 6

_FEWEST_KNOWN, _RANK_MEMORY = 128, 2**20  # events
# A size is in nats, so its tail is known to be about exponential before any has been seen.
_SCALE, _TAIL_INDEX, _ASSUMED = 1.5, 0.15, 32

_SHORTEST_BLOCK = 8  # events

_YOUNG, _GROWN = 500, 1750  # events, between which it comes to mean something never to have seen a thing
_TOGETHER = 256  # events within which news counts as one
_GRAVE_WITHIN = 3 * DAY
NEWS = record_dtype(events=("f8", 4), times=("f8", 4))  # of the latest, the newest first


class Sort(IntEnum):
    RANK = 0
    SIZE = 1
    RUN = 2  # a size that stays high over many events
    NEWS = 3  # how many events show it. The more do, the more often it must come to be noise


class SignalChunk(NamedTuple):
    sizes: Floats  # a row for each event, and a column for each signal. A rank comes first
    peaks: Floats  # of a run that ends at the event
    times: Ints
    groups: Ints  # news is judged by that of its group
    lowest_groups: Ints  # and counts in all from this one up to its own
    grave: Flags  # by signal too: news that is a fault up to about once a day. Other news spends the budget


class _History(NamedTuple):
    sorts: Ints
    statistics: Records
    news: Records
    ranks: Floats
    rank_surprises: Floats
    clock: Records
    learned: Floats
    no_peers: Records


class SignalCalibrator(Stateful):
    version = 2
    statistics = stored("statistics", np.zeros(0, EXCEEDANCES))
    news = stored("news", np.zeros((0, GROUPS), NEWS))
    ranks = stored("ranks", np.zeros(RANKS))
    rank_surprises = stored("rank_surprises", np.zeros(RANKS))  # as of the last refresh
    ready = stored("ready", False)
    clock = stored("clock", np.zeros(1, BLOCK_CLOCK))
    learned = stored("learned", np.zeros(2))  # how many events, and the time of the last

    def __init__(
        self,
        sorts: Sequence[Sort],
        fingerprint: Fingerprint,
        convert: Callable[[SavedState, "SignalCalibrator"], None],
    ) -> None:
        """`convert` fills a fresh one from the state of format 1."""
        super().__init__(fingerprint)
        self._sorts, self._convert, self._no_peers = np.array(sorts, np.int64), convert, np.zeros(1, PEERS)
        self.statistics = exceedances.fresh(len(sorts), _SCALE, heaviest=0.6)
        assumed = (np.full(len(sorts), it) for it in (_SCALE, _TAIL_INDEX, _ASSUMED))
        calibrator.assume(self.statistics["noise"], *assumed)
        self.news = np.zeros((len(sorts), GROUPS), NEWS)

    def migrate(self, version: int, saved: SavedState) -> None:
        converted = SignalCalibrator(list(map(Sort, self._sorts)), {}, self._convert)
        self._convert(saved, converted)
        converted.refresh()
        saved.shared = converted.dump_shared()

    def surprises(self, chunk: SignalChunk, learning: bool, is_clean: bool) -> Floats:
        """-ln p of each size."""
        tables = self.statistics, self.news, self.ranks, self.rank_surprises, self.clock, self.learned
        history, found, done = _History(self._sorts, *tables, self._no_peers), np.zeros_like(chunk.sizes), 0
        while (done := _calibrate(history, chunk, done, learning, is_clean, found)) > 0:
            exceedances.end_block(self.clock[0], int(chunk.times[done - 1]), [self.statistics])
        return found

    def refresh(self) -> None:
        exceedances.refresh(self.statistics, False)
        if self.ranks.sum() > _RANK_MEMORY:
            self.ranks /= 2
        at_least = np.cumsum(self.ranks[::-1])[::-1] + 1
        self.rank_surprises = np.array([math.log(at_least[0] / it) for it in at_least.tolist()])
        self.ready = bool(at_least[0] > _FEWEST_KNOWN)


@kernel(allocates=False)
def maturity(events: float) -> float:
    """From 0 to 1: how much it means that a history of so many events has never had something."""
    return min(max((events - _YOUNG) / (_GROWN - _YOUNG), 0.0), 1.0)


@kernel(allocates=False)
def _calibrate(
    history: _History, chunk: SignalChunk, start: int, learning: bool, is_clean: bool, found: Floats
) -> int:
    """Goes on until a block ends, and returns where. Returns zero when all is done."""
    for event in range(start, len(found)):
        if learning:
            history.learned[0] += 1
            history.learned[1] = chunk.times[event] if chunk.times[event] != NO_TIME else 0
        for signal, sort in enumerate(history.sorts):
            size, statistic = chunk.sizes[event, signal], history.statistics[signal]
            if sort == Sort.RANK:
                found[event, signal] = _rank_surprise(history, size, learning)
            elif sort == Sort.NEWS:
                if size > 0:
                    news, group, is_grave = (
                        history.news[signal],
                        chunk.groups[event],
                        chunk.grave[event, signal],
                    )
                    found[event, signal] = _news_surprise(
                        news[group], history.learned, size, is_grave, learning
                    )
                    for lower in range(chunk.lowest_groups[event], (group + 1) * learning):
                        _note_news(news[lower], history.learned)
            else:
                found[event, signal] = exceedances.surprise_of(statistic, size)
                if learning:
                    # A run counts once, or a long one would be taken for the noise.
                    peak = chunk.peaks[event, signal] if sort == Sort.RUN else size
                    # The rest are faults, also where there is no noise to compare them with.
                    is_noise = is_clean or peak <= FAULT_SIZE
                    exceedances.learn(statistic, peak * is_noise, False, history.no_peers[0])
                    statistic.largest = max(statistic.largest, peak)
        if learning and exceedances.is_block_over(history.clock[0], chunk.times[event], _SHORTEST_BLOCK):
            return event + 1
    return 0


@kernel(allocates=False)
def _rank_surprise(history: _History, rank: float, learning: bool) -> float:
    place = min(rank * RANKS_PER_UNIT, RANKS - 0.001)
    at = int(place)
    history.ranks[at] += learning
    # From the bin below to this one, so that ties are never undercounted.
    below, here = history.rank_surprises[max(at - 1, 0)], history.rank_surprises[at]
    return float(below + (here - below) * (place - at))


@kernel(allocates=False)
def _news_surprise(news: Record, learned: Floats, size: float, is_grave: bool, learning: bool) -> float:
    events, time = learned[0], learned[1]
    # Or a busy last day of training would blind a frozen model for good.
    is_seldom = is_grave and (not learning or abs(time - news.times[-1]) > _GRAVE_WITHIN / size)
    if 2 * news.events[-1] > events and not is_seldom:
        return math.log(events - news.events[-1] + 1)
    return math.log(events + 1) * (1 + 2 * maturity(events if is_grave else events / 2))


@kernel(allocates=False)
def _note_news(news: Record, learned: Floats) -> None:
    events, time = learned[0], learned[1]
    if events - news.events[0] > min(_TOGETHER, events / 32) or abs(time - news.times[0]) > HOUR:
        push(news.events, events)
        push(news.times, time)
