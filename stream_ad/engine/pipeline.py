"""A pipeline: from bytes to scores, alerts and dead letters, with no I/O and no clock.

`Pipeline.prepare` is stateless: it turns messages into events. `Partition.apply` is ordered and owns the
state. It takes the events in chunks, and `Partition._score` is the whole path of one. Everything slow or
structural waits for `Partition._maintain`, which comes at fixed event counts. That is why the output does not
depend on how the sequence is cut into batches.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from stream_ad import blind_spots, limits
from stream_ad.alerting.alerts import AlertWriter
from stream_ad.alerting.decisions import decide
from stream_ad.alerting.storms import AlertOutputs
from stream_ad.blind_spots import BlindSpot
from stream_ad.engine.clock import stand_in
from stream_ad.engine.observers import Observer
from stream_ad.engine.outputs import Outputs
from stream_ad.engine.scores import NOTHING_TO_SCORE, ScoreWriter, waits
from stream_ad.engine.state import PartitionState
from stream_ad.engine.windows import Aggregator, ClosedWindows, Measures, for_series
from stream_ad.feedback.live import Feedback
from stream_ad.inputs.chunks import Chunk
from stream_ad.inputs.events import Prepared, Routes
from stream_ad.inputs.messages import NO_TIME, MessageBatch
from stream_ad.kernels import Floats, Ints
from stream_ad.kinds.base import Diagnostics, EventState, Progress, ignore_progress
from stream_ad.kinds.registry import kind_for
from stream_ad.models.version import ModelVersion
from stream_ad.settings.pipeline import PipelineSettings
from stream_ad.settings.reading import event_reader

LastEvent = tuple[int, int, int | None, int]  # its partition, offset, index in its message, and time


class Pipeline:
    def __init__(self, name: str, settings: PipelineSettings, model: ModelVersion | None = None) -> None:
        self.name, self.settings, self.model = name, settings, model
        self.kind = kind_for(for_series(settings))
        self.score_writer = ScoreWriter(name, settings, model.name if model else None)
        self.alert_writer = AlertWriter(name, self.kind.settings)
        self._measures = Measures(settings.window) if settings.window else None
        self._reader = event_reader(settings, own_time=self.kind.time_of if self.kind.has_own_time else None)

    def read(self, batch: MessageBatch) -> Prepared:
        """The quick first half of `prepare`, for a look at the events."""
        return self._reader.read(batch)

    def prepare(self, batch: MessageBatch) -> Prepared:
        prepared = self.read(batch)
        if self._measures:
            return prepared.with_encoded(self._measures.encode(prepared.events))
        return prepared.with_encoded(self.kind.encode(prepared.events.documents))

    def routes(self, read: Prepared, home: Callable[[str], int]) -> list[Routes]:
        return self._reader.routes(read, home)

    def keys_of(self, batch: MessageBatch) -> list[str | None]:
        """The key of each message's first event, or None."""
        events = self.read(batch).events
        first = dict(zip(reversed(events.sources), reversed(events.keys), strict=True))
        return [first.get(source) for source in range(len(batch))]

    def check(self) -> None:
        """Raises UserError as `start` does, but allows for a snapshot that `learn: false` would freeze."""
        self.start(ran_before=True)

    def start(self, partitions: int = 1, *, training: bool = False, ran_before: bool = False) -> "Partition":
        """If the pipeline `ran_before`, its other partitions may have learned what `learn: false` freezes."""
        state = PartitionState(self.kind, self.model, training, self.alert_writer)
        if not ran_before or (self.model and self.model.reference):
            state.load_model()
        state.budget.partitions = partitions
        state.memory = self.settings.memory or max(state.memory // partitions, limits.LEAST_MEMORY)
        return Partition(self, state)

    def restore(self, parts: Mapping[str, bytes]) -> tuple["Partition", list[str]]:
        """The partition that a snapshot holds, and what a changed topology has reset in it."""
        state = PartitionState(self.kind, self.model, False, self.alert_writer)
        notices = state.load_snapshot(parts)
        return Partition(self, state), notices

    def take_over(self, partition: "Partition") -> "Partition":
        """Goes on from a partition that has used another model version, just as a restore of it would."""
        successor, _ = self.restore(dict(partition.snapshot(everything=True)))
        successor.memory = partition.memory
        return successor


class Partition:
    def __init__(self, pipeline: Pipeline, state: PartitionState) -> None:
        self.pipeline, self._state = pipeline, state
        self.observers: list[Observer] = []
        self.last: LastEvent | None = None  # no snapshot holds it, since a worker never finishes

    def apply(self, prepared: Prepared, progress: Progress = ignore_progress, past: bool = False) -> Outputs:
        """Takes long, and tells `progress`, when the events complete a network's warm-up.

        `past` events are history: they are scored and learned, but no alert fires for them.
        """
        state, batch, events = self._state, prepared.batch, prepared.events
        outputs = Outputs(dead_letters=prepared.dead_letters, counts=prepared.skipped.copy())
        for source in events.sources[-1:]:
            self.last = (
                batch.partitions[source],
                batch.offsets[source],
                events.indexes[-1],
                int(events.times[-1]),
            )
        quotable_from = state.redacted_fields.observe(events)
        watermarks = state.sources.watermarks(batch, events, self.partitions, past)
        whole = Chunk(batch, events, watermarks, np.full(len(events), past))
        unread = [(it.message, 0.0, blind_spots.dead_letters(it.cause)) for it in prepared.dead_letters]
        spots = list(state.unreadable.observe(blind_spots.DEAD_LETTERS, batch, range(len(batch)), unread))
        if state.windows:  # the windows that the events close take their place
            closed = state.windows.add(whole, outputs)
            spots += self._window_blind_spots(state.windows, whole, closed)
            whole = self._as_chunk(closed, batch, outputs)
        self._score_in_chunks(whole, outputs, progress, quotable_from, self._placed(spots, prepared, past))
        return outputs

    def _window_blind_spots(
        self, windows: Aggregator, chunk: Chunk, closed: ClosedWindows
    ) -> list[BlindSpot]:
        settings, rule = self.pipeline.settings, blind_spots.LATE_EVENTS
        summary = blind_spots.late_events(settings.window is None or settings.window.lateness is None)
        # It takes a few windows to learn a key's skew.
        late = [(event, 2 * typical, summary) for event, typical in closed.late]
        return [
            *self._state.left_out.observe(rule, chunk.batch, chunk.events.sources, late),
            *windows.fields.blind_spots(chunk.events, settings.redaction.public_name),
        ]

    def _placed(
        self, spots: list[BlindSpot], prepared: Prepared, past: bool
    ) -> list[tuple[BlindSpot, Chunk]]:
        """In order, each with a stand-in for its message, which may have had no event."""
        batch, events, placed = prepared.batch, prepared.events, []
        for spot in sorted(spots, key=lambda it: it.event):
            at, first = spot.event, bisect_left(events.sources, spot.event)
            time = (
                int(events.times[first])
                if events.sources[first : first + 1] == [at]
                else batch.timestamps[at]
            )
            placed.append((spot, stand_in(batch.partitions[at], batch.offsets[at], None, time, past, 0)))
        return placed

    def _score_in_chunks(
        self,
        whole: Chunk,
        outputs: Outputs,
        progress: Progress = ignore_progress,
        quotable_from: float = 0,
        spots: Sequence[tuple[BlindSpot, Chunk]] = (),
    ) -> None:
        """`quotable_from` is the position of a message. Each spot is told after its message's events."""
        state, sources, scores, done = self._state, whole.events.sources, [np.empty(0)], 0
        withheld = bisect_left(sources, math.inf if state.redacted_fields.unmatched else quotable_from)
        for placed in (*spots, None):
            end = bisect_right(sources, placed[0].event) if placed else len(whole)
            while done < end:
                room, withholds = state.clock.until_maintenance, done < withheld
                stop = min(done + room, end, withheld if withholds else end)
                chunk = whole.part(slice(done, stop), state.clock.events, withholds)
                scores.append(self._score(chunk, outputs, progress))
                if len(chunk) == room:
                    self._maintain(chunk, outputs)
                done += len(chunk)
            if placed:
                self._publish(state.alerts.note([placed[0]], placed[1]), outputs)
        outputs.event_sources = np.array(whole.events.sources, np.int64)
        outputs.event_scores = np.concatenate(scores)

    def _score(self, chunk: Chunk, outputs: Outputs, progress: Progress) -> Floats:
        state, diagnostics = self._state, Diagnostics(outputs.notices, outputs.counts, progress=progress)
        slots = state.admit(chunk.events)
        outputs.notices += state.add_features(chunk.events, slots)
        scored = state.scorer.score(chunk.events, slots, diagnostics)
        decided = decide(chunk, slots, scored, state.budget, state.rules)
        waiting = waits(decided, state)
        alerts = state.alerts.step(decided, state.clock.rate)
        self.pipeline.score_writer.write(decided, state.scorer.detector_names, waiting, alerts.held, outputs)
        self._publish(alerts, outputs)
        for observer in self.observers:
            observer.step(decided, state)

        if diagnostics.touched_all_keys:
            state.sections.touch_all()
        warming = int((scored.states == EventState.WARMING_UP.value).sum())
        state.coverage.unjudged += warming
        state.coverage.has_judged |= warming < len(chunk)
        outputs.event_templates += scored.templates or []
        outputs.counts.update(
            events=len(chunk),
            scored=len(chunk) - warming,
            warming_up=warming,
            nothing_to_score=sum(it is NOTHING_TO_SCORE for it in waiting or ()),
            anomalies=int(decided.anomalies.sum()),
            suppressed=int(decided.overrides.suppressed.sum()),
        )
        return scored.scores

    def _maintain(self, chunk: Chunk, outputs: Outputs) -> None:
        state, diagnostics = self._state, Diagnostics(outputs.notices, outputs.counts)
        state.maintain(diagnostics)
        outputs.notices += state.redacted_fields.notices()
        evicted = state.keys_to_evict()
        has_judged, state.coverage.has_judged = state.coverage.has_judged, False
        state.alerts.blindness.maintain(chunk, evicted.tolist(), state.clock.elapsed, has_judged)
        self._publish(state.alerts.note(diagnostics.blind_spots + state.key_blind_spots(), chunk), outputs)
        self._evict(evicted, chunk, outputs)

    def _evict(self, evicted: Ints, chunk: Chunk, outputs: Outputs) -> None:
        state = self._state
        self._publish(
            state.alerts.maintain(chunk, len(state.keys), evicted.tolist(), state.is_stale), outputs
        )
        for observer in self.observers:
            observer.maintain(chunk, evicted, state)
        state.evict(evicted)
        outputs.counts["evicted_keys"] += len(evicted)

    def _publish(self, given: AlertOutputs, outputs: Outputs) -> None:
        outputs.alerts += given.alerts
        outputs.grouping += given.grouping
        outputs.counts.update(given.counts)
        if given.touched:
            self._state.sections.touch(np.array(given.touched))

    def finish(self) -> tuple[MessageBatch, Outputs]:
        """For the end of a file: what was waiting for further events. Its positions refer to that batch."""
        outputs = Outputs()
        if self.last is None:
            return MessageBatch.numbered([]), outputs
        last = stand_in(*self.last, False, self.events)
        batch = last.batch
        if windows := self._state.windows:
            self._score_in_chunks(self._as_chunk(windows.finish(last, outputs), batch, outputs), outputs)
        self._publish(self._state.alerts.finish(last), outputs)
        for observer in self.observers:
            observer.finish(last)
        return batch, outputs

    def rest(self, source: int, arrival: int) -> Outputs:
        """A source partition had nothing more to route here. Once none has, nothing waits for them."""
        state, outputs = self._state, Outputs()
        if (last := state.sources.rest(source, arrival, self.events)) is None:
            return outputs
        if state.windows:
            self._score_in_chunks(
                self._as_chunk(state.windows.catch_up(last, outputs), last.batch, outputs), outputs
            )
        else:
            self._publish(state.alerts.catch_up(last, state.budget.threshold), outputs)
            state.sections.touch_all()
        return outputs

    @property
    def time(self) -> int | None:
        """The event time that has been reached, if silences are watched."""
        return self._state.alerts.time

    def next_silence(self) -> int | None:
        """The event time at which a key falls silent, if no further event comes."""
        return self._state.alerts.next_silence()

    def pass_time(self, time: int, partition: int, offset: int) -> Outputs:
        """No event has come since that at `offset`, though it is now this late."""
        state, outputs = self._state, Outputs()
        last = stand_in(partition, offset, None, time, False, self.events)
        self._publish(state.alerts.catch_up(last, state.budget.threshold, is_idle=True), outputs)
        return outputs

    @property
    def feedback(self) -> Feedback:
        return Feedback(tuple(self._state.feedback.muted), self._state.feedback.rules)

    @property
    def feedback_revision(self) -> int:
        return self._state.feedback.revision

    def use_feedback(self, revision: int, feedback: Feedback, partition: int, offset: int) -> Outputs:
        """After the event at `offset`. A silence that was muted fires now, since no event may follow."""
        state, outputs = self._state, Outputs()
        has_unmuted = not set(feedback.muted).issuperset(state.feedback.muted)
        outputs.notices += state.use_feedback(revision, feedback)
        if has_unmuted and (time := self.time) is not None:
            last = stand_in(partition, offset, None, time, False, self.events)
            self._publish(state.alerts.release_held(last, state.budget.threshold), outputs)
        return outputs

    def _as_chunk(self, closed: ClosedWindows, batch: MessageBatch, outputs: Outputs) -> Chunk:
        outputs.score_keys = []
        return closed.as_chunk(batch, self.pipeline.kind.encode)

    def share_budget(self, partitions: int) -> None:
        self._state.budget.partitions = partitions

    def shed_keys(self, partition: int, offset: int) -> Outputs:
        """Evicts what `memory` has no room for, after the event at `offset`, since no other may follow."""
        state, outputs = self._state, Outputs()
        time = NO_TIME if state.clock.watermark is None else state.clock.watermark
        last = stand_in(partition, offset, None, time, False, self.events)
        while self.key_bytes > state.memory and len(evicted := state.keys_to_evict()):
            state.alerts.blindness.maintain(last, evicted.tolist(), state.clock.elapsed, has_judged=False)
            self._evict(evicted, last, outputs)
        return outputs

    def snapshot(self, everything: bool = False) -> Iterator[tuple[str, bytes]]:
        """The parts that changed since the last snapshot. Exhaust it before the next `apply`."""
        return self._state.sections.dump(everything)

    def trained_files(
        self, time_limit: float | None = None, progress: Progress = ignore_progress
    ) -> dict[str, bytes]:
        return self._state.trained_files(Diagnostics(progress=progress), time_limit)

    def describe(self) -> list[str]:
        return self._state.scorer.describe()

    @property
    def blind_spots(self) -> dict[str, str]:
        """What it cannot watch just now, in words, by rule."""
        return self._state.alerts.blindness.summaries

    @property
    def key_capacity(self) -> tuple[int, str]:
        """About how many keys like its own it can hold, and what it would say of more."""
        return self._state.key_capacity(), self._state.too_many_keys()

    @property
    def withholds(self) -> bool:
        """Whether no value may be quoted, since a path in `redact` has matched nothing so far."""
        return bool(self._state.redacted_fields.unmatched)

    @property
    def threshold(self) -> float:
        """As a p-value."""
        return self._state.budget.threshold

    @property
    def partitions(self) -> int:
        return self._state.budget.partitions

    @property
    def events(self) -> int:
        return self._state.clock.events

    @property
    def keys(self) -> int:
        return len(self._state.keys)

    @property
    def open_incidents(self) -> int:
        return self._state.alerts.open

    @property
    def memory(self) -> int:
        """The bytes that its keys may take. Each maintenance evicts what is too much."""
        return self._state.memory

    @memory.setter
    def memory(self, limit: int) -> None:
        self._state.memory = limit

    @property
    def key_bytes(self) -> int:
        """What counts towards `memory`."""
        return self._state.sections.bytes_for(self.keys)

    @property
    def state_bytes(self) -> int:
        return self._state.sections.all_bytes(self.keys)
