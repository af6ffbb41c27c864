"""Chooses what `remote_write` sends: for a bounded number of series, the oddest event of each interval."""

import math
import threading
import time
from collections import Counter
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from stream_ad.alerting.decisions import Decisions
from stream_ad.engine.observers import Observer
from stream_ad.engine.pipeline import Pipeline
from stream_ad.engine.state import PartitionState
from stream_ad.inputs.chunks import Chunk
from stream_ad.inputs.formats.telegraf import SERIES
from stream_ad.inputs.values import as_text
from stream_ad.kinds.base import Readings
from stream_ad.service import metrics
from stream_ad.service.label_names import label_value, valid_names
from stream_ad.stats.calendar import MINUTE

Labels = tuple[tuple[str, str], ...]  # sorted by name

# Prometheus refuses a whole request for one sample that is an hour old, or ten minutes ahead.
_OLDEST, _FURTHEST_AHEAD = 45 * MINUTE, 5 * MINUTE
_KEPT_SECONDS = 3_600  # a key's place, after its last event or, if an anomaly won it, after the last of those
_ORDINARY_SHARE = 0.9  # the other places are for keys that have had an anomaly
_MOST_OWN_LABELS = 20
_OWN = "app", "pipeline", "partition", "entity", "key", "field"


class Sample(NamedTuple):
    metric: str
    labels: Labels
    value: float
    time: int


@dataclass(slots=True)
class _Watched:
    labels: Labels
    is_lasting: bool
    renewed: float  # by the monotonic clock
    fields: dict[str, Labels] = field(default_factory=dict)
    sent_until: int = 0
    # The oddest event since the last samples were taken.
    time: int = 0
    score: float = -np.inf  # -1 while warming up
    readings: list[tuple[str, float, float, float]] = field(default_factory=list)

    @property
    def places(self) -> int:
        return max(len(self.fields), 1)


class SeriesSampler:
    """One for a worker. Scoring threads fill it, and another thread takes the samples."""

    def __init__(self, app: str, max_series: int) -> None:
        self.app, self.lock = app, threading.Lock()
        self._max_series, self._used = max_series, 0
        self._watched: dict[tuple[str, int], dict[str | None, _Watched]] = {}

    def observer(self, pipeline: Pipeline, partition: int) -> Observer:
        with self.lock:
            watched = self._watched.setdefault((pipeline.name, partition), {})
        return _PartitionObserver(self, pipeline, partition, watched)

    def keep_only(self, pipeline: str, partitions: Container[int]) -> None:
        """The others have gone to another worker."""
        with self.lock:
            for place in [it for it in self._watched if it[0] == pipeline and it[1] not in partitions]:
                self._used -= sum(it.places for it in self._watched.pop(place).values())

    def has_room(self, is_ordinary: bool) -> bool:
        return self._used < self._max_series * (_ORDINARY_SHARE if is_ordinary else 1)

    def take_place(self) -> None:
        self._used += 1

    def take(self) -> list[Sample]:
        with self.lock:
            due, used = [], Counter[str]()
            expired_at = time.monotonic() - _KEPT_SECONDS
            for (pipeline, _), watched in self._watched.items():
                for key, it in list(watched.items()):
                    if it.time > it.sent_until:
                        due.append((it, it.time, it.score, it.readings))
                        it.sent_until, it.score = it.time, -np.inf
                    if it.renewed < expired_at:
                        del watched[key]
                    used[pipeline] += it.places * (key in watched)
            self._used = used.total()
        for pipeline, count in used.items():
            metrics.REMOTE_SERIES.labels(pipeline).set(count)
        return [sample for each in due for sample in _samples(*each)]


def _samples(
    watched: _Watched, at: int, score: float, readings: list[tuple[str, float, float, float]]
) -> Iterator[Sample]:
    if score >= 0:
        yield Sample("stream_ad_series_score", watched.labels, score, at)
    for name, value, low, high in readings:
        yield Sample("stream_ad_series_value", watched.fields[name], value, at)
        if low <= high:
            yield Sample("stream_ad_series_expected_low", watched.fields[name], low, at)
            yield Sample("stream_ad_series_expected_high", watched.fields[name], high, at)


