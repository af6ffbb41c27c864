"""Resolves a job's settings from flags, topology, model and first messages, and checks their field names."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from stream_ad.engine.pipeline import Pipeline
from stream_ad.errors import UserError
from stream_ad.inputs.files.reader import has_fixed_fields
from stream_ad.inputs.messages import NO_TIME, MessageBatch
from stream_ad.inputs.paths import Path as FieldPath
from stream_ad.inputs.paths import covers, format_path, leaves, parse_path
from stream_ad.kinds.images.settings import ImagePipelineSettings
from stream_ad.limits import FIELDS_PER_PIPELINE
from stream_ad.models.folder import load_model, model_for
from stream_ad.models.version import ModelVersion
from stream_ad.offline.inference.event_time import infer_time, time_warning
from stream_ad.offline.inference.pipeline import infer_pipeline
from stream_ad.offline.overrides import Overrides, apply_overrides, overridden
from stream_ad.offline.source import BatchSource
from stream_ad.settings.pipeline import PipelineSettings
from stream_ad.settings.reading import event_reader
from stream_ad.settings.section import suggestion
from stream_ad.topology.schema import Topology

_SAMPLE_MESSAGES = 512
# These say where a pipeline runs, and are no part of what a model was trained with.
_DEPLOYMENT = {"topic", "routing", "outputs", "model", "learn"}


def named_fields(settings: PipelineSettings) -> dict[str, str]:
    """Each field of the input that the settings name, with the setting that names it."""
    uses: dict[str, Iterable[str]] = {
        "alerts": [
            *settings.alerts.quoted_fields,
            *settings.alerts.group_by,
            *([] if settings.window else settings.alerts.ruled_fields),
        ],
        "window": [field for _, fields in settings.window.series for field in fields]
        if settings.window
        else [],
        "time": [settings.time] if settings.time else [],
        **{setting: getattr(settings, setting) for setting in ("types", "redact", "ignore")},
        "features": [field for feature in settings.features.values() for field in feature.inputs],
        **{setting: getattr(settings, setting) for setting in ("fields", "key")},
    }
    return {it: setting for setting, fields in uses.items() for it in fields if it not in settings.features}


class FieldCheck:
    """Looks for named fields until each has been seen, since a field may first appear late."""

    def __init__(self, wanted: dict[str, str]) -> None:
        self._wanted = dict(wanted)
        self._seen: dict[FieldPath, None] = {}

    def observe(self, documents: Iterable[Any]) -> None:
        for document in documents:
            if not self._wanted:
                return
            for path, _ in leaves(document):
                if path not in self._seen:
                    self._observe_new(path)

    def _observe_new(self, path: FieldPath) -> None:
        if len(self._seen) < 4 * FIELDS_PER_PIPELINE:
            self._seen[path] = None
        for field in [field for field in self._wanted if covers(parse_path(field), path)]:
            del self._wanted[field]

    def missing(self, when: str = "") -> Iterator[str]:
        for field, setting in self._wanted.items() if self._seen else ():
            hint = suggestion(field, map(format_path, self._seen))
            yield f"{setting}: no event {when}has the field {field!r}; {hint}"

    def require_all(self) -> None:
        for problem in self.missing():
            raise UserError(problem)


def missing_filter_fields(settings: PipelineSettings, sample: MessageBatch) -> Iterator[str]:
    """A misspelt field would have the filter keep everything, or nothing."""
    field_check = FieldCheck(
        {field: "filter" for field, condition in settings.filter.items() if condition.exists is None}
    )
    if settings.filter:
        field_check.observe(
            replace(event_reader(settings), keeps=None, require=None, time=None).read(sample).events.documents
        )
    return field_check.missing("in the sample ")


@dataclass(frozen=True)
class JobConfig:
    """The pipeline that a backtest or a training run uses."""

    name: str
    settings: PipelineSettings
    label: str | None
    from_topology: bool
    optional_fields: frozenset[str]  # a model left these out, so they need not occur again

    @property
    def trained_with(self) -> dict[str, Any]:
        """What a model records. Which files a message may name is for each deployment to say."""
        settings = self.settings.model_copy(update={"model": None, "learn": None})
        return settings.model_dump(mode="json", exclude={"images": {"folder"}})

    def load_model(self) -> ModelVersion | None:
        return model_for(self.settings.model)


def choose_pipeline(topology: Topology, name: str | None, topic: str) -> str:
    names = list(topology.pipelines)
    if name is not None and name not in names:
        raise UserError(f"--pipeline: the topology has no pipeline {name!r}; {suggestion(name, names)}")
    fitting = [name] if name else [it for it in names if topology.pipelines[it].topic == topic] or names
    if len(fitting) > 1:
        raise UserError(
            f"the topology has several pipelines: add --pipeline with one of {', '.join(fitting)}"
        )
    return fitting[0]


def resolve_config(
    name: str, declared: PipelineSettings | None, model: Path | None, overrides: Overrides, label: str | None
) -> JobConfig:
    """Flags come first, then the topology's pipeline (`declared`) or else the model's own settings."""
    base: dict[str, Any] = {}
    optional: frozenset[str] = frozenset()
    if declared:
        base = declared.model_dump(mode="json")
        base["schema_registry"] = declared.schema_registry and dict(declared.schema_registry)
    elif model:
        base = {key: value for key, value in load_model(model).pipeline.items() if key not in _DEPLOYMENT}
        if any("series" not in it for it in base.get("detectors", ())):  # 0.2.0 left their counters out
            counters = [field for field, kind in base["types"].items() if kind == "counter"]
            base["types"] = {field: kind for field, kind in base["types"].items() if field not in counters}
            base["ignore"] = [*base["ignore"], *counters]
        uses = named_fields(apply_overrides(base, Overrides()))
        needed = ("key", "time", "fields", "features")
        optional = frozenset(field for field, use in uses.items() if use not in needed)
    if model:
        base["model"] = model
    settings = apply_overrides(base, overrides)
    if label is not None:
        settings = _without_label(settings, label)
    return JobConfig(name, settings, label, declared is not None, optional - {label, *overrides.ignore})


def _without_label(settings: PipelineSettings, label: str) -> PipelineSettings:
    try:
        path = parse_path(label)
    except ValueError as error:
        raise UserError(f"--label: {error}") from None
    if any(covers(parse_path(key), path) for key in settings.key) or settings.fields == (label,):
        raise UserError(f"--label: {label} cannot also be the key, or the only field")
    for name, feature in settings.features.items():
        if name == label or path in map(parse_path, feature.inputs):
            raise UserError(f"--label: {label} cannot also be the name or an input of the feature {name}")
    fields = tuple(field for field in settings.fields if field != label)
    ignore = tuple(dict.fromkeys([*settings.ignore, label]))
    return settings.model_copy(update={"fields": fields, "ignore": ignore})


def for_folder(config: JobConfig, folder: Path) -> JobConfig:
    """A folder's messages name its files. They have no other fields, whatever those of the topic have."""
    settings = config.settings
    if not isinstance(settings, ImagePipelineSettings):
        raise UserError(f"a folder is read as `kind: images`, and this pipeline's kind is {settings.kind}")
    images = settings.images.model_copy(update={"folder": folder})
    absent = {field for field, use in named_fields(settings).items() if use != "key"} - {config.label}
    settings = settings.model_copy(update={"images": images, "fields": (), "time": None})
    return replace(config, settings=settings, optional_fields=frozenset(absent))


