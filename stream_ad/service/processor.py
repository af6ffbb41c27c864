"""Runs the engine on one partition's messages, and makes records for the output topics. No I/O."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby, repeat

import msgspec
from msgspec.structs import replace

from stream_ad.alerting.alerts import Alert
from stream_ad.alerting.incidents import GroupingRecord
from stream_ad.engine.outputs import Outputs
from stream_ad.engine.pipeline import Partition, Pipeline
from stream_ad.errors import DeviceError
from stream_ad.feedback.live import Feedback
from stream_ad.inputs.events import Prepared
from stream_ad.inputs.messages import of_sources
from stream_ad.kernels import Floats
from stream_ad.service import routing
from stream_ad.service.checkpoint.formats import Backfill, BackfillPhase, FeedbackChange, IdleTime, SkipCause
from stream_ad.service.context import TaskContext
from stream_ad.service.records import SKIP_DETAILS, Message, ProducerRecord, dead_letter, to_batch
from stream_ad.topology.console import alert_path


@dataclass
class OutputBatch:
    """What a batch of messages gave, and the counts for its metrics."""

    scores: list[ProducerRecord] = field(default_factory=list)
    alerts: list[Alert] = field(default_factory=list)
    grouping: list[GroupingRecord] = field(default_factory=list)
    dead_letters: list[ProducerRecord] = field(default_factory=list)
    causes: list[str] = field(default_factory=list)  # of the dead letters
    notices: list[str] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    event_scores: list[Floats] = field(default_factory=list)
    messages: int = 0
    repeats: int = 0
    learned_only: int = 0  # messages of the backfill that have no output
    scored_only: int = 0  # and those that could not alert
    # Processing ends early at a message that must be routed, or that the engine fails on.
    stopped_at: int | None = None
    error: Exception | None = None

    def add_alerts(self, outputs: Outputs) -> None:
        self.alerts += outputs.alerts
        self.grouping += outputs.grouping
        self.notices += outputs.notices

    def grouping_records(self) -> list[ProducerRecord]:
        return [(None, msgspec.json.encode(record), (), None) for record in self.grouping]

    def alert_records(self, console: str | None) -> list[ProducerRecord]:
        linked = (replace(it, url=console and console + alert_path(it.id)) for it in self.alerts)
        return [((it.key or it.pipeline).encode(), msgspec.json.encode(it), (), None) for it in linked]


@dataclass
class Processor:
    """Its methods run in the pipeline's executor."""

    context: TaskContext
    state: Partition
    backfill: Backfill
    messages: int  # taken in so far; shows whether a replay saw the same ones
    source_offsets: dict[bytes, int] | None  # None unless the messages were routed

    @property
    def pipeline(self) -> Pipeline:
        return self.state.pipeline

    def process(self, messages: Sequence[Message], check_keys: bool) -> OutputBatch:
        """After an error the state is spoilt, but the output up to `stopped_at` holds.

        With `check_keys`, it stops at the first message whose Kafka key is not its pipeline key.
        """
        output, on_progress = OutputBatch(), self.context.training_callback()
        for phase, run in self._split_by_phase(messages):
            try:
                if phase is None:
                    self._mark_idle(run, output)
                else:
                    self._score(run, phase, check_keys, output, on_progress)
            except DeviceError:
                raise
            except Exception as error:
                output.stopped_at, output.error = run[0].offset, error
            if output.stopped_at is not None:
                break
        return output

    def skip(self, messages: Sequence[Message], cause: SkipCause) -> OutputBatch:
        output = OutputBatch(messages=len(messages))
        for message in self._unwrap(messages, output):
            self._reject(message, cause, SKIP_DETAILS[cause], output)
        self.messages += len(messages)
        return output

    def pass_time(self, entry: IdleTime) -> OutputBatch:
        output = OutputBatch()
        outputs = self.state.pass_time(entry.time, self.context.partition, entry.offset - 1)
        output.add_alerts(outputs)
        output.counts.update(outputs.counts)
        return output

    def shed_keys(self, offset: int) -> OutputBatch:
        output, outputs = OutputBatch(), self.state.shed_keys(self.context.partition, offset - 1)
        output.add_alerts(outputs)
        output.counts.update(outputs.counts)
        return output

    def use_feedback(self, change: FeedbackChange, feedback: Feedback) -> OutputBatch:
        output = OutputBatch()
        output.add_alerts(
            self.state.use_feedback(change.revision, feedback, self.context.partition, change.offset - 1)
        )
        return output

    def _score(
        self,
        fetched: Sequence[Message],
        phase: BackfillPhase,
        check_keys: bool,
        output: OutputBatch,
        on_progress: Callable[[float], None],
    ) -> None:
        messages = self._unwrap(fetched, output)
        prepared = self._prepare(messages)
        keys, events = prepared.batch.keys or [], prepared.events
        if check_keys:
            unkeyed = routing.first_unkeyed(map(keys.__getitem__, events.sources), events.keys)
            if unkeyed is not None:
                fetched = messages[: events.sources[unkeyed]]
                output.stopped_at = messages[len(fetched)].offset
                prepared = self._prepare(fetched)
        if self.pipeline.settings.redact:
            # A Kafka key may be the very value that is not to be quoted, unless the score shows it anyway.
            shown = {
                source: key.encode() for source, key in zip(events.sources, events.keys, strict=True) if key
            }
            keys = [key if key == shown.get(source) else None for source, key in enumerate(keys)]
        if len(prepared.batch):
            outputs = self.state.apply(prepared, on_progress, phase is not BackfillPhase.LIVE)
            output.add_alerts(outputs)  # in a backfill, only the end of an alert that has fired
            if phase is BackfillPhase.LEARN_ONLY:
                output.learned_only += len(prepared.batch)
            else:
                output.scored_only += len(prepared.batch) if phase is BackfillPhase.SCORE_ONLY else 0
                self._collect(outputs, messages, keys, output)
        output.messages += len(fetched)
        self.messages += len(fetched)

    def _prepare(self, messages: Sequence[Message]) -> Prepared:
        return self.context.decode_with_retry(self.pipeline.prepare, to_batch(messages))

    def _collect(
        self, outputs: Outputs, messages: Sequence[Message], keys: Sequence[bytes | None], output: OutputBatch
    ) -> None:
        if outputs.score_keys is None:
            keys = of_sources(keys, outputs.score_sources)
        else:
            keys = [None if key is None else key.encode() for key in outputs.score_keys]
        output.scores += zip(keys, outputs.scores, repeat(()), repeat(None))
        output.event_scores.append(outputs.event_scores)
        output.counts.update(outputs.counts)
        for letter in outputs.dead_letters:
            self._reject(messages[letter.message], letter.cause, letter.detail, output)

    def _mark_idle(self, markers: Sequence[Message], output: OutputBatch) -> None:
        for marker in markers:
            source = routing.idle_source(marker)
            assert source is not None
            outputs = self.state.rest(source, marker.timestamp or 0)
            output.add_alerts(outputs)
            self._collect(outputs, [], [], output)
        self.messages += len(markers)

    def _split_by_phase(
        self, messages: Sequence[Message]
    ) -> Iterator[tuple[BackfillPhase | None, Sequence[Message]]]:
        if self.source_offsets is None and self._phase(messages[0]) is BackfillPhase.LIVE:
            yield BackfillPhase.LIVE, messages
        else:
            # The engine need not wait for any source while messages come in order, so those go by themselves.
            runs = groupby(messages, lambda each: (self._phase(each), routing.is_in_order(each)))
            yield from ((phase, list(run)) for (phase, _), run in runs)

    def _phase(self, message: Message) -> BackfillPhase | None:
        """None for a marker that says that a source partition is idle."""
        if self.source_offsets is None:
            return self.backfill.phase(message.offset)
        return routing.phase_of(message) if routing.idle_source(message) is None else None

    def _unwrap(self, fetched: Sequence[Message], output: OutputBatch) -> Sequence[Message]:
        if self.source_offsets is None:
            return fetched
        routed = self.context.topics.routed
        assert routed is not None
        messages, foreign = routing.unwrap(fetched, self.source_offsets)
        output.repeats += len(fetched) - len(messages) - len(foreign)
        for message in foreign:
            self._reject(
                message, "not_routed", "only workers may write to a routed topic", output, routed.name
            )
        return messages

    def _reject(
        self, message: Message, cause: str, detail: str, output: OutputBatch, topic: str = ""
    ) -> None:
        topic = topic or self.context.topics.source.name
        output.dead_letters.append(dead_letter(self.context.name, topic, message, cause, detail))
        output.causes.append(cause)
