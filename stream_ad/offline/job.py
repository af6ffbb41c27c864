"""Drives the engine over a source, to backtest or to train."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from stream_ad.engine.outputs import Outputs
from stream_ad.engine.pipeline import Partition, Pipeline
from stream_ad.errors import UserError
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
    tally: Tally = field(default_factory=Tally)
    evaluation: Evaluation = field(default_factory=Evaluation)
    partitions: dict[int, Partition] = field(default_factory=dict)

    def needs_routing(self, advance: Advance) -> bool:
        settings = self.plan.settings
        if not settings.key or self.source.partitions == 1 or settings.routing != "auto":
            return settings.routing == "always" and self.source.partitions > 1
        keys_of = Pipeline(self.plan.name, settings).keys_of
        return keys_are_spread(self.source, keys_of, advance)

    def replay(self, model: ModelVersion | None, routed: bool) -> Iterator[tuple[MessageBatch, Outputs]]:
        pipeline = Pipeline(self.plan.name, self.plan.settings, model)
        for number, batch in by_key(self.source, pipeline.keys_of) if routed else by_partition(self.source):
            if number not in self.partitions:
                self.partitions[number] = pipeline.start(partitions=self.source.partitions)
            self.watch.see(batch)
            outputs = self._apply(pipeline, number, batch)
            if self.plan.label:
                labels = read_labels(batch, self.plan.label)
                self.evaluation.add(labels[outputs.event_sources], outputs.event_scores)
            yield batch, outputs
        self._finish()

    def train(self, folder: Path, advance: Advance) -> ModelVersion:
        settings = self.plan.settings.model_copy(update={"model": None, "learn": None})
        pipeline = Pipeline(self.plan.name, settings)
        partition = self.partitions[0] = pipeline.start(training=True)
        for batch in self._clean(merged(self.source)):
            self._apply(pipeline, 0, batch)
            advance(len(batch))
        if self.tally.counts["labelled"] and not self.tally.counts["events"]:
            raise UserError(
                f"--label: {self.plan.label} marks every event as anomalous; 0 or false is normal"
            )
        self._finish()
        return save_model(folder, settings.model_dump(mode="json"), partition.trained_files())

    def _clean(self, batches: Iterable[MessageBatch]) -> Iterator[MessageBatch]:
        """A known anomaly in the reference would make its like look normal."""
        for batch in batches:
            self.watch.see(batch)
            if self.plan.label is None:
                yield batch
                continue
            kept = np.flatnonzero(read_labels(batch, self.plan.label) != ANOMALOUS).tolist()
            self.tally.counts["labelled"] += len(batch) - len(kept)
            yield take(batch, kept)

    def _apply(self, pipeline: Pipeline, number: int, batch: MessageBatch) -> Outputs:
        outputs = self.partitions[number].apply(pipeline.prepare(batch))
        self.tally.add(batch, outputs)
        return outputs

    def _finish(self) -> None:
        self.watch.require_all()
        self.tally.require_events(self.source.name)
