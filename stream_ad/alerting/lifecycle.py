"""The state machine of an alert. A key has one alert for each of its faults.

    PENDING    held by `for`, `quiet`, `min_severity` or the warm-up
      -> FIRING     nothing holds it any longer
      -> GATHERED   likewise, but many keys have just failed (`storms.py`) -> FIRING or IN_STORM
      -> SETTLED    its change was accepted meanwhile, so no further anomaly will come -> as above, briefly
      -> dropped    it is calm
    FIRING, IN_STORM
      -> resolved   it is calm

A fault is known by its symptoms, such as the fields or log messages that are odd. An anomaly opens a further
alert if it has a symptom that no open one has, one that is much worse than was told, or a gross
one that had gone and is back to stay. Where events are independent, as payments are, each anomaly has its
own alert, unless it follows another closely or is part of a flood. Log messages come in cascades.
"""

from enum import StrEnum
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from stream_ad.alerting.alerts import Alert
from stream_ad.explanations import UNNAMED, Cause, FieldState, Symptom
from stream_ad.inputs.messages import NO_TIME
from stream_ad.inputs.values import as_number, as_text
from stream_ad.stats.calendar import DAY, HOUR, MINUTE
from stream_ad.wording import shortened

REMEMBERED_DAYS = 30  # as far as an alert counts earlier ones
FLAPPING_TIME = 5 * MINUTE
STILL_ODD = 1e-3  # an alert stays open on less than it took to open it

_CALM_EVENTS, _CALM_TIME = 32, HOUR  # in a slow stream the time does as well, with a quarter of the events
_SOON, _MOST_BACKOFF = 4, 3  # a fault that returns within so many calm stretches doubles the next one
_ONSET_EVENTS, _ONSET_TIME = 2, MINUTE  # symptoms that show this soon after its start are of the same fault
_CASCADE_EVENTS, _CASCADE_TIME, _SEVERAL = 4096, HOUR, 2
_MUCH_WORSE = 10
_CROWD = 6  # open alerts of independent events
_RELAPSE_EVENTS, _RELAPSE_TIME = 3, 3 * MINUTE  # for a symptom to have gone. It must then last as many events
_MOST_OPEN, _MOST_SYMPTOMS, _MOST_REMEMBERED = 16, 64, 32


class State(StrEnum):
    PENDING = "pending"
    SETTLED = "settled"
    GATHERED = "gathered"
    MUTED = "muted"  # too mild to fire by itself, but it counts towards a storm
    FIRING = "firing"
    IN_STORM = "in storm"


class Delays(NamedTuple):
    """How long a fault must last to fire, and be calm to resolve. Zero is for not set."""

    for_events: int
    for_time: int
    calm_events: int
    calm_time: int


class Moment(NamedTuple):
    place: int  # among the key's events, from 1
    time: int

    def since(self, earlier: "Moment") -> int:
        """Either way, so that a stamp from a bad clock holds nothing up for good."""
        return abs(self.time - earlier.time)

    def is_soon_after(self, earlier: "Moment") -> bool:
        if self.time == NO_TIME:
            return self.place - earlier.place < _CASCADE_EVENTS
        return self.since(earlier) < _CASCADE_TIME


class Course(msgspec.Struct):
    """Of one symptom of an alert."""

    size: float  # as it was told
    last_seen: Moment
    relapse: int = 0  # events in a row, since it has come back


