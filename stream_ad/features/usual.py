"""`ratio_to_usual`: an amount against the median of its key's latest ones."""

import numpy as np

from stream_ad.features.base import Feature, KeyedEvents
from stream_ad.inputs.messages import NO_TIME
from stream_ad.kernels import Floats, Ints, Record, Records, Singles, kernel
from stream_ad.state.stateful import stored
from stream_ad.state.stores import Rows
from stream_ad.stats.calendar import HOUR

_KEPT = 9
# An amount this many times above or below the usual is kept only once an hour, so a burst is one vote.
_ODD, _ODD_EVERY = 3.0, HOUR
_SMALLEST, _LARGEST = 1e-30, 1e30  # within a float32

_AMOUNTS = np.dtype([("odd_at", "i8"), ("latest", "f4", (_KEPT,)), ("length", "i4")])  # the oldest first


class RatioToUsual(Feature):
    amounts = stored("amounts", Rows(_AMOUNTS))

    def update(self, events: KeyedEvents) -> Floats:
        amounts = events.numbers(*self.settings.inputs)
        slots = np.where(amounts > 0, events.slots, 0)  # a refund or a zero says nothing of what is spent
        singles = amounts.clip(_SMALLEST, _LARGEST).astype(np.float32)
        return _ratios(self.amounts.data, slots, events.times, singles)


@kernel
def _ratios(rows: Records, slots: Ints, times: Ints, amounts: Singles) -> Floats:
    ratios = np.full(len(slots), np.nan)
    for event, slot in enumerate(slots):
        kept, time = rows[slot], times[event]
        if not slot:
            continue
        if not kept.length:
            kept.odd_at = NO_TIME
        else:
            # Of an even number the newest waits, so that a second amount cannot overrule the first.
            usual = _median(kept.latest[: kept.length - 1 + kept.length % 2])
            ratios[event] = ratio = np.float64(amounts[event]) / usual
            if time != NO_TIME and not 1 / _ODD <= ratio <= _ODD:
                if abs(time - kept.odd_at) < _ODD_EVERY:
                    continue
                kept.odd_at = time
        _keep(kept, amounts[event])
    return ratios


@kernel(allocates=False)
def _median(values: Singles) -> float:
    """Of an odd number, and so few that to rank each is quicker than to sort."""
    for value in values:
        below = above = 0
        for other in values:
            below, above = below + (other < value), above + (other > value)
        if 2 * max(below, above) < len(values):
            return float(value)
    return np.nan


@kernel(allocates=False)
def _keep(kept: Record, amount: float) -> None:
    if kept.length < _KEPT:
        kept.length += 1
    else:
        for at in range(1, _KEPT):
            kept.latest[at - 1] = kept.latest[at]
    kept.latest[kept.length - 1] = amount
