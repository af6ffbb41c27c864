"""When a template's lines come: in a burst, or no longer.

A key has two clocks, its count of lines and its event time, and a change must show on both. So a rise in all
traffic is no burst, a pause in all traffic is no silence, and a wrong time stamp does no harm.
"""

import math

from stream_ad.inputs.messages import NO_TIME
from stream_ad.kernels import Floats, kernel

# A key's row. A name that stands for both clocks is followed by a second cell, for the time.
NOW, LEARNED, _NEWEST_TEMPLATE, _LATEST_STAMP, _STAMPED = 0, 2, 4, 6, 7
_ACCEPTED, _ACCEPTED_AT, KEY_WIDTH = range(8, 11)
# A template's row.
_LAST, _LONGEST, _SPAN, _RATE_FROM, _RUN_FROM = range(0, 10, 2)
_GAPS, _RATE_COUNT, _RUN_COUNT, _RUN, _PEAK, _HABIT, _WATCHED, _SILENCE = range(10, 18)
TEMPLATE, SEVERE, WIDTH = range(18, 21)
_LINES, _TIME = range(2)

_HOUR = 3600.0
_RISE, _FLOOD = 8.0, 128.0  # the factors by which a template's rate may have grown
_NOISE = 6.0  # the evidence for it that chance often gives
_ACCEPTED_AFTER = (4096.0, _HOUR)  # a burst that lasts so long is the new rate
_SEVERE_PATIENCE = 12
_LATELY = 512  # lines, more than an incident takes to resolve

_FEWEST_GAPS = 24
_SHORTEST_SPAN = (1000.0, _HOUR / 4)  # of a regular template's history
_SURE_SPAN = (100_000.0, 12 * _HOUR)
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
def begin(row: Floats, key: Floats, template: float, severe: bool) -> None:
    """A harmless template's rate is counted from its birth, so a deploy's new messages are no burst."""
    row[TEMPLATE], row[SEVERE] = template, severe
    row[_LAST : _LAST + 2] = key[NOW : NOW + 2]
    for clock in range(0 if severe else 2):
        key[_NEWEST_TEMPLATE + clock] = key[NOW + clock]
        row[_RATE_FROM + clock] = key[LEARNED + clock]


@kernel
def occur(row: Floats, key: Floats, learning: bool) -> tuple[float, float]:
    """Counts a line. Returns the size of the burst that it is part of, and of one that has ended."""
    ended = end_stale_burst(row, key, learning)
    evidence = _evidence(row, key, _RISE, learning)
    if row[SEVERE]:
        evidence = max(evidence, _evidence(row, key, _FLOOD, learning))
    if row[_RUN] + evidence <= 0:
        ended = max(ended, _end_burst(row, key, learning))
    elif row[_RUN] == 0:
        row[_RUN_FROM : _RUN_FROM + 2] = key[NOW : NOW + 2]
        row[_WATCHED] = row[SEVERE] > 0 or _is_regular(row, key)
    row[_RUN] = max(row[_RUN] + evidence, 0.0)
    row[_PEAK] = max(row[_PEAK], row[_RUN])
    if row[_RUN] > 0:
        row[_RUN_COUNT] += 1
    elif learning:
        row[_RATE_COUNT] += 1
    _note_gap(row, key, learning)
    size = _size(row, key, row[_RUN]) if evidence > 0 else 0.0  # a straggler is not part of it
    return size, ended


@kernel
def _evidence(row: Floats, key: Floats, factor: float, learning: bool) -> float:
    """Page's CUSUM: the log-likelihood ratio of this gap, for a rate `factor` times the usual one."""
    # The usual rate is taken at the most that it could well be, or a short history would look like a burst.
    count = row[_RATE_COUNT] + 2 * math.sqrt(row[_RATE_COUNT]) + 3
    share = min(count / _before_burst(row, key, _LINES, learning), 0.999)
    expected = max(key[NOW + _LINES] - row[_LAST + _LINES], 1.0) * math.log1p((factor - 1) * share)
    if _clocks(key) == 2:
        rate = count / _before_burst(row, key, _TIME, learning)
        expected = max(expected, (factor - 1) * rate * (key[NOW + _TIME] - row[_LAST + _TIME]))
    return math.log(factor) - float(expected)


@kernel
def _before_burst(row: Floats, key: Floats, clock: int, learning: bool) -> float:
    """How long the template's usual rate was counted for."""
    burst = key[NOW + clock] - row[_RUN_FROM + clock] if learning and row[_RUN] > 0 else 0.0
    return max(float(key[LEARNED + clock] - row[_RATE_FROM + clock] - burst), 1.0)


@kernel
def _size(row: Floats, key: Floats, evidence: float) -> float:
    if not row[_WATCHED] or (not row[SEVERE] and _deployed_since(row, key, _RUN_FROM)):
        return 0.0
    # A few lines are a retry, however seldom the message has been.
    return min(2 * math.log1p(evidence / (_NOISE + row[_HABIT])), (float(row[_RUN_COUNT]) + 0.5) / 2)


@kernel
def _deployed_since(row: Floats, key: Floats, moment: int) -> bool:
    """Whether the key has begun to log other harmless messages, since about then."""
    clock = _clocks(key) - 1
    born = row[_RATE_FROM + clock] + _SHORTEST_SPAN[clock]
    return bool(key[_NEWEST_TEMPLATE + clock] > max(row[moment + clock] - _ROLLOUT[clock], born))


