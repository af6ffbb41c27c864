"""The engine as a Python object. docs/reference/python.md describes it."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, Self

import msgspec

from stream_ad.alerting.alerts import Alert
from stream_ad.alerting.incidents import Incident, IncidentGrouper
from stream_ad.engine.outputs import Outputs, Score
from stream_ad.engine.pipeline import LastEvent, Pipeline
from stream_ad.errors import CorruptState, UserError
from stream_ad.feedback.labels import EventId
from stream_ad.fields.rules import field_rules
from stream_ad.inputs.messages import MessageBatch, Unreadable
from stream_ad.kinds.supervised import supervised_choices
from stream_ad.models.folder import model_for, require_writable, save_model
from stream_ad.models.version import ModelVersion
from stream_ad.offline.columns import ScoreColumns, alert_columns
from stream_ad.offline.config import JobConfig, choose_pipeline, fit_to_source, named_fields, resolve_config
from stream_ad.offline.evaluation import ANOMALOUS, read_labels
from stream_ad.offline.feedback import earlier_rules, newest_version
from stream_ad.offline.frames import MakeFrame, Message, Rows, label_values, rows_of
from stream_ad.offline.job import Job, rebatched
from stream_ad.offline.overrides import Overrides, apply_overrides
from stream_ad.offline.results import decode_scores
from stream_ad.offline.source import BatchSource
from stream_ad.offline.training import Trainer
from stream_ad.settings.pipeline import PipelineSettings
from stream_ad.settings.section import listed
from stream_ad.topology.loading import load_topology
from stream_ad.wording import listed_in_words

Data = Iterable[Message] | Any  # or a frame, a series or an array

_UNSAVED = "unsaved"  # a model's name until it has a version
_LABEL = "_label"  # the field for labels that come apart from their rows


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
    # Only for a frame, a series or an array, and of its library:
    frame: Any = field(default=None, compare=False, repr=False)  # a row for each of its rows
    alert_frame: Any = field(default=None, compare=False, repr=False)


class _Saved(msgspec.Struct):
    offset: int
    parts: dict[str, bytes]  # each carries its own format number and checksum
    grouper: IncidentGrouper = msgspec.field(default_factory=IncidentGrouper)
    last: LastEvent | None = None


class Stream:
    """One pipeline over one sequence of messages. It is not for several threads at once."""

    def __init__(self, name: str = "stream", /, **settings: Any) -> None:
        """`settings` are the keys of a topology's pipeline. Raises UserError."""
        chosen = _settings_of(name, settings)
        self._begin(name, chosen, model_for(chosen.model))

    @classmethod
    def from_topology(cls, path: str | PathLike[str], pipeline: str | None = None) -> Self:
        topology, stream = load_topology(Path(path)), cls.__new__(cls)
        name = choose_pipeline(topology, pipeline, topic="")
        stream._begin(name, topology.pipelines[name], model_for(topology.pipelines[name].model))
        return stream

    @classmethod
    def train(
        cls,
        data: Data,
        name: str = "stream",
        /,
        *,
        label: str | Iterable[Any] | None = None,
        time_limit: float | None = None,
        **settings: Any,
    ) -> Self:
        """A frozen Stream, trained as `stream-ad train` does it. Raises UserError.

        `label` is a field's name, or a label for each row. `time_limit` is in seconds.
        """
        stream, notices = cls.__new__(cls), list[str]()
        try:
            config, rows, faults = _training_set(name, _settings_of(name, settings), data, label)
            batch = rows.batch()
            source = BatchSource("the training data", lambda _: iter([batch]))
            job = Job(config, source, fit_to_source(config, source, notices.append)[1], notices.append)
            trainer = Trainer(job, faults=faults)
            files = trainer.fit(lambda count: None, time_limit=time_limit)
        except UserError as error:
            raise UserError(_without_flags(str(error))) from None
        stream._begin(name, config.settings, ModelVersion(_UNSAVED, config.trained_with, files))
        lines = [*notices, *job.describe_input(), *trainer.descriptions]
        stream.training_notes, stream._columns = list(map(_without_flags, lines)), rows.columns
        return stream

    def _begin(self, name: str, settings: PipelineSettings, model: ModelVersion | None) -> None:
        self._pipeline = Pipeline(name, settings, model)
        self._partition, self._offset, self._grouper = self._pipeline.start(), 0, IncidentGrouper()
        self._make_frame: MakeFrame | None = None  # as for the latest call
        self._columns: list[str] | None = None  # of the table that it was trained on
        self.training_notes: list[str] = []

    def save(self, folder: str | PathLike[str]) -> Path:
        """Adds the trained model to a model folder, and returns that version's path. Raises UserError."""
        pipeline, folder = self._pipeline, Path(folder)
        if pipeline.model is None:
            raise UserError("there is no model to save: use Stream.train, or snapshot() for what was learned")
        require_writable(folder)
        # As `stream-ad train` does, keep what the folder's pipeline has learned from feedback.
        config = JobConfig(pipeline.name, pipeline.settings, None, False, frozenset())
        rules = earlier_rules(config, newest_version(folder), self.training_notes.append)
        files = (rules.as_files() if rules.examples else {}) | dict(pipeline.model.files)
        version, last = save_model(folder, pipeline.model.pipeline, files), self._partition.last
        self._pipeline = Pipeline(pipeline.name, pipeline.settings, version)
        self._partition = self._pipeline.take_over(self._partition)
        self._partition.last = last
        return folder / version.name

    def score(self, messages: Data) -> Result:
        """Scores each message or row against all before it, then learns it."""
        settings = self._pipeline.settings
        rows, result = rows_of(messages, settings, named_fields(settings)), Result()
        self._require_trained_columns(rows, result)
        # All are encoded first, so that a value which JSON cannot hold leaves the state as it was.
        whole, self._make_frame = rows.batch(self._offset), rows.make_frame
        columns = self._observe()
        for batch in rebatched([whole], self._pipeline):
            self._extend(result, batch, self._partition.apply(self._pipeline.prepare(batch)))
            self._offset += len(batch)
        return self._with_frames(result, columns, rows, whole)

    def finish(self) -> Result:
        """At the end of the input, scores the last complete windows of a `window` pipeline."""
        result, columns = Result(), self._observe()
        self._extend(result, *self._partition.finish())
        nothing = Rows([], make_frame=self._make_frame)
        return self._with_frames(result, columns, nothing, nothing.batch())

    def _require_trained_columns(self, rows: Rows, result: Result) -> None:
        """A model takes an absent column for missing values, and would call such rows ordinary."""
        if not (self._columns and rows.columns and rows.messages):
            return
        rules = field_rules(self._pipeline.settings)
        wanted = [name for name in self._columns if rules.allows((name,))]
        if absent := [name for name in wanted if name not in rows.columns]:
            problem = f"the model was trained with {listed_in_words(absent)}, which these rows lack"
            if absent == wanted and self._pipeline.settings.content == "fields":
                raise UserError(f"{problem}: they have {listed_in_words(rows.columns)}")
            result.notices.append(problem)

    def _observe(self) -> ScoreColumns:
        columns = ScoreColumns(self._pipeline)
        self._partition.observers = [columns] if self._make_frame else []
        return columns

    def _with_frames(self, result: Result, columns: ScoreColumns, rows: Rows, batch: MessageBatch) -> Result:
        self._partition.observers = []
        if rows.make_frame is None:
            return result
        if self._pipeline.settings.window:
            frame = rows.make_frame(columns.of_windows())
        else:
            frame = rows.aligned_frame(columns.of_messages(batch, result.dead_letters))
        return replace(result, frame=frame, alert_frame=rows.make_frame(alert_columns(result.alerts)))

    def snapshot(self) -> bytes:
        parts = dict(self._partition.snapshot(everything=True))
        return msgspec.msgpack.encode(_Saved(self._offset, parts, self._grouper, self._partition.last))

    def restore(self, snapshot: bytes) -> list[str]:
        """Goes on from a snapshot. Returns what changed settings have reset in it. Raises UserError."""
        try:
            saved = msgspec.msgpack.decode(snapshot, type=_Saved)
        except msgspec.DecodeError:
            raise CorruptState("this is not a whole snapshot of a Stream") from None
        self._partition, notices = self._pipeline.restore(saved.parts)
        self._offset, self._grouper, self._partition.last = saved.offset, saved.grouper, saved.last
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


