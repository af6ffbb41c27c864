"""Puts the details of scored readings into words: which fields are to blame, and what is wrong with each."""

import numpy as np

from stream_ad.explanations import UNNAMED, Cause, Explanation, FieldState, Finding, Reason, Symptom, stated
from stream_ad.inputs.paths import Path, format_path
from stream_ad.kernels import Record, Records
from stream_ad.kinds.base import Readings, p_value_of
from stream_ad.kinds.metrics.columns import Columns, Numbers
from stream_ad.kinds.metrics.details import MISSED, UNLIKE
from stream_ad.kinds.metrics.state import RELATION, RUN, STUCK
from stream_ad.stats.calibrator import sidak
from stream_ad.wording import expected_in_words, in_words, quotable, rounded

_MOST_REASONS = 3
_GROSS = 4  # times the expected level
_A_LITTLE_ODD = 5.0  # a surprise


class ScoredReadings:
    """The readings of some events, each with the details of how it was scored."""

    def __init__(self, columns: Columns, numbers: Numbers, details: Records) -> None:
        self._columns, self._numbers, self._details = columns, numbers, details

    def published(self) -> Readings:
        """Each event's in the order of their columns, whatever that of its fields."""
        starts, columns = self._numbers.starts, self._numbers.columns
        events = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
        order = np.argsort(events * len(self._columns.names) + columns, kind="stable")
        order = order[~np.array(self._columns.hidden, np.bool_)[columns[order]]]
        names = np.array(self._columns.names, object)[columns[order]]
        tables = (self._details[it][order].astype(np.float64) for it in ("value", "low", "high"))
        return Readings(events[order].searchsorted(np.arange(len(starts))), names, *tables)

    def symptoms(self, event: int) -> list[Symptom]:
        span = slice(*self._numbers.starts[event : event + 2])
        rows = self._details[span][["surprise", "value", "low", "high", "in_fault"]].tolist()
        scored, found = sum(it[0] == it[0] for it in rows), []
        for column, (surprise, value, low, high, in_fault) in zip(
            self._numbers.columns[span], rows, strict=True
        ):
            if in_fault or surprise > _A_LITTLE_ODD:
                p_value = p_value_of(sidak(surprise, 1 / scored)) if surprise > 0 else 1.0
                size = abs(value - (low + high) / 2) if surprise > 0 else 0.0
                name = format_path(tuple(self._columns.paths[column]))
                symptom = Symptom(name, p_value, size, in_fault, size > _GROSS * abs(low + high) / 2)
                found.append((-surprise if surprise > 0 else 0.0, symptom))
        return [symptom for _, symptom in sorted(found)]

    def explain(self, event: int, fields: set[str] | None = None) -> Explanation:
        paths, rows = self._of(event)
        weights = np.square(np.fmax(rows["surprise"], 0.01)) * ~np.isnan(rows["surprise"])
        if fields and UNNAMED not in fields:
            weights *= [format_path(path) in fields for path in paths]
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
        critical = bool(rows["critical"][blamed].any())
        return Explanation(findings, critical, cause=cause, critical=critical)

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
    value, low, high, scale = details[
        ["mean" if details["averaged"] else "value", "low", "high", "scale"]
    ].item()
    if details["averaged"] or details["is_rate"]:
        value = rounded(value, scale)
    return Reason(name, quotable(value), [rounded(low, scale), rounded(high, scale)], share)


def _sentence(reason: Reason, details: Record, partner: str) -> str:
    statistic, field = int(details["statistic"]), reason.field
    value = in_words(reason.value or 0) + (" a second" if details["is_rate"] else "")
    usual, when = expected_in_words(reason.expected), "lately" if details["wandered"] else "usually"
    usual = f"expected {usual} at this time" if details["seasonal"] else f"{when} {usual}"
    if details["fall"] > 0:
        fall = rounded(details["fall"], details["fall"] / 10)
        return f"{field} has fallen by {in_words(fall)}; it had only grown"
    if statistic == MISSED:
        return f"{field} has not made the jump that it makes daily at about this time: it is {value}"
    if statistic == UNLIKE:
        return f"{field} is {value} from its start; {expected_in_words(reason.expected)} in those before it"
    if statistic == STUCK:
        return f"{field} is stuck at {value}; {usual}"
    if details["averaged"]:
        return f"{field} has shifted to about {value}; {usual}"
    if statistic == RELATION:
        return f"{field} has stopped moving with {partner}: it is {value}"
    if not details["low"] <= details["value"] <= details["high"]:
        return f"{field} {'rises by' if details['is_rate'] else 'is'} {value}; {usual}"
    change = "is straying further than it did" if statistic == RUN else "has changed suddenly"
    return f"{field} {change}: it is {value}"
