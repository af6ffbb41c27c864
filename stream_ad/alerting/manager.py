"""From anomalies to alerts: takes a partition's events, limits and silences, in order, to its keys."""

import heapq
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
import numpy as np

from stream_ad.alerting.alerts import Alert, AlertWriter, Member
from stream_ad.alerting.blindness import Blindness
from stream_ad.alerting.decisions import Decisions
from stream_ad.alerting.incidents import Arrival
from stream_ad.alerting.lifecycle import FLAPPING_TIME, KeyAlerts, Moment, OpenAlert, State
from stream_ad.alerting.limits import Limits
from stream_ad.alerting.policy import Policy
from stream_ad.alerting.silence import Reporting, SilenceChange, SilenceDetector
from stream_ad.alerting.storms import LONGEST_GATHERING, AlertOutputs, Storms
from stream_ad.alerting.symptoms import Symptoms
from stream_ad.alerting.tracker import FaultTracker, KeyEvent
from stream_ad.alerting.turnover import Turnover
from stream_ad.blind_spots import BlindSpot
from stream_ad.fields.families import family_of
from stream_ad.inputs.chunks import Chunk
from stream_ad.kernels import Flags
from stream_ad.settings.durations import parse_millis
from stream_ad.settings.pipeline import PipelineSettings
from stream_ad.state.stateful import Stateful, stored
from stream_ad.state.stores import Rows, Structs
from stream_ad.stats.windows import take_positions

_RARE = 0.1  # false alarms in a stretch of time, for two anomalies within it to be taken for one fault
_TOLD = State.FIRING, State.GATHERED, State.IN_STORM


class OpenAlerts(Stateful):
    optional, counted = True, False
    by_slot = stored("alerts", Structs(KeyAlerts))  # of each key that has had any
    events = stored("events", Rows(np.int64))
    keys = stored("keys", 0)  # at the last maintenance: a round of the keys takes about as many events
    # Left firing by a reset, and resolved at the next event.
    orphans: list[Any] = stored("orphans", [])
    orphan_members: list[Any] = stored("orphan_members", [])


class EntityTurnover(Stateful):
    optional, counted = True, False

    def __init__(self) -> None:
        super().__init__()
        self.turnover = Turnover()

    def dump_shared(self) -> dict[str, Any]:
        return {"turnover": msgspec.to_builtins(self.turnover)}

    def load_shared(self, saved: dict[str, Any]) -> None:
        self.turnover = msgspec.convert(saved["turnover"], Turnover)


class _WindowEnd(NamedTuple):
    event: int


class _BlindStep(NamedTuple):
    event: int
    spots: list[BlindSpot]


class _KeyStep(NamedTuple):
    event: int
    slot: int


