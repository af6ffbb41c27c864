"""Notices when a field parts from the one of its key's fields that it usually moves with."""

import math
from typing import Any

from stream_ad.kernels import kernel
from stream_ad.kinds.metrics.layout import GROUP
from stream_ad.kinds.metrics.views import APART

_MEMORY, _FEWEST_PAIRS, _CHOSEN_EVERY = 2048, 128, 32
_CLOSE = 0.7  # a correlation
_CLIP = 4.0


@kernel(allocates=False)
def relate(fields: Any, row: int, event: int, learning: bool) -> None:
    """Comes when each of the event's fields has its `standard`, and before their views are weighed."""
    series, first = fields[row], row - row % GROUP
    own = series.products[row - first]
    if series.partner:
        series.views[APART] *= 7 / 8
        other = fields[series.partner - 1]
        power, product = (
            other.products[series.partner - 1 - first],
            series.products[series.partner - 1 - first],
        )
        if other.standard_event == event:
            spread = math.sqrt(max(own - product**2 / power, 1e-3 * own))
            gap = abs(series.standard - other.standard * product / power) / spread
            series.views[APART] += min(gap, 12.0) / 8
    if not learning or series.held:
        return
    series.paired = min(series.paired + 1, 2**30)
    rate, value = 1 / min(series.paired, _MEMORY), min(max(series.standard, -_CLIP), _CLIP)
    for at in range(first, min(first + GROUP, len(fields))):
        if fields[at].standard_event == event and not fields[at].held:
            product = value * min(max(fields[at].standard, -_CLIP), _CLIP)
            series.products[at - first] += rate * (product - series.products[at - first])
    if series.paired >= _FEWEST_PAIRS and series.paired % _CHOSEN_EVERY == 0:
        closest, series.partner = _CLOSE**2, 0
        for at in range(first, min(first + GROUP, len(fields))):
            powers = own * fields[at].products[at - first]
            if at != row and powers > 0 and series.products[at - first] ** 2 > closest * powers:
                closest, series.partner = series.products[at - first] ** 2 / powers, at + 1
        if not series.partner:
            series.views[APART] = 0