class OpenAlert(msgspec.Struct, eq=False):
    alert: Alert  # as it fired, or would
    entity: str
    began: Moment
    last_odd: Moment
    last_anomaly: Moment
    state: State = State.PENDING
    symptoms: dict[str, Course] = {}
    cause: Cause | None = None  # the alert may be redacted, and this is not
    anomalies: int = 0
    lowest_p: float = 1.0
    streak: int = 0  # of odd events, for `for`
    backoff: int = 0
    is_history: bool = False  # it began in the warm-up
    is_accepted: bool = False  # before it fired
    is_member: bool = False  # whether the incidents have heard of it
    is_flood: bool = False  # of independent events
    is_complete: bool = False  # no later event belongs to it
    storm: str | None = None

    @property
    def calm_needed(self) -> int:
        return _CALM_EVENTS << self.backoff

    @property
    def size(self) -> float:
        return max((it.size for it in self.symptoms.values()), default=0.0)

    def latest(self) -> Alert:
        """With the figures so far."""
        return (
            replace(self.alert, events=self.anomalies, p_value=self.lowest_p)
            if self.anomalies
            else self.alert
        )

    def covers(self, symptom: Symptom) -> bool:
        if symptom.is_limit != (self.alert.type == "limit") or self.is_accepted or self.is_complete:
            return False
        return symptom.name in self.symptoms or (symptom.name == UNNAMED and self.alert.type is None)

    def is_at_onset(self, now: Moment, symptoms: list[Symptom]) -> bool:
        if any(it.cascade and it.size > self.size for it in symptoms):
            return False
        is_soon = now.time != NO_TIME and now.since(self.began) < _ONSET_TIME
        return now.place - self.began.place <= _ONSET_EVENTS or is_soon

    def take_on(self, symptoms: list[Symptom], now: Moment) -> None:
        for symptom in symptoms:
            course = self.symptoms.setdefault(symptom.name, Course(0.0, now))
            course.size, course.last_seen = max(course.size, symptom.size), now
        for name in list(self.symptoms)[_MOST_SYMPTOMS:]:
            del self.symptoms[name]

    def has_told(self, symptom: Symptom, now: Moment) -> bool:
        """Of one that it covers."""
        if symptom.name == UNNAMED:  # it may be any of them
            for course in self.symptoms.values():
                course.last_seen = now
        if symptom.name == UNNAMED or self.state == State.PENDING:
            return True
        course = self.symptoms[symptom.name]
        absent = now.place - course.last_seen.place - 1
        had_gone = absent >= _RELAPSE_EVENTS << self.backoff and now.since(course.last_seen) > _RELAPSE_TIME
        if had_gone and absent >= self.calm_needed and len(self.symptoms) > 1:
            del self.symptoms[symptom.name]  # only the others have kept the alert open
            return False
        course.relapse = 1 if had_gone else course.relapse + 1 if course.relapse and not absent else 0
        course.last_seen = now
        is_back = course.relapse >= _RELAPSE_EVENTS and symptom.is_gross and 2 * symptom.size > course.size
        return not (symptom.is_anomaly and (is_back or symptom.size > _MUCH_WORSE * course.size > 0))

    def note(self, now: Moment, symptoms: list[Symptom], delays: Delays) -> bool:
        """Takes the event's symptoms that it covers. Returns whether they keep it open."""
        still_odd = STILL_ODD * _CALM_EVENTS / self.calm_needed
        if anomalies := [it.p_value for it in symptoms if it.is_anomaly]:
            self.anomalies, self.last_anomaly = self.anomalies + 1, now
            self.lowest_p = min(self.lowest_p, *anomalies)
        elif not any(it.in_fault or it.p_value <= still_odd for it in symptoms):
            ordinary = now.place - self.last_odd.place
            if 4 * ordinary >= delays.for_events and 4 * now.since(self.last_odd) >= delays.for_time:
                self.streak = 0
            return False
        self.streak, self.last_odd = self.streak + bool(anomalies or self.streak), now
        return True

    def has_lasted(self, now: Moment, delays: Delays) -> bool:
        long_enough = now.time == NO_TIME or now.since(self.began) >= delays.for_time
        return long_enough and (self.is_accepted or self.streak >= max(delays.for_events, 1))

    def has_gone_quiet(self, now: Moment, delays: Delays) -> bool:
        """By time alone, since too few events have come to show it."""
        is_few = now.place - self.last_anomaly.place < _SOON * _CALM_EVENTS
        is_timed = now.time != NO_TIME and not delays.calm_events
        return is_few and is_timed and now.since(self.last_anomaly) >= (delays.calm_time or _CALM_TIME)

    def is_calm(self, now: Moment, delays: Delays, damp: bool) -> bool:
        """`damp` says that anomalies in quick succession are no accident."""
        calm, needed = now.place - self.last_odd.place, delays.calm_events or self.calm_needed
        if delays.calm_events or now.time == NO_TIME or not self.last_odd.time:
            return calm >= needed
        if delays.calm_time:
            return now.since(self.last_anomaly) >= delays.calm_time
        if damp and self.backoff == _MOST_BACKOFF and now.since(self.last_anomaly) < FLAPPING_TIME:
            return False
        return calm >= needed or (
            4 * calm >= needed and now.since(self.last_odd) >= _CALM_TIME << self.backoff
        )


class _Past(NamedTuple):
    symptom: str
    last_odd: Moment
    backoff: int


