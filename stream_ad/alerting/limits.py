"""Fixed limits on fields, and forecasts of when they will be passed. Nothing here is learned away.

A forecast extends a straight line that is fitted to the recent values. There is one for each of three spans
of time, and each looks eight spans ahead. So a slow rise is told early, and a fast one still in time.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from stream_ad.explanations import Explanation, Finding, Reason, Symptom
from stream_ad.inputs.events import Events
from stream_ad.inputs.messages import NO_TIME
from stream_ad.inputs.paths import lookup_each, parse_path
from stream_ad.inputs.values import as_numbers
from stream_ad.kernels import Floats, Ints, Record, Records, kernel, record_dtype
from stream_ad.settings.alerts import Limit
from stream_ad.settings.durations import parse_millis
from stream_ad.state.stateful import Stateful, stored
from stream_ad.state.stores import Rows
from stream_ad.wording import duration_in_words, in_words, quotable

_AHEAD = np.array([1, 1 / 6, 1 / 36])  # of the forecast's horizon
_SPANS_AHEAD = 8
# A line needs so many values, and must explain this share of their variance. Of a step it explains 0.65.
_FEWEST, _EXPLAINED = 5.0, 0.72
_HYSTERESIS = 1.5
_PEAK_KEPT = 3  # horizons

# Exponentially weighted moments. Times are counted back from the latest value.
_LINE = record_dtype(weight="f8", age="f8", mean="f8", covariance="f8", age_variance="f8", variance="f8")
# A bound is an `above`, or a `below` with all its values negated.
_TREND = record_dtype(
    value="f8",
    time="i8",
    has_value="?",
    due_in="f8",  # as forecast, or zero
    began="i8",
    highest="f8",  # since it last fell
    peak="f8",  # from which it has lately fallen
    peak_at="i8",
    lines=(_LINE, len(_AHEAD)),
)
_BOUND = record_dtype(limit="f8", horizon="f8")


class _Bound(NamedTuple):
    field: str
    sign: int
    limit: float
    horizon: int


class LimitChecks(NamedTuple):
    """A row for each event, and a column for each bound."""

    bounds: list[_Bound]
    values: Floats  # the key's latest
    due_in: Floats  # milliseconds; -1 when it is past the limit, and zero if all is well

    def symptoms(self, event: int, p_value: float) -> list[Symptom]:
        return [
            Symptom(
                f"{bound.field} {bound.sign:+}{' soon' * (due_in > 0)}",
                p_value,
                0.0,
                True,
                is_anomaly=True,
                limit=at,
            )
            for at, (bound, due_in) in enumerate(zip(self.bounds, self.due_in[event].tolist(), strict=True))
            if due_in
        ]

    def explain(self, event: int, at: int) -> Explanation:
        bound, due_in = self.bounds[at], float(self.due_in[event, at])
        value, limit = quotable(bound.sign * float(self.values[event, at])), quotable(bound.limit)
        sentence, rises = f"{bound.field} is {in_words(value)}", bound.sign > 0
        if due_in > 0:
            sentence += (
                f" and {'rising' if rises else 'falling'}; it will reach its limit of {in_words(limit)}"
            )
            sentence += f" in about {duration_in_words(due_in)}"
        else:
            sentence += f", {'above' if rises else 'below'} its limit of {in_words(limit)}"
        finding = Finding(sentence, [Reason(bound.field, value, [], 1.0)], [bound.field])
        return Explanation([finding], large=due_in < 0, critical=due_in < 0)


class Limits(Stateful):
    optional, counted = True, False
    trends = stored("trends", Rows(_TREND, 0))

    def __init__(self, limits: Mapping[str, Limit]) -> None:
        self._bounds = [
            _Bound(field, sign, limit, parse_millis(it.forecast) if it.forecast else 0)
            for field, it in limits.items()
            for sign, limit in ((1, it.above), (-1, it.below))
            if limit is not None
        ]
        super().__init__({"bounds": [(it.field, it.sign, it.horizon) for it in self._bounds]})
        self.trends = Rows(_TREND, len(self._bounds))
        self._table = np.array([(it.sign * it.limit, it.horizon) for it in self._bounds], _BOUND)

    def check(self, events: Events, slots: Ints) -> LimitChecks:
        columns = [
            it.sign * as_numbers(lookup_each(events.documents, parse_path(it.field))) for it in self._bounds
        ]
        values = np.column_stack(columns)
        return LimitChecks(
            self._bounds, values, _check(self.trends.data, self._table, slots, events.times, values)
        )


@kernel
def _check(trends: Records, bounds: Records, slots: Ints, times: Ints, values: Floats) -> Floats:
    """An event that lacks a field is given its key's latest value, so that it resolves nothing."""
    due_in = np.zeros(values.shape)
    for event, slot in enumerate(slots):
        for at, bound in enumerate(bounds):
            trend, value = trends[slot, at], values[event, at]
            if not math.isnan(value):
                if bound.horizon and times[event] != NO_TIME and abs(value) < 1e150:
                    _learn(trend, value, times[event], bound)
                    trend.due_in = _forecast(trend, bound)
                trend.value, trend.has_value = value, True
            values[event, at] = trend.value
            due_in[event, at] = -1.0 if trend.has_value and trend.value > bound.limit else trend.due_in
    return due_in


