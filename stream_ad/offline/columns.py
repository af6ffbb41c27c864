"""A `Stream`'s results as columns, from which a frame is made."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_ad.alerting.alerts import Alert
from stream_ad.alerting.decisions import Decisions
from stream_ad.alerting.stamps import Stamper
from stream_ad.engine.observers import Observer
from stream_ad.engine.pipeline import Pipeline
from stream_ad.engine.state import PartitionState
from stream_ad.explanations import publish
from stream_ad.inputs.messages import MessageBatch
from stream_ad.offline.frames import Columns
from stream_ad.offline.results import as_datetimes


class ScoreColumns(Observer):
    """Gathers each event or window. Unlike alerts, it has a reason for every anomaly."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._settings, self._stamper = pipeline.settings, Stamper(pipeline.name, pipeline.settings)
        self._offsets: list[int] = []
        self._ids: list[str] = []
        self._keys: list[str | None] = []
        self._times: list[str | None] = []
        self._scores: list[float] = []
        self._p_values: list[float] = []
        self._reasons: list[str | None] = []

    def step(self, decided: Decisions, state: PartitionState) -> None:
        batch, events = decided.chunk.batch, decided.chunk.events
        offsets = [batch.offsets[at] for at in events.sources]
        self._offsets += offsets
        self._ids += self._stamper.ids([0] * len(offsets), offsets, events.indexes)
        self._scores += decided.scored.scores.tolist()
        self._p_values += decided.scored.p_values.tolist()
        self._reasons += [
            publish(
                decided.explain(event),
                self._settings.redaction,
                decided.chunk.withholds,
                events.documents[event],
            )[0]
            if is_anomaly
            else None
            for event, is_anomaly in enumerate(decided.anomalies.tolist())
        ]
        if self._settings.window:
            self._keys += events.keys
            self._times += self._stamper.times(events.times)

    def of_windows(self) -> Columns:
        return {"key": _texts(self._keys), "time": as_datetimes(self._times), **self._columns()}

    def of_messages(self, batch: MessageBatch, dead_letters: Iterable[tuple[int, str, str]]) -> Columns:
        """A row for each message. One that holds several events has the most anomalous."""
        events, count, first = self._columns(), len(batch), batch.offsets[0] if len(batch) else 0
        absent = "filtered" if self._settings.filter else "skipped"
        columns: Columns = {
            "id": _texts([None] * count),
            "status": _texts(["skipped" if value is None else absent for value in batch.values]),
            "score": np.full(count, np.nan),
            "p_value": np.full(count, np.nan),
            "anomaly": np.zeros(count, np.bool_),
            "reason": _texts([None] * count),
        }
        order = np.lexsort((-events["score"], ~events["anomaly"]))
        rows, strongest = np.unique(np.array(self._offsets, np.int64)[order] - first, return_index=True)
        for name, column in columns.items():
            column[rows] = events[name][order[strongest]]
        for offset, cause, detail in dead_letters:
            columns["status"][offset - first] = "dead_letter"
            columns["reason"][offset - first] = f"{cause}: {detail}"
        return columns

    def _columns(self) -> Columns:
        scores = np.array(self._scores, np.float64)
        return {
            "id": _texts(self._ids),
            "status": _texts(["scored", "warming_up"])[np.isnan(scores).astype(np.intp)],
            "score": scores,
            "p_value": np.array(self._p_values, np.float64),
            "anomaly": np.array([it is not None for it in self._reasons], np.bool_),
            "reason": _texts(self._reasons),
        }


def alert_columns(alerts: Sequence[Alert]) -> Columns:
    def each(name: str) -> list[Any]:
        return [getattr(alert, name) for alert in alerts]

    return {
        **{name: _texts(each(name)) for name in ("id", "status", "type", "key", "severity")},
        **{name: as_datetimes(each(name)) for name in ("started_at", "ended_at")},
        "p_value": np.array(each("p_value"), np.float64),
        "events": np.array(each("events"), np.int64),
        "field": _texts([alert.reasons[0].field if alert.reasons else None for alert in alerts]),
        **{name: _texts(each(name)) for name in ("summary", "cause")},
    }


def _texts(texts: Sequence[str | None]) -> NDArray[np.object_]:
    return np.array(texts, object)
