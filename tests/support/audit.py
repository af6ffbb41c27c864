"""An independent reader: compares what is in the output topics with the engine run over the input."""

import itertools
import json
import struct
from collections import defaultdict, deque
from dataclasses import dataclass, field, fields
from functools import partial
from typing import NamedTuple

import msgspec

from stream_ad.alerting.incidents import GroupingRecord, IncidentGrouper
from stream_ad.engine.pipeline import Pipeline
from stream_ad.feedback.live import Feedback
from stream_ad.inputs.messages import MessageBatch
from stream_ad.models.folder import model_for
from stream_ad.settings.pipeline import output_topics
from tests.support.workers import until

_MERGE_KEY = "stream-ad.merge-key"


@dataclass
class Audit:
    scores: int = 0
    windows: int = 0  # of the scores
    alerts: int = 0
    silences: int = 0  # of the alerts
    dead_letters: int = 0
    incidents: int = 0
    feedback: int = 0  # changes of mutes or rules that a partition took up
    held: int = 0  # of the scores, by either
    routed: int = 0
    merged: int = 0  # routed as part of a backlog
    repeats: int = 0
    missing: int = 0
    different: int = 0  # also repeats that differ
    unexpected: int = 0
    out_of_order: int = 0
    split_keys: int = 0
    examples: list = field(default_factory=list)

    @property
    def clean(self):
        return not (self.missing or self.different or self.unexpected or self.out_of_order or self.split_keys)

    def __add__(self, other):
        return Audit(*(getattr(self, each.name) + getattr(other, each.name) for each in fields(self)))

    def compare(self, expected, found, unordered=()):
        """`expected` maps each output's identity to its content, in order; `found` yields such pairs."""
        seen = {}
        for identity, content in found:
            self.repeats += identity in seen
            seen[identity] = None
            if identity not in expected:
                self.unexpected += 1
            elif expected[identity] != content:
                self.different += 1
            if expected.get(identity) != content and len(self.examples) < 2:
                self.examples.append((expected.get(identity), content))
        self.missing += len(expected.keys() - seen.keys())
        both = (expected.keys() & seen.keys()).difference(unordered)
        self.out_of_order += [it for it in expected if it in both] != [it for it in seen if it in both]


def caught_up(kafka, deployment):
    """Waits until the group has committed all input, and all that was routed. Only a standstill fails."""
    for name, settings in deployment.topology.pipelines.items():
        for topic in (settings.topic, f"{deployment.app}.{name}.routed"):
            lag = partial(kafka.lag, deployment.app, topic)
            while behind := lag():
                until(lambda lag=lag, behind=behind: lag() != behind, f"progress on {topic}, {behind} behind")


def audit(kafka, deployment, name=None, skipped=(), budgets=None):
    """`skipped` lists (partition, offset); `budgets` maps a partition to {offset: partition count}."""
    if name is None:
        return sum(
            (audit(kafka, deployment, each, skipped) for each in deployment.topology.pipelines), Audit()
        )
    settings, result = deployment.topology.pipelines[name], Audit()
    pipeline, topics = Pipeline(name, settings, model_for(settings.model)), output_topics(name, settings)
    sequences, homes, grouping = _sequences(kafka, deployment, name, result), {}, set()
    for partition, sequence in enumerate(sequences):
        budget = (budgets or {}).get(partition, {0: len(sequences)})
        scores, alerts, letters = _expected(pipeline, sequence, skipped, budget, grouping)
        result.scores += len(scores)
        result.windows += len(scores) if settings.window else 0
        result.held += sum(b'"mute"' in it or b'"suppressed_by"' in it for _, it in scores.values())
        result.alerts += len(alerts)
        result.silences += sum(b'"type":"silence"' in alert for alert in alerts.values())
        result.dead_letters += len(letters)
        for expected, topic, entry in zip(
            (scores, alerts, letters), topics, (_score, _alert, _letter), strict=True
        ):
            width = kafka.partitions(topic)
            found = map(entry, kafka.read(topic, partition % width))
            if width < len(sequences):  # partitions were added, and now share one of the output's
                found = (each for each in found if _partition_of(each[0]) == partition)
            # A message that is given up in routing becomes a dead letter there, ahead of those in its way.
            result.compare(expected, found, skipped if result.routed else ())
        keys = {_head(value).key for _, value in scores.values()} - {None}
        result.split_keys += sum(homes.setdefault(key, partition) != partition for key in keys)
    result.missing += len(grouping - {each.value() for each in kafka.read(f"{deployment.app}.grouping")})
    return result


