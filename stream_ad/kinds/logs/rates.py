"""Changes in the rate of a template's lines: a burst, found by CUSUM, or a silence.

A key has two clocks, its count of lines and its event time, and a change must show on both. So a rise in all
traffic is no burst, a pause in all traffic is no silence, and a wrong time stamp does no harm.
"""

import math

from stream_ad.inputs.messages import NO_TIME
from stream_ad.kernels import Floats, Record, kernel
from stream_ad.stats import recurrence
from stream_ad.stats.calendar import HOUR, SECOND
from stream_ad.stats.recurrence import FAULT_SIZE, RUNS

LINES, _SECONDS = range(2)  # the clocks; a field or a constant that is a pair has a value for each

# What `profiles.py` keeps for these kernels, in the record of a key and in each of its templates' rows.
KEY_FIELDS = [
    ("now", "f8", 2),
    ("learned", "f8", 2),  # like `now`, but it stands still while learning is off
    ("newest_template", "f8", 2),  # when one that is not severe last appeared
    ("latest_stamp", "f8"),
    ("has_stamp", "i8"),
    ("accepted", "i8"),  # the template whose change last became the new normal
    ("accepted_at", "f8"),  # in lines
]
ROW_FIELDS = [
    ("last", "f8", 2),  # when it was last logged
    ("longest_gap", "f8", 2),
    ("gap_sum", "f8", 2),
    ("rate_from", "f8", 2),  # by the key's `learned`: when its usual rate began to be counted
    ("burst_from", "f8", 2),
    ("gaps", "f8"),
    ("rate_lines", "f8"),  # since `rate_from`
    ("burst_lines", "f8"),
    ("cusum", "f8"),  # above zero in a burst
    ("peak", "f8"),  # of the CUSUM, in this burst
    ("bursts", RUNS),
    ("line_weight", "f8"),  # in this burst: zero unless the template could page or was regular when it began
    ("silence", "f8"),  # its size so far, or _GIVEN_UP
    ("template", "i8"),  # zero in a free row
    ("severe", "i8"),
    ("is_never_missed", "i8"),  # as a warning is not, or a status of an access log
]

FAULT_ACCEPTED_AFTER = 12 * HOUR
LATELY = 512  # lines, more than an alert takes to resolve

_HOUR, _LINES_AN_HOUR = HOUR / SECOND, 4096.0  # the latter where there are no time stamps
_RISE, _FLOOD = 8.0, 128.0  # the factors by which a template's rate may have grown
_LINE_WEIGHTS = (1 / 8, 1 / 8, 1 / 3, 1.0, 1.0)  # by level: how much a line of a burst matters

_FEWEST_GAPS = 24
_SHORTEST_SPAN = (1000.0, _HOUR / 4)  # of a regular template's history
_SURE_SPAN = (100_000.0, 12 * _HOUR)
_MOST_UNEVEN = 12.0  # its longest gap over its mean one
_SHORTEST_GAP = (4.0, 20.0)
_GAP_MEMORY = 128.0  # a long gap is forgotten after this many times its length
_OVERDUE, _GONE = 2.0, 24.0  # longest gaps
_GIVEN_UP = -1.0  # on a silent template, until it comes again
_ROLLOUT = (1000.0, _HOUR / 2)  # how long old and new messages may overlap in a deploy


@kernel(allocates=False)
def advance_clocks(key: Record, stamp: int, learning: bool) -> None:
    step = 0.0
    if stamp != NO_TIME:
        seconds = stamp / SECOND
        if key.has_stamp:
            step = min(max(seconds - key.latest_stamp, 0.0), 24 * _HOUR)
        if not key.has_stamp or not 0 <= key.latest_stamp - seconds <= _HOUR:  # far back: it was wrong
            key.latest_stamp, key.has_stamp = seconds, 1
    key.now[LINES] += 1
    key.now[_SECONDS] += step
    if learning:
        key.learned[LINES] += 1
        key.learned[_SECONDS] += step


@kernel(allocates=False)
def _clocks(key: Record) -> int:
    """How many clocks the key has: without time stamps, only its lines."""
    return 2 if key.now[_SECONDS] > 0 else 1


@kernel(allocates=False)
def time_of(key: Record) -> float:
    """In milliseconds. Its count of lines stands in for stamps."""
    return float(key.latest_stamp * SECOND if key.has_stamp else (key.now[LINES] / _LINES_AN_HOUR + 1) * HOUR)


@kernel(allocates=False)
def is_always_there(row: Record, key: Record) -> bool:
    """Among the key's lines, whatever pauses all of them have had."""
    if row.gaps < _FEWEST_GAPS or row.gap_sum[_SECONDS] > row.gaps * _HOUR:
        return False
    longest, span, absent = row.longest_gap[LINES], row.gap_sum[LINES], key.now[LINES] - row.last[LINES]
    is_even = longest * row.gaps <= _MOST_UNEVEN * span and 2 * span > key.learned[LINES]
    return bool(is_even and absent <= _OVERDUE * longest)


