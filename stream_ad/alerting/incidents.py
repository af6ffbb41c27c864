"""Groups the alerts of all keys, partitions and pipelines into incidents, so that one outage is one page.

The result depends only on the order of the records that it is given, and a repeated record changes nothing.
So whoever reads the same records again comes to the same incidents.
"""

import heapq
from collections import Counter
from itertools import islice
from typing import Literal

import msgspec

from stream_ad.alerting.alerts import Alert, Member, Severity
from stream_ad.alerting.turnover import Turnover
from stream_ad.inputs.messages import NO_TIME
from stream_ad.stats.calendar import MINUTE, SECOND
from stream_ad.wording import counted, listed_in_words

# An alert joins an incident if it began this near to the others, and they do not then span too long.
_SAME_ENTITY, _OTHER_ENTITY, _LONGEST_SPREAD = 90 * SECOND, 30 * SECOND, 10 * MINUTE
_REMEMBERED, _REMEMBERED_MEMBERS = (
    4_096,
    100_000,
)  # resolved incidents, for repeats and for a lagging partition
_MOST_LISTED = 100


class Arrival(msgspec.Struct, tag=True):
    """An entity's first event in some partition. It may replace one that another partition then misses."""

    entity: str
    time: int


GroupingRecord = Member | Arrival


class IncidentMember(msgspec.Struct, omit_defaults=True):
    id: str  # of its alert
    status: Literal["firing", "resolved"]
    pipeline: str
    entity: str
    key: str | None
    severity: Severity
    started_at: str | None
    summary: str
    type: str | None = None
    labels: dict[str, str] = {}


class Incident(msgspec.Struct, omit_defaults=True):
    """The message on the incidents topic. Its field names are a public contract."""

    id: str  # of its first alert
    status: Literal["firing", "resolved"]
    revision: int  # grows with each change
    severity: Severity
    summary: str
    started_at: str | None
    entities: list[str]
    entity_count: int
    members: list[IncidentMember]  # the likeliest cause first
    member_count: int
    ended_at: str | None = None
    cause: str | None = None  # why it resolved
    url: str | None = None  # of its page in the console. Only workers set it


class Group(msgspec.Struct):
    """An incident, with all of its alerts."""

    id: str
    first: int  # the span in which they began
    last: int
    ended: int = NO_TIME  # when the latest of them resolved
    members: dict[str, Member] = {}
    entities: dict[str, None] = {}
    open: int = 0
    revision: int = 0

    def admits(self, member: Member) -> bool:
        """One that was told of while this was open."""
        first, alert = next(iter(self.members.values())).alert, member.alert
        if "blind" in (first.type, alert.type):  # each partition tells of it, whenever it finds out
            is_alike = (first.type, first.pipeline, first.rule) == (alert.type, alert.pipeline, alert.rule)
            is_near = member.time - self.last <= _LONGEST_SPREAD
            is_known = any(it.alert.reasons == alert.reasons for it in self.members.values())
            return is_alike and self.open > 0 and (is_near or is_known)
        time, within = member.time, _SAME_ENTITY if member.entity in self.entities else _OTHER_ENTITY
        if time == NO_TIME or not self.first - within <= time <= self.last + within:
            return False
        return max(self.last, time) - min(self.first, time) <= _LONGEST_SPREAD

    def rank(self) -> tuple[bool, float]:
        """Lowest for the strongest."""
        members = list(self.members.values())
        return severity_of(members) != "critical", min(it.alert.p_value for it in members)

    def firing(self, most: int) -> list[Member]:
        """The likeliest cause first."""
        members = (it for it in self.members.values() if it.alert.status == "firing")
        return heapq.nsmallest(most, members, key=_as_cause)

    def incident(self) -> Incident:
        members = list(self.members.values())
        listed = heapq.nsmallest(_MOST_LISTED, members, key=_as_cause)
        entities = list(dict.fromkeys(it.entity for it in (*listed, *members)))
        alerts = [it.alert for it in members]
        incident = Incident(
            self.id,
            "firing" if self.open else "resolved",
            self.revision,
            severity_of(members),
            summary_of(members),
            min((it.started_at for it in alerts if it.started_at), default=None),
            entities[:_MOST_LISTED],
            len(entities),
            list(map(_listed, listed)),
            len(members),
        )
        if not self.open:
            incident.ended_at = max((it.ended_at for it in alerts if it.ended_at), default=None)
            incident.cause = common_cause(Counter(it.cause or "" for it in alerts))
        return incident


