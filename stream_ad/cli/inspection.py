"""What `check` finds out about one pipeline. Apart from the command, since the engine is slow to import."""

import asyncio
from collections import Counter
from collections.abc import Iterator, Mapping

from stream_ad.blind_spots import DEAD_LETTERS, LOST_FIELD
from stream_ad.engine.pipeline import Partition, Pipeline
from stream_ad.errors import UserError
from stream_ad.inputs.events import Events
from stream_ad.inputs.messages import MessageBatch
from stream_ad.kinds.images.settings import ImagePipelineSettings
from stream_ad.limits import MESSAGE_BYTES
from stream_ad.models.folder import model_for
from stream_ad.offline.config import FieldCheck, missing_filter_fields, named_fields
from stream_ad.service.connection import Connection
from stream_ad.service.records import to_batch
from stream_ad.service.routing import PartitionerCheck, routed_topic
from stream_ad.service.tools.clients import topic_setting
from stream_ad.service.tools.history import TopicHistory, read_topic
from stream_ad.service.tools.key_distribution import KeyDistribution, PartitionSample
from stream_ad.service.tools.predictions import count_keys, sparse_series
from stream_ad.service.topics import managed_topics, state_topic
from stream_ad.settings.pipeline import output_topics
from stream_ad.topology.schema import Topology
from stream_ad.wording import counted

SAMPLE_MESSAGES = 6_000
SAMPLE_OF_A_PARTITION = 500  # at least: enough for the engine to settle on its fields
SAMPLE_PICTURES = 8
SAMPLE_FOR_A_NETWORK = 240  # it is slow, and a larger sample could set off its training

_CAMERA_BYTES = 8 * 2**20
_NEAR = 0.8  # of a limit