@kernel
def end_stale_burst(row: Floats, key: Floats, learning: bool) -> float:
    if row[_RUN] == 0:
        return 0.0
    usual_gap = (row[_LAST + _LINES] - row[_RUN_FROM + _LINES]) / row[_RUN_COUNT] + 2
    if row[_RUN_COUNT] > 3 and key[NOW + _LINES] - row[_LAST + _LINES] > 16 * usual_gap:
        return _end_burst(row, key, learning)
    clock = _clocks(key) - 1
    lasted = (key[NOW + clock] - row[_RUN_FROM + clock]) / (_SEVERE_PATIENCE if row[SEVERE] else 1)
    if learning and row[_PEAK] > 2 * _NOISE and lasted >= _ACCEPTED_AFTER[clock]:
        row[_RATE_COUNT] = 0
        if _size(row, key, row[_PEAK]):
            _accept(row, key)
        for clock in range(2):
            row[_RATE_FROM + clock] = key[LEARNED + clock] - (key[NOW + clock] - row[_RUN_FROM + clock])
        return _end_burst(row, key, learning)
    return 0.0


@kernel
def _end_burst(row: Floats, key: Floats, learning: bool) -> float:
    """A template that bursts again and again comes to be forgiven for it."""
    size, peak, habit = _size(row, key, row[_PEAK]), row[_PEAK], row[_HABIT]
    if learning and peak > _NOISE:
        higher = math.sqrt((habit + _NOISE) * (peak + _NOISE)) - _NOISE
        row[_HABIT] = higher if peak > habit else habit + (peak - habit) / 32
    if learning:
        row[_RATE_COUNT] += row[_RUN_COUNT]
    row[_RUN_COUNT] = row[_RUN] = row[_PEAK] = 0
    return size


@kernel
def burst_figures(row: Floats, key: Floats, learning: bool) -> tuple[float, float, float]:
    """A burst's lines, how many lines of the key they are among, and how many would be usual."""
    among = key[NOW + _LINES] - row[_RUN_FROM + _LINES] + 1
    share = row[_RATE_COUNT] / _before_burst(row, key, _LINES, learning)
    return float(row[_RUN_COUNT]), float(among), float(among * share)


@kernel
def _note_gap(row: Floats, key: Floats, learning: bool) -> None:
    first = row[_LAST + _LINES] == key[NOW + _LINES]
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
    # What was regular for only a short part of the key's life was a phase, and not a habit.
    lasting = min(max(key[LEARNED + clock] / 2, _SHORTEST_SPAN[clock]), _SURE_SPAN[clock])
    if row[_GAPS] < _FEWEST_GAPS or row[_SPAN + clock] < lasting:
        return False
    return bool(
        row[_LONGEST + _LINES] * row[_GAPS] <= _MOST_UNEVEN * row[_SPAN + _LINES]
        or (clock == _TIME and row[_LONGEST + _TIME] * row[_GAPS] <= _MOST_UNEVEN * row[_SPAN + _TIME])
    )


@kernel
def listen(row: Floats, key: Floats) -> tuple[float, float]:
    """The size of a regular template's silence, and of one that has ended."""
    missed, worst, doubt = math.inf, max(row[_SILENCE], 0.0), 1 + _FEWEST_GAPS / (row[_GAPS] + 1)
    for clock in range(_clocks(key)):
        longest = max(row[_LONGEST + clock] * doubt, _SHORTEST_GAP[clock])
        missed = min(missed, (key[NOW + clock] - row[_LAST + clock]) / longest)
    if row[_SILENCE] < 0:  # given up on, until it comes again
        return 0.0, 0.0
    if missed < _OVERDUE:
        row[_SILENCE] = 0
        return 0.0, worst
    if missed > _GONE or _deployed_since(row, key, _LAST) or not _is_regular(row, key):
        row[_SILENCE] = -1
        if worst and missed > _GONE:
            _accept(row, key)
        return 0.0, worst
    row[_SILENCE] = 3 * math.log(missed)
    return float(row[_SILENCE]), 0.0


@kernel
def silence_figures(row: Floats, key: Floats) -> tuple[float, float, float]:
    """How long it has been silent, its mean gap, and whether those are seconds and not lines."""
    clock = _clocks(key) - 1
    return float(key[NOW + clock] - row[_LAST + clock]), float(row[_SPAN + clock] / row[_GAPS]), float(clock)


@kernel
def _accept(row: Floats, key: Floats) -> None:
    key[_ACCEPTED], key[_ACCEPTED_AT] = row[TEMPLATE], key[NOW + _LINES]


@kernel
def lately_accepted(key: Floats) -> float:
    """The template whose burst or silence has just become the new normal, or 0."""
    return float(key[_ACCEPTED]) if key[NOW + _LINES] - key[_ACCEPTED_AT] < _LATELY else 0.0


@kernel
def halve_rate(row: Floats, key: Floats) -> None:
    """Lets the older half of a long history go."""
    row[_RATE_COUNT] /= 2
    row[_GAPS] /= 2
    for clock in range(2):
        row[_SPAN + clock] /= 2
        row[_RATE_FROM + clock] = (row[_RATE_FROM + clock] + key[LEARNED + clock]) / 2