@kernel(allocates=False)
def start_row(row: Record, key: Record, layout: Record, severe: bool) -> None:
    """A harmless template's rate is counted from its first line, so a deploy's new messages are no burst."""
    row.template, row.severe, row.rate_lines = layout.template, severe, layout.earlier_lines
    for clock in range(2):
        row.last[clock] = key.now[clock]
        if not severe:
            key.newest_template[clock], row.rate_from[clock] = key.now[clock], key.learned[clock]


@kernel(allocates=False)
def note_free_text(row: Record, key: Record) -> None:
    """Where it seldom comes, as in "Applied migration ...", it shows a deploy as a new message does."""
    clock = _clocks(key) - 1
    if not row.severe and key.now[clock] - row.last[clock] > 4 * _ROLLOUT[clock]:
        for clock in range(2):
            key.newest_template[clock] = key.now[clock]


@kernel(allocates=False)
def count_line(row: Record, key: Record, level: int, may_page: bool, learning: bool) -> tuple[float, float]:
    """Counts a line. Returns the size of the burst that it is part of, and of one that has ended."""
    ended = end_stale_burst(row, key, learning)
    step = _log_likelihood_ratio(row, key, _RISE, learning)
    if row.severe:
        step = max(step, _log_likelihood_ratio(row, key, _FLOOD, learning))
    if row.cusum + step <= 0:
        ended = max(ended, _end_burst(row, key, learning))
    elif row.cusum == 0:
        for clock in range(2):
            row.burst_from[clock] = key.now[clock]
        row.line_weight = _LINE_WEIGHTS[level] * (may_page or _is_regular(row, key))
        recurrence.begin_run(row.bursts, time_of(key), learning)
    row.cusum = max(row.cusum + step, 0.0)
    row.peak = max(row.peak, row.cusum)
    if row.cusum > 0:
        row.burst_lines += 1
    elif learning:
        row.rate_lines += 1
    _note_gap(row, key, learning)
    size = _burst_size(row, key, row.cusum) if step > 0 else 0.0  # a straggler is not part of it
    return size, ended


@kernel(allocates=False)
def _log_likelihood_ratio(row: Record, key: Record, factor: float, learning: bool) -> float:
    """Page's CUSUM: the log-likelihood ratio of this gap, for a rate `factor` times the usual one."""
    # The usual rate is taken at the most that it could well be, or a short history would look like a burst.
    count = row.rate_lines + 2 * math.sqrt(row.rate_lines) + 3
    share = min(count / _before_burst(row, key, LINES, learning), 1.0)
    expected = max(key.now[LINES] - row.last[LINES], 1.0) * math.log1p((factor - 1) * share)
    if _clocks(key) == 2:
        rate = count / _before_burst(row, key, _SECONDS, learning)
        expected = max(expected, (factor - 1) * rate * (key.now[_SECONDS] - row.last[_SECONDS]))
    return math.log(factor) - float(expected)


@kernel(allocates=False)
def _before_burst(row: Record, key: Record, clock: int, learning: bool) -> float:
    """How long the template's usual rate was counted for."""
    burst = key.now[clock] - row.burst_from[clock] if learning and row.cusum > 0 else 0.0
    return max(float(key.learned[clock] - row.rate_from[clock] - burst), 1.0)


@kernel(allocates=False)
def _burst_size(row: Record, key: Record, cusum: float) -> float:
    if not row.line_weight or (not row.severe and _deployed_since(row, key, row.burst_from)):
        return 0.0
    return recurrence.run_size(row.bursts, cusum, row.burst_lines * row.line_weight)


@kernel(allocates=False)
def _deployed_since(row: Record, key: Record, moment: Floats) -> bool:
    """Whether the key has begun to log other harmless messages, since about then."""
    clock = _clocks(key) - 1
    settled = row.rate_from[clock] + _SHORTEST_SPAN[clock]
    return bool(key.newest_template[clock] > max(moment[clock] - _ROLLOUT[clock], settled))


