"""When a template's lines come: in a burst, or no longer.

A key has two clocks, its count of lines and its event time, and a change must show on both. So a rise in all
traffic is no burst, a pause in all traffic is no silence, and a wrong time stamp does no harm.
"""

import math

from stream_ad.inputs.messages import NO_TIME
from stream_ad.kernels import Floats, kernel

# A key's row. A name that stands for both clocks is followed by a second cell, for the time.
NOW, LEARNED, _NEWEST_TEMPLATE, _LATEST_STAMP, _STAMPED, KEY_WIDTH = 0, 2, 4, 6, 7, 8
# A template's row.
_LAST, _LONGEST, _SPAN, _RATE_FROM, _RUN_FROM = range(0, 10, 2)
_GAPS, _RATE_COUNT, _RUN_COUNT, _RUN, _PEAK, _HABIT, _WATCHED, _SILENCE, WIDTH = range(10, 19)
_LINES, _TIME = range(2)

_HOUR = 3600.0
_FACTOR = 8.0  # the rise in a template's rate that is looked for
_NOISE = 6.0  # the evidence for it that chance often gives
_ACCEPTED_AFTER = (1024, _HOUR)  # a burst of so many lines, and so long, is the new rate

_FEWEST_GAPS = 24
_SHORTEST_SPAN = (1000.0, _HOUR / 4)  # of a regular template's history
_MOST_UNEVEN = 12.0  # its longest gap over its mean one
_SHORTEST_GAP = (4.0, 20.0)
_GAP_MEMORY = 128.0  # a long gap is forgotten after this many times its length
_OVERDUE, _GONE = 2.0, 24.0  # longest gaps
_ROLLOUT = (1000.0, _HOUR / 2)  # how long old and new messages may overlap in a deploy


@kernel
def tick(key: Floats, stamp: int, learning: bool) -> None:
    step = 0.0
    if stamp != NO_TIME:
        seconds = stamp / 1000
        if key[_STAMPED]:
            step = min(max(seconds - key[_LATEST_STAMP], 0.0), 24 * _HOUR)
        if not key[_STAMPED] or not 0 <= key[_LATEST_STAMP] - seconds <= _HOUR:  # far back: it was wrong
            key[_LATEST_STAMP], key[_STAMPED] = seconds, 1
    for clock in range(NOW, LEARNED + 2 * learning, 2):
        key[clock + _LINES] += 1
        key[clock + _TIME] += step


@kernel
def _clocks(key: Floats) -> int:
    return 2 if key[NOW + _TIME] > 0 else 1


@kernel
def begin(row: Floats, key: Floats, severe: bool) -> None:
    """A harmless template's rate is counted from its birth, so a deploy's new messages are no burst."""
    for clock in range(2):
        row[_LAST + clock] = key[NOW + clock] if not severe else 0
        if not severe:
            row[_RATE_FROM + clock], key[_NEWEST_TEMPLATE + clock] = key[LEARNED + clock], key[NOW + clock]


@kernel
def occur(row: Floats, key: Floats, severe: bool, learning: bool) -> tuple[float, float]:
    """Counts a line. Returns the size of the burst that it is part of, and of one that has ended."""
    ended = end_stale_burst(row, key, learning)
    evidence = _evidence(row, key)
    if row[_RUN] + evidence <= 0:
        ended = max(ended, _end_burst(row, key, learning))
    elif row[_RUN] == 0:
        row[_RUN_FROM : _RUN_FROM + 2] = key[NOW : NOW + 2]
        row[_WATCHED] = severe or _is_regular(row, key)
    row[_RUN] = max(row[_RUN] + evidence, 0.0)
    row[_PEAK] = max(row[_PEAK], row[_RUN])
    if row[_RUN] > 0:
        row[_RUN_COUNT] += 1
    elif learning:
        row[_RATE_COUNT] += 1
    _note_gap(row, key, learning)
    return _size(row, row[_RUN]), ended


@kernel
def _evidence(row: Floats, key: Floats) -> float:
    """Page's CUSUM: the log-likelihood ratio of this gap, for a rate _FACTOR times the usual one."""
    count, gap = row[_RATE_COUNT] + 0.5, key[NOW + _LINES] - row[_LAST + _LINES]
    share = min(count / (key[LEARNED + _LINES] - row[_RATE_FROM + _LINES] + 1), 0.999)
    evidence = math.log(_FACTOR) - max(gap, 1.0) * math.log1p((_FACTOR - 1) * share)
    if _clocks(key) == 2:
        rate = count / (key[LEARNED + _TIME] - row[_RATE_FROM + _TIME] + 1)
        by_time = math.log(_FACTOR) - (_FACTOR - 1) * rate * (key[NOW + _TIME] - row[_LAST + _TIME])
        evidence = min(evidence, by_time)
    return evidence


@kernel
def _size(row: Floats, evidence: float) -> float:
    return 2 * math.log1p(evidence / (_NOISE + row[_HABIT])) * float(row[_WATCHED])