def infer_config(
    name: str, sample: MessageBatch, overrides: Overrides, label: str | None, notify: Callable[[str], None]
) -> JobConfig:
    """With no topology and no model: the first messages decide what the flags leave open."""
    flags = overridden({}, replace(overrides, ignore=[*overrides.ignore, *filter(None, [label])]))
    findings = infer_pipeline(sample, flags, notify)
    for setting, value in findings.settings.items():
        shown = ", ".join(value) if isinstance(value, list) else value
        flag = {"kind": "--kind", "key": "--key", "time": "--time"}.get(setting, f"--set {setting}=")
        notify(f"{setting}: {shown} ({findings.reasons[setting]}); {flag} names another")
    settings = apply_overrides(findings.settings, overrides)
    return JobConfig(
        name, settings if label is None else _without_label(settings, label), label, False, frozenset()
    )


def fit_to_source(
    config: JobConfig, source: BatchSource, notify: Callable[[str], None]
) -> tuple[JobConfig, FieldCheck]:
    """Check the named fields against a file's first events, and find its time field if that is open."""
    settings = config.settings
    wanted = {
        field: use for field, use in named_fields(settings).items() if field not in config.optional_fields
    }
    field_check = FieldCheck(wanted | ({config.label: "--label"} if config.label else {}))
    if source.sample is None:
        return config, field_check
    untimed = Pipeline(config.name, settings.model_copy(update={"time": None}))
    events = untimed.read(source.sample[:_SAMPLE_MESSAGES]).events
    documents = events.documents
    field_check.observe(documents)
    if source.path and has_fixed_fields(source.path):
        field_check.require_all()
    for problem in (*field_check.missing("so far "), *missing_filter_fields(settings, source.sample)):
        notify(problem)

    if settings.time:
        if doubt := time_warning(documents, settings.time):
            notify(doubt)
    elif (events.times != NO_TIME).any():
        notify("using the time that each line gives; --time names a field instead")
    elif time := infer_time(documents, [*settings.key, *settings.ignore, *settings.fields], notify):
        if config.from_topology:
            notify(f"the topology names no time field, so these events have none; --time {time} would use it")
        else:
            notify(f"using the field {time!r} as the time; --time names another")
            config = replace(config, settings=settings.model_copy(update={"time": time}))
    elif documents:
        notify("no time field was found, so the false-alarm budget is a share of events")
    return config, field_check
