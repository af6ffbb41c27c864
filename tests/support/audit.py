"""An independent reader: compares what is in the output topics with the engine run over the input."""

import itertools
import struct
from dataclasses import dataclass, field, fields
from functools import partial

import msgspec

from stream_ad.engine.pipeline import Pipeline
from stream_ad.inputs.messages import MessageBatch
from stream_ad.models.folder import model_for
from stream_ad.settings.pipeline import output_topics
from tests.support.workers import until


@dataclass
class Audit:
    scores: int = 0
    alerts: int = 0
    dead_letters: int = 0
    routed: int = 0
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

    def compare(self, expected, found):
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
        self.out_of_order += [each for each in expected if each in seen] != [
            each for each in seen if each in expected
        ]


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
    sequences = _sequences(kafka, settings.topic, f"{deployment.app}.{name}.routed", result)
    homes = {}
    for partition, sequence in enumerate(sequences):
        budget = (budgets or {}).get(partition, {0: len(sequences)})
        scores, alerts, letters = _expected(pipeline, sequence, skipped, budget)
        result.scores += len(scores)
        result.alerts += len(alerts)
        result.dead_letters += len(letters)
        for expected, topic, entry in zip(
            (scores, alerts, letters), topics, (_score, _alert, _letter), strict=True
        ):
            width = kafka.partitions(topic)
            found = map(entry, kafka.read(topic, partition % width))
            if width < len(sequences):  # partitions were added, and now share one of the output's
                found = (each for each in found if _partition_of(each[0]) == partition)
            result.compare(expected, found)
        keys = {_head(value).key for _, value in scores.values()} - {None}
        result.split_keys += sum(homes.setdefault(key, partition) != partition for key in keys)
    return result


class _Head(msgspec.Struct, frozen=True):
    id: str
    partition: int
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


def _sequences(kafka, source, routed, result):
    """For each partition, its (partition, offset, time stamp, key, value) in the order of scoring.

    A routed one also has the time at which it was forwarded.
    """
    direct = [
        {
            each.offset(): (partition, each.offset(), each.timestamp()[1], each.key(), each.value())
            for each in kafka.read(source, partition)
        }
        for partition in range(kafka.partitions(source))
    ]
    moved = [[] for _ in direct]
    for message in kafka.read(routed):
        if message.headers()[-1][0].endswith(".rest"):
            continue
        partition, offset = struct.unpack_from(">iq", message.headers()[-1][1], 16)
        if original := direct[partition].pop(offset, None):
            moved[message.partition()].append((*original, message.timestamp()[1]))
            result.routed += 1
    return [[*stayed.values(), *came] for stayed, came in zip(direct, moved, strict=True)]


def _expected(pipeline, sequence, skipped, budget):
    scores, alerts, letters = {}, {}, {}
    state = pipeline.start(budget[0])

    def stretch(numbered):
        position, (partition, offset, *rest) = numbered
        return (
            position // 1_000,
            budget[max(at for at in budget if at <= offset)],
            len(rest),
            (partition, offset) in skipped,
        )

    for (_, partitions, _, skip), numbered in itertools.groupby(enumerate(sequence), stretch):
        run = [message for _, message in numbered]
        rejected = range(len(run))
        if partitions != state.partitions:
            state.share_budget(partitions)
        if not skip:
            origins, offsets, times, keys, values, *arrivals = map(list, zip(*run, strict=True))
            batch = MessageBatch(
                values, origins, offsets, times, keys, arrivals=arrivals[0] if arrivals else None
            )
            outputs = state.apply(pipeline.prepare(batch))
            for source, score in zip(outputs.score_sources, outputs.scores, strict=True):
                key = keys[source] if outputs.score_keys is None else _head(score).key
                scores[_place(score)] = (key.encode() if isinstance(key, str) else key, score)
            alerts |= {_head(alert): alert for alert in map(msgspec.json.encode, outputs.alerts)}
            rejected = [letter.message for letter in outputs.dead_letters]
        for partition, offset, timestamp, key, value, *_ in map(run.__getitem__, rejected):
            letters[partition, offset] = (key, value, timestamp)
    return scores, alerts, letters
