"""What a worker will be unable to watch, as far as a topic's latest messages show it."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from stream_ad import blind_spots
from stream_ad.engine.pipeline import Pipeline
from stream_ad.inputs.events import Events
from stream_ad.kinds.metrics.scorer import OVERDUE
from stream_ad.kinds.metrics.series import WARM_UP
from stream_ad.service.records import to_batch
from stream_ad.service.tools.history import TopicHistory
from stream_ad.settings.window import TumblingWindowSettings

_MOST_MESSAGES = 250_000
_ENOUGH = 2  # times the keys that fit


def count_keys(pipeline: Pipeline, history: TopicHistory, capacity: int, is_routed: bool) -> int:
    """At least so many will be in one partition. A fleet's round may be far longer than a sample."""
    fullest = max(range(history.partitions), key=lambda it: len(history.spans[it]))
    sources = range(history.partitions) if is_routed else [fullest]
    each = min(_ENOUGH * capacity, _MOST_MESSAGES // len(sources))
    keys: set[str | None] = set()
    for source in sources:
        keys.update(pipeline.read(to_batch(history.latest(source, each))).events.keys)
    return len(keys) // len(sources)


def sparse_series(window: TumblingWindowSettings, samples: Sequence[Events]) -> Iterator[str]:
    """Means and shares wait for `min_events`, so a key with few events has few of them."""
    rates: dict[str | None, float] = {}  # events in a window
    for events in filter(len, samples):
        first, last = np.quantile(events.times, [0.05, 0.95])
        windows = max((last - first) / 0.9, 1) / window.millis
        for key, count in Counter(events.keys).items():
            rates[key] = rates.get(key, 0) + count / windows
    sparse = sum(rate * OVERDUE < WARM_UP * window.min_events for rate in rates.values())
    if (window.mean or window.share) and sparse > len(rates) / 2:
        yield blind_spots.sparse_keys(sparse, len(rates), window.names[-1])
