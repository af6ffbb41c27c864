"""Verdicts and incidents to the messages that are published."""

from itertools import repeat
from typing import Any

import msgspec
import numpy as np

from stream_ad.alerting.incidents import Change
from stream_ad.alerting.reasons import REDACTED, Explanation, shortened
from stream_ad.engine.outputs import Alert, Outputs, Score
from stream_ad.inputs.events import Events
from stream_ad.inputs.messages import NO_TIME, MessageBatch
from stream_ad.inputs.paths import lookup, parse_path
from stream_ad.inputs.values import as_text
from stream_ad.kernels import Flags, Floats, Ints
from stream_ad.kinds.base import Verdicts, is_redacted
from stream_ad.topology.schema import PipelineSettings

_CRITICAL = 1e-3  # of the threshold
_encode = msgspec.json.Encoder().encode  # writes NaN as null


class Writer:
    def __init__(self, pipeline: str, settings: PipelineSettings, model: str | None) -> None:
        self._pipeline, self._settings, self._model = pipeline, settings, model
        self._hide_time = settings.time is not None and is_redacted(settings, settings.time)

    def scores(
        self,
        batch: MessageBatch,
        events: Events,
        verdicts: Verdicts,
        names: list[str],
        scores: Floats,
        p_values: Floats,
        anomalies: Flags,
        outputs: Outputs,
    ) -> None:
        kept = anomalies.nonzero()[0] if self._settings.outputs.only_anomalies else slice(None)
        sources, indexes, keys = (_pick(one, kept) for one in (events.sources, events.indexes, events.keys))
        partitions, offsets = [batch.partitions[at] for at in sources], [batch.offsets[at] for at in sources]
        warming = np.isnan(scores[kept])
        detectors = np.where(warming[:, None], np.nan, verdicts.detectors[kept].round(5)).tolist()
        statuses: list[Any] = ["warming_up" if one else "scored" for one in warming.tolist()]
        baselines: Any = repeat(None)
        if self._settings.key:
            baselines = ["key" if own else "pooled" for own in verdicts.own[kept].tolist()]
        messages = map(
            Score,
            map(self._id, partitions, offsets, indexes),
            repeat(self._pipeline),
            partitions,
            offsets,
            keys,
            self._times(events.times[kept]),
            statuses,
            scores[kept].tolist(),
            p_values[kept].tolist(),
            anomalies[kept].tolist(),
            map(dict, map(zip, repeat(names), detectors)),
            baselines,
            repeat(self._model),
        )
        outputs.scores += map(_encode, messages)
        outputs.score_sources += sources

    def firing(
        self, batch: MessageBatch, events: Events, change: Change, why: Explanation, threshold: float
    ) -> Alert:
        source = events.sources[change.event]
        partition, offset = batch.partitions[source], batch.offsets[source]
        return Alert(
            id=self._id(partition, offset, events.indexes[change.event]),
            status="firing",
            pipeline=self._pipeline,
            partition=partition,
            offset=offset,
            key=events.keys[change.event],
            started_at=self._times(events.times[change.event : change.event + 1])[0],
            severity="critical" if why.large and change.lowest_p <= threshold * _CRITICAL else "warning",
            p_value=change.lowest_p,
            events=change.events,
            summary=why.summary,
            reasons=why.reasons,
            labels=self._labels(events.documents[change.event]),
        )

    def resolved(
        self, firing: Alert, batch: MessageBatch, events: Events, change: Change, cause: str
    ) -> Alert:
        source = events.sources[change.event]
        return msgspec.structs.replace(
            firing,
            status="resolved",
            partition=batch.partitions[source],
            offset=batch.offsets[source],
            p_value=change.lowest_p,
            events=change.events,
            ended_at=self._times(events.times[change.event : change.event + 1])[0],
            cause=cause,
        )

    def _id(self, partition: int, offset: int, index: int | None) -> str:
        if index is None:
            return f"{self._pipeline}/{partition}/{offset}"
        return f"{self._pipeline}/{partition}/{offset}/{index}"

    def _times(self, times: Ints) -> list[str | None]:
        known = times != NO_TIME
        if self._hide_time or not known.any():
            return [None] * len(times)
        # Neighbours in a busy stream share their millisecond.
        first = np.ones(len(times), np.bool_)
        first[1:] = times[1:] != times[:-1]
        texts = np.datetime_as_string(times[first].astype("datetime64[ms]"), timezone="UTC").astype(object)
        texts[~known[first]] = None
        written: list[str | None] = texts[first.cumsum() - 1].tolist()
        return written

    def _labels(self, document: Any) -> dict[str, str]:
        labels = {}
        for name, label in self._settings.alerts.labels.items():
            if isinstance(label, str):
                labels[name] = label
            elif is_redacted(self._settings, label.field):
                labels[name] = REDACTED
            elif (value := lookup(document, parse_path(label.field))) is not None:
                labels[name] = shortened(as_text(value))
        return labels


def _pick(items: list[Any], kept: Ints | slice) -> list[Any]:
    return items if isinstance(kept, slice) else [items[at] for at in kept.tolist()]
