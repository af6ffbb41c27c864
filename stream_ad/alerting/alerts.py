"""The alert message, whose field names are a public contract, and how each type of it is written."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from stream_ad.alerting.silence import SilenceChange
from stream_ad.alerting.stamps import Stamper
from stream_ad.explanations import Explanation, HeatMap, Reason, publish, stated
from stream_ad.fields.families import NAMELESS_FIELD
from stream_ad.fields.identifiers import identifiers_of
from stream_ad.inputs.chunks import Chunk, Details
from stream_ad.inputs.paths import lookup, parse_path
from stream_ad.inputs.values import as_text
from stream_ad.redaction import REDACTED
from stream_ad.settings.alerts import LabelField
from stream_ad.settings.pipeline import PipelineSettings
from stream_ad.wording import duration_in_words, shortened

Severity = Literal["warning", "critical"]

MOST_LISTED = 200  # a storm's keys, or an alert's sessions
_MOST_NAMED = 5  # in a summary
_ACCEPTED = "accepted as the new normal: "
_NAMELESS_FIELD = re.compile(f"{NAMELESS_FIELD} ")


class Alert(msgspec.Struct, omit_defaults=True):
    id: str  # of the event that opened it, so firing and resolved share it
    status: Literal["firing", "resolved"]
    pipeline: str
    partition: int
    offset: int
    key: str | None
    started_at: str | None
    severity: Severity
    p_value: float
    events: int
    summary: str
    reasons: list[Reason]
    labels: dict[str, str] = {}
    ended_at: str | None = None
    cause: str | None = None  # why it resolved
    sessions: list[str] = []  # of logs, once resolved: the odd ones
    annotations: dict[str, str] = {}
    type: Literal["silence", "limit", "storm", "blind"] | None = None
    keys: list[str] = []  # of a storm: the first ones
    key_count: int | None = None
    rule: str | None = None  # the known fault, the rule from feedback or the kind of blindness that raised it
    escalated_at: str | None = None  # when a warning became critical, and fired again
    identifiers: dict[str, str] = {}  # the fields of its first event that are named like ids
    heat_map: HeatMap | None = None  # of the picture that opened it
    url: str | None = None  # of its page in the console. Only workers set it


class Member(msgspec.Struct, tag=True):
    """One key's alert as incidents hear of it, even if the alert topic has only its storm."""

    alert: Alert
    entity: str
    time: int  # at which it began
    told_at: int  # the time of the event that caused this record
    headline: str  # stands alone
    since: str  # ends a sentence

    @property
    def identity(self) -> str:
        """Offsets alone would repeat in a topic that is made anew."""
        return f"{self.alert.id}@{self.time}"


def rank(alert: Alert) -> tuple[bool, float]:
    """Lowest for the strongest."""
    return alert.severity != "critical", alert.p_value


