"""Two statistics of many odd events together. Each is a CUSUM of surprises, and a flood once it is a fault.

Only the peak of each is learned, once it is over. Its other sizes would fill the tail with one episode.
"""

import numpy as np

from stream_ad.inputs.messages import NO_TIME
from stream_ad.kernels import Record, Singles, kernel, record_dtype
from stream_ad.stats.calendar import MINUTE
from stream_ad.stats.exceedances import FAULT, Learning, judge, surprise_of

ODD = 3.0  # a surprise of about 1 in 20

_LARGEST_STEP = 4.0  # so that a flood takes many events
_SHARE_ALLOWED, _SHARE_ENDED = 0.4, 32.0  # for each event; and below its peak
_OVERLAP = 0.7  # about what an event's surprise loses by the overlap of its statistics
_RUN_BEGUN, _LONGEST_PAUSE = 1.5, 60  # of a key that shares its models; the second in minutes

FLOODS = record_dtype(
    detectors_run="f4",
    field_run="f4",  # the longest of any field's
    field="i4",  # which has it
    run_peak="f4",
    share="f4",
    share_peak="f4",
    # Events since each became a flood.
    run_flood="i4",
    share_flood="i4",
    minute="i8",  # of the latest event
)


@kernel(allocates=False)
def goes_on(key: Record, time: int) -> bool:
    """Whether a key that shares its models is in a run. Being odd day after day is none."""
    minute = time // MINUTE if time != NO_TIME else key.minute
    if abs(minute - key.minute) > _LONGEST_PAUSE:
        key.detectors_run = key.field_run = key.run_flood = 0
    key.minute = minute
    return bool(max(key.field_run, key.detectors_run) > _RUN_BEGUN)


@kernel(allocates=False)
def run_surprise(
    statistic: Record, key: Record, of_detectors: float, by_field: Singles, learning: Learning
) -> tuple[float, float]:
    """Of the longest run that the event extends, and of the event's own part in it."""
    key.detectors_run = _extended(key.detectors_run, of_detectors)
    longest, own = (np.float64(key.detectors_run), of_detectors) if of_detectors > ODD else (0.0, 0.0)
    if len(by_field):
        key.field_run = _extended(key.field_run, np.float64(by_field[key.field]))
        for field, surprise in enumerate(by_field):
            if _step(np.float64(surprise)) > key.field_run:
                key.field, key.field_run = field, _step(np.float64(surprise))
        if by_field[key.field] > ODD:
            longest, own = max(longest, key.field_run), max(own, by_field[key.field])
    lingering, key.run_peak = np.float64(max(key.detectors_run, key.field_run)), max(key.run_peak, longest)
    is_over = lingering <= key.run_peak / 4
    judge(statistic, np.float64(key.run_peak * is_over), learning)
    key.run_peak *= not is_over
    is_flood = surprise_of(statistic, lingering if key.run_flood else longest) > FAULT
    key.run_flood = min(key.run_flood + 1, 2**30) * is_flood
    return surprise_of(statistic, longest), own


@kernel(allocates=False)
def share_surprise(statistic: Record, scope: Record, surprise: float, learning: Learning) -> float:
    """Zero unless the event takes it to a new peak, so that no event after a flood is blamed for that."""
    scope.share = max(scope.share + _step(surprise + _OVERLAP) - _SHARE_ALLOWED, 0.0)
    is_growing, scope.share_peak = scope.share > scope.share_peak, max(scope.share_peak, scope.share)
    is_over = scope.share <= max(scope.share_peak - _SHARE_ENDED, 0.0)
    judge(statistic, np.float64(scope.share_peak * is_over), learning)
    if is_over:
        scope.share = scope.share_peak = 0
    found = surprise_of(statistic, np.float64(scope.share))
    scope.share_flood = min(scope.share_flood + 1, 2**30) * (found > FAULT)
    return found if is_growing else 0.0


@kernel(allocates=False)
def _extended(run: float, surprise: float) -> float:
    return run + _step(surprise) if surprise > ODD else run / 2 if run > 1 else 0.0


@kernel(allocates=False)
def _step(surprise: float) -> float:
    return min(max(surprise - ODD, 0.0), _LARGEST_STEP)