class AlertManager:
    def __init__(self, writer: AlertWriter, settings: PipelineSettings, key_names: Mapping[int, str]) -> None:
        """`key_names` is the partition's own table, by slot."""
        alerts = settings.alerts
        self._writer, self._key_names, self._policy = writer, key_names, Policy(settings)
        # The next window would only end a gathering, so there is no need to wait for it.
        self._long_windows = settings.window is not None and settings.window.millis > LONGEST_GATHERING
        self._outputs, self._state, self._entities = AlertOutputs(), OpenAlerts(), EntityTurnover()
        self._alerts: dict[int, KeyAlerts] = self._state.by_slot.data
        self._active: set[int] = set()  # the slots that may have open alerts
        self._unannounced: list[int] = []
        self._across_keys = settings.alerts_across_keys

        self._limits = Limits(alerts.limits) if alerts.limits else None
        self._silence_detector: SilenceDetector | None = None
        if settings.watches_silence:
            fixed = parse_millis(alerts.silence) if isinstance(alerts.silence, str) else 0
            self._silence_detector = SilenceDetector(fixed, settings.key_fingerprint)

        self.blindness = Blindness(writer, self._outputs)
        self._tells_blindness = alerts.blindness and self._policy.is_severe_enough("warning")

        shared = self._alerts, writer, self._outputs, alerts.storm
        self._storms = {
            None: Storms(None, *shared),
            "limit": Storms("limit", *shared),
            # One silence is a warning, and a storm of them is critical.
            "silence": Storms("silence", *shared, alone=self._policy.is_severe_enough("warning")),
        }
        self._tracker = FaultTracker(
            alerts, settings.is_independent, self._policy, writer, self._storms, self._outputs
        )

    def sections(self) -> dict[str, Stateful]:
        """These are loaded even when the keys are not, so that what is firing can be resolved."""
        storms = {f"storms.{name or 'anomaly'}": it for name, it in self._storms.items()}
        return {"alerts": self._state, "turnover": self._entities, "blindness": self.blindness, **storms}

    def key_sections(self) -> dict[str, Stateful]:
        sections = {"silence": self._silence_detector, "limits": self._limits}
        return {name: it for name, it in sections.items() if it}

    @property
    def open(self) -> int:
        alone = sum(opened.state == State.FIRING for _, opened in self._open_alerts())
        return alone + self.blindness.firing + sum(len(it.storms) for it in self._storms.values())

    @property
    def keys(self) -> int:
        """How many there were at the last maintenance."""
        return self._state.keys

    @property
    def time(self) -> int | None:
        """The event time that has been reached, if silences are watched."""
        return self._silence_detector.time if self._silence_detector else None

    def next_silence(self) -> int | None:
        return self._silence_detector.next_silence() if self._silence_detector else None

    def _open_alerts(self) -> Iterator[tuple[int, OpenAlert]]:
        self._active = {slot for slot in self._active if slot in self._alerts and self._alerts[slot].open}
        return iter([(slot, it) for slot in sorted(self._active) for it in self._alerts[slot].open])

    def step(self, decided: Decisions, rate: float | None) -> AlertOutputs:
        """The alerts of one chunk. `rate` is the partition's events a second."""
        chunk, slots, times = decided.chunk, decided.slots, decided.chunk.events.times
        self._after_restore(chunk)
        self._expect(decided.threshold)
        by_chance = decided.threshold * (rate or 0) * FLAPPING_TIME / 1000
        limits = self._limits.check(chunk.events, slots) if self._limits else None
        hold, damp, flood = self._outputs.hold, by_chance < _RARE, decided.scored.across_keys
        found = Symptoms(decided, limits, self._policy, hold, damp, others=flood)
        places = take_positions(self._state.events.data, slots)
        quiet = self._policy.quiet(times) | chunk.past
        quiet_ends = deque((~quiet & np.append(True, quiet[:-1])).nonzero()[0].tolist())
        done = 0
        steps = self._key_steps(slots.tolist(), found.may_open)
        if flood is not None and (flood.any() or 0 in self._active or not slots.all()):
            # Slot 0 then follows all events, and has the flood's alert besides those of events with no key.
            of_flood = Symptoms(decided, None, self._policy, hold, damp, others=~flood)
            of_all = self._key_steps([0] * len(slots), of_flood.may_open | (found.may_open & (slots == 0)))
            steps = heapq.merge((it for it in steps if it.slot), of_all)
        for step in self._steps(decided, steps):
            event = step.event
            done = self._run_timers(chunk, done, event + 1, quiet_ends)
            if isinstance(step, _KeyStep):
                place, symptoms, key = int(places[event]), found, self._alerts_of(step.slot)
                if flood is not None and not step.slot:
                    place, symptoms = chunk.first + event, of_flood if slots[event] or flood[event] else found
                now = Moment(place + 1, chunk.time(event))
                self._tracker.step(KeyEvent(symptoms, event, step.slot, key, now, bool(quiet[event])))
                if not key.open:
                    self._active.discard(step.slot)
            elif isinstance(step, SilenceChange):
                self._on_silence(chunk, step, decided.threshold, bool(quiet[event]))
            elif isinstance(step, _BlindStep):
                self.blindness.note(step.spots, chunk, event, bool(quiet[event]) or not self._tells_blindness)
            else:
                self._storms[None].flush(chunk, event)
                self._storms["limit"].flush(chunk, event)
        self._run_timers(chunk, done, len(times), quiet_ends)
        return self._outputs.take()

    def _steps(
        self, decided: Decisions, of_keys: Iterator[_KeyStep]
    ) -> Iterator[_KeyStep | _BlindStep | SilenceChange | _WindowEnd]:
        """In the order of their events."""
        chunk, slots = decided.chunk, decided.slots
        spots = groupby(decided.scored.blind_spots, attrgetter("event"))
        steps: list[Iterable[Any]] = [of_keys, [_BlindStep(event, list(some)) for event, some in spots]]
        if self._silence_detector:
            steps.append(self._silence_detector.watch(slots, chunk.events.times, chunk.watermarks))
        if chunk.window_ends is not None and self._long_windows:
            steps.append(list(map(_WindowEnd, chunk.window_ends.nonzero()[0].tolist())))
        return heapq.merge(*steps, key=attrgetter("event"))

    def _key_steps(self, slots: list[int], may_open: Flags) -> Iterator[_KeyStep]:
        """The events that may open an alert, and those of the keys that have one by then."""
        start = 0
        for stop in [*may_open.nonzero()[0].tolist(), len(slots)]:
            for event in range(start, stop):
                if not self._active:
                    break
                if slots[event] in self._active:
                    yield _KeyStep(event, slots[event])
            if stop < len(slots):
                yield _KeyStep(stop, slots[stop])
            start = stop + 1

    def _alerts_of(self, slot: int) -> KeyAlerts:
        self._active.add(slot)
        return self._alerts.get(slot) or self._alerts.setdefault(slot, KeyAlerts())

    def _expect(self, threshold: float) -> None:
        for of_type, storms in self._storms.items():
            storms.expect(self._state.keys, 0.0 if of_type else threshold)

    def _run_timers(self, chunk: Chunk, start: int, stop: int, quiet_ends: deque[int]) -> int:
        """Does what is due as each of these events begins. `quiet_ends` each follow a quiet period."""
        while start < stop and (quiet_ends or any(it.gathered for it in self._storms.values())):
            flushes = [storms.next_flush(chunk, start, stop) for storms in self._storms.values()]
            if (event := min(*flushes, quiet_ends[0] if quiet_ends else stop)) >= stop:
                break
            for storms, at in zip(self._storms.values(), flushes, strict=True):
                if at == event:
                    storms.flush(chunk, event)
            if quiet_ends and quiet_ends[0] == event:
                self._release_held(chunk, quiet_ends.popleft())
            start = event + 1
        return stop

    def catch_up(self, last: Chunk, threshold: float, is_idle: bool = False) -> AlertOutputs:
        """Finds the silences that a source with nothing to send has hidden, or that an idle partition has."""
        quiet = bool(self._policy.quiet(last.events.times)[0] or last.past[0])
        self._expect(threshold)
        if detector := self._silence_detector:
            if is_idle and not quiet:
                self._release_held(last, 0)
            for change in detector.pass_time(last.time(0)) if is_idle else detector.catch_up(last.time(0)):
                self._on_silence(last, change, threshold, quiet)
        return self.finish(last)

    def mute(self, entities: Iterable[str]) -> None:
        """Their alerts are held from now on, as in a quiet period."""
        self._policy.muted = frozenset(entities)

    def release_held(self, last: Chunk, threshold: float) -> AlertOutputs:
        """What the next event would release."""
        self._expect(threshold)
        if not self._policy.quiet(last.events.times)[0]:
            self._release_held(last, 0)
        return self.finish(last)

    def note(self, spots: list[BlindSpot], chunk: Chunk) -> AlertOutputs:
        """As of the chunk's last event."""
        last = len(chunk) - 1
        is_quiet = bool(self._policy.quiet(chunk.events.times[last:])[0] or chunk.past[last])
        self.blindness.end_reset(chunk, last)
        self.blindness.note(spots, chunk, last, is_quiet or not self._tells_blindness)
        return self._outputs.take()

    def maintain(
        self, chunk: Chunk, keys: int, evicted: list[int], is_stale: Callable[[int], bool]
    ) -> AlertOutputs:
        """Ends the alerts of keys that are evicted, and all but the silence of keys that are long unheard."""
        self._state.keys, last, gone = keys, len(chunk) - 1, set(evicted)
        for slot, opened in self._open_alerts():
            may_go_on = opened.alert.type == "silence" or (self._across_keys and not slot)
            if slot in gone or (not may_go_on and is_stale(slot)):
                cause = "evicted" if slot in gone else "silent"
                self._tracker.end(slot, self._alerts[slot], opened, chunk, last, cause)
        return self._outputs.take()

    def finish(self, last: Chunk) -> AlertOutputs:
        """No further event will end a gathering."""
        for storms in self._storms.values():
            storms.flush(last, len(last) - 1)
        return self._outputs.take()

    def restored(self, same_keys: bool) -> None:
        """Alerts that can no longer be followed are resolved at the next event."""
        state, self._active = self._state, set(self._alerts)
        lost = list(self._storms) if not same_keys else [] if self._silence_detector else ["silence"]
        for slot, opened in self._open_alerts():
            if opened.alert.type in lost:
                self._alerts[slot].open.remove(opened)
                state.orphans += [msgspec.to_builtins(opened.latest())] * (opened.state == State.FIRING)
                member = self._writer.member(opened.latest(), opened.entity, opened.began.time, 0)
                state.orphan_members += [msgspec.to_builtins(member)] * opened.is_member
            elif opened.state in _TOLD and not opened.is_member:
                self._unannounced.append(slot)
        state.orphans += [msgspec.to_builtins(alert) for it in lost for alert in self._storms[it].abandon()]
        if not same_keys:
            self._alerts.clear()
            if self._limits:
                self._limits.trends.data[:] = 0

    def _after_restore(self, chunk: Chunk) -> None:
        state, outputs = self._state, self._outputs
        self.blindness.end_reset(chunk, 0)
        while state.orphans:
            outputs.alerts.append(
                self._writer.resolved(msgspec.convert(state.orphans.pop(0), Alert), chunk, 0, "reset")
            )
        while state.orphan_members:
            member = msgspec.convert(state.orphan_members.pop(0), Member)
            member.alert = self._writer.resolved(member.alert, chunk, 0, "reset")
            outputs.grouping.append(member)
        while self._unannounced:  # what fired before there were incidents
            slot = self._unannounced.pop(0)
            for opened in self._alerts[slot].open:
                if opened.state in (State.FIRING, State.IN_STORM) and not opened.is_member:
                    self._storms[opened.alert.type].announce(opened, chunk.time(0))
                    outputs.touched.append(slot)

    def _on_silence(self, chunk: Chunk, change: SilenceChange, threshold: float, quiet: bool) -> None:
        assert self._silence_detector is not None
        slot, known, turnover = change.slot, self._silence_detector.details.data, self._entities.turnover
        self._outputs.touched.append(slot)
        if change.reporting in (Reporting.ARRIVED, Reporting.SEEN) and (
            details := self._writer.details_at(chunk, change.event)
        ):
            known[slot] = details
        if not slot or change.reporting == Reporting.OVERDUE:
            return
        key, last = self._key_names[slot], int(change.last)
        entity = self._writer.entity(known.get(slot, {}), key)
        if change.reporting in (Reporting.ARRIVED, Reporting.SEEN):
            if turnover.note(entity, last if change.reporting == Reporting.ARRIVED else None):
                self._on_newcomer(chunk, change.event, Arrival(entity, last))
        elif change.reporting != Reporting.FELL_SILENT:
            if returned := change.reporting == Reporting.RETURNED:
                turnover.returned(entity)
            for opened in [it for it in self._alerts_of(slot).open if it.alert.type == "silence"]:
                cause = "recovered" if returned else "accepted"
                self._tracker.end(slot, self._alerts[slot], opened, chunk, change.event, cause)
        elif turnover.has_ended(entity, last):
            self._outputs.counts["held_by_turnover"] += 1
        else:
            alert, then = (
                self._writer.silence(chunk, change, key, known.get(slot, {}), threshold),
                Moment(0, last),
            )
            self._alerts_of(slot).open.append(opened := OpenAlert(alert, entity, then, then, then))
            if held := self._policy.hold("critical", entity, quiet, bool(chunk.past[change.event])):
                self._outputs.counts[f"held_by_{held}"] += 1
            else:
                self._storms["silence"].release(slot, opened, chunk, change.event)

    def _on_newcomer(self, chunk: Chunk, event: int, arrival: Arrival) -> None:
        """It may replace an entity that is being missed."""
        self._outputs.grouping.append(arrival)
        family = family_of(arrival.entity)
        for slot, opened in self._open_alerts():
            is_missed = opened.alert.type == "silence" and family_of(opened.entity) == family
            if is_missed and self._entities.turnover.replaces(
                arrival.entity, opened.entity, opened.began.time
            ):
                self._tracker.end(slot, self._alerts[slot], opened, chunk, event, "replaced")

    def _release_held(self, chunk: Chunk, event: int) -> None:
        if self._tells_blindness:
            self.blindness.release(chunk, event)
        storms, muted = self._storms["silence"], self._policy.muted
        held = (State.PENDING, State.MUTED) if self._policy.is_severe_enough("warning") else (State.PENDING,)
        for slot, opened in self._open_alerts() if self._silence_detector else ():
            if opened.alert.type == "silence" and opened.state in held and opened.entity not in muted:
                storms.release(slot, opened, chunk, event)