@kernel(allocates=False)
def _learn(trend: Record, value: float, time: int, bound: Record) -> None:
    horizon = bound.horizon
    if not trend.began or abs(time - trend.time) > horizon:
        trend.began = trend.time = time
        trend.highest, trend.peak = value, -math.inf
        for line in trend.lines:
            line.weight = 0
    passed = max(time - trend.time, 0)
    trend.time += passed
    if time - trend.peak_at > _PEAK_KEPT * horizon:
        trend.peak = -math.inf
    if value < trend.highest - abs(bound.limit - trend.highest) / 2:
        if trend.peak < _near(trend.highest, bound.limit) < bound.limit:
            trend.peak, trend.peak_at = trend.highest, time
        trend.highest = value
    trend.highest = max(trend.highest, value)
    for at, line in enumerate(trend.lines):
        line.weight = line.weight * math.exp(-passed * _SPANS_AHEAD / (horizon * _AHEAD[at])) + 1
        share = 1 / line.weight
        older, change = line.age + passed - (trend.time - time), value - line.mean
        line.age, line.mean = line.age + passed - share * older, line.mean + share * change
        line.covariance = (1 - share) * (line.covariance + share * older * change)
        line.age_variance = (1 - share) * (line.age_variance + share * older * older)
        line.variance = (1 - share) * (line.variance + share * change * change)


@kernel(allocates=False)
def _near(peak: float, limit: float) -> float:
    """As far as a cycle with that peak may go."""
    return 0.75 * peak + 0.25 * limit


@kernel(allocates=False)
def _forecast(trend: Record, bound: Record) -> float:
    """The time until the limit by the line that fits best, if any line reaches it soon enough."""
    due_in, best, is_near, slack = 0.0, 0.0, False, _HYSTERESIS if trend.due_in else 1.0
    # What only climbs back to where it has lately been is a cycle, such as logs that are rotated.
    if trend.value < _near(trend.peak, bound.limit) and not trend.due_in:
        return 0.0
    for at in range(len(_AHEAD)):
        line, ahead = trend.lines[at], bound.horizon * _AHEAD[at]
        if line.weight < _FEWEST or trend.time - trend.began < ahead / _SPANS_AHEAD or not line.age_variance:
            continue
        slope = line.covariance / line.age_variance
        level, explained = line.mean + slope * line.age, slope * line.covariance / line.variance
        if slope > 0 and slack * explained > _EXPLAINED:
            remaining = max((bound.limit - max(level, trend.value)) / slope, 1000.0)
            is_near |= remaining <= slack * ahead
            # A line lags behind a rise that has only begun, by about the share that it explains.
            if explained > best:
                due_in, best = remaining * (explained if trend.value > level else 1.0), explained
    return due_in if is_near else 0.0
