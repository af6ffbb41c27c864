"""A run of the engine over a source: what backtests and training share, and the backtest itself."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from stream_ad.engine.outputs import Outputs
from stream_ad.engine.pipeline import Partition, Pipeline
from stream_ad.inputs.events import Events
from stream_ad.inputs.messages import NO_TIME, MessageBatch
from stream_ad.kinds.base import Progress, ignore_progress
from stream_ad.models.version import ModelVersion
from stream_ad.offline.budgets import BudgetTrials
from stream_ad.offline.config import FieldCheck, JobConfig
from stream_ad.offline.evaluation import Evaluation, WindowLabels, read_labels
from stream_ad.offline.results import RunStats, ScoredBatch
from stream_ad.offline.source import BatchSource, by_key, by_partition, keys_are_spread
from stream_ad.settings.reading import event_reader
from stream_ad.wording import counted

OnProgress = Callable[[int], None]

BATCH_SIZE, _NETWORK_BATCH_SIZE = 16_384, 256  # messages


@dataclass
class Job:
    config: JobConfig
    source: BatchSource
    field_check: FieldCheck
    notify: Callable[[str], None]
    stats: RunStats = field(default_factory=RunStats)
    partitions: dict[int, Partition] = field(default_factory=dict)
    _notices: set[str] = field(default_factory=set)  # every partition has the same to say
    _window_labels: WindowLabels = field(default_factory=WindowLabels)

    def __post_init__(self) -> None:
        self.noun = "window" if self.config.settings.window else "event"  # what gets a score
        self.evaluation = Evaluation(self.noun)
        self.budgets = BudgetTrials(self.config.settings.alerts)

    @property
    def keys(self) -> int:
        return sum(partition.keys for partition in self.partitions.values())

    @property
    def open_incidents(self) -> int:
        return sum(partition.open_incidents for partition in self.partitions.values())

    def needs_routing(self, advance: OnProgress) -> bool:
        settings = self.config.settings
        if settings.routing != "auto":
            return settings.routing == "always"
        return keys_are_spread(self.source, event_reader(settings), advance)

    def replay(
        self,
        model: ModelVersion | None,
        routed: bool,
        advance: OnProgress,
        progress: Progress = ignore_progress,
    ) -> Iterator[ScoredBatch]:
        """`progress` hears of a network that trains on the first events."""
        # Labels and the report need every score, so `only_anomalies` is left to whoever writes them.
        every_score = self.config.settings.outputs.model_copy(update={"only_anomalies": False})
        settings = self.config.settings.model_copy(update={"outputs": every_score})
        pipeline = Pipeline(self.config.name, settings, model)
        for number, whole in by_key(self.source, pipeline) if routed else by_partition(self.source):
            if number not in self.partitions:
                self.partitions[number] = pipeline.start(partitions=self.source.partitions)
            for batch in rebatched([whole], pipeline):
                prepared = pipeline.prepare(batch)
                self.field_check.observe(prepared.events.documents)
                if len(times := prepared.events.times):
                    self.budgets.follow(self.partitions[number], timed=bool((times != NO_TIME).any()))
                outputs = self.record(batch, self.partitions[number].apply(prepared, progress))
                yield self._scored(number, batch, prepared.events, outputs)
                advance(len(batch))
        for number, partition in self.partitions.items():
            batch, outputs = partition.finish()
            nothing = pipeline.read(batch[:0]).events
            yield self._scored(number, batch, nothing, self.record(batch, outputs))
        self.finish()

    def _scored(self, number: int, batch: MessageBatch, events: Events, outputs: Outputs) -> ScoredBatch:
        scored = ScoredBatch(number, batch, events, outputs, *self.budgets.take(self.partitions[number]))
        if self.config.label:
            scored.labels = read_labels(events.documents, self.config.label)
            if self.config.settings.window:
                scored.labels = self._window_labels.of(scored, scored.labels)
            self.evaluation.add(scored, scored.labels)
        return scored

    def record(self, batch: MessageBatch, outputs: Outputs) -> Outputs:
        """Adds a batch to the statistics, and passes on new notices."""
        self.stats.add(batch, outputs)
        for notice in outputs.notices:
            if notice not in self._notices:
                self._notices.add(notice)
                self.notify(notice)
        return outputs

    def describe_input(self) -> Iterator[str]:
        """How the events were understood, and which messages were not."""
        stats = self.stats
        yield from max(self.partitions.values(), key=lambda partition: partition.events).describe()
        for cause, count in stats.dead_letters.most_common():
            yield f"{counted(count, 'dead letter')}, {cause} (first at {stats.first_dead_letters[cause]})"
        for name, noun, fate in (
            ("non_numeric_values", "non-numeric value", "in numeric fields, counted as missing"),
            ("tombstones", "tombstone", "skipped"),
            ("filtered", "event", "skipped by the filter"),
            ("empty_messages", "empty message", "skipped"),
            ("windowed_events", "event", "counted in windows"),
            ("open_window_events", "event", "left in windows that the input ends within"),
            ("late_events", "event", "left out, as too late for their window"),
            ("future_events", "event", "left out, as dated far ahead"),
            ("overflow_events", "event", "left out, since too many windows were open"),
            ("skipped_windows", "window", "passed over in jumps of time"),
            ("evicted_keys", "key", "evicted, as idle or for want of `memory`"),
            ("evicted_templates", "template", "forgotten, to stay within the limit"),
            ("evicted_sessions", "session", "forgotten before their end, to stay within the limit"),
        ):
            if stats.counts[name]:
                yield f"{counted(stats.counts[name], noun)} {fate}"

    def finish(self) -> None:
        """Refuses an input that had no events, or lacked a named field."""
        self.field_check.require_all()
        self.stats.require_events(self.source.name)


def rebatched(batches: Iterable[MessageBatch], pipeline: Pipeline) -> Iterator[MessageBatch]:
    """A network would take minutes over a whole batch, with no progress to show."""
    size = min(
        _NETWORK_BATCH_SIZE if pipeline.settings.uses_a_network else BATCH_SIZE, pipeline.kind.batch_sizes[-1]
    )
    for batch in batches:
        yield from (batch[first : first + size] for first in range(0, len(batch), size))
