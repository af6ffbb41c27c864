"""Takes each key's alerts through their states, event by event, under the alert policy."""

from typing import NamedTuple

from msgspec.structs import replace

from stream_ad.alerting.alerts import MOST_LISTED, Alert, AlertWriter
from stream_ad.alerting.lifecycle import (
    FLAPPING_TIME,
    REMEMBERED_DAYS,
    Delays,
    KeyAlerts,
    Moment,
    OpenAlert,
    State,
    is_accepted,
)
from stream_ad.alerting.policy import Policy, severity, side
from stream_ad.alerting.storms import AlertOutputs, Storms
from stream_ad.alerting.symptoms import Symptoms
from stream_ad.explanations import Explanation, Symptom
from stream_ad.inputs.chunks import Chunk
from stream_ad.settings.alerts import AlertSettings, parse_span
from stream_ad.wording import counted

_LOOK_EVERY = 32  # anomalies: how often a warning that grows no less likely is looked at again


class KeyEvent(NamedTuple):
    """An event of a key that is odd, or has open alerts."""

    found: Symptoms  # in its chunk
    event: int
    slot: int
    key: KeyAlerts
    now: Moment
    is_quiet: bool

    @property
    def chunk(self) -> Chunk:
        return self.found.decided.chunk


class FaultTracker:
    def __init__(
        self,
        settings: AlertSettings,
        is_independent: bool,
        policy: Policy,
        writer: AlertWriter,
        storms: dict[str | None, Storms],
        outputs: AlertOutputs,
    ) -> None:
        self._escalates, self._policy, self._writer = settings.escalate, policy, writer
        self._storms, self._outputs = storms, outputs
        self._delays = Delays(*parse_span(settings.for_), *parse_span(settings.resolve_after))
        # These settings speak of faults that last.
        self._is_independent = is_independent and not any(self._delays)

    def step(self, seen: KeyEvent) -> None:
        if self._is_independent and seen.found.anomalies[seen.event]:
            seen.key.set_apart(seen.now, bool(seen.found.in_fault[seen.event]))
        symptoms = seen.found.of(seen.event, seen.key)
        if any(it.is_anomaly and it.cascade and not it.cascade.is_absence for it in symptoms):
            for opened in [it for it in seen.key.faults() if it.has_gone_quiet(seen.now, self._delays)]:
                self._calm_down(seen, opened)
        untold = seen.key.untold(symptoms, seen.now) if symptoms else []
        for opened in seen.key.open.copy():
            if opened.is_accepted:
                self._follow_accepted(seen, opened, fails_again=bool(untold))
            elif opened.alert.type != "silence":
                self._follow(seen, opened, list(filter(opened.covers, symptoms)))
        for symptom in untold:
            if symptom.is_limit:
                self._open(seen, [symptom], [])
        if faults := [it for it in untold if not it.is_limit]:
            # What is a little odd by now is part of this fault, and will not be another.
            others = (
                it for it in symptoms if not (it.is_limit or any(one.covers(it) for one in seen.key.open))
            )
            self._open(seen, faults, list(others))

    def _open(self, seen: KeyEvent, symptoms: list[Symptom], others: list[Symptom]) -> None:
        why = seen.found.explain(seen.event, symptoms)
        is_further = self._policy.filters and any(it.alert.type is None for it in seen.key.open)
        if is_further and (setting := self._policy.objection(why)):
            self._outputs.hold(seen.event, setting)
            return
        now, name = seen.now, symptoms[0].name
        alert, entity = self._firing(seen, symptoms, why), self._writer.entity_at(seen.chunk, seen.event)
        if alert.key is not None and not seen.slot:  # of a flood across keys
            alert.key, entity = None, self._writer.entity({}, None)
        opened = OpenAlert(alert, entity, now, now, now, cause=why.cause)
        opened.is_flood = bool(seen.found.in_fault[seen.event])
        if opened.is_flood or symptoms[0].is_limit or not self._is_independent:
            opened.backoff = seen.key.backoff_for(name, now)
        opened.is_flood |= seen.key.is_crowded(seen.found.decided.threshold)
        opened.is_history = bool(seen.chunk.past[seen.event])
        opened.take_on(symptoms + others + seen.found.blamed_too(why), now)
        opened.note(now, symptoms, self._delays)
        seen.key.open.append(opened)
        self._release_if_due(seen, opened, is_anomaly=True)
        self._note_session(seen, opened)

    def _is_silenced(self, seen: KeyEvent, opened: OpenAlert) -> bool:
        return seen.is_quiet or opened.entity in self._policy.muted

    def _firing(self, seen: KeyEvent, symptoms: list[Symptom], why: Explanation) -> Alert:
        decided, p_value = seen.found.decided, min(it.p_value for it in symptoms)
        if before := seen.key.times_before(symptoms[0].name, seen.now):
            why = why._replace(
                suffix=f"{why.suffix} ({counted(before, 'time')} before in {REMEMBERED_DAYS} days)"
            )
        level = severity(why, p_value, decided.threshold)
        alert = self._writer.firing(seen.chunk, seen.event, why, level, p_value)
        if symptoms[0].is_limit:
            return replace(alert, id=f"{alert.id}/limit-{symptoms[0].limit}", type="limit")
        return replace(alert, rule=decided.overrides.rules.get(seen.event))

    def _follow(self, seen: KeyEvent, opened: OpenAlert, symptoms: list[Symptom]) -> None:
        anomalous = [it for it in symptoms if it.is_anomaly]
        if anomalous and not opened.streak and opened.state == State.PENDING:  # `for` starts again
            seen.key.open.remove(opened)
            self._open(seen, anomalous, symptoms)
            return
        lowest_p = opened.lowest_p
        if not opened.note(seen.now, symptoms, self._delays):
            if opened.is_calm(seen.now, self._delays, seen.found.damp):
                self._calm_down(seen, opened)
            return
        if anomalous:
            due = opened.anomalies < _LOOK_EVERY or opened.anomalies % _LOOK_EVERY == 0
            if due or min(it.p_value for it in anomalous) <= lowest_p:
                self._escalate(seen, opened, anomalous)
            self._note_session(seen, opened)
        if opened.state == State.PENDING and opened.streak:
            opened.take_on(symptoms, seen.now)
            self._release_if_due(seen, opened, bool(anomalous))

    def _release_if_due(self, seen: KeyEvent, opened: OpenAlert, is_anomaly: bool) -> None:
        is_history = bool(seen.chunk.past[seen.event])
        held = self._policy.hold(opened.alert.severity, opened.entity, seen.is_quiet, is_history)
        if held := held or (None if opened.has_lasted(seen.now, self._delays) else "for"):
            if is_anomaly:
                self._outputs.hold(seen.event, held)
            return
        opened.alert.events = opened.anomalies
        for earlier in [it for it in seen.key.open if it.state == State.SETTLED and it is not opened]:
            seen.key.close(earlier)  # this takes its place
        self._storms[opened.alert.type].release(seen.slot, opened, seen.chunk, seen.event)

    def _escalate(self, seen: KeyEvent, opened: OpenAlert, symptoms: list[Symptom]) -> None:
        """A warning takes on the severity and the reasons of a later event that is critical."""
        again = self._escalates and opened.state == State.FIRING and not self._is_silenced(seen, opened)
        if opened.alert.severity == "critical" or not (again or opened.state == State.PENDING):
            return
        now = self._firing(seen, symptoms, seen.found.explain(seen.event, symptoms))
        if now.severity == "critical":
            taken = {name: getattr(now, name) for name in ("severity", "summary", "reasons")}
            opened.alert = replace(opened.latest(), **taken)
            opened.take_on(symptoms, seen.now)
            if again:
                opened.alert = self._writer.escalated(opened.alert, seen.chunk, seen.event)
                self._outputs.alerts.append(replace(opened.alert, sessions=[]))
                self._storms[opened.alert.type].announce(opened, seen.now.time)

    def _note_session(self, seen: KeyEvent, opened: OpenAlert) -> None:
        sessions, named = seen.found.decided.scored.sessions, opened.alert.sessions
        session = sessions and sessions[seen.event]
        if session and session not in named and len(named) < MOST_LISTED:
            opened.alert.sessions = [*named, session]

    def _calm_down(self, seen: KeyEvent, opened: OpenAlert) -> None:
        accepted = opened.anomalies > 1 and _is_still_changed(seen, opened)
        if accepted and opened.state == State.PENDING:
            earlier = next((it for it in seen.key.open if it.state == State.SETTLED), None)
            if earlier and _undoes(opened.alert, earlier.alert):
                seen.key.close(earlier)
            elif earlier:
                earlier.cause = None  # it has gone further since, so its own state no longer shows
            elif self._policy.is_severe_enough(opened.alert.severity) and not opened.is_history:
                opened.alert, opened.state, opened.is_accepted = opened.latest(), State.SETTLED, True
                return
        self.end(seen.slot, seen.key, opened, seen.chunk, seen.event, "accepted" if accepted else "recovered")

    def _follow_accepted(self, seen: KeyEvent, opened: OpenAlert, fails_again: bool) -> None:
        """It fires once nothing holds it, and stays a while, or a notifier might not pass it on."""
        if opened.state != State.SETTLED:
            if fails_again or seen.now.since(opened.last_odd) >= FLAPPING_TIME:
                self.end(seen.slot, seen.key, opened, seen.chunk, seen.event, "accepted")
        elif not (self._is_silenced(seen, opened) or fails_again) and opened.has_lasted(
            seen.now, self._delays
        ):
            if any(it.state == State.PENDING and it.alert.type is None for it in seen.key.open):
                return
            # A number may have gone back without a further alert.
            if (
                opened.cause
                and any(map(side, opened.alert.reasons[:1]))
                and not _is_still_changed(seen, opened)
            ):
                seen.key.close(opened)
            else:
                opened.last_odd = seen.now
                self._storms[None].release(seen.slot, opened, seen.chunk, seen.event)

    def end(self, slot: int, key: KeyAlerts, opened: OpenAlert, chunk: Chunk, event: int, cause: str) -> None:
        self._storms[opened.alert.type].resolve(
            opened, chunk, event, "accepted" if opened.is_accepted else cause
        )
        key.close(opened)
        self._outputs.touched.append(slot)


def _is_still_changed(seen: KeyEvent, opened: OpenAlert) -> bool:
    now = opened.cause and seen.found.decided.scored.field_state(seen.event, opened.cause.field)
    return bool(opened.cause and now and is_accepted(opened.cause, now))


def _undoes(later: Alert, earlier: Alert) -> bool:
    """Whether the field most to blame has changed again, and not further the same way."""
    return any(
        again.field == first.field and side(again) * side(first) <= 0
        for first in earlier.reasons[:1]
        for again in later.reasons
    )
