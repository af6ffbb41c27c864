"""What a topology says of which changes matter, how much, and when."""

import math
from collections.abc import Mapping
from datetime import datetime, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

import numpy as np

from stream_ad.alerting.alerts import Severity
from stream_ad.explanations import Explanation, Reason
from stream_ad.inputs.paths import covers, parse_path
from stream_ad.inputs.values import as_number
from stream_ad.kernels import Flags, Ints
from stream_ad.settings.alerts import least_change
from stream_ad.settings.pipeline import PipelineSettings
from stream_ad.stats.calendar import DAY

_SURE = 1e-3  # of the threshold
_TRIVIAL, _GROSS = 0.01, 10  # a change as a share of the usual level; and in widths of the usual range
_DAYS = range(-719_000, 2_932_000)  # those that Python's dates can hold, with some to spare


class Policy:
    def __init__(self, settings: PipelineSettings) -> None:
        self._alerts, self._zone = settings.alerts, ZoneInfo(settings.time_zone)
        self.filters = self._alerts.direction != "both" or self._alerts.min_change is not None
        self.muted: frozenset[str] = frozenset()  # entities
        self._quiet_spans = lru_cache(maxsize=16)(self._spans_of)

    def objection(self, why: Explanation) -> str | None:
        """The setting that holds an anomaly back. One field that passes is enough to let it through."""
        facts = why.reasons
        blamed = facts[:1] + [
            it for it in facts[1:] if (found := _numbers(it)) is None or _excess(*found) > 0
        ]
        objections = [self._objection(reason) for reason in blamed]
        return objections[0] if objections and all(objections) else None

    def _objection(self, reason: Reason) -> str | None:
        if (found := _numbers(reason)) is None:
            return None
        value, low, high = found
        usual = low / 2 + high / 2
        direction = _for_field(self._alerts.direction, reason.field)
        # Not by the middle of the range: the sudden return from a drop is no rise.
        if (direction == "up" and value <= high) or (direction == "down" and value >= low):
            return "direction"
        if least := _for_field(self._alerts.min_change, reason.field):
            amount, relative = least_change(least)
            if abs(value - usual) < amount * (abs(usual) if relative else 1):
                return "min_change"
        return None

    def hold(self, level: Severity, entity: str, is_quiet: bool, is_history: bool) -> str | None:
        """The setting that keeps an alert from firing now."""
        if is_quiet:
            return "warm_up" if is_history else "quiet"
        if entity in self.muted:
            return "mute"
        return None if self.is_severe_enough(level) else "min_severity"

    def is_severe_enough(self, level: Severity) -> bool:
        return level in (self._alerts.min_severity, "critical")

    def quiet(self, times: Ints) -> Flags:
        quiet = np.zeros(len(times), np.bool_)
        for day in np.unique(times // DAY).tolist() if self._alerts.quiet else ():
            for start, end in self._quiet_spans(day) if day in _DAYS else ():
                quiet |= (start * 1000 <= times) & (times < end * 1000)
        return quiet

    def _spans_of(self, day: int) -> list[tuple[float, float]]:
        date = datetime(1970, 1, 1) + timedelta(days=day)
        return [span for period in self._alerts.quiet for span in period.spans(date, self._zone)]


def severity(why: Explanation, p_value: float, threshold: float) -> Severity:
    """Critical takes a large change. Being sure of a small one is not enough."""
    if why.critical is not None:
        return "critical" if why.critical else "warning"
    sure = p_value <= threshold * _SURE
    numbers = [_numbers(reason) for reason in why.reasons]
    outside = [found for found in numbers if found and _excess(*found) > 0]
    if not numbers or numbers[0] not in outside:  # a category, a text, or a pattern within the usual range
        return "critical" if why.large and sure else "warning"
    for value, low, high in outside:
        excess, level = _excess(value, low, high), abs(low / 2 + high / 2)
        if low == high:  # it has never varied, so only its own size gives a scale
            weighty, gross = excess >= (level or _GROSS), excess >= _GROSS * max(level, 1)
        else:
            weighty, gross = excess >= _TRIVIAL * level, excess >= _GROSS * (high - low)
        if why.large and weighty and (sure or gross):
            return "critical"
    return "warning"


def side(reason: Reason) -> int:
    """1 for a number above its usual range, -1 for one below it, and 0 for anything else."""
    value, low, high = _numbers(reason) or (0, 0, 0)
    return (value > high) - (value < low)


def excess_of(reason: Reason) -> float | None:
    """How far a number is outside its usual range."""
    found = _numbers(reason)
    return found and _excess(*found)


def _numbers(reason: Reason) -> tuple[float, float, float] | None:
    """The value and the ends of its usual range, if it is a number."""
    if not reason.expected or isinstance(reason.expected[0], str):
        return None
    value = as_number(reason.value)
    return (
        None if math.isnan(value) else (value, as_number(reason.expected[0]), as_number(reason.expected[-1]))
    )


def _excess(value: float, low: float, high: float) -> float:
    return max(value - high, low - value)


def _for_field(setting: str | Mapping[str, str] | None, field: str) -> str | None:
    """The entry that names the field, or else its nearest parent."""
    if not isinstance(setting, Mapping):
        return setting
    named = [name for name in setting if name == field or covers(parse_path(name), parse_path(field))]
    return setting[max(named, key=len)] if named else None
