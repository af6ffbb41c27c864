"""What Alertmanager should show, given the incidents. All times here are the wall clock's.

An incident is one alert there for each pipeline, type and set of labels among its members, so that each is
routed by its own labels. They share the label `incident`, by which Alertmanager makes them one notification.
"""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

from stream_ad.alerting.alerts import MOST_LISTED, Member
from stream_ad.alerting.incidents import common_cause, likeliest_cause, summary_of
from stream_ad.service.label_names import valid_names
from stream_ad.topology.alertmanager import AlertmanagerSettings
from stream_ad.topology.console import incident_path

Labels = tuple[tuple[str, str], ...]

_RESOLVED_SECONDS = 900  # an end is repeated for this long, for a replica that missed it
_MISSED_RESENDS = 4  # before Alertmanager takes an alert for resolved


@dataclass(frozen=True)
class Notification:
    """An alert as it is posted to Alertmanager."""

    pipeline: str
    labels: Labels
    annotations: dict[str, str]
    starts: float
    ends: float | None  # None while it fires
    url: str  # of its incident's page

    def payload(self, now: float, resend: float) -> dict[str, Any]:
        return {
            "labels": dict(self.labels),
            "annotations": self.annotations,
            "generatorURL": self.url,
            "startsAt": _iso_time(self.starts),
            "endsAt": _iso_time(now + _MISSED_RESENDS * resend if self.ends is None else self.ends),
        }


@dataclass
class _ActiveAlert:
    first: Member
    url: str
    fired_at: float
    delivered_at: float | None  # when some replica first had it
    resolved_at: float | None = None
    muted_at: float | None = None
    members: dict[str, Member] = field(default_factory=dict)
    firing: set[str] = field(default_factory=set)
    is_critical: bool = False
    is_one_entity: bool = True
    labels: Labels = ()
    annotations: dict[str, str] | None = None  # until they are out of date

    def add(self, member: Member) -> None:
        self.members[member.identity], self.annotations = member, None
        (self.firing.add if member.alert.status == "firing" else self.firing.discard)(member.identity)
        are_silent = member.alert.type == "silence" and len(self.members) > 1
        self.is_critical |= member.alert.severity == "critical" or are_silent
        self.is_one_entity &= member.entity == self.first.entity

    def notification(self, ends: float | None) -> Notification:
        self.annotations = self.annotations or _annotations(list(self.members.values()), not self.firing)
        pipeline = self.first.alert.pipeline
        return Notification(pipeline, self.labels, self.annotations, self.fired_at, ends, self.url)

    def is_muted(self, entities: Collection[str]) -> bool:
        """Blindness never is."""
        can_be = bool(entities and self.firing) and self.first.alert.type != "blind"
        return can_be and all(self.members[it].entity in entities for it in self.firing)


class ActiveAlerts:
    def __init__(self, app: str, settings: AlertmanagerSettings | None, console: str) -> None:
        self.live = False  # until then it hears of what earlier notifiers have dealt with
        self._app, self._settings, self._console = app, settings, console
        self._alerts: dict[tuple[str, str, str | None, Labels], _ActiveAlert] = {}
        self._relabelled: list[Notification] = []  # the ends of what has other labels by now

    def add(self, incident: str, member: Member, sent_at: float, now: float) -> None:
        """Takes a member that has changed its incident."""
        sent_at, alert = min(sent_at, now), member.alert  # the worker's clock may be ahead
        name = incident, alert.pipeline, alert.type, tuple(sorted(alert.labels.items()))
        if not self._settings or (name not in self._alerts and alert.status == "resolved"):
            return
        url, delivered_at = self._console + incident_path(incident), None if self.live else sent_at
        active = self._alerts.setdefault(name, _ActiveAlert(member, url, sent_at, delivered_at))
        former = active.labels, active.annotations or {}
        active.add(member)
        active.labels, active.resolved_at = self._labels(incident, active), None if active.firing else sent_at
        # An end that Alertmanager has heard no start of would make it notify once more.
        if self.live and active.delivered_at is not None and active.labels != former[0]:
            self._relabelled.append(Notification(alert.pipeline, *former, active.fired_at, sent_at, url))
            active.delivered_at = None
        if self._end(active) < now - _RESOLVED_SECONDS and not active.firing:
            del self._alerts[name]

    def notifications(self, now: float, muted: Collection[str] = ()) -> list[Notification]:
        self._relabelled = [it for it in self._relabelled if it.ends and it.ends > now - _RESOLVED_SECONDS]
        found = self._relabelled.copy()
        for name, active in list(self._alerts.items()):
            if (end := self._end(active)) < now - _RESOLVED_SECONDS:
                del self._alerts[name]
            elif active.is_muted(muted) or (active.muted_at and not active.firing):
                active.muted_at = active.muted_at or now
                ended = active.notification(active.muted_at)
                if active.delivered_at is not None:
                    found.append(replace(ended, annotations=ended.annotations | {"cause": "muted"}))
            else:
                active.muted_at = None
                found.append(active.notification(end if end <= now else None))
        return found

    def mark_delivered(self, notifications: list[Notification], now: float) -> None:
        delivered = {it.labels for it in notifications}
        for active in self._alerts.values():
            if active.delivered_at is None and active.labels in delivered:
                active.delivered_at = now

    def _end(self, active: _ActiveAlert) -> float:
        """A brief incident waits for a replica that takes it, and then stays long enough to be passed on."""
        assert self._settings is not None
        latest = active.fired_at + self._settings.longest
        if active.resolved_at is None or active.delivered_at is None:
            return latest
        return min(max(active.resolved_at, active.delivered_at + self._settings.shortest), latest)

    def _labels(self, incident: str, active: _ActiveAlert) -> Labels:
        alert, entity = active.first.alert, active.first.entity if active.is_one_entity else None
        replaceable = {
            "alertname": "StreamAdAnomaly",
            "severity": "critical" if active.is_critical else "warning",
        }
        identity = {
            "app": self._app,
            "incident": incident,
            "pipeline": alert.pipeline,
            "entity": entity,
            "key": entity if entity == alert.key else None,
            "type": alert.type or "anomaly",
        }
        own = valid_names(alert.labels, identity)
        return tuple(sorted((name, value) for name, value in (replaceable | own | identity).items() if value))


def _annotations(members: list[Member], is_over: bool) -> dict[str, str]:
    lead, alerts = likeliest_cause(members).alert, [it.alert for it in members]
    keys = list(dict.fromkeys(it.key for it in alerts if it.key))
    fields = {
        "summary": summary_of(members),
        "id": lead.id,
        "started_at": lead.started_at,
        "p_value": f"{lead.p_value:.3g}",
        "events": str(sum(it.events for it in alerts)),
        "rule": lead.rule,
        "keys": ", ".join(keys[:MOST_LISTED]),
        "key_count": str(len(keys)) if keys else None,
    }
    if is_over:
        fields["ended_at"] = max(it.ended_at or "" for it in alerts)
        fields["cause"] = common_cause(Counter(it.cause or "" for it in alerts))
    return {name: text for name, text in fields.items() if text} | valid_names(lead.annotations)


def _iso_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")
