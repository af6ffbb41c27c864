"""Made-up streams of records, and the engine run over them."""

import json
from dataclasses import dataclass, field
from itertools import pairwise

import msgspec
import numpy as np

from stream_ad.engine.pipeline import Pipeline
from stream_ad.inputs.messages import MessageBatch
from stream_ad.models.version import ModelVersion
from tests.support.settings import settings_of


def records(table, **columns):
    """The table's columns become x0, x1 and so on."""
    rows = [{f"x{at}": value for at, value in enumerate(row)} for row in np.asarray(table).tolist()]
    for name, values in columns.items():
        for row, value in zip(rows, np.asarray(values).tolist(), strict=True):
            row[name] = value
    return rows


def noise(events, fields=4, seed=0):
    return np.random.default_rng(seed).normal(size=(events, fields))


def pipeline(model=None, **settings):
    return Pipeline("test", settings_of(topic="test", **settings), model)


def batch_of(rows, first_offset=0):
    values = [row if row is None or isinstance(row, bytes) else json.dumps(row).encode() for row in rows]
    return MessageBatch.numbered(values, first_offset)


@dataclass
class Run:
    """One partition, and all that it has published."""

    pipeline: Pipeline
    partition: object = None
    offset: int = 0
    outputs: list = field(default_factory=list)
    saved: dict = field(default_factory=dict)
    restore_notices: list = field(default_factory=list)

    def __post_init__(self):
        self.partition = self.partition or self.pipeline.start()

    def feed(self, rows, cuts=()):
        for start, end in pairwise([0, *sorted(cuts), len(rows)]):
            prepared = self.pipeline.prepare(batch_of(rows[start:end], self.offset + start))
            self.outputs.append(self.partition.apply(prepared))
        self.offset += len(rows)
        return self

    def restart(self, changed=None):
        self.saved.update(self.partition.snapshot())
        self.pipeline = changed or self.pipeline
        self.partition, self.restore_notices = self.pipeline.restore(self.saved)
        return self

    def gathered(self, name):
        return [item for outputs in self.outputs for item in getattr(outputs, name)]

    def count(self, name):
        return sum(outputs.counts[name] for outputs in self.outputs)

    @property
    def published(self):
        return self.gathered("scores"), msgspec.json.encode(self.gathered("alerts"))

    @property
    def messages(self):
        return [json.loads(score) for score in self.gathered("scores")]

    @property
    def scores(self):
        return np.concatenate([outputs.event_scores for outputs in self.outputs])

    @property
    def firing(self):
        return [alert for alert in self.gathered("alerts") if alert.status == "firing"]

    @property
    def resolved(self):
        return [alert for alert in self.gathered("alerts") if alert.status == "resolved"]


def run(rows, **settings):
    return Run(pipeline(**settings)).feed(rows)


def trained(rows, **settings):
    chosen = pipeline(**settings)
    return ModelVersion(
        "v0001", {}, Run(chosen, chosen.start(training=True)).feed(rows).partition.trained_files()
    )
