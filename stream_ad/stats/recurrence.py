"""When recurrence makes an occasional thing normal: it comes several times a day, or keeps a schedule.

Anything else is a fault each time, however often it has happened. Times are milliseconds, and zero is never.
"""

import math

from stream_ad.kernels import Floats, Record, kernel, record_dtype
from stream_ad.stats.calendar import DAY, MINUTE, is_whole_days

SCHEDULE_SLACK = 35 * MINUTE  # half an hour, and a reading
CHANCE_PEAK, FAULT_SIZE = 6.0, 12.0  # of a CUSUM, in nats

_LAPSE = 3 * DAY  # what is frequent stays so over a weekend
_RUNS_APART = 10 * MINUTE

# All zeros is a fresh one.
RECURRENCE = record_dtype(latest=("f8", 4), is_frequent="i8")
# Of the runs of one CUSUM.
RUNS = record_dtype(recurrence=RECURRENCE, usual_peak="f8", began_at="f8", is_expected="i8")


@kernel(allocates=False)
def push(latest: Floats, value: float) -> None:
    """The newest comes first."""
    for at in range(len(latest) - 1, 0, -1):
        latest[at] = latest[at - 1]
    latest[0] = value


@kernel(allocates=False)
def is_expected(recurrence: Record, time: float) -> bool:
    latest = recurrence.latest
    if recurrence.is_frequent and abs(time - latest[0]) <= _LAPSE:
        return True
    on_time = 0
    for earlier in latest:
        on_time += earlier != 0 and is_whole_days(time - earlier, SCHEDULE_SLACK)
    return on_time >= 2


@kernel(allocates=False)
def note(recurrence: Record, time: float, apart: float) -> None:
    """What comes sooner than `apart` is the same occasion."""
    latest = recurrence.latest
    if abs(time - latest[0]) >= apart:
        stays = recurrence.is_frequent and abs(time - latest[0]) <= _LAPSE
        push(latest, time)
        recurrence.is_frequent = stays or (latest[-1] != 0 and abs(time - latest[-1]) <= DAY)


@kernel(allocates=False)
def begin_run(runs: Record, time: float, learning: bool) -> None:
    """All that a frozen model has seen is expected."""
    runs.began_at, runs.is_expected = time, not learning or is_expected(runs.recurrence, time)


@kernel(allocates=False)
def run_size(runs: Record, cusum: float, events: float) -> float:
    """An expected run counts only beyond the usual ones. And a few events are a retry, however rare."""
    usual = float(runs.usual_peak) * bool(runs.is_expected)
    return max(min((cusum - 2 * usual) / (1 + usual / CHANCE_PEAK), 4 * (events - 3)), 0.0)


@kernel(allocates=False)
def end_run(runs: Record, peak: float, size: float) -> bool:
    """Learns a run. Returns whether it was noise, and not a fault."""
    if peak > CHANCE_PEAK:
        note(runs.recurrence, runs.began_at, _RUNS_APART)
        usual = runs.usual_peak
        # Half way on a logarithmic scale, so that one outage hides few.
        higher = math.sqrt((usual + CHANCE_PEAK) * (peak + CHANCE_PEAK)) - CHANCE_PEAK
        runs.usual_peak = higher if peak > usual else usual + (peak - usual) / 32
    return min(peak, size) <= FAULT_SIZE
