"""Trains a model version: the reference of normal events, and any supervised detectors."""

import math
import time
from collections.abc import Collection, Iterator
from itertools import chain, compress, islice
from pathlib import Path
from typing import Any

import numpy as np

from stream_ad.engine.pipeline import Pipeline
from stream_ad.errors import UserError
from stream_ad.feedback.labels import EventId
from stream_ad.feedback.rules import RuleSet
from stream_ad.fields.rules import field_rules
from stream_ad.fields.schema import Origin, infer_schema
from stream_ad.inputs.events import Events
from stream_ad.inputs.messages import MessageBatch
from stream_ad.inputs.paths import format_path, lookup, parse_path
from stream_ad.inputs.values import as_truth, as_word
from stream_ad.kinds.base import Kind, Progress, ignore_progress
from stream_ad.kinds.supervised import CalibratedClassifier, SupervisedKind, supervised_choices
from stream_ad.models.folder import save_model
from stream_ad.models.version import ModelVersion
from stream_ad.offline.evaluation import ANOMALOUS, NORMAL, read_labels
from stream_ad.offline.features import FeatureReader
from stream_ad.offline.job import BATCH_SIZE, Job, OnProgress, rebatched
from stream_ad.offline.sampling import Reservoir
from stream_ad.offline.source import merged, take
from stream_ad.settings.reading import event_reader
from stream_ad.supervised.examples import NORMAL_CLASS, Examples
from stream_ad.wording import counted

_READING_SHARE = 0.25  # of a time limit, when a network has yet to be trained
_MIN_EVENTS = 640  # events: a time limit never leaves too few to train on
_MAX_NORMAL, _MAX_PER_CLASS = 100_000, 20_000  # beyond these, a sample stands for the rest
_MAX_CLASSES = 64
_MIN_PER_CLASS, _MIN_NORMAL = 5, 20

_Sample = Reservoir[tuple[int, Any, Origin]]  # each event, after its number in the input