class KeyAlerts(msgspec.Struct):
    open: list[OpenAlert] = []
    past: list[_Past] = []  # the latest last

    def faults(self) -> list[OpenAlert]:
        """Those that an anomaly may belong to."""
        return [it for it in self.open if it.alert.type is None and not (it.is_accepted or it.is_complete)]

    def is_crowded(self, threshold: float) -> bool:
        """Whether so many of its latest events have alerts that they are a flood."""
        return sum(it.is_complete for it in self.open) >= _CROWD + 2 * _CALM_EVENTS * threshold

    def set_apart(self, now: Moment, in_flood: bool) -> None:
        """For an anomaly among independent events."""
        for opened in self.faults():
            is_next = now.place - opened.last_anomaly.place <= _ONSET_EVENTS
            opened.is_complete = not (is_next or opened.is_flood)
            opened.is_flood |= in_flood

    def untold(self, symptoms: list[Symptom], now: Moment) -> list[Symptom]:
        """The anomalous symptoms that call for a further alert. An alert at its onset takes them instead."""
        untold = [it for it in symptoms if not (self._is_told(it, now) or self._joins_cascade(it, now))]
        faults = self.faults()
        if faults and (faults[-1].is_at_onset(now, untold) or len(faults) >= _MOST_OPEN):
            own = [it for it in symptoms if not it.is_limit and (it in untold or faults[-1].covers(it))]
            faults[-1].take_on(own, now)
            untold = [it for it in untold if it.is_limit]
        return [it for it in untold if it.is_anomaly]

    def _is_told(self, symptom: Symptom, now: Moment) -> bool:
        latest = next((it for it in reversed(self.open) if it.covers(symptom)), None)
        return latest is not None and latest.has_told(symptom, now)

    def _joins_cascade(self, symptom: Symptom, now: Moment) -> bool:
        """One alert takes in others only early on. Several do while they last, since a person is at work."""
        if not ((cascade := symptom.cascade) and symptom.is_anomaly):
            return False
        as_grave = [it for it in self.faults() if it.size >= symptom.size]
        begun = [
            it
            for it in as_grave
            if now.is_soon_after(it.began) and now.place - it.began.place < cascade.within
        ]
        lasting = [it for it in as_grave if now.is_soon_after(it.last_anomaly)]
        if joined := begun if len(begun) >= cascade.after else lasting if len(lasting) >= _SEVERAL else []:
            joined[-1].take_on([symptom], now)
            return True
        past = (then for name, then, _ in self.past if name == symptom.name)
        return cascade.is_told_once and any(map(now.is_soon_after, past))

    def backoff_for(self, symptom: str, now: Moment) -> int:
        """How often in a row the fault has soon returned."""
        going_on = [_Past(symptom, now, it.backoff) for it in self.open if symptom in it.symptoms]
        for name, then, backoff in reversed(self.past + going_on):
            if name == symptom or UNNAMED in (name, symptom):
                is_soon = now.place - then.place <= _SOON * (_CALM_EVENTS << backoff)
                is_soon |= now.time != NO_TIME and now.since(then) < FLAPPING_TIME
                return min(backoff + 1, _MOST_BACKOFF) if is_soon else 0
        return 0

    def times_before(self, symptom: str, now: Moment) -> int:
        if symptom == UNNAMED or now.time == NO_TIME:
            return 0
        return sum(name == symptom and now.since(then) < REMEMBERED_DAYS * DAY for name, then, _ in self.past)

    def close(self, ended: OpenAlert) -> None:
        self.open.remove(ended)
        for symptom in list(ended.symptoms)[:1]:
            self.past = [*self.past[1 - _MOST_REMEMBERED :], _Past(symptom, ended.last_odd, ended.backoff)]


def is_accepted(cause: Cause, now: FieldState) -> bool:
    """Whether a calm key is calm because the change became its new normal, and not because it went away."""
    if now.is_rate != cause.is_rate:  # it kept growing, so it is now taken for a counter
        return now.is_rate
    if now.accepted_at not in (0, cause.accepted_at):
        return True
    # Or it was learned by degrees: the field is still more like the fault than like what was expected.
    if not cause.expected or cause.value is None:
        return False
    if isinstance(cause.expected[0], str):
        return cause.value not in cause.expected and shortened(as_text(now.value)) == cause.value
    number, fault, low, high = map(as_number, (now.value, cause.value, *cause.expected))
    # Half way to the fault, or a whole usual range beyond the usual, whichever is nearer.
    if fault > high:
        return number > high + min((fault - high) / 2, high - low)
    return fault < low and number < low - min((low - fault) / 2, high - low)