class _PartitionObserver(Observer):
    def __init__(
        self, sampler: SeriesSampler, pipeline: Pipeline, partition: int, watched: dict[str | None, _Watched]
    ) -> None:
        self._sampler, self._pipeline, self._partition, self._watched = sampler, pipeline, partition, watched
        self._settings = settings = pipeline.settings
        self._delay = settings.window.millis if settings.window else 0  # a window counts at its end

    def step(self, decided: Decisions, state: PartitionState) -> None:
        chunk, settings, sampler = decided.chunk, self._settings, self._sampler
        if chunk.withholds or settings.hides_time:
            return
        keys, readings, now = chunk.events.keys, decided.scored.readings, 1000 * time.time()
        times, scores = chunk.events.times + self._delay, np.nan_to_num(decided.scored.scores, nan=-1)
        is_recent = (times > now - _OLDEST) & (times < now + _FURTHEST_AHEAD)
        wanted = is_recent.copy()
        if not (settings.is_series and sampler.has_room(True)):
            wanted &= np.fromiter(map(self._watched.__contains__, keys), np.bool_) | decided.anomalies
        events = np.flatnonzero(wanted)
        events = events[np.argsort(-scores[events], kind="stable")]
        oddest = events[np.unique(decided.slots[events], return_index=True)[1]]
        columns = oddest, times[oddest], scores[oddest], decided.anomalies[oddest]
        moment, left_out = time.monotonic(), int(is_recent.sum()) - len(events)
        with sampler.lock:
            for event, at, score, is_anomaly in zip(*(it.tolist() for it in columns), strict=True):
                if not (watched := self._watched.get(keys[event]) or self._admit(chunk, event, is_anomaly)):
                    left_out += 1
                    continue
                if watched.is_lasting or is_anomaly:
                    watched.renewed = moment
                if score >= watched.score and at > watched.sent_until:
                    watched.time, watched.score = at, score
                    watched.readings = self._readings(watched, readings, event) if readings else []
        metrics.REMOTE_LEFT_OUT.labels(self._pipeline.name, "not_recent").inc(int((~is_recent).sum()))
        metrics.REMOTE_LEFT_OUT.labels(self._pipeline.name, "max_series").inc(left_out * settings.is_series)

    def _admit(self, chunk: Chunk, event: int, is_anomaly: bool) -> _Watched | None:
        sampler, key = self._sampler, chunk.events.keys[event]
        is_lasting = self._settings.is_series and sampler.has_room(True)
        if not (is_lasting or (is_anomaly and sampler.has_room(False))):
            return None
        sampler.take_place()
        entity = self._pipeline.alert_writer.entity_at(chunk, event)
        ours = (
            sampler.app,
            self._pipeline.name,
            str(self._partition),
            label_value(entity),
            label_value(key or ""),
        )
        labels = valid_names(self._own_labels(chunk, event), _OWN) | dict(zip(_OWN, ours, strict=False))
        watched = _Watched(tuple(sorted(it for it in labels.items() if it[1])), is_lasting, time.monotonic())
        return self._watched.setdefault(key, watched)

    def _own_labels(self, chunk: Chunk, event: int) -> dict[str, str]:
        """A metric's tags, or else the fields of its key."""
        settings, key = self._settings, chunk.events.keys[event]
        if key is None or settings.hides_key:
            return {}
        if SERIES in settings.key:
            pairs = (
                sorted((chunk.events.documents[event].get("tags") or {}).items()) if not self._delay else []
            )
        else:
            parts = key.split("|") if len(settings.key) > 1 else [key]
            pairs = list(zip(settings.key, parts, strict=True)) if len(parts) == len(settings.key) else []
        return {name: label_value(as_text(value)) for name, value in pairs[:_MOST_OWN_LABELS]}

    def _readings(
        self, watched: _Watched, readings: Readings, event: int
    ) -> list[tuple[str, float, float, float]]:
        rows = [it for it in readings.of(event) if math.isfinite(it[1])]
        for name, *_ in rows:
            if name not in watched.fields and (not watched.fields or self._sampler.has_room(False)):
                if watched.fields:
                    self._sampler.take_place()
                watched.fields[name] = tuple(sorted((*watched.labels, ("field", label_value(name)))))
        return [row for row in rows if row[0] in watched.fields]
