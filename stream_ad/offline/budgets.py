"""Tries other false-alarm budgets in a backtest. P-values do not depend on the budget, so one run serves."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from stream_ad.alerting.budget import Budget
from stream_ad.alerting.decisions import Decisions, decide
from stream_ad.alerting.manager import AlertManager
from stream_ad.alerting.storms import AlertOutputs
from stream_ad.engine.observers import Observer
from stream_ad.engine.pipeline import Partition, Pipeline
from stream_ad.engine.state import PartitionState
from stream_ad.feedback.rule_filter import RuleFilter
from stream_ad.inputs.chunks import Chunk
from stream_ad.kernels import Flags, Floats, Ints
from stream_ad.offline.results import is_new
from stream_ad.settings.alerts import AlertSettings, FalseAlarms
from stream_ad.state.snapshot import State

WITH_TIMES = ("1/week", "1/day", "1/hour", "1e-4", "0.001", "0.01")
WITHOUT_TIMES = ("1e-5", "1e-4", "0.001", "0.01", "0.05")

# Following an open alert costs more for each event than scoring does. So a loose budget's alerts are counted
# only until about this many events have been followed, and this share of the input besides.
FREE_WORK, _WORK_SHARE = 20_000, 0.05
_WORK_PER_ANOMALY, _WORK_PER_ALERT = 32, 20  # the events until it resolves, and as many as its reasons cost


@dataclass
class Tally:
    """What one budget gives in all partitions."""

    budget: str  # as `alerts.false_alarms` takes it
    events: int = 0
    flagged: int = 0
    alerts: int = 0
    work: int = 0
    has_all_alerts: bool = True
    threshold: float = 0.0  # the latest


class Trial(Observer):
    """A partition's decisions and alerts under another budget, made by the engine's own parts."""

    def __init__(self, pipeline: Pipeline, tally: Tally) -> None:
        self._pipeline, self._tally = pipeline, tally
        self._allowed = FalseAlarms.model_validate(tally.budget)
        self._budget = Budget(self._allowed.per_second, self._allowed.per_event, None)
        self._rules = RuleFilter(pipeline.kind, pipeline.model)
        self._sections = State({"feedback": self._rules})
        self._alerts: AlertManager | None = None
        self.flags: list[Flags] = []  # of each chunk, until they are taken

    def _begin(self, state: PartitionState) -> AlertManager:
        settings = self._pipeline.kind.settings
        changes = {"false_alarms": self._allowed, "top_percent": None, "blindness": False}
        policy = settings.alerts.model_copy(update=changes)
        settings = settings.model_copy(update={"alerts": policy})
        alerts = AlertManager(self._pipeline.alert_writer, settings, state.keys.names.data)
        self._sections = State({"feedback": self._rules, **alerts.sections(), **alerts.key_sections()})
        self._budget.partitions = state.budget.partitions
        return alerts

    def step(self, decided: Decisions, state: PartitionState) -> None:
        tally, self._alerts = self._tally, self._alerts or self._begin(state)
        self._sections.reserve(state.keys.extent)
        own = decide(decided.chunk, decided.slots, decided.scored, self._budget, self._rules)
        self.flags.append(own.anomalies)
        events, flagged = len(own.anomalies), int(np.count_nonzero(own.anomalies))
        tally.has_all_alerts &= tally.work <= FREE_WORK + _WORK_SHARE * tally.events
        tally.events += events
        tally.flagged += flagged
        tally.threshold = own.threshold
        if tally.has_all_alerts:
            tally.work += min(events, flagged * _WORK_PER_ANOMALY)
            self._count(self._alerts.step(own, state.clock.rate))

    def maintain(self, chunk: Chunk, evicted: Ints, state: PartitionState) -> None:
        self._budget.maintain(state.clock.rate, state.clock.age)
        if self._alerts and self._tally.has_all_alerts:
            self._count(self._alerts.maintain(chunk, len(state.keys), evicted.tolist(), state.is_stale))
        if len(evicted):
            self._sections.clear(evicted)

    def finish(self, last: Chunk) -> None:
        if self._alerts and self._tally.has_all_alerts:
            self._count(self._alerts.finish(last))

    def _count(self, given: AlertOutputs) -> None:
        alerts = sum(map(is_new, given.alerts))
        self._tally.alerts += alerts
        self._tally.work += alerts * _WORK_PER_ALERT


class _InForce(Observer):
    def __init__(self) -> None:
        self.flags: list[Flags] = []
        self.thresholds: list[Floats] = []
        self.latest = 0.0

    def step(self, decided: Decisions, state: PartitionState) -> None:
        self.latest = decided.threshold
        self.flags.append(decided.anomalies)
        self.thresholds.append(np.full(len(decided.anomalies), decided.threshold))


class BudgetTrials:
    """The budget in force, and the others that a backtest tries."""

    def __init__(self, alerts: AlertSettings) -> None:
        self._settings, self._timed = alerts, False
        self._in_force = _InForce()
        self._trials: dict[Partition, list[Trial]] = {}
        self.others: list[Tally] = []

    def follow(self, partition: Partition, timed: bool) -> None:
        """Before each batch that has events. The first one says whether rates are worth trying."""
        self._timed |= timed
        if not self._trials:
            budgets = WITH_TIMES if timed else WITHOUT_TIMES
            self.others = [Tally(it) for it in budgets if not self._is_set(it)]
        if partition not in self._trials:
            self._trials[partition] = [Trial(partition.pipeline, tally) for tally in self.others]
            partition.observers += [self._in_force, *self._trials[partition]]

    def take(self, partition: Partition) -> tuple[Flags, Floats]:
        """Of the events since the last call: a row of flags for each budget, and the threshold in force.

        The first row is that of the budget in force, and `others` follow.
        """
        rows = []
        for observer in (self._in_force, *self._trials.get(partition, ())):
            rows.append(np.concatenate([np.empty(0, np.bool_), *observer.flags]))
            observer.flags.clear()
        thresholds, self._in_force.thresholds = self._in_force.thresholds, []
        return np.array(rows), np.concatenate([np.empty(0), *thresholds])

    def in_force(self, counts: Counter[str]) -> Tally:
        """`counts` are the run's own. Blindness does not depend on the budget, and is left out."""
        figures = counts["events"], counts["anomalies"], counts["alerts"] - counts["blind"]
        return Tally(self._name(), *figures, threshold=self._in_force.latest)

    def _is_set(self, budget: str) -> bool:
        settings = self._settings
        return settings.top_percent is None and settings.false_alarms == FalseAlarms.model_validate(budget)

    def _name(self) -> str:
        settings, allowed = self._settings, self._settings.false_alarms
        if settings.top_percent is not None:
            return f"top {settings.top_percent:g}%"
        if allowed.per_event and allowed.per_second and not self._timed:
            allowed = FalseAlarms(per_second=None, per_event=allowed.per_event)  # a rate needs times
        elif allowed == AlertSettings().false_alarms:
            return "default"
        known = (it for it in (*WITH_TIMES, *WITHOUT_TIMES) if FalseAlarms.model_validate(it) == allowed)
        parts = (
            allowed.per_second and f"{allowed.per_second * 86_400:.3g}/day",
            allowed.per_event and f"{allowed.per_event:g}",
        )
        return next(known, " and ".join(str(it) for it in parts if it))