@kernel(allocates=False)
def end_stale_burst(row: Record, key: Record, learning: bool) -> float:
    if row.cusum == 0:
        return 0.0
    usual_gap = (row.last[LINES] - row.burst_from[LINES]) / row.burst_lines + 2
    is_stale = row.burst_lines > 3 and key.now[LINES] - row.last[LINES] > 16 * usual_gap
    if is_stale or key.now[_SECONDS] - row.last[_SECONDS] >= _HOUR:
        return _end_burst(row, key, learning)
    clock = _clocks(key) - 1
    hours = (key.now[clock] - row.burst_from[clock]) / (_LINES_AN_HOUR, _HOUR)[clock]
    if learning and row.peak > FAULT_SIZE and hours * HOUR >= (FAULT_ACCEPTED_AFTER if row.severe else HOUR):
        lines = row.burst_lines
        if _burst_size(row, key, row.peak):
            _accept(row, key)
        for clock in range(2):
            row.rate_from[clock] = key.learned[clock] - (key.now[clock] - row.burst_from[clock])
        size, row.rate_lines = _end_burst(row, key, learning), lines
        return size
    return 0.0


@kernel(allocates=False)
def _end_burst(row: Record, key: Record, learning: bool) -> float:
    size = _burst_size(row, key, row.peak)
    # A fault does not raise the usual rate, or it would hide the next.
    if learning and row.cusum and recurrence.end_run(row.bursts, row.peak, size):
        row.rate_lines += row.burst_lines
    row.burst_lines = row.cusum = row.peak = 0
    return size


@kernel(allocates=False)
def note_burst(row: Record, key: Record, learning: bool, found: Record) -> None:
    """Writes the figures of the burst that the template is in to a line's findings."""
    found.burst_lines, found.burst_among = row.burst_lines, key.now[LINES] - row.burst_from[LINES] + 1
    found.burst_usual = found.burst_among * (row.rate_lines / _before_burst(row, key, LINES, learning))


@kernel(allocates=False)
def _note_gap(row: Record, key: Record, learning: bool) -> None:
    first = row.last[LINES] == key.now[LINES]
    for clock in range(2):
        gap, row.last[clock] = key.now[clock] - row.last[clock], key.now[clock]
        if learning and not first:
            row.longest_gap[clock] = max(row.longest_gap[clock] - gap / _GAP_MEMORY, gap)
            row.gap_sum[clock] += gap
    row.gaps += learning and not first
    row.silence = max(row.silence, 0.0)


@kernel(allocates=False)
def _is_regular(row: Record, key: Record) -> bool:
    clock = _clocks(key) - 1
    # What was regular for a short part of the key's life was only a phase.
    lasting = min(max(key.learned[clock] / 2, _SHORTEST_SPAN[clock]), _SURE_SPAN[clock])
    if row.gaps < _FEWEST_GAPS or row.gap_sum[clock] < lasting:
        return False
    return bool(
        row.longest_gap[LINES] * row.gaps <= _MOST_UNEVEN * row.gap_sum[LINES]
        or (
            clock == _SECONDS and row.longest_gap[_SECONDS] * row.gaps <= _MOST_UNEVEN * row.gap_sum[_SECONDS]
        )
    )


@kernel(allocates=False)
def check_silence(row: Record, key: Record) -> tuple[float, float]:
    """The size of a regular template's silence, and of one that has ended."""
    missed, worst, small_sample_factor = math.inf, max(row.silence, 0.0), 1 + _FEWEST_GAPS / (row.gaps + 1)
    for clock in range(_clocks(key)):
        longest = max(row.longest_gap[clock] * small_sample_factor, _SHORTEST_GAP[clock])
        missed = min(missed, (key.now[clock] - row.last[clock]) / longest)
    if row.silence == _GIVEN_UP or row.is_never_missed:
        return 0.0, 0.0
    if missed < _OVERDUE:
        row.silence = 0
        return 0.0, worst
    if missed > _GONE or _deployed_since(row, key, row.last) or not _is_regular(row, key):
        row.silence = _GIVEN_UP
        if worst and missed > _GONE:
            _accept(row, key)
        return 0.0, worst
    row.silence = 2 * (missed - 1)
    return float(row.silence), 0.0


@kernel(allocates=False)
def note_silence(row: Record, key: Record, found: Record) -> None:
    """Writes the figures of the template's silence to a line's findings."""
    clock = _clocks(key) - 1
    found.silent_template, found.in_seconds = row.template, clock == _SECONDS
    found.silent_for, found.usual_gap = key.now[clock] - row.last[clock], row.gap_sum[clock] / row.gaps


@kernel(allocates=False)
def _accept(row: Record, key: Record) -> None:
    key.accepted, key.accepted_at = row.template, key.now[LINES]


@kernel(allocates=False)
def lately_accepted(key: Record) -> int:
    """The template whose burst or silence has just become the new normal, or 0."""
    return int(key.accepted) if key.now[LINES] - key.accepted_at < LATELY else 0


@kernel(allocates=False)
def halve_rate(row: Record, key: Record) -> None:
    """Lets the older half of a long history go."""
    row.rate_lines /= 2
    row.gaps /= 2
    for clock in range(2):
        row.gap_sum[clock] /= 2
        row.rate_from[clock] = (row.rate_from[clock] + key.learned[clock]) / 2