class IncidentGrouper(msgspec.Struct):
    groups: dict[str, Group] = {}  # the oldest first
    group_of: dict[str, str] = {}  # by member
    resolved: dict[str, None] = {}  # of those groups, in that order
    turnover: Turnover = msgspec.field(default_factory=Turnover)
    opened: int = 0
    untold: dict[str, None] = {}  # the groups that have opened or grown since `take`
    told: list[Incident] = []  # and what is ready for it

    @property
    def open(self) -> int:
        return len(self.groups) - len(self.resolved)

    def add(self, record: GroupingRecord) -> Group | None:
        """Returns the group that it has changed."""
        if isinstance(record, Arrival):
            self.turnover.note(record.entity, record.time)
            return None
        if record.identity in self.group_of:
            return self._update(self.groups[self.group_of[record.identity]], record)
        is_expected = record.alert.type == "silence" and self.turnover.has_ended(record.entity, record.time)
        return None if is_expected or record.alert.status == "resolved" else self._join(record)

    def take(self) -> list[Incident]:
        """The incidents that have opened, grown or resolved since the last call."""
        told = self.told + [self.groups[name].incident() for name in self.untold]
        self.skip()
        return told

    def skip(self) -> None:
        self.told, self.untold = [], {}

    def _join(self, member: Member) -> Group:
        latest, told_at = islice(reversed(self.groups.values()), _REMEMBERED), member.told_at
        group = next((it for it in latest if (it.open or told_at < it.ended) and it.admits(member)), None)
        if group is None:
            name = member.alert.id
            while name in self.groups:  # the input topic was made anew, and its offsets repeat
                name += "+"
            group = self.groups[name] = Group(name, member.time, member.time)
            self.opened += 1
        group.first, group.last = min(group.first, member.time), max(group.last, member.time)
        group.open, group.revision = group.open + 1, group.revision + 1
        group.members[member.identity], self.group_of[member.identity] = member, group.id
        group.entities[member.entity] = None
        self.resolved.pop(group.id, None)
        self.untold[group.id] = None
        return group

    def _update(self, group: Group, member: Member) -> Group | None:
        was, now = group.members[member.identity].alert, member.alert
        escalates = (was.severity, now.severity) == ("warning", "critical")
        if was.status == "resolved" or not (escalates or now.status == "resolved"):
            return None  # a worker that crashed is repeating itself
        if now.status == "firing":
            self.untold[group.id] = None
        else:
            if group.open == 1 and group.id in self.untold:  # it fires, however soon it is over
                del self.untold[group.id]
                self.told.append(group.incident())
            group.open, group.ended = group.open - 1, max(group.ended, member.told_at)
            if now.type == "silence" and now.cause == "recovered":
                self.turnover.returned(member.entity)
        group.members[member.identity], group.revision = member, group.revision + 1
        if not group.open:
            self.told.append(group.incident())
            self._forget_oldest()
            self.resolved[group.id] = None
        return group

    def _forget_oldest(self) -> None:
        while len(self.resolved) >= (1 if len(self.group_of) > _REMEMBERED_MEMBERS else _REMEMBERED):
            del self.resolved[name := next(iter(self.resolved))]
            for member in self.groups.pop(name).members:
                del self.group_of[member]


def _as_cause(member: Member) -> tuple[bool, int, bool, float]:
    """Lowest for the likeliest: what has stopped, then what began first, then the strongest."""
    alert = member.alert
    return alert.type != "silence", member.time, alert.severity != "critical", alert.p_value


def severity_of(members: list[Member]) -> Severity:
    """One silent key is a warning, and several are critical."""
    silent = sum(it.alert.type == "silence" for it in members)
    return "critical" if silent > 1 or any(it.alert.severity == "critical" for it in members) else "warning"


def likeliest_cause(members: list[Member]) -> Member:
    return min(members, key=_as_cause)


def summary_of(members: list[Member]) -> str:
    lead = likeliest_cause(members)
    others = [it for it in dict.fromkeys(it.entity for it in members) if it != lead.entity]
    silent = [it for it in members if it.alert.type == "silence"]
    if len(silent) > 1:
        stopped = list(dict.fromkeys(it.entity for it in (lead, *silent)))
        series = f" ({len(silent):,} series)" if len(silent) > len(stopped) else ""
        summary = f"{listed_in_words(stopped)} stopped reporting{series}{lead.since}"
        others = sorted(set(others).difference(stopped))
    elif lead.alert.type == "blind":
        fields = {reason.field for it in members for reason in it.alert.reasons}
        summary, others = lead.headline, sorted(fields - {it.field for it in lead.alert.reasons})
    else:
        more = sum(it.entity == lead.entity for it in members) - 1
        summary = lead.headline + lead.since + (f", and {counted(more, 'more alert')}" if more else "")
    return f"{summary}. Also affected: {listed_in_words(others)}" if others else summary


def common_cause(causes: Counter[str]) -> str:
    """Several alerts have recovered only if each has."""
    return max((it for it in causes if it != "recovered"), key=causes.__getitem__, default="recovered")


def _listed(member: Member) -> IncidentMember:
    alert: Alert = member.alert
    shared = (
        alert.id,
        alert.status,
        alert.pipeline,
        member.entity,
        alert.key,
        alert.severity,
        alert.started_at,
    )
    return IncidentMember(*shared, member.headline, alert.type, alert.labels)