def audit_incidents(kafka, app):
    """Each published revision must be what the grouping topic gives, and no incident may lack its last."""
    published, latest, result = defaultdict(list), {}, Audit()
    for message in kafka.read(f"{app}.incidents"):
        incident = json.loads(message.value())
        published[incident["id"], incident["revision"]].append(message.value())
        latest[incident["id"]] = incident["status"], incident["severity"], incident["member_count"]
    grouper, groups = IncidentGrouper(), {}
    for message in kafka.read(f"{app}.grouping"):
        if group := grouper.add(msgspec.json.decode(message.value(), type=GroupingRecord)):
            groups[group.id] = group
            if copies := published.pop((group.id, group.revision), None):
                result.repeats += len(copies) - 1
                result.different += set(copies) != {msgspec.json.encode(group.incident())}
        grouper.skip()
    finals = [group.incident() for group in groups.values()]
    result.incidents, result.unexpected = len(finals), len(published)
    result.missing = sum(latest.get(it.id) != (it.status, it.severity, it.member_count) for it in finals)
    return result


class _Head(msgspec.Struct, frozen=True):
    id: str
    partition: int
    offset: int
    key: str | None
    status: str


_head = msgspec.json.Decoder(_Head).decode


def _partition_of(identity):
    return identity.partition if isinstance(identity, _Head) else identity[0]


def _score(message):
    return _place(message.value()), (message.key(), message.value())


def _place(score):
    _, partition, place = _head(score).id.split("/", 2)
    return int(partition), place


def _alert(message):
    return _head(message.value()), message.value()


def _letter(message):
    headers = dict(message.headers())
    place = (int(headers["__connect.errors.partition"]), int(headers["__connect.errors.offset"]))
    return place, (message.key(), message.value(), int(dict(message.headers())["stream-ad.timestamp"]))


class _Input(NamedTuple):
    partition: int
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    arrival: int | None = None  # in the routed topic, unless it was merged


class _Rest(NamedTuple):
    source: int
    arrival: int


class _IdleTime(NamedTuple):
    time: int
    partition: int
    last_offset: int


class _FeedbackChange(NamedTuple):
    revision: int
    feedback: Feedback
    partition: int
    last_offset: int


def _sequences(kafka, deployment, name, result):
    """For each partition, what its state takes in, in that order."""
    source, routed = deployment.topology.pipelines[name].topic, f"{deployment.app}.{name}.routed"
    direct = [
        {
            each.offset(): _Input(partition, each.offset(), each.timestamp()[1], each.key(), each.value())
            for each in kafka.read(source, partition)
        }
        for partition in range(kafka.partitions(source))
    ]
    journals = [_journal(deployment, name, partition, is_routed=True) for partition in range(len(direct))]
    moved = [[] for _ in direct]
    for target in range(kafka.partitions(routed)):
        for message, place, in_order in _merged(kafka.read(routed, target)):
            moved[target] += _due(journals[target], place)
            (header, origin), arrival = message.headers()[-1], message.timestamp()[1]
            if header.endswith(".rest"):
                moved[target].append(_Rest(int.from_bytes(origin), arrival))
                continue
            partition, offset = struct.unpack_from(">iq", origin, 16)
            if original := direct[partition].pop(offset, None):
                moved[target].append(original._replace(arrival=None if in_order else arrival))
                result.routed += 1
                result.merged += _MERGE_KEY in dict(message.headers())
    sequences = []
    for partition, (stayed, came, later) in enumerate(zip(direct, moved, journals, strict=True)):
        journal = _journal(deployment, name, partition, is_routed=False)
        steps = [step for each in stayed.values() for step in (*_due(journal, each.offset), each)]
        sequences.append([*steps, *journal, *came, *later])
        result.feedback += sum(isinstance(each, _FeedbackChange) for each in sequences[-1])
    return sequences