class Trainer:
    def __init__(self, job: Job, rule_set: RuleSet | None = None, faults: Collection[EventId] = ()) -> None:
        """The version will hold `rule_set`. `faults` are events of this input that were labelled true."""
        self._job, config = job, job.config
        self._choices, self._label = supervised_choices(config.settings), config.label or ""
        if self._choices and not config.label:
            raise UserError(f"{self._choices[0].name} learns from labels: add --label FIELD")
        self._fields, self._notify, self._rule_set = field_rules(config.settings), job.notify, rule_set
        self._faults = {(event.partition, event.offset) for event in faults}
        self._normal: _Sample = Reservoir(_MAX_NORMAL)
        self._classes: dict[str, _Sample] = {}
        self._events = 0
        self.descriptions: list[str] = []  # what was learned, in words

    def train(
        self,
        folder: Path,
        advance: OnProgress,
        progress: Progress = ignore_progress,
        time_limit: float | None = None,
    ) -> ModelVersion:
        return save_model(folder, self._job.config.trained_with, self.fit(advance, progress, time_limit))

    def fit(
        self, advance: OnProgress, progress: Progress = ignore_progress, time_limit: float | None = None
    ) -> dict[str, bytes]:
        """The model's files. `time_limit` counts from when the libraries and the encoder are loaded."""
        job = self._job
        ignore = (*job.config.settings.ignore, *self._left_out_by_workers())
        settings = job.config.settings.model_copy(update={"model": None, "learn": None, "ignore": ignore})
        pipeline = Pipeline(job.config.name, settings)
        partition = job.partitions[0] = pipeline.start(training=True)
        # Examples need the features that a worker would give them, with the anomalies in each key's past.
        read = FeatureReader(pipeline).read if self._choices else lambda batch: pipeline.read(batch).events
        began = time.monotonic()
        reading = math.inf if time_limit is None else time_limit
        reading *= _READING_SHARE if pipeline.kind.trains_a_network else 1
        for batch in rebatched(merged(job.source, pipeline), pipeline):
            if job.stats.counts["events"] >= _MIN_EVENTS and time.monotonic() - began > reading:
                job.notify("the time limit leaves the rest of the input unread")
                break
            normal = self._without_anomalies(batch, read(batch))
            job.record(normal, partition.apply(pipeline.prepare(normal), progress))
            advance(len(batch))
        if job.stats.counts["labelled"] and not job.stats.counts["events"]:
            raise UserError(
                f"--label: {job.config.label} marks every event as anomalous; 0 or false is normal"
            )
        job.finish()
        left = time_limit and max(time_limit - (time.monotonic() - began), 0.0)
        return self._files(pipeline.kind) | partition.trained_files(left, progress)

    def _left_out_by_workers(self) -> Iterator[str]:
        """Training merges the partitions, and a serial number is in order only within each."""
        job = self._job
        settings = job.config.settings
        if job.source.partitions == 1 or settings.content != "fields" or settings.is_series:
            return
        reader, rules = event_reader(settings), field_rules(settings)
        longest: list[Any] = []
        for partition in range(job.source.partitions):
            rows = chain.from_iterable(map(MessageBatch.rows, job.source.batches(partition)))
            if len(longest := max(longest, list(islice(rows, BATCH_SIZE)), key=len)) == BATCH_SIZE:
                break
        if longest:
            events = reader.read(MessageBatch.of_rows(longest)).events
            for path, cause in infer_schema(events.documents, events.keys, rules).left_out.items():
                job.notify(f"{rules.redaction.public_name(path)} is left out: it looks like {cause}")
                yield format_path(path)

    def _without_anomalies(self, batch: MessageBatch, events: Events) -> MessageBatch:
        """A known anomaly in the reference would make its like look normal."""
        job = self._job
        job.field_check.observe(events.documents)
        if self._choices:
            self._collect_examples(batch, events)
        origins = zip(batch.partitions, batch.offsets, strict=True) if self._faults else ()
        marked = {at for at, origin in enumerate(origins) if origin in self._faults}
        if job.config.label:
            marked.update(
                compress(events.sources, read_labels(events.documents, job.config.label) == ANOMALOUS)
            )
        if not marked:
            return batch
        job.stats.counts["labelled"] += sum(source in marked for source in events.sources)
        return take(batch, [at for at in range(len(batch)) if at not in marked])

    def _collect_examples(self, batch: MessageBatch, events: Events) -> None:
        labels = read_labels(events.documents, self._label).tolist()
        for at, (document, label) in enumerate(zip(events.documents, labels, strict=True)):
            if label in (NORMAL, ANOMALOUS):
                sample = self._normal if label == NORMAL else self._class_of(document)
                origin = batch.partitions[events.sources[at]], events.keys[at]
                sample.add((self._events + at, document, origin))
        self._events += len(events)

    def _class_of(self, document: Any) -> _Sample:
        name = as_word(lookup(document, parse_path(self._label)))
        if as_truth(name) or name == "-1":
            name = self._label
        elif name.isdecimal():
            name = f"{self._label} {name}"
        if name not in self._classes:
            if len(self._classes) == _MAX_CLASSES:
                raise UserError(
                    f"--label: {self._label} has over {_MAX_CLASSES} classes; is it the right field?"
                )
            self._classes[name] = Reservoir(_MAX_PER_CLASS)
        return self._classes[name]

    def _files(self, kind: Kind) -> dict[str, bytes]:
        files = self._rule_set.as_files() if self._rule_set else {}
        if not self._choices:
            return files
        assert isinstance(kind, SupervisedKind)  # no other's settings can name such a detector
        examples = self._examples(kind)
        files |= kind.example_files(examples)
        for path in _leaking_fields(examples):
            self._notify(f"{path} alone tells every label; if live events lack it, add --ignore {path}")
        for choice in self._choices:
            classifier = CalibratedClassifier.train(choice, examples)
            files |= classifier.as_files()
            self.descriptions += [
                f"{choice.name}:",
                *(f"  {line}" for line in classifier.method.describe(self._fields)),
            ]
        return files

    def _examples(self, kind: SupervisedKind) -> Examples:
        needs = f"{self._choices[0].name} needs"
        if not self._classes:
            raise UserError(
                f"--label: {self._label} marks no event as anomalous, and {needs} both classes; "
                "an unsupervised detector learns from normal events alone"
            )
        blank = self._events - sum(sample.seen for sample in (self._normal, *self._classes.values()))
        if blank:
            self._notify(f"not shown to {self._choices[0].name}: {counted(blank, 'event')} with no label")
        if self._normal.seen < _MIN_NORMAL:
            raise UserError(
                f"--label: {self._label} marks {counted(self._normal.seen, 'event')} as normal (0 or false), "
                f"and {needs} at least {_MIN_NORMAL}"
            )
        classes = sorted(name for name, sample in self._classes.items() if sample.seen >= _MIN_PER_CLASS)
        if not classes:
            most = max(sample.seen for sample in self._classes.values())
            raise UserError(
                f"--label: {needs} {_MIN_PER_CLASS} events of a class, and the largest has {most}"
            )
        if scarce := sorted(self._classes.keys() - classes):
            self._notify(f"no model for classes of under {_MIN_PER_CLASS} events: {', '.join(scarce)}")
        rows = []
        for label, sample in [
            (NORMAL_CLASS, self._normal),
            *enumerate(map(self._classes.__getitem__, classes)),
        ]:
            kept = sample.items()
            rows += [(*event, label, sample.seen / len(kept)) for event in kept]
        # In the input's order, in which a row number shows as one.
        _, documents, origins, labels, weights = zip(*sorted(rows, key=lambda row: row[0]), strict=True)
        columns = kind.columns(documents, kind.encode(list(documents)))
        return Examples(
            columns, kind.example_fields(columns, origins), classes, np.array(labels), np.array(weights)
        )


def _leaking_fields(examples: Examples) -> Iterator[str]:
    """Fields that are likely to be the label in another form."""
    normal = examples.labels == NORMAL_CLASS
    for path, is_number in examples.fields.items():
        values = examples.columns.numbers(path) if is_number else examples.columns.texts(path)
        if (values[normal] == values[normal][0]).all() and (values[~normal] != values[normal][0]).all():
            yield format_path(path)
