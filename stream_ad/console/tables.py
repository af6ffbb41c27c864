"""The incidents and alerts that the topics hold, as far as they fit in memory."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

import msgspec

from stream_ad.alerting.alerts import Alert, Member
from stream_ad.alerting.incidents import GroupingRecord, Incident, IncidentGrouper
from stream_ad.errors import UserError
from stream_ad.feedback.labels import EventId, parse_id
from stream_ad.inputs.times import to_millis
from stream_ad.stats.calendar import DAY

KEPT_INCIDENTS, _KEPT_ALERTS = 5_000, 50_000  # besides those that are open

_decode_incident = msgspec.json.Decoder(Incident).decode
_decode_record = msgspec.json.Decoder(GroupingRecord).decode


def millis(stamp: str | None) -> int | None:
    with suppress(ValueError):
        return to_millis(stamp)
    return None


def event_of(alert: Alert) -> EventId | None:
    """The one that opened it. That of a silence is another key's."""
    with suppress(UserError):
        return parse_id(alert.id.rpartition("/")[0] if alert.type else alert.id)
    return None


class IncidentTable:
    def __init__(self) -> None:
        self.by_id: dict[str, Incident] = {}  # in the order in which they opened
        self._resolved: dict[str, None] = {}

    def add(self, key: bytes | None, value: bytes | None, timestamp: int) -> None:
        with suppress(ValueError, RecursionError):
            incident = _decode_incident(value or b"")
            if incident.members:
                self.by_id[incident.id] = incident
                self._resolved.pop(incident.id, None)
                if incident.status == "resolved":
                    self._resolved[incident.id] = None
        if len(self._resolved) > KEPT_INCIDENTS:
            del self._resolved[oldest := next(iter(self._resolved))], self.by_id[oldest]

    def search(
        self, words: str, severity: str, pipeline: str, headlines: Mapping[str, str]
    ) -> list[Incident]:
        """The latest first. Each of the words must occur in it, or in the `headlines` of its id."""
        wanted = words.casefold().split()
        return [
            it
            for it in sorted(self.by_id.values(), key=lambda it: it.started_at or "")[::-1]
            if severity in ("", it.severity)
            and (not pipeline or any(one.pipeline == pipeline for one in it.members))
            and (not wanted or all(map((_text_of(it) + headlines.get(it.id, "")).__contains__, wanted)))
        ]

    def during(self, start: int, end: int) -> Iterator[Incident]:
        """Those that were open then, unless they had been so for a day."""
        for it in reversed(self.by_id.values()):
            began, ended = millis(it.started_at), millis(it.ended_at)
            if (
                began is not None
                and start - DAY <= began <= end
                and (it.status == "firing" or (ended or began) >= start)
            ):
                yield it

    def of_alert(self, alert_id: str) -> Incident | None:
        """If it is among the alerts that one lists."""
        latest_first = reversed(self.by_id.values())
        return next((it for it in latest_first if any(one.id == alert_id for one in it.members)), None)


def _text_of(incident: Incident) -> str:
    of_members = (
        f"{it.id} {it.key or ''} {it.summary} {' '.join(it.labels.values())}" for it in incident.members
    )
    return " ".join([incident.summary, *incident.entities, *of_members]).casefold()


class KnownAlert(NamedTuple):
    member: Member  # as it last was
    written: int | None  # when it first fired, by Kafka's time stamp
    incident: str | None = None  # which may have too many alerts to list this one


class AlertTable:
    """From the grouping topic, which has each key's own alert even in a storm."""

    def __init__(self) -> None:
        self.by_id: dict[str, KnownAlert] = {}
        self._grouper = IncidentGrouper()
        self._resolved: dict[str, None] = {}

    def add(self, key: bytes | None, value: bytes | None, timestamp: int) -> None:
        with suppress(ValueError, RecursionError):
            group = self._grouper.add(record := _decode_record(value or b""))
            self._grouper.skip()
            if isinstance(record, Member):
                self._add(record, timestamp, group.id if group else None)

    def _add(self, member: Member, timestamp: int, incident: str | None) -> None:
        name, is_firing = member.alert.id, member.alert.status == "firing"
        known = self.by_id.get(name)
        if known is None or known.member.time != member.time:  # offsets repeat in a topic that is made anew
            known = KnownAlert(member, timestamp if is_firing else None, incident)
            self._resolved.pop(name, None)
        elif known.member.alert.status == "resolved":
            return
        self.by_id[name] = known._replace(member=member)
        if not is_firing:
            self._resolved[name] = None
        if len(self._resolved) > _KEPT_ALERTS:
            del self._resolved[oldest := next(iter(self._resolved))], self.by_id[oldest]

    def headlines(self) -> dict[str, str]:
        """Those of each incident's alerts as one text, for a search."""
        texts: dict[str, list[str]] = {}
        for it in self.by_id.values():
            texts.setdefault(it.incident or "", [""]).append(
                f"{it.member.alert.key or ''} {it.member.headline}"
            )
        return {incident: " ".join(each).casefold() for incident, each in texts.items()}

    def of_key(self, pipeline: str, key: str | None) -> list[Member]:
        """With those that all keys have together."""
        members = (it.member for it in self.by_id.values() if it.member.alert.pipeline == pipeline)
        return [it for it in members if it.alert.key in (key, None) and it.alert.type != "blind"]
