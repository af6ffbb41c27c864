"""Which field of a file dates its events."""

from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Any

from stream_ad.fields.profile import has_time_name
from stream_ad.inputs.paths import covers, format_path, leaves, lookup, parse_path
from stream_ad.inputs.times import SERIAL_DATES, epoch_unit, looks_like_time, to_millis
from stream_ad.inputs.values import is_missing

_MOSTLY_RISING = 0.7
_DAY_NUMBERS = "its values look like a spreadsheet's day numbers; save them formatted as dates"


def infer_time(documents: Sequence[Any], taken: Iterable[str], notify: Callable[[str], None]) -> str | None:
    """The field that dates the events: nearly all have it, and it mostly rises. A birthday does not."""
    rising: dict[str, float] = {}
    warnings = []
    paths = dict.fromkeys(path for document in documents[:20] for path, _ in leaves(document))
    for position, path in enumerate(paths):
        name = format_path(path)
        values = [value for document in documents if not is_missing(value := lookup(document, path))]
        if len(values) < 0.9 * len(documents) or any(covers(parse_path(field), path) for field in taken):
            continue
        is_text = any(type(value) is str and looks_like_time(value) for value in values[:3])
        if not is_text and not has_time_name(name):
            # A table's first column is often its time, in whatever language.
            if not position and _are_day_numbers(days := _times(values)[0]) and days == sorted(days):
                warnings.append(f"{name} is not used as the time: {_DAY_NUMBERS}")
            continue
        times, fault = _times(values)
        if not is_text and not (times and epoch_unit(times[len(times) // 2]) == 1000):
            if _are_day_numbers(times):
                warnings.append(f"{name} is not used as the time: {_DAY_NUMBERS}")
        elif len(times) < 0.9 * len(values):
            warnings.append(f"{name} is not used as the time: {fault}")
        elif (share := _rising_share(times)) < _MOSTLY_RISING:
            warnings.append(f"{name} is not used as the time, as the events are not oldest first")
        else:
            rising[name] = share
    for warning in () if rising else warnings[:3]:
        notify(warning)
    return max(rising, key=rising.__getitem__, default=None)


def time_warning(documents: Sequence[Any], field: str) -> str | None:
    times, _ = _times([lookup(document, parse_path(field)) for document in documents])
    if _are_day_numbers(times):
        return f"{field} is read as seconds since 1970, but {_DAY_NUMBERS}"
    if _rising_share(times) < _MOSTLY_RISING:
        return f"events are scored in the order given, which by {field} is not oldest first"
    return None


def _times(values: list[Any]) -> tuple[list[int], str]:
    times, fault = [], ""
    for value in values:
        try:
            times.append(to_millis(value))
        except ValueError as error:
            fault = str(error)
    return times, fault


def _rising_share(times: list[int]) -> float:
    steps = [later > earlier for earlier, later in pairwise(times) if later != earlier]
    return sum(steps) / len(steps) if steps else _MOSTLY_RISING


def _are_day_numbers(times: list[int]) -> bool:
    return bool(times) and all(time // 1000 in SERIAL_DATES for time in times)
