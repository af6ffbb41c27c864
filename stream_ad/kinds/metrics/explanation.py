"""What is wrong with a series, in words."""

import numpy as np

from stream_ad.explanations import Cause, Explanation, FieldState, Finding, Reason, stated
from stream_ad.inputs.paths import Path, format_path
from stream_ad.kernels import Floats
from stream_ad.kinds.base import Readings
from stream_ad.kinds.metrics import details as detail
from stream_ad.kinds.metrics import views
from stream_ad.kinds.metrics.columns import Columns, Numbers
from stream_ad.wording import expected_in_words, in_words, quotable, rounded

_LASTING = (views.SHIFT_UP, views.SHIFT_DOWN, views.DRIFT_UP, views.DRIFT_DOWN)
_PATTERNS = {
    views.ROUGHER: "changes more from one reading to the next than it did",
    views.SMOOTHER: "changes less from one reading to the next than it did",
    views.BURST: "is straying further than it did",
}
_MOST_REASONS = 3
_LARGE = 10.0  # mean deviations, which is eight standard ones


class ScoredReadings:
    """The readings of some events, each with the details of how it was scored."""

    def __init__(self, columns: Columns, numbers: Numbers, details: Floats) -> None:
        self._columns, self._numbers, self._details = columns, numbers, details

    def published(self) -> Readings:
        numbers, count = self._numbers, len(self._numbers.starts) - 1
        shown = ~np.array(self._columns.hidden, np.bool_)[numbers.columns]
        events = np.repeat(np.arange(count), np.diff(numbers.starts))[shown]
        used, columns = np.unique(numbers.columns[shown], return_inverse=True)
        tables = np.full((3, count, len(used)), np.nan)
        tables[:, events, columns] = self._details[shown][:, [detail.VALUE, detail.LOWEST, detail.HIGHEST]].T
        return Readings([self._columns.names[column] for column in used.tolist()], *tables)

    def explain(self, event: int) -> Explanation:
        paths, rows = self._of(event)
        weights = np.square(np.fmax(rows[:, detail.EVIDENCE], 0.01)) * ~np.isnan(rows[:, detail.EVIDENCE])
        order = np.argsort(-weights, kind="stable")[:_MOST_REASONS].tolist()
        blamed = [at for at in order if weights[at] > weights.max() / 2]
        if not blamed:
            return stated("the event is unusual")
        findings = []
        for at in blamed:
            reason = reason_of(format_path(paths[at]), rows[at], round(float(weights[at] / weights.sum()), 2))
            partner = rows[at, detail.PARTNER]
            words = sentence(reason, rows[at], "" if np.isnan(partner) else self._columns.names[int(partner)])
            findings.append(Finding(words, [reason], [paths[at]], reason.share))
        first, state = findings[0].reasons[0], _state_of(rows[blamed[0]])
        expected = [] if rows[blamed[0], detail.SEASONAL] else first.expected
        cause = Cause(first.field, first.value, expected, state.accepted_at, state.is_rate)
        return Explanation(findings, any(is_large(rows[at]) for at in blamed), cause=cause)

    def field_state(self, event: int, field: str) -> FieldState | None:
        paths, rows = self._of(event)
        return next(
            (_state_of(row) for path, row in zip(paths, rows, strict=True) if format_path(path) == field),
            None,
        )

    def _of(self, event: int) -> tuple[list[Path], Floats]:
        span = slice(*self._numbers.starts[event : event + 2])
        return [tuple(self._columns.paths[it]) for it in self._numbers.columns[span].tolist()], self._details[
            span
        ]


def _state_of(details: Floats) -> FieldState:
    accepted_at = float(np.nan_to_num(details[detail.ACCEPTED_AT]))
    return FieldState(float(details[detail.MEAN]), accepted_at, bool(details[detail.RATE]))


def reason_of(name: str, details: Floats, share: float) -> Reason:
    """A lasting shift is told by its mean, and by the range of such a mean."""
    value, low, high, unit = details[[detail.VALUE, detail.LOWEST, detail.HIGHEST, detail.UNIT]].tolist()
    if _is_told_by_its_mean(details):
        value, usual = float(details[detail.MEAN]), float(details[detail.USUAL])
        reach = min(2 * unit, abs(value - usual) / 2)
        low, high = max(min(low, usual), usual - reach), min(max(high, usual), usual + reach)
    if _is_told_by_its_mean(details) or details[detail.RATE]:
        value = rounded(value, unit)
    return Reason(name, quotable(value), [rounded(low, unit), rounded(high, unit)], share)


def sentence(reason: Reason, details: Floats, partner: str) -> str:
    view = int(details[detail.VIEW])
    value = in_words(reason.value or 0) + (" a second" if details[detail.RATE] else "")
    usual = expected_in_words(reason.expected)
    # A wandering series is expected where it just was, which may be far from where it usually is.
    distance = max(
        details[detail.LOWEST] - details[detail.USUAL], details[detail.USUAL] - details[detail.HIGHEST]
    )
    habit = "lately" if distance > details[detail.UNIT] / 2 else "usually"
    usual = f"expected {usual} at this time" if details[detail.SEASONAL] else f"{habit} {usual}"
    if view == views.STUCK:
        return f"{reason.field} is stuck at {value}; {usual}"
    if _is_told_by_its_mean(details):
        return f"{reason.field} has shifted to about {value}; {usual}"
    if view == views.APART:
        return f"{reason.field} has stopped moving with {partner}: it is {value}; {usual}"
    if not _is_inside(details):
        return f"{reason.field} {'rises by' if details[detail.RATE] else 'is'} {value}; {usual}"
    return f"{reason.field} {_PATTERNS.get(view, 'has changed suddenly')}: it is {value}; {usual}"


def is_large(details: Floats) -> bool:
    return bool(abs(details[detail.VALUE] - details[detail.USUAL]) > _LARGE * details[detail.UNIT])


def _is_inside(details: Floats) -> bool:
    return bool(details[detail.LOWEST] <= details[detail.VALUE] <= details[detail.HIGHEST])


def _is_told_by_its_mean(details: Floats) -> bool:
    return int(details[detail.VIEW]) in _LASTING and _is_inside(details)
