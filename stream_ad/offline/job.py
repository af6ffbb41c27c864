"""Drives the engine over a source, to backtest or to train."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path

from stream_ad.engine.outputs import Outputs
from stream_ad.engine.pipeline import Partition, Pipeline
from stream_ad.errors import UserError
from stream_ad.inputs.events import Prepared
from stream_ad.inputs.messages import MessageBatch
from stream_ad.models.folder import save_model
from stream_ad.models.version import ModelVersion
from stream_ad.offline.fields import FieldWatch
from stream_ad.offline.labels import ANOMALOUS, Evaluation, read_labels
from stream_ad.offline.plan import Plan
from stream_ad.offline.source import Source, by_key, by_partition, keys_are_spread, merged, take
from stream_ad.offline.tally import Tally

Advance = Callable[[int], None]


@dataclass
class Job:
    plan: Plan
    source: Source
    watch: FieldWatch
    notify: Callable[[str], None]
    tally: Tally = field(default_factory=Tally)
    evaluation: Evaluation = field(default_factory=Evaluation)
    partitions: dict[int, Partition] = field(default_factory=dict)
    _told: set[str] = field(default_factory=set)  # every partition has the same to say

    def needs_routing(self, advance: Advance) -> bool:
        settings = self.plan.settings
        if settings.routing != "auto":
            return settings.routing == "always"
        keys_of = Pipeline(self.plan.name, settings).keys_of
        return keys_are_spread(self.source, keys_of, advance)

    def replay(self, model: ModelVersion | None, routed: bool) -> Iterator[tuple[MessageBatch, Outputs]]:
        pipeline = Pipeline(self.plan.name, self.plan.settings, model)
        for number, batch in by_key(self.source, pipeline.keys_of) if routed else by_partition(self.source):
            if number not in self.partitions:
                self.partitions[number] = pipeline.start(partitions=self.source.partitions)
            prepared = pipeline.prepare(batch)
            self.watch.see(prepared.events.documents)
            outputs = self._apply(self.partitions[number], prepared)
            if self.plan.label:
                self.evaluation.add(
                    read_labels(prepared.events.documents, self.plan.label), outputs.event_scores
                )
            yield batch, outputs
        self._finish()

    def train(self, folder: Path, advance: Advance) -> ModelVersion:
        settings = self.plan.settings.model_copy(update={"model": None, "learn": None})
        pipeline = Pipeline(self.plan.name, settings)
        partition = self.partitions[0] = pipeline.start(training=True)
        for batch in merged(self.source):
            prepared = pipeline.prepare(batch)
            self.watch.see(prepared.events.documents)
            self._apply(partition, self._without_anomalies(prepared, pipeline))
            advance(len(batch))
        if self.tally.counts["labelled"] and not self.tally.counts["events"]:
            raise UserError(
                f"--label: {self.plan.label} marks every event as anomalous; 0 or false is normal"
            )
        self._finish()
        return save_model(folder, settings.model_dump(mode="json"), partition.trained_files())

    def _without_anomalies(self, prepared: Prepared, pipeline: Pipeline) -> Prepared:
        """A known anomaly in the reference would make its like look normal."""
        if self.plan.label is None:
            return prepared
        batch, events = prepared.batch, prepared.events
        marked = set(compress(events.sources, read_labels(events.documents, self.plan.label) == ANOMALOUS))
        if not marked:
            return prepared
        clean = pipeline.prepare(take(batch, [at for at in range(len(batch)) if at not in marked]))
        self.tally.counts["labelled"] += len(events) - len(clean.events)
        return clean

    def _apply(self, partition: Partition, prepared: Prepared) -> Outputs:
        outputs = partition.apply(prepared)
        self.tally.add(prepared.batch, outputs)
        for notice in outputs.notices:
            if notice not in self._told:
                self._told.add(notice)
                self.notify(notice)
        return outputs

    def _finish(self) -> None:
        self.watch.require_all()
        self.tally.require_events(self.source.name)
