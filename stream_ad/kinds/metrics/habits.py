"""How high each view of a series goes as a matter of habit: the fourth highest of its peaks.

So three faults do not hide the next, and what has happened four times is no news.
"""

from stream_ad.kernels import kernel
from stream_ad.kinds.metrics import views
from stream_ad.kinds.metrics.layout import PEAKS, Series

_RANK = 3
_GROSS = 3.3  # a peak so many times the habit was a fault, and is no record to beat
_LONGEST_OCCASION = 128  # readings, so that a slow drift keeps raising the habit
_FADED = 0.8
_MOST_RAISED = 1.3  # by one fault, in a view that a long fault would fill
# A peak is forgotten when both have passed.
_KEPT_READINGS, _KEPT_TIME = 8192, 35 * 86_400_000


@kernel(allocates=False)
def follow_peaks(series: Series, gap: float) -> None:
    """A stretch of high values is one occasion, and only its peak is kept. So is all of a fault."""
    before = series.age
    series.age += min(1 / _KEPT_READINGS, gap / _KEPT_TIME)
    for view in range(views.COUNT):
        value, memory = series.views[view], views.MEMORY[view]
        if value > max(series.peaks[view, PEAKS - 1], _FADED * series.rising[view]):
            series.rising[view], series.quiet_for[view] = max(series.rising[view], value), 0
        elif series.rising[view] > 0:
            series.quiet_for[view] += 1
        else:
            continue
        if series.held:
            series.quiet_for[view] = 0
            if views.BOUNDED[view]:
                most = _MOST_RAISED * max(series.records[view], views.LEAST[view])
                series.rising[view] = min(series.rising[view], most)
            continue
        series.lasted[view] += 1
        if series.quiet_for[view] >= 4 + memory / 2 or series.lasted[view] >= _LONGEST_OCCASION + memory:
            _end_occasion(series, view)
    if int(series.age * 16) > int(before * 16):
        _forget_old(series)


@kernel(allocates=False)
def _end_occasion(series: Series, view: int) -> None:
    peak, at = series.rising[view], PEAKS - 1
    while at > 0 and series.peaks[view, at - 1] < peak:
        series.peaks[view, at], series.born[view, at] = series.peaks[view, at - 1], series.born[view, at - 1]
        at -= 1
    series.peaks[view, at], series.born[view, at] = peak, series.age
    _take_stock(series, view)
    series.rising[view] = series.quiet_for[view] = series.lasted[view] = 0


@kernel(allocates=False)
def _take_stock(series: Series, view: int) -> None:
    series.habits[view] = series.peaks[view, _RANK]
    for at in range(_RANK, -1, -1):
        if series.peaks[view, at] <= _GROSS * series.habits[view]:
            series.records[view] = series.peaks[view, at]


@kernel(allocates=False)
def _forget_old(series: Series) -> None:
    for view in range(views.COUNT):
        for old in range(PEAKS):
            if series.age - series.born[view, old] > 1:
                for at in range(old, PEAKS - 1):
                    series.peaks[view, at] = series.peaks[view, at + 1]
                    series.born[view, at] = series.born[view, at + 1]
                series.peaks[view, PEAKS - 1] *= _FADED  # stands in for the peaks that were not kept
                _take_stock(series, view)
                break


@kernel(allocates=False)
def forget_residuals(series: Series) -> None:
    """For when other seasons are taken out from now on."""
    series.modelled = 1
    for view in range(views.ABOVE, views.COUNT):
        series.views[view] = series.habits[view] = series.records[view] = series.rising[view] = 0
        series.quiet_for[view] = series.lasted[view] = 0
        for at in range(PEAKS):
            series.peaks[view, at] = 0