@kernel
def end_stale_burst(row: Floats, key: Floats, learning: bool) -> float:
    if row[_RUN] == 0:
        return 0.0
    usual_gap = (row[_LAST + _LINES] - row[_RUN_FROM + _LINES]) / row[_RUN_COUNT] + 2
    if row[_RUN_COUNT] > 3 and key[NOW + _LINES] - row[_LAST + _LINES] > 16 * usual_gap:
        return _end_burst(row, key, learning)
    lasted = key[NOW + _TIME] - row[_RUN_FROM + _TIME] if _clocks(key) == 2 else math.inf
    if learning and row[_RUN_COUNT] >= _ACCEPTED_AFTER[_LINES] and lasted >= _ACCEPTED_AFTER[_TIME]:
        row[_RATE_COUNT] = 0
        for clock in range(2):
            row[_RATE_FROM + clock] = key[LEARNED + clock] - (key[NOW + clock] - row[_RUN_FROM + clock])
        return _end_burst(row, key, learning)
    return 0.0


@kernel
def _end_burst(row: Floats, key: Floats, learning: bool) -> float:
    """A template that bursts again and again comes to be forgiven for it."""
    size, peak, habit = _size(row, row[_PEAK]), row[_PEAK], row[_HABIT]
    if learning and peak > _NOISE:
        higher = math.sqrt((habit + _NOISE) * (peak + _NOISE)) - _NOISE
        row[_HABIT] = higher if peak > habit else habit + (peak - habit) / 32
    if learning:
        row[_RATE_COUNT] += row[_RUN_COUNT]
    row[_RUN_COUNT] = row[_RUN] = row[_PEAK] = 0
    return size


@kernel
def burst_figures(row: Floats, key: Floats) -> tuple[float, float, float]:
    """A burst's lines, how many lines of the key they are among, and how many would be usual."""
    among = key[NOW + _LINES] - row[_RUN_FROM + _LINES] + 1
    share = row[_RATE_COUNT] / (key[LEARNED + _LINES] - row[_RATE_FROM + _LINES] + 1)
    return float(row[_RUN_COUNT]), float(among), float(among * share)


@kernel
def _note_gap(row: Floats, key: Floats, learning: bool) -> None:
    first = row[_LAST + _LINES] in (0.0, key[NOW + _LINES])
    for clock in range(2):
        gap, row[_LAST + clock] = key[NOW + clock] - row[_LAST + clock], key[NOW + clock]
        if learning and not first:
            row[_LONGEST + clock] = max(row[_LONGEST + clock] - gap / _GAP_MEMORY, gap)
            row[_SPAN + clock] += gap
    row[_GAPS] += learning and not first
    row[_SILENCE] = max(row[_SILENCE], 0.0)


@kernel
def _is_regular(row: Floats, key: Floats) -> bool:
    clock = _clocks(key) - 1
    if row[_GAPS] < _FEWEST_GAPS or row[_SPAN + clock] < _SHORTEST_SPAN[clock]:
        return False
    return bool(
        row[_LONGEST + _LINES] * row[_GAPS] <= _MOST_UNEVEN * row[_SPAN + _LINES]
        or (clock == _TIME and row[_LONGEST + _TIME] * row[_GAPS] <= _MOST_UNEVEN * row[_SPAN + _TIME])
    )


@kernel
def listen(row: Floats, key: Floats) -> tuple[float, float]:
    """The size of a regular template's silence, and of one that has ended."""
    missed, worst = math.inf, max(row[_SILENCE], 0.0)
    for clock in range(_clocks(key)):
        longest = max(row[_LONGEST + clock], _SHORTEST_GAP[clock])
        missed = min(missed, (key[NOW + clock] - row[_LAST + clock]) / longest)
    if row[_SILENCE] < 0:  # given up on, until it comes again
        return 0.0, 0.0
    if missed < _OVERDUE:
        row[_SILENCE] = 0
        return 0.0, worst
    clock = _clocks(key) - 1
    deployed = key[_NEWEST_TEMPLATE + clock] > max(
        row[_LAST + clock] - _ROLLOUT[clock], row[_RATE_FROM + clock] + _SHORTEST_SPAN[clock]
    )
    if missed > _GONE or deployed or not _is_regular(row, key):
        row[_SILENCE] = -1
        return 0.0, worst
    row[_SILENCE] = 3 * math.log(missed)
    return float(row[_SILENCE]), 0.0


@kernel
def silence_figures(row: Floats, key: Floats) -> tuple[float, float, float]:
    """How long it has been silent, its mean gap, and whether those are seconds and not lines."""
    clock = _clocks(key) - 1
    return float(key[NOW + clock] - row[_LAST + clock]), float(row[_SPAN + clock] / row[_GAPS]), float(clock)


@kernel
def halve_rate(row: Floats, key: Floats) -> None:
    """Lets the older half of a long history go."""
    row[_RATE_COUNT] /= 2
    row[_GAPS] /= 2
    for clock in range(2):
        row[_SPAN + clock] /= 2
        row[_RATE_FROM + clock] = (row[_RATE_FROM + clock] + key[LEARNED + clock]) / 2
