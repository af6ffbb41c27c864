"""A worker whose new series each start as a copy of one with two weeks of history: UNTIL ARGUMENTS...

It spares `capacity` sending those weeks, which would take days.
"""

import sys

import msgspec
import numpy as np

from benchmarks.hosts import FIELDS, INTERVAL, Readings
from stream_ad.cli.main import main
from stream_ad.engine.pipeline import Pipeline
from stream_ad.inputs.messages import MessageBatch
from stream_ad.kinds.metrics.scorer import SeriesScorer
from stream_ad.kinds.metrics.state import GROUP
from stream_ad.service import worker
from stream_ad.service.checkpoint import schedule
from stream_ad.topology.schema import pipeline_settings

VARIANTS = 16  # so that no copy is near enough to another for compression to find it


def learn(until):
    """The bytes of each variant's series, in the order of FIELDS."""
    pipeline = Pipeline("past", pipeline_settings({"topic": "past", "format": "telegraf"}))
    partition, readings = pipeline.start(), Readings(FIELDS, seed=1)
    store = partition._state.scorer._store.series
    lately = range(until - 600 * INTERVAL, until, INTERVAL)
    for second in [*range(until - 14 * 86_400, lately.start, 300), *lately]:
        for slot in store.slots() if second == lately.start else ():
            store[slot]["cadence"] = 1000 * INTERVAL  # as if it had always reported that often
        step = INTERVAL if second >= lately.start - 300 else 300
        fields = (dict(zip(FIELDS, readings.at(second, step).tolist(), strict=True)) for _ in range(VARIANTS))
        metrics = [{"name": f"v{at}", "fields": it, "timestamp": second} for at, it in enumerate(fields)]
        partition.apply(pipeline.prepare(MessageBatch.numbered(list(map(msgspec.json.encode, metrics)))))
    series = np.stack([store[1 + at] for at in range(VARIANTS)])
    for of_its_key in ("presence", "partner", "products", "z_score_event"):
        series[of_its_key] = 0
    return series.view(np.uint8).reshape(VARIANTS, len(FIELDS), -1)


def start_mature(variants):
    create = SeriesScorer.__init__

    def with_copies(scorer, *arguments):
        create(scorer, *arguments)
        store, add = scorer._store, scorer._store._add_series

        def add_copies(slot, columns):
            add(slot, columns)
            block, names = store.series[slot], (scorer._columns.paths[it][-1] for it in columns)
            fields = [FIELDS.index(it if it in FIELDS else it.partition("_")[2]) for it in names]
            block.view(np.uint8)[:] = variants[slot % VARIANTS, fields].flatten()
            block["column"], block["family"] = list(columns), list(columns.values())
            rows = np.arange(len(block))
            block["products"][rows, rows % GROUP] = np.pi / 2  # of independent Gaussian fields

        store._add_series = add_copies

    SeriesScorer.__init__ = with_copies


if __name__ == "__main__":
    start_mature(learn(int(sys.argv[1])))
    schedule._CLOSING_SECONDS = worker._CLOSE_SECONDS = 600  # no replay could make these copies again
    main(["run", *sys.argv[2:]])
