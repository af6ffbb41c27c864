"""What is odd in each event of a chunk, as alerts see it."""

from collections.abc import Callable

import numpy as np

from stream_ad.alerting.decisions import Decisions
from stream_ad.alerting.lifecycle import STILL_ODD, KeyAlerts
from stream_ad.alerting.limits import LimitChecks
from stream_ad.alerting.policy import Policy, excess_of
from stream_ad.explanations import UNNAMED, Explanation, Symptom
from stream_ad.kernels import Flags
from stream_ad.kinds.base import EventState

_CLEAR_BLAME = 0.8  # a field with less of it is not a fault of its own
_LEAST_BLAME = 0.3
_LOOK_EVERY = 16  # anomalies in a row, of a kind that is slow to explain them


class Symptoms:
    def __init__(
        self,
        decided: Decisions,
        limits: LimitChecks | None,
        policy: Policy,
        hold: Callable[[int, str], None],
        damp: bool,
        others: Flags | None = None,
    ) -> None:
        """An event that a rule or the policy holds back counts as an ordinary one, and `hold` hears of it.

        `damp` says that anomalies in quick succession are no accident. `others` are left to other alerts.
        """
        self.decided, self._limits, self.damp = decided, limits, damp
        scored, anomalies, ordinary = decided.scored, decided.anomalies, decided.overrides.suppressed.copy()
        if others is not None:
            anomalies, ordinary = anomalies & ~others, ordinary | others
        for event in (anomalies & ~decided.overrides.raised).nonzero()[0].tolist() if policy.filters else ():
            if setting := policy.objection(decided.explain(event)):
                ordinary[event] = True
                hold(event, setting)
        self._p_values = np.where(anomalies, np.fmin(scored.p_values, decided.threshold), scored.p_values)
        self._p_values[ordinary if scored.muted is None else ordinary | (scored.muted & ~anomalies)] = 1.0
        self.in_fault = (scored.states == EventState.FAULT.value) & ~ordinary
        self.anomalies = anomalies & ~ordinary
        self._odd = self.anomalies | self.in_fault | (self._p_values <= STILL_ODD)
        self.may_open = self.anomalies | limits.due_in.any(axis=1) if limits else self.anomalies

    def of(self, event: int, key: KeyAlerts) -> list[Symptom]:
        """The strongest first."""
        found = self._of_scores(event, key) if self._odd[event] else []
        return found + self._limits.symptoms(event, self.decided.threshold) if self._limits else found

    def _of_scores(self, event: int, key: KeyAlerts) -> list[Symptom]:
        decided, is_anomaly = self.decided, bool(self.anomalies[event])
        whole = Symptom(
            UNNAMED, float(self._p_values[event]), 0.0, bool(self.in_fault[event]), is_anomaly=is_anomaly
        )
        if decided.overrides.raised[event]:
            return [whole._replace(name=f"rule {decided.overrides.rules.get(event)}")]
        if decided.scored.symptoms:
            return [
                it._replace(is_anomaly=is_anomaly and (at == 0 or it.p_value <= decided.threshold))
                for at, it in enumerate(decided.scored.symptoms(event))
            ] or [whole]
        return (
            [self._named(whole, event, key)] if is_anomaly and self._is_worth_a_look(whole, key) else [whole]
        )

    def _is_worth_a_look(self, whole: Symptom, key: KeyAlerts) -> bool:
        latest = next(reversed(key.faults()), None)
        if latest is None:
            return True
        is_due = latest.streak < 2 or latest.anomalies % _LOOK_EVERY == 0
        return self.damp and (is_due or whole.p_value < latest.lowest_p)

    def _named(self, whole: Symptom, event: int, key: KeyAlerts) -> Symptom:
        """After the one field that is to blame, if it is outside its range or a category.

        The blame on fields that an open alert has told of does not count against another.
        """
        why, told = self.decided.explain(event), {name for it in key.faults() for name in it.symptoms}
        if why.is_collective or not (why.cause and why.reasons):
            return whole
        name, blamed = why.cause.field, why.reasons[0]
        if blamed.share < _CLEAR_BLAME:
            others = [it for it in why.reasons if it.field not in told]
            rest = 1 - sum(it.share for it in why.reasons if it.field in told)
            if not others or others[0].share < max(_CLEAR_BLAME * rest, _LEAST_BLAME):
                return whole
            name, blamed = others[0].field, others[0]
        excess = excess_of(blamed)
        return whole._replace(name=name, size=excess or 0.0) if excess is None or excess > 0 else whole

    def explain(self, event: int, symptoms: list[Symptom]) -> Explanation:
        if self._limits and symptoms[0].limit is not None:
            return self._limits.explain(event, symptoms[0].limit)
        explain_fields = self.decided.scored.explain_fields
        if explain_fields and not self.decided.overrides.raised[event]:
            return explain_fields(event, {it.name for it in symptoms})
        return self.decided.explain(event)

    def blamed_too(self, why: Explanation) -> list[Symptom]:
        """The fields that an explanation names, where the kind has no symptoms of its own."""
        reasons = [] if self.decided.scored.symptoms or not why.cause else why.reasons
        return [Symptom(it.field, 1.0, max(excess_of(it) or 0.0, 0.0), False) for it in reasons]
