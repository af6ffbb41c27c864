"""From anomalies to alerts: follows one partition's incidents and silences, and applies the alert policy."""

from collections import Counter, deque
from collections.abc import Callable, Mapping
from operator import attrgetter
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from stream_ad.alerting.alerts import MOST_LISTED, Alert, AlertWriter
from stream_ad.alerting.decisions import Decisions
from stream_ad.alerting.grouping import GROUP_WAIT, AlertOutputs, Grouper
from stream_ad.alerting.incidents import (
    FLAPPING_TIME,
    Delays,
    IncidentChange,
    Incidents,
    Observations,
    Transition,
    is_accepted,
)
from stream_ad.alerting.pending import PendingAlerts
from stream_ad.alerting.policy import Policy, severity
from stream_ad.alerting.silence import Reporting, SilenceChange, SilenceDetector
from stream_ad.explanations import Cause
from stream_ad.inputs.chunks import Chunk
from stream_ad.kernels import Flags
from stream_ad.kinds.base import EventState
from stream_ad.settings.alerts import parse_span
from stream_ad.settings.durations import parse_millis
from stream_ad.settings.pipeline import PipelineSettings
from stream_ad.state.stateful import Stateful, stored
from stream_ad.state.stores import Objects

_LOOK_EVERY = 32  # anomalies: how often a warning that grows no less likely is looked at again
_RARE = 0.1  # false alarms in a stretch of time, for two anomalies within it to be taken for one fault


class SilenceAlerts(Stateful):
    optional, counted = True, False
    alerts = stored("alerts", Objects())  # each silent key's


class _WindowEnd(NamedTuple):
    event: int