def _settings_of(name: str, given: dict[str, Any]) -> PipelineSettings:
    model = given.get("model")
    trained = resolve_config(name, None, Path(model), Overrides(), None).settings if model else None
    base = trained.model_dump(mode="json") if trained else {}
    ignore = listed(given.get("ignore", base.get("ignore", ())))
    return apply_overrides(base | given | {"ignore": ignore}, Overrides())


def _training_set(
    name: str, settings: PipelineSettings, data: Data, label: str | Iterable[Any] | None
) -> tuple[JobConfig, Rows, list[EventId]]:
    """The events that it returns are anomalies among raw messages, which have no field for a label."""
    field_name = label if isinstance(label, str) else None
    rows, faults = rows_of(data, settings, [*named_fields(settings), *filter(None, [field_name])]), []
    if label is not None and field_name is None:
        labels = [{_LABEL: value} for value in label_values(label)]
        if len(labels) != len(rows.messages):
            raise UserError(f"label: there are {len(labels):,} labels for {len(rows.messages):,} rows")
        if settings.content == "text" and supervised_choices(settings):  # its examples must hold their labels
            rows = replace(rows, messages=[_as_document(it, settings) for it in rows.messages])
        if all(isinstance(message, Mapping) for message in rows.messages):
            messages = [{**message, **one} for message, one in zip(rows.messages, labels, strict=True)]
            field_name, rows = _LABEL, replace(rows, messages=messages)
        else:
            marked = read_labels(labels, _LABEL) == ANOMALOUS
            faults = [EventId(name, 0, offset) for offset in marked.nonzero()[0].tolist()]
    return resolve_config(name, settings, None, Overrides(), field_name), rows, faults


def _as_document(message: Any, settings: PipelineSettings) -> Any:
    if not isinstance(message, str | bytes):
        return message
    try:
        return settings.text_reader().read(
            message.encode(errors="replace") if isinstance(message, str) else message
        )[0]
    except Unreadable:
        return {}


def _without_flags(text: str) -> str:
    """Training's words for the command line, as they apply to keyword arguments."""
    text = re.sub(r"add --(label|ignore) (\S+)", r"add \1=\2", text).replace(f"--label: {_LABEL}", "`label`")
    return text.replace("--label", "label")
