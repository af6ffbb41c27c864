"""Puts the details of scored readings into words: which fields are to blame, and what is wrong with each."""

import numpy as np

from stream_ad.explanations import Cause, Explanation, FieldState, Finding, Reason, stated
from stream_ad.inputs.paths import Path, format_path
from stream_ad.kernels import Record, Records
from stream_ad.kinds.base import Readings
from stream_ad.kinds.metrics import statistics
from stream_ad.kinds.metrics.columns import Columns, Numbers
from stream_ad.wording import expected_in_words, in_words, quotable, rounded

_LASTING = (statistics.SHIFT_UP, statistics.SHIFT_DOWN, statistics.DRIFT_UP, statistics.DRIFT_DOWN)
_PATTERNS = {
    statistics.MORE_VOLATILE: "changes more from one reading to the next than it did",
    statistics.LESS_VOLATILE: "changes less from one reading to the next than it did",
    statistics.BURST: "is straying further than it did",
}
_MOST_REASONS = 3
_LARGE = 10.0  # mean deviations, which is eight standard ones


class ScoredReadings:
    """The readings of some events, each with the details of how it was scored."""

    def __init__(self, columns: Columns, numbers: Numbers, details: Records) -> None:
        self._columns, self._numbers, self._details = columns, numbers, details

    def published(self) -> Readings:
        numbers, count = self._numbers, len(self._numbers.starts) - 1
        shown = ~np.array(self._columns.hidden, np.bool_)[numbers.columns]
        events = np.repeat(np.arange(count), np.diff(numbers.starts))[shown]
        used, columns = np.unique(numbers.columns[shown], return_inverse=True)
        tables = np.full((3, count, len(used)), np.nan)
        for table, name in zip(tables, ("value", "low", "high"), strict=True):
            table[events, columns] = self._details[name][shown]
        return Readings([self._columns.names[column] for column in used.tolist()], *tables)

    def explain(self, event: int) -> Explanation:
        paths, rows = self._of(event)
        weights = np.square(np.fmax(rows["score"], 0.01)) * ~np.isnan(rows["score"])
        order = np.argsort(-weights, kind="stable")[:_MOST_REASONS].tolist()
        blamed = [at for at in order if weights[at] > weights.max() / 2]
        if not blamed:
            return stated("the event is unusual")
        findings = []
        for at in blamed:
            reason = _reason_of(
                format_path(paths[at]), rows[at], round(float(weights[at] / weights.sum()), 2)
            )
            partner = rows[at]["partner"]
            words = _sentence(reason, rows[at], "" if partner < 0 else self._columns.names[partner])
            findings.append(Finding(words, [reason], [paths[at]], reason.share))
        first, state = findings[0].reasons[0], _state_of(rows[blamed[0]])
        expected = [] if rows[blamed[0]]["seasonal"] else first.expected
        cause = Cause(first.field, first.value, expected, state.accepted_at, state.is_rate)
        return Explanation(findings, any(_is_large(rows[at]) for at in blamed), cause=cause)

    def field_state(self, event: int, field: str) -> FieldState | None:
        paths, rows = self._of(event)
        return next(
            (_state_of(row) for path, row in zip(paths, rows, strict=True) if format_path(path) == field),
            None,
        )

    def _of(self, event: int) -> tuple[list[Path], Records]:
        span = slice(*self._numbers.starts[event : event + 2])
        paths = [tuple(self._columns.paths[it]) for it in self._numbers.columns[span].tolist()]
        return paths, self._details[span]


def _state_of(details: Record) -> FieldState:
    accepted_at = float(details["accepted_at"])
    return FieldState(float(details["mean"]), accepted_at, bool(details["is_rate"]))


def _reason_of(name: str, details: Record, share: float) -> Reason:
    """A lasting shift is reported by its mean, and by the range of such a mean."""
    value, low, high, spread = details[["value", "low", "high", "spread"]].item()
    if _is_reported_by_its_mean(details):
        value, usual = float(details["mean"]), float(details["usual"])
        reach = min(2 * spread, abs(value - usual) / 2)
        low, high = max(min(low, usual), usual - reach), min(max(high, usual), usual + reach)
    if _is_reported_by_its_mean(details) or details["is_rate"]:
        value = rounded(value, spread)
    return Reason(name, quotable(value), [rounded(low, spread), rounded(high, spread)], share)


def _sentence(reason: Reason, details: Record, partner: str) -> str:
    statistic = int(details["statistic"])
    value = in_words(reason.value or 0) + (" a second" if details["is_rate"] else "")
    usual = expected_in_words(reason.expected)
    # A random walk is expected where it just was, which may be far from where it usually is.
    distance = max(details["low"] - details["usual"], details["usual"] - details["high"])
    when = "lately" if distance > details["spread"] / 2 else "usually"
    usual = f"expected {usual} at this time" if details["seasonal"] else f"{when} {usual}"
    if statistic == statistics.STUCK:
        return f"{reason.field} is stuck at {value}; {usual}"
    if _is_reported_by_its_mean(details):
        return f"{reason.field} has shifted to about {value}; {usual}"
    if statistic == statistics.DECORRELATED:
        return f"{reason.field} has stopped moving with {partner}: it is {value}; {usual}"
    if not _is_inside(details):
        return f"{reason.field} {'rises by' if details['is_rate'] else 'is'} {value}; {usual}"
    return f"{reason.field} {_PATTERNS.get(statistic, 'has changed suddenly')}: it is {value}; {usual}"


def _is_large(details: Record) -> bool:
    return bool(abs(details["value"] - details["usual"]) > _LARGE * details["spread"])


def _is_inside(details: Record) -> bool:
    return bool(details["low"] <= details["value"] <= details["high"])


def _is_reported_by_its_mean(details: Record) -> bool:
    return int(details["statistic"]) in _LASTING and _is_inside(details)
