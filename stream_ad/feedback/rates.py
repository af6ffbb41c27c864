"""Of metrics, a rule sees a counter's rate a second, as the detector does. Its total says nothing."""

from typing import Any, NamedTuple

import numpy as np

from stream_ad.fields.rules import FieldRules
from stream_ad.inputs.paths import Path, format_path, leaves
from stream_ad.inputs.values import as_number, column
from stream_ad.kernels import Floats, Ints
from stream_ad.supervised.conditions import EventColumns

_RISES_FOR_A_RESET = 8


class Sighting(NamedTuple):
    view: Any
    key: str | None
    time: int
    partition: int
    before: tuple[Any, int] | None  # the view and time of the key's last event


def counters_in(sample: list[Sighting], fields: FieldRules) -> list[Path]:
    """The fields that the topology calls counters, and those that fall only by a rare reset."""
    now = EventColumns([it.view for it in sample if it.before])
    then = EventColumns([it.before[0] for it in sample if it.before])
    counters = []
    for path in sorted({path for it in sample[:: len(sample) // 1000 + 1] for path, _ in leaves(it.view)}):
        new, old = now.numbers(path), then.numbers(path)
        rises, falls, resets = (new > old).sum(), (new < old).sum(), (new < old / 2).sum()
        # A few of the falls may be readings that came late.
        counts = rises >= _RISES_FOR_A_RESET * (resets + 1) and falls - resets <= rises / 100
        if fields.allows(path) and (fields.type_of(path) or ("counter" if counts else "")) == "counter":
            counters.append(path)
    return counters


def with_rates(sighting: Sighting, counters: list[Path]) -> Sighting:
    view, (last_view, last_time) = sighting.view, sighting.before or ({}, sighting.time)
    for path in counters:
        last, total = map(as_number, column([last_view, sighting.view], path))
        known = sighting.time > last_time and total >= last
        view = _with_value(view, path, (total - last) * 1000 / (sighting.time - last_time) if known else None)
    return sighting._replace(view=view)


def rates_in(
    columns: EventColumns, counters: list[Path], slots: Ints, times: Ints, latest: dict[int, dict[str, float]]
) -> dict[Path, Floats]:
    """`with_rates` for a stream. `latest` has each key's last time and totals, and is kept up to date."""
    if not counters:
        return {}
    order, names = np.argsort(slots, kind="stable"), ["", *map(format_path, counters)]
    now = np.column_stack([times, *map(columns.numbers, counters)])[order]
    before = np.roll(now, 1, axis=0)
    keys, firsts, counts = np.unique(slots[order], return_index=True, return_counts=True)
    for slot, first, last in zip(keys.tolist(), firsts, now[firsts + counts - 1].tolist(), strict=True):
        before[first] = [latest.get(slot, {}).get(name, np.nan) for name in names]
        latest[slot] = dict(zip(names, last, strict=True))
    with np.errstate(all="ignore"):
        millis, *rises = (now - before)[np.argsort(order)].T
        return {
            path: np.where((millis > 0) & (rise >= 0), rise * 1000 / millis, np.nan)
            for path, rise in zip(counters, rises, strict=True)
        }


def _with_value(parent: Any, path: Path, value: float | None) -> Any:
    if not path:
        return value
    if type(parent) is list:
        parent = {str(at): child for at, child in enumerate(parent)}
    if type(parent) is not dict or path[0] not in parent:
        return parent
    return parent | {path[0]: _with_value(parent[path[0]], path[1:], value)}