class Inspection:
    def __init__(self, topology: Topology, name: str) -> None:
        self.name = name
        self.problems: list[str] = []
        self._settings = topology.pipelines[name]
        self._memory = self._settings.memory or topology.memory_budget  # as if it had a worker to itself
        self._app, self._state_topic = topology.app, state_topic(topology.app, name)
        self._routed_topic = routed_topic(topology.app, name)
        self._largest = 0  # of the sampled messages
        self._field_check = FieldCheck(named_fields(self._settings))
        self._counts: Counter[str] = Counter()
        self._unreadable: Counter[str] = Counter()  # by cause
        self._misspelt: list[str] = []  # fields of the filter
        self._examples: dict[str, str] = {}
        self._tried: list[tuple[Partition, Events]] = []
        try:
            self._model = model_for(self._settings.model)
            # With no model, `learn: false` freezes the workers' state, which the sample does not have.
            self._frozen = self._settings.learn is False and self._model is None
            sampling = self._settings.model_copy(update={"learn": None}) if self._frozen else self._settings
            self._pipeline = Pipeline(name, sampling, self._model)
            self._pipeline.start()
        except UserError as error:
            raise UserError(f"{name}: {error}") from None

    def heading(self) -> str:
        model = f", scored by {self._model.name} of {self._settings.model}" if self._model else ""
        return f"{self.name}: {self._settings.kind} from the topic {self._settings.topic}{model}"

    def examine(self, connection: Connection, topics: Mapping[str, int]) -> Iterator[str]:
        """Yields findings, and adds to `problems`."""
        try:
            history = read_topic(connection, self._settings.topic)
        except UserError as error:
            self.problems.append(str(error))
            return
        yield f"Input: {counted(history.partitions, 'partition')}, up to {counted(history.size, 'message')}"
        written = [it.name for it in managed_topics(self._app, self.name, self._settings)]
        if missing := [topic for topic in written if topic not in topics]:
            yield f"A worker will create {', '.join(missing)}"
        if self._frozen and self._state_topic not in topics:
            self.problems.append("`learn: false` needs a `model`, or state that workers have learned")
        if self._state_topic in topics:
            policy = asyncio.run(topic_setting(connection, self._state_topic, "cleanup.policy"))
            if policy not in (None, "compact"):
                self.problems.append(f"{self._state_topic} needs cleanup.policy=compact, not {policy}")
        yield from self._sample(history)
        if isinstance(self._settings, ImagePipelineSettings):
            sizes = MessageSizes(connection, topics, self._settings.topic)
            dead_letters = output_topics(self.name, self._settings).dead_letters
            yield from sizes.describe(self._largest, self._settings.images.folder is not None, dead_letters)
            self.problems += sizes.problems(self._routed_topic)

    def _sample(self, history: TopicHistory) -> Iterator[str]:
        count = max(SAMPLE_MESSAGES // history.partitions, SAMPLE_OF_A_PARTITION)
        if self._settings.content == "image":
            count = max(SAMPLE_PICTURES // history.partitions, 1)
        elif self._settings.uses_a_network:
            count = max(SAMPLE_FOR_A_NETWORK // history.partitions, 1)
        samples = []
        for partition, span in enumerate(history.spans):
            messages = history.latest(partition, count)
            self._largest = max([self._largest, *(len(message.value or b"") for message in messages)])
            keys = self._try(to_batch(messages), history.partitions) if messages else []
            mixed = PartitionerCheck(partition, history.partitions).looks_mixed(messages)
            samples.append(PartitionSample(len(span), [message.key for message in messages], keys, mixed))
        if not (sampled := sum(len(sample.keys) for sample in samples)):
            yield "There are no messages to try yet"
            return

        yield (
            f"Sample: the latest {counted(sampled, 'message')} "
            f"gave {counted(self._counts['events'], 'event')}, "
            f"{counted(self._unreadable.total(), 'dead letter')} "
            f"and {counted(self._counts['tombstones'], 'tombstone')}"
        )
        for cause, number in self._unreadable.most_common():
            yield f"  {number:,} {cause}, such as {self._examples[cause]}"
        self.problems += self._field_check.missing("in the sample ")
        if self._counts["filtered"]:
            yield f"  The filter skipped {counted(self._counts['filtered'], 'event')}"
        if self._counts["events"]:
            yield from self._misspelt
        else:
            self.problems += self._misspelt
        if self._unreadable.total() > self._counts["events"] + self._counts["filtered"]:
            self.problems.append("most messages cannot be read")
        if self._counts["events"]:
            fullest, events = max(self._tried, key=lambda it: len(it[1]))
            yield from fullest.describe()
            spread = KeyDistribution(self._settings, samples)
            yield from spread.describe()
            self.problems += spread.problems()
            for rule, summary in self._blind_spots(fullest, events, history, spread.routed):
                # A field may have been dropped on purpose, and dead letters were shown above.
                if rule == LOST_FIELD or not self._settings.alerts.blindness:
                    yield f"Note: {summary}"
                elif rule != DEAD_LETTERS:
                    self.problems.append(summary)

    def _blind_spots(
        self, partition: Partition, sample: Events, history: TopicHistory, is_routed: bool
    ) -> Iterator[tuple[str, str]]:
        settings = self._settings
        yield from partition.blind_spots.items()
        if settings.window:
            yield from (("", it) for it in sparse_series(settings.window, [it for _, it in self._tried]))
        if settings.is_series and partition.keys:
            (capacity, summary), keys = partition.key_capacity, len(set(sample.keys))
            if keys > len(sample) / 2:
                keys = count_keys(self._pipeline, history, capacity, is_routed)
            if keys > capacity:
                yield "", f"a partition has {keys:,} keys or more, so {summary}"

    def _try(self, batch: MessageBatch, partitions: int) -> list[str | None]:
        """Scores one partition's sample. Returns its keys."""
        prepared = self._pipeline.prepare(batch)
        self._field_check.observe(prepared.events.documents)
        partition = self._pipeline.start(partitions=partitions)
        partition.memory = self._memory
        outputs = partition.apply(prepared)
        self._counts += prepared.skipped + Counter(events=len(prepared.events))
        self._misspelt = self._misspelt or list(missing_filter_fields(self._settings, batch))
        self._tried.append((partition, prepared.events))
        for letter in outputs.dead_letters:
            self._unreadable[letter.cause] += 1
            place = f"partition {batch.partitions[letter.message]}, offset {batch.offsets[letter.message]}"
            self._examples.setdefault(letter.cause, f"{place}: {letter.detail}")
        return self._pipeline.keys_of(batch)


class MessageSizes:
    def __init__(self, connection: Connection, existing: Mapping[str, int], topic: str) -> None:
        self._connection, self._existing, self._topic = connection, existing, topic
        self._limit = self._limit_of(topic)

    def describe(self, largest: int, by_path: bool, dead_letters: str) -> Iterator[str]:
        """`largest` is of the sample. `by_path` is whether messages may name files."""
        sampled = f"; the largest in the sample has {largest:,}" if largest else ""
        taken = "an unknown number of" if self._limit is None else f"up to {self._limit:,}"
        yield f"Message size: the topic takes {taken} bytes, and a worker up to {MESSAGE_BYTES:,}{sampled}"
        if self._limit is None:
            return
        if self._limit > MESSAGE_BYTES * 1.01:
            yield "  A message between those sizes becomes a dead letter"
        elif largest > _NEAR * self._limit or (self._limit < _CAMERA_BYTES and not by_path):
            yield (
                "  A camera's file can be larger, and base64 adds a third: "
                "raise the topic's max.message.bytes and the producer's max.request.size, "
                "or send paths and set images.folder"
            )
        if (room := self._smaller(dead_letters)) is not None:
            yield f"  {dead_letters} takes up to {room:,}: a larger dead letter only points to its message"

    def problems(self, routed: str) -> Iterator[str]:
        if (room := self._smaller(routed)) is not None:
            yield f"{routed} takes only {room:,} bytes, less than the input: raise its max.message.bytes"

    def _smaller(self, topic: str) -> int | None:
        limit = self._limit_of(topic)
        return limit if limit and self._limit and limit < min(self._limit, MESSAGE_BYTES) else None

    def _limit_of(self, topic: str) -> int | None:
        if topic not in self._existing:
            return None
        limit = asyncio.run(topic_setting(self._connection, topic, "max.message.bytes"))
        return int(limit) if limit else None
