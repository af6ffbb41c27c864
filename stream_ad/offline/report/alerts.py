"""The strongest alerts of a backtest, and their marks on charts."""

import math
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass

from msgspec.structs import replace

from stream_ad.alerting.alerts import Alert, rank
from stream_ad.offline.results import ScoredBatch
from stream_ad.pages.chart import Span

LISTED, LISTED_FALSE = 50, 10  # the strongest are seldom false, and the false ones are worth a look


@dataclass
class ReportedAlert:
    alert: Alert  # with the figures so far
    start: int  # places on the timeline
    is_true: bool | None  # by the label of the event that opened it
    end: int | None = None
    number: int = 0

    @property
    def link(self) -> str:
        return f"#alert-{self.number}"

    @property
    def verdict(self) -> str:
        return {True: "true", False: "false", None: ""}[self.is_true]


class AlertTracker:
    """Holds the open ones, of which the engine has as many, and the strongest of the others."""

    def __init__(
        self,
        place_of: Callable[[str | None, int], int],
        is_true: Callable[[Alert], bool | None],
    ) -> None:
        self._place_of, self._is_true = place_of, is_true
        self._open: dict[str, ReportedAlert] = {}
        self._of_key: dict[tuple[int, str | None], ReportedAlert] = {}  # of the open ones
        self._ended: list[ReportedAlert] = []

    def observe(self, scored: ScoredBatch) -> None:
        for alert in scored.outputs.alerts:
            if alert.id not in self._open:
                start = self._place_of(alert.started_at, alert.offset)
                self._open[alert.id] = ReportedAlert(copy(alert), start, self._is_true(alert))
            reported = self._open[alert.id]
            reported.alert.severity = alert.severity
            if alert.status == "resolved":
                # Its summary may repeat its cause, and the table has a column for that.
                reported.alert = replace(alert, summary=reported.alert.summary)
                reported.end = self._place_of(alert.ended_at, alert.offset)
                self._ended.append(self._open.pop(alert.id))
                self._of_key.pop((scored.partition, alert.key), None)
        self._ended = _strongest(self._ended)
        self._count_open(scored)

    def _count_open(self, scored: ScoredBatch) -> None:
        """An alert has its figures only once it is resolved, and the input may end before that."""
        for score in scored.scores if self._open else ():
            if not score.anomaly:
                continue
            if score.id in self._open:
                self._of_key[scored.partition, score.key] = self._open[score.id]
            elif score.id not in scored.reasons and (
                reported := self._of_key.get((scored.partition, score.key))
            ):
                reported.alert.events += 1
                reported.alert.p_value = min(reported.alert.p_value, score.p_value or 1)

    def listed(self) -> list[ReportedAlert]:
        """Numbered in the order of their starts."""
        alerts = sorted(_strongest([*self._ended, *self._open.values()]), key=lambda one: one.start)
        for number, reported in enumerate(alerts, 1):
            reported.number = number
        return alerts


def _strongest(alerts: list[ReportedAlert]) -> list[ReportedAlert]:
    ranked = sorted(alerts, key=lambda one: (rank(one.alert), one.start))
    false = [it for it in ranked if it.is_true is False][:LISTED_FALSE]
    return list({id(it): it for it in (*ranked[:LISTED], *false)}.values())


def spans_of(alerts: Sequence[ReportedAlert]) -> list[Span]:
    return [
        Span(
            f"alert {it.verdict}".strip(),
            it.start,
            math.inf if it.end is None else it.end,
            f"{it.number}: {it.alert.summary}",
            it.link,
            str(it.number),
        )
        for it in alerts
    ]