def _journal(deployment, name, partition, is_routed):
    """At each offset, the entries that were last committed there."""
    files = [worker.folder / "journal" for worker in deployment.workers]
    lines = [json.loads(line) for file in files if file.exists() for line in file.read_text().splitlines()]
    at_offset = {}
    for *_, entries in sorted(it for it in lines if it[1:4] == [name, partition, is_routed]):
        at_offset |= {at: [it for _, it in some] for at, some in itertools.groupby(entries, lambda it: it[0])}
    return deque(
        _IdleTime(it, partition, offset - 1)
        if isinstance(it, int)
        else _FeedbackChange(it[0], msgspec.convert(it[1], Feedback), partition, offset - 1)
        for offset in sorted(at_offset)
        for it in at_offset[offset]
    )


def _due(journal, offset):
    while journal and journal[0].last_offset < offset:
        yield journal.popleft()


def _merged(routed):
    """A routed partition's records, each with its place and whether it is in order: the plain merge."""
    queues, watermark, live_at, at_once = defaultdict(deque), None, -(2**62), (-(2**63),)
    for message in routed:
        headers, (name, value) = dict(message.headers()), message.headers()[-1]
        if name.endswith(".watermark"):
            watermark = struct.unpack(">qqi", value) if value else None
        elif name.endswith(".rest"):
            queues[int.from_bytes(value)].append((at_once, message))
        else:
            source, _, stamp = struct.unpack_from(">iqq", value, 16)
            key = struct.unpack(">qq", headers[_MERGE_KEY]) if _MERGE_KEY in headers else (stamp, stamp)
            queues[source].append(((*key, source), message))
            if _MERGE_KEY not in headers and message.value():
                live_at = message.timestamp()[1]
        while heads := [(queue[0][0], source) for source, queue in queues.items() if queue]:
            key, source = min(heads)
            if watermark and key > watermark:
                break
            place = message.offset() + 1 - sum(map(len, queues.values()))
            _, first = queues[source].popleft()
            in_order = _MERGE_KEY in dict(first.headers()) and first.timestamp()[1] - live_at > 30_000
            yield first, place, in_order


def _expected(pipeline, sequence, skipped, budget, grouping):
    scores, alerts, letters = {}, {}, {}
    state = pipeline.start(budget[0])

    def stretch(numbered):
        position, each = numbered
        if not isinstance(each, _Input):
            return position, state.partitions, None, False
        partitions = budget[max(at for at in budget if at <= each.offset)]
        return position // 1_000, partitions, each.arrival is None, each[:2] in skipped

    for (_, partitions, _, skip), numbered in itertools.groupby(enumerate(sequence), stretch):
        run, keys = [each for _, each in numbered], []
        if partitions != state.partitions:
            state.share_budget(partitions)
        if skip:
            letters |= {each[:2]: (each.key, each.value, each.timestamp) for each in run}
            continue
        if isinstance(run[0], _Input):
            origins, offsets, times, keys, values, arrivals = map(list, zip(*run, strict=True))
            batch = MessageBatch(values, origins, offsets, times, keys, arrivals=arrivals[0] and arrivals)
            outputs = state.apply(pipeline.prepare(batch))
        else:
            steps = {_Rest: state.rest, _IdleTime: state.pass_time, _FeedbackChange: state.use_feedback}
            outputs = steps[type(run[0])](*run[0])
        for source, score in zip(outputs.score_sources, outputs.scores, strict=True):
            key = keys[source] if outputs.score_keys is None else _head(score).key
            scores[_place(score)] = (key.encode() if isinstance(key, str) else key, score)
        alerts |= {_head(alert): alert for alert in map(msgspec.json.encode, outputs.alerts)}
        grouping.update(map(msgspec.json.encode, outputs.grouping))
        for each in (run[letter.message] for letter in outputs.dead_letters):
            letters[each[:2]] = (each.key, each.value, each.timestamp)
    return scores, alerts, letters