class AlertWriter:
    def __init__(self, pipeline: str, settings: PipelineSettings) -> None:
        self._stamper, self._alerts = Stamper(pipeline, settings), settings.alerts
        self._redaction, self._entity_fields = settings.redaction, settings.entity_fields
        self._identifies = not settings.is_series
        quoted = [*settings.alerts.quoted_fields, *settings.entity_fields]
        self._hidden = {field for field in quoted if settings.redaction.hides(field)}
        self._quoted = {field: parse_path(field) for field in quoted if field not in self._hidden}

    def details(self, document: Any) -> Details:
        values = ((field, lookup(document, path)) for field, path in self._quoted.items())
        return {field: shortened(as_text(value)) for field, value in values if value is not None}

    def details_at(self, chunk: Chunk, event: int) -> Details:
        return self.details(chunk.events.documents[event]) if chunk.details is None else chunk.details[event]

    def entity(self, details: Details, key: str | None) -> str:
        named = " ".join(filter(None, map(details.get, self._entity_fields)))
        return named or key or self._stamper.pipeline

    def entity_at(self, chunk: Chunk, event: int) -> str:
        return self.entity(self.details_at(chunk, event), chunk.events.keys[event])

    def member(self, alert: Alert, entity: str, time: int, now: int) -> Member:
        series = _rest_of_key(alert.key or "", entity)
        what = alert.summary.removeprefix(_ACCEPTED)
        if alert.type == "silence":
            headline = f"{shortened(entity)} stopped reporting{f' {series}' * bool(series)}"
        elif series and (nameless := _NAMELESS_FIELD.match(what)):
            headline = f"{shortened(entity)}: {series} {what[nameless.end() :]}"
        else:
            headline = f"{shortened(entity)}{f' {series}' * bool(series)}: {what.removeprefix('fields.')}"
        others = [f"{name} {it}" for name, it in alert.identifiers.items() if it not in (entity, alert.key)]
        headline += "".join(f" ({it})" for it in others[:1])
        clock = None if alert.type == "blind" else self._stamper.in_words(time)  # that ends in its remedy
        return Member(
            replace(alert, sessions=[]), entity, time, now, headline, f", since {clock}" if clock else ""
        )

    def firing(self, chunk: Chunk, event: int, why: Explanation, severity: Severity, p_value: float) -> Alert:
        details, (partition, offset) = self.details_at(chunk, event), chunk.origin(event)
        summary, reasons = publish(why, self._redaction, chunk.withholds, chunk.events.documents[event])
        return Alert(
            id=self._id(chunk, event),
            status="firing",
            pipeline=self._stamper.pipeline,
            partition=partition,
            offset=offset,
            key=chunk.events.keys[event],
            started_at=self._stamper.time(chunk.time(event)),
            severity=severity,
            p_value=p_value,
            events=1,
            summary=summary,
            reasons=reasons,
            labels=self._filled(self._alerts.labels, details),
            annotations=self._filled(self._alerts.annotations, details),
            identifiers=identifiers_of(chunk.events.documents[event], self._redaction)
            if self._identifies and not chunk.withholds
            else {},
            heat_map=None if chunk.withholds else why.heat_map,
        )

    def silence(
        self, chunk: Chunk, change: SilenceChange, key: str, details: Details, threshold: float
    ) -> Alert:
        usually = f"; usually one every {duration_in_words(change.cadence)}" if change.cadence else ""
        why = stated(f"silent: no event for {duration_in_words(change.lasted)}{usually}")
        return replace(
            self.firing(chunk, change.event, why, "warning", threshold),
            id=f"{self._id(chunk, change.event)}/silence-{change.slot}",
            type="silence",
            key=key,
            started_at=self._stamper.time(int(change.last)),
            events=0,
            identifiers={},
            labels=self._filled(self._alerts.labels, details),
            annotations=self._filled(self._alerts.annotations, details),
        )

    def blind(
        self, chunk: Chunk, event: int, number: int, rule: str, fields: list[str], summary: str
    ) -> Alert:
        """It is about the pipeline, so it has only the labels that quote no field."""
        partition, offset = chunk.origin(event)
        return Alert(
            id=f"{self._stamper.pipeline}/{partition}/{offset}/blind-{number}",
            status="firing",
            pipeline=self._stamper.pipeline,
            partition=partition,
            offset=offset,
            key=None,
            started_at=self._stamper.time(chunk.time(event)),
            severity="warning",
            p_value=1.0,
            events=0,
            summary=self._redaction.masked(summary),
            reasons=[
                Reason(self._redaction.masked(it), None, [], round(1 / len(fields), 2)) for it in fields
            ],
            labels=self._filled(self._alerts.labels, {}),
            annotations=self._filled(self._alerts.annotations, {}),
            type="blind",
            rule=rule,
        )

    def storm(self, members: list[Alert], keys: int) -> Alert:
        """It lists the worst member first, and has its reasons, and the labels that all members share."""
        worst = min(members, key=rank)
        names = list(dict.fromkeys(member.key or "" for member in sorted(members, key=rank)))
        named = ", ".join(map(shortened, names[:_MOST_NAMED])) + (", …" if names[_MOST_NAMED:] else "")
        share = f"{len(names):,} of {max(keys, len(names)):,} keys"
        if worst.type == "silence":
            summary = f"{share} went silent together: {named}"
        else:
            fields = Counter(member.reasons[0].field for member in members if member.reasons)
            where = "".join(f", {count:,} of them in {field}" for field, count in fields.most_common(1))
            summary = (
                f"{share} failed together{where}: {named}. In {shortened(worst.key or '')}, {worst.summary}"
            )
        return replace(
            worst,
            id=f"{members[-1].id}/storm",
            type="storm",
            key=None,
            keys=names[:MOST_LISTED],
            key_count=len(names),
            started_at=min((member.started_at for member in members if member.started_at), default=None),
            severity="critical" if worst.type == "silence" else worst.severity,
            events=sum(member.events for member in members),
            summary=summary,
            labels=_common([member.labels for member in members]),
            annotations=_common([member.annotations for member in members]),
            sessions=[],
            rule=None,
        )

    def resolved(self, firing: Alert, chunk: Chunk, event: int, cause: str) -> Alert:
        """A lasting fault is learned in the end, which must not pass for a recovery."""
        partition, offset = chunk.origin(event)
        return replace(
            firing,
            status="resolved",
            partition=partition,
            offset=offset,
            summary=_ACCEPTED * (cause == "accepted") + firing.summary,
            ended_at=self._stamper.time(chunk.time(event)),
            cause=cause,
        )

    def escalated(self, firing: Alert, chunk: Chunk, event: int) -> Alert:
        partition, offset = chunk.origin(event)
        return replace(
            firing, partition=partition, offset=offset, escalated_at=self._stamper.time(chunk.time(event))
        )

    def _id(self, chunk: Chunk, event: int) -> str:
        partition, offset = chunk.origin(event)
        return self._stamper.ids([partition], [offset], [chunk.events.indexes[event]])[0]

    def _filled(self, labels: Mapping[str, str | LabelField], details: Details) -> dict[str, str]:
        details = details | dict.fromkeys(self._hidden, REDACTED)
        texts = ((name, it if isinstance(it, str) else details.get(it.field)) for name, it in labels.items())
        return {name: text for name, text in texts if text is not None}


def _rest_of_key(key: str, entity: str) -> str:
    """What a key says besides its entity, as `disk,path=/` of `disk,host=web-0,path=/`."""
    named = {entity, *entity.split(" ")}
    parts = [it for it in re.split(r"[|,]", key) if it and it.rpartition("=")[2] not in named]
    return "" if key == entity else shortened(",".join(parts))


def _common(labels: list[dict[str, str]]) -> dict[str, str]:
    return {name: text for name, text in labels[0].items() if all(it.get(name) == text for it in labels)}