class AlertManager:
    def __init__(self, writer: AlertWriter, settings: PipelineSettings, key_names: Mapping[int, str]) -> None:
        """`key_names` is the partition's own table, by slot."""
        alerts = settings.alerts
        self._writer, self._key_names, self._policy, self._settings = (
            writer,
            key_names,
            Policy(settings),
            alerts,
        )
        # The next window would only end a group's wait, so there is no need to wait for it.
        self._long_windows = settings.window is not None and settings.window.millis > GROUP_WAIT
        self._outputs = AlertOutputs([], Counter(), [])

        delays = Delays(*parse_span(alerts.for_), *parse_span(alerts.resolve_after))
        self._incidents, self._pending = Incidents(delays), PendingAlerts(delays.for_time)
        self._silence_detector: SilenceDetector | None = None
        if settings.watches_silence:
            fixed = parse_millis(alerts.silence) if isinstance(alerts.silence, str) else 0
            self._silence_detector = SilenceDetector(fixed, settings.key_fingerprint)
        self._silent = SilenceAlerts()

        shared = writer, self._outputs, alerts.storm
        self._incident_grouper = Grouper(self._incidents.alerts, *shared)
        # One silence is a warning, and a storm of them is critical.
        self._silence_grouper = Grouper(self._silent.alerts, *shared, self._is_severe_enough("warning"))
        self._groupers = self._incident_grouper, self._silence_grouper

    def sections(self) -> dict[str, Stateful]:
        """These are loaded even when the keys are not, so that what is firing can be resolved."""
        return {
            "incidents": self._incidents,
            "incidents.timing": self._incidents.timers,
            "incidents.docket": self._incident_grouper.groups,
            "incidents.deferred": self._pending,
            "silences": self._silent,
            "silences.docket": self._silence_grouper.groups,
        }

    def key_sections(self) -> dict[str, Stateful]:
        return {"silence": self._silence_detector} if self._silence_detector else {}

    @property
    def open(self) -> int:
        return sum(grouper.published for grouper in self._groupers)

    @property
    def keys(self) -> int:
        """How many there were at the last maintenance."""
        return self._incidents.timers.keys

    def step(self, decided: Decisions, rate: float | None) -> AlertOutputs:
        """The alerts of one chunk. `rate` is the partition's events a second."""
        chunk, times = decided.chunk, decided.chunk.events.times
        while self._incidents.orphans:
            orphan = msgspec.convert(self._incidents.orphans.pop(0), Alert)
            self._outputs.alerts.append(self._writer.resolved(orphan, chunk, 0, "reset"))
        self._incident_grouper.expect(self.keys, decided.threshold)
        self._silence_grouper.expect(self.keys, 0.0)

        by_chance = decided.threshold * (rate or 0) * FLAPPING_TIME / 1000
        steps: list[IncidentChange | SilenceChange | _WindowEnd] = []
        steps += self._incidents.track(self._observations(decided), damp=by_chance < _RARE)
        if self._silence_detector:
            steps += self._silence_detector.watch(decided.slots, times, chunk.watermarks)
        if chunk.window_ends is not None and self._long_windows:
            steps += map(_WindowEnd, chunk.window_ends.nonzero()[0].tolist())

        quiet = self._policy.quiet(times) | chunk.past
        quiet_ends = deque((~quiet & np.append(True, quiet[:-1])).nonzero()[0].tolist())
        done = 0
        for step in sorted(steps, key=attrgetter("event")):
            done = self._run_timers(decided, done, step.event + 1, quiet, quiet_ends)
            if isinstance(step, IncidentChange):
                self._on_incident(decided, step, bool(quiet[step.event]))
            elif isinstance(step, SilenceChange):
                self._on_silence(chunk, step, decided.threshold, bool(quiet[step.event]))
            else:
                self._incident_grouper.flush(chunk, step.event)
        self._run_timers(decided, done, len(times), quiet, quiet_ends)
        return self._outputs.take()

    def catch_up(self, last: Chunk, threshold: float) -> AlertOutputs:
        """Finds the silences that a source with nothing to send has hidden."""
        quiet = bool(self._policy.quiet(last.events.times)[0] or last.past[0])
        self._silence_grouper.expect(self.keys, 0.0)
        for change in self._silence_detector.catch_up(last.time(0)) if self._silence_detector else ():
            self._on_silence(last, change, threshold, quiet)
        return self.finish(last)

    def maintain(
        self, chunk: Chunk, keys: int, evicted: list[int], is_stale: Callable[[int], bool]
    ) -> AlertOutputs:
        """Ends the alerts of keys that are evicted, and the incidents of keys that are long unheard."""
        self._incidents.timers.keys, last = keys, len(chunk) - 1
        stale = sorted(filter(is_stale, self._incidents.alerts.data))
        for cause, slots in (("evicted", evicted), ("silent", stale)):
            for slot in slots:
                self._pending.resolve(slot, chunk, last, self._incident_grouper)
                if slot in self._incident_grouper.alerts:
                    self._end(slot, chunk, self._incidents.end(slot, last), cause)
        for slot in evicted:
            if slot in self._silence_grouper.alerts:
                self._silence_grouper.end(slot, chunk, last, "evicted")
        return self._outputs.take()

    def finish(self, last: Chunk) -> AlertOutputs:
        """No further event will end a group's wait."""
        for grouper in self._groupers:
            grouper.flush(last, len(last) - 1)
        return self._outputs.take()

    def restored(self, same_keys: bool) -> None:
        """Alerts that can no longer be followed are resolved at the next event."""
        if not (same_keys and self._silence_detector):
            self._incidents.orphans += self._silence_grouper.abandon()
        if not same_keys:
            self._incidents.abandon()
            self._pending.abandon()
            self._incidents.orphans += self._incident_grouper.abandon()

    def _observations(self, decided: Decisions) -> Observations:
        """To incidents, an event that a rule or the policy holds back is an ordinary one."""
        scored, anomalies = decided.scored, decided.anomalies
        ordinary = decided.overrides.suppressed.copy()
        if self._policy.filters:
            for event in (anomalies & ~decided.overrides.raised).nonzero()[0].tolist():
                if setting := self._policy.objection(decided.explain(event)):
                    ordinary[event] = True
                    self._outputs.counts[f"held_by_{setting}"] += 1
        p_values = np.where(anomalies, np.fmin(scored.p_values, decided.threshold), scored.p_values)
        p_values[ordinary if scored.muted is None else ordinary | (scored.muted & ~anomalies)] = 1.0
        in_fault = (scored.states == EventState.FAULT.value) & ~ordinary
        return Observations(
            decided.slots, decided.chunk.events.times, p_values, anomalies & ~ordinary, in_fault
        )

    def _run_timers(
        self, decided: Decisions, start: int, stop: int, quiet: Flags, quiet_ends: deque[int]
    ) -> int:
        """Does what is due as each of these events begins. `quiet_ends` each follow a quiet period."""
        chunk = decided.chunk
        while start < stop:
            flushes = [grouper.next_flush(chunk, start, stop) for grouper in self._groupers]
            pending = self._pending.next_due(decided, start, stop, quiet, self._incident_grouper)
            event = min(*flushes, pending, quiet_ends[0] if quiet_ends else stop)
            if event >= stop:
                break
            for grouper, at in zip(self._groupers, flushes, strict=True):
                if at == event:
                    grouper.flush(chunk, event)
            if quiet_ends and quiet_ends[0] == event:
                quiet_ends.popleft()
                for slot in self._silence_grouper.withheld():
                    self._silence_grouper.release(slot, chunk, event)
            if pending == event:
                self._pending.fire(decided, event, self._incident_grouper, self._is_accepted(decided, event))
            start = event + 1
        return stop

    def _on_incident(self, decided: Decisions, change: IncidentChange, quiet: bool) -> None:
        chunk, event, grouper = decided.chunk, change.event, self._incident_grouper
        slot = int(decided.slots[event])
        if change.transition == Transition.CALMED:
            last = replace(grouper.alert(slot), events=change.anomalies, p_value=change.lowest_p)
            accepted = change.anomalies > 1 and self._is_accepted(decided, event)
            if accepted and grouper.is_withheld(slot):
                self._pending.accept(slot, last, wanted=self._is_severe_enough(last.severity))
            self._end(slot, chunk, change, "accepted" if accepted else "recovered")
            return
        anomalous = change.transition == Transition.ANOMALY
        self._pending.resolve(slot, chunk, event, grouper)
        if change.begins and (slot not in grouper.alerts or grouper.is_withheld(slot)):
            grouper.withhold(slot, self._firing(decided, event))
            self._pending.begin(slot, None if chunk.past[event] else chunk.time(event))
            self._incidents.causes.data[slot] = msgspec.to_builtins(decided.explain(event).cause)
        elif anomalous and (not quiet or grouper.is_withheld(slot)):
            self._escalate(decided, change, slot)
        alert = grouper.alerts[slot]
        if grouper.is_withheld(slot):
            held = self._held_by(chunk, event, quiet, alert["severity"]) or (None if change.lasted else "for")
            if held:
                self._outputs.counts[f"held_by_{held}"] += anomalous
            else:
                alert["events"] = change.anomalies
                self._pending.forget(slot)
                grouper.release(slot, chunk, event)
        if anomalous and decided.scored.sessions:
            named, session = alert.setdefault("sessions", []), decided.scored.sessions[event]
            if session is not None and session not in named and len(named) < MOST_LISTED:
                named.append(session)

    def _is_accepted(self, decided: Decisions, event: int) -> bool:
        """Whether what opened the latest incident of this event's key has become its new normal."""
        cause = msgspec.convert(self._incidents.causes.data.get(int(decided.slots[event])), Cause | None)
        now = cause and decided.scored.field_state(event, cause.field)
        return bool(cause and now and is_accepted(cause, now))

    def _firing(self, decided: Decisions, event: int) -> Alert:
        why, p_value = decided.explain(event), float(decided.scored.p_values[event])
        p_value = decided.threshold if np.isnan(p_value) else p_value
        alert = self._writer.firing(
            decided.chunk, event, why, severity(why, p_value, decided.threshold), p_value
        )
        return replace(alert, rule=decided.overrides.rules.get(event))

    def _escalate(self, decided: Decisions, change: IncidentChange, slot: int) -> None:
        """A warning takes on the severity and the reasons of a later event that is critical."""
        grouper, event = self._incident_grouper, change.event
        again = self._settings.escalate and grouper.has_fired(slot)
        if grouper.alerts[slot]["severity"] == "critical" or not (again or grouper.is_withheld(slot)):
            return
        due = change.anomalies < _LOOK_EVERY or change.anomalies % _LOOK_EVERY == 0
        if not due and decided.scored.p_values[event] > change.lowest_p:
            return
        if (now := self._firing(decided, event)).severity == "critical":
            taken = {name: getattr(now, name) for name in ("severity", "summary", "reasons")}
            alert = replace(grouper.alert(slot), p_value=change.lowest_p, events=change.anomalies, **taken)
            if again:
                alert = self._writer.escalated(alert, decided.chunk, event)
                self._outputs.alerts.append(replace(alert, sessions=[]))
            grouper.alerts[slot] = msgspec.to_builtins(alert)

    def _held_by(self, chunk: Chunk, event: int, quiet: bool, level: str) -> str | None:
        if quiet:
            return "warm_up" if chunk.past[event] else "quiet"
        return None if self._is_severe_enough(level) else "min_severity"

    def _is_severe_enough(self, level: str) -> bool:
        return level in (self._settings.min_severity, "critical")

    def _end(self, slot: int, chunk: Chunk, change: IncidentChange, cause: str) -> None:
        self._incident_grouper.end(
            slot, chunk, change.event, cause, events=change.anomalies, p_value=change.lowest_p
        )

    def _on_silence(self, chunk: Chunk, change: SilenceChange, threshold: float, quiet: bool) -> None:
        assert self._silence_detector is not None
        slot, grouper, known = change.slot, self._silence_grouper, self._silence_detector.details.data
        if change.reporting == Reporting.SEEN:
            if details := self._writer.details_at(chunk, change.event):
                known[slot] = details
        elif change.reporting == Reporting.OVERDUE:
            self._outputs.touched.append(slot)
        elif change.reporting == Reporting.FELL_SILENT:
            key = self._key_names[slot]
            grouper.withhold(slot, self._writer.silence(chunk, change, key, known.get(slot, {}), threshold))
            if held := self._held_by(chunk, change.event, quiet, "critical"):
                self._outputs.counts[f"held_by_{held}"] += 1
            else:
                grouper.release(slot, chunk, change.event)
        else:
            cause = "recovered" if change.reporting == Reporting.RETURNED else "accepted"
            grouper.end(slot, chunk, change.event, cause)
