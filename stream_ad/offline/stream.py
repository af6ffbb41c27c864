"""The engine as a Python object. docs/python.md describes it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np

from stream_ad.alerting.alerts import Alert
from stream_ad.alerting.incidents import Incident, IncidentGrouper
from stream_ad.engine.outputs import Outputs, Score
from stream_ad.engine.pipeline import Pipeline
from stream_ad.errors import CorruptState
from stream_ad.inputs.messages import MessageBatch
from stream_ad.models.folder import model_for
from stream_ad.offline.config import choose_pipeline, resolve_config
from stream_ad.offline.job import rebatched
from stream_ad.offline.overrides import Overrides, apply_overrides
from stream_ad.offline.results import decode_scores
from stream_ad.settings.pipeline import PipelineSettings
from stream_ad.settings.section import listed
from stream_ad.topology.loading import load_topology

Message = Mapping[str, Any] | str | bytes


class DeadLetter(NamedTuple):
    """A message that could not be read."""

    offset: int
    cause: str
    detail: str


@dataclass(frozen=True)
class Result:
    scores: list[Score] = field(default_factory=list)
    alerts: list[Alert] = field(default_factory=list)
    dead_letters: list[DeadLetter] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)  # such as a field that is left out
    incidents: list[Incident] = field(default_factory=list)  # that have opened, grown or resolved


class _Saved(msgspec.Struct):
    offset: int
    parts: dict[str, bytes]  # each carries its own format number and checksum
    grouper: IncidentGrouper = msgspec.field(default_factory=IncidentGrouper)


class Stream:
    """One pipeline over one sequence of messages. It is not for several threads at once."""

    def __init__(self, name: str = "stream", /, **settings: Any) -> None:
        """`settings` are the keys of a topology's pipeline. Raises UserError."""
        model = settings.get("model")
        trained = resolve_config(name, None, Path(model), Overrides(), None).settings if model else None
        base = trained.model_dump(mode="json") if trained else {}
        settings["ignore"] = listed(settings.get("ignore", base.get("ignore", ())))
        self._begin(name, apply_overrides(base | settings, Overrides()))

    @classmethod
    def from_topology(cls, path: str | PathLike[str], pipeline: str | None = None) -> Self:
        topology, stream = load_topology(Path(path)), cls.__new__(cls)
        name = choose_pipeline(topology, pipeline, topic="")
        stream._begin(name, topology.pipelines[name])
        return stream

    def _begin(self, name: str, settings: PipelineSettings) -> None:
        self._pipeline = Pipeline(name, settings, model_for(settings.model))
        self._partition, self._offset, self._grouper = self._pipeline.start(), 0, IncidentGrouper()

    def score(self, messages: Iterable[Message]) -> Result:
        """Scores each message against all before it, then learns it."""
        if isinstance(messages, Mapping | str | bytes):
            raise TypeError("score takes a list of messages: put a single one in [ ]")
        # All are encoded first, so that a value which JSON cannot hold leaves the state as it was.
        values, result = list(map(_encoded, messages)), Result()
        for batch in rebatched([MessageBatch.numbered(values, self._offset)], self._pipeline):
            self._extend(result, batch, self._partition.apply(self._pipeline.prepare(batch)))
            self._offset += len(batch)
        return result

    def finish(self) -> Result:
        """At the end of the input, scores the last complete windows of a `window` pipeline."""
        result = Result()
        self._extend(result, *self._partition.finish())
        return result

    def snapshot(self) -> bytes:
        parts = dict(self._partition.snapshot(everything=True))
        return msgspec.msgpack.encode(_Saved(self._offset, parts, self._grouper))

    def restore(self, snapshot: bytes) -> list[str]:
        """Goes on from a snapshot. Returns what changed settings have reset in it. Raises UserError."""
        try:
            saved = msgspec.msgpack.decode(snapshot, type=_Saved)
        except msgspec.DecodeError:
            raise CorruptState("this is not a whole snapshot of a Stream") from None
        self._partition, notices = self._pipeline.restore(saved.parts)
        self._offset, self._grouper = saved.offset, saved.grouper
        return notices

    def _extend(self, result: Result, batch: MessageBatch, outputs: Outputs) -> None:
        result.scores.extend(decode_scores(outputs))
        result.alerts.extend(outputs.alerts)
        result.notices.extend(outputs.notices)
        letters = outputs.dead_letters
        result.dead_letters.extend(
            DeadLetter(batch.offsets[it.message], it.cause, it.detail) for it in letters
        )
        for record in outputs.grouping:
            self._grouper.add(record)
        result.incidents.extend(self._grouper.take())


def _plain(value: Any) -> Any:
    """What numpy and pandas put in a record."""
    if isinstance(value, np.datetime64):
        return None if np.isnat(value) else str(value)
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"a message cannot hold a {type(value).__name__}")


_to_json = msgspec.json.Encoder(enc_hook=_plain, decimal_format="number").encode


def _encoded(message: Message) -> bytes:
    if isinstance(message, str):
        return message.encode(errors="replace")
    return message if isinstance(message, bytes) else _to_json(message)
