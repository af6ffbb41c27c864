"""The settings that every pipeline has. A kind adds its own in a subclass. See docs/reference/topology.md."""

import re
from collections.abc import Callable
from itertools import product
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self
from zoneinfo import available_timezones

from pydantic import AfterValidator, ByteSize, Field, ValidationInfo, field_validator, model_validator

from stream_ad import limits
from stream_ad.inputs.formats import REGISTERED, Format
from stream_ad.inputs.json_records import read_records
from stream_ad.inputs.texts import USUAL_FIELDS, TextReader
from stream_ad.redaction import Redaction
from stream_ad.settings import Settings
from stream_ad.settings.alerts import AlertSettings
from stream_ad.settings.conditions import Conditions
from stream_ad.settings.detectors import DetectorChoice, DetectorFamily, choose_detectors
from stream_ad.settings.features import FeatureName, FeatureSettings, require_own_names
from stream_ad.settings.formats import CsvSettings, RegistrySettings, default_entity, with_format_defaults
from stream_ad.settings.section import FieldPath, FieldPaths, Misplaced, NearbyPath, Section, suggestion
from stream_ad.settings.warm_up import WarmUpSettings
from stream_ad.settings.window import TumblingWindowSettings

# A label is a decision that someone took, so it outlives the event.
LABELS_TOPIC_SETTINGS = {"retention.ms": "-1"}


def _kafka_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9._-]{0,199}", text):
        raise ValueError("use up to 200 letters, digits, dots, dashes and underscores")
    return text


def _time_zone(name: str) -> str:
    if name != "UTC" and name not in (known := available_timezones()):
        raise ValueError(f"unknown time zone {name!r}; {suggestion(name, sorted(known))}")
    return name


KafkaName = Annotated[str, AfterValidator(_kafka_name)]


class OutputSettings(Section):
    scores: KafkaName | None = None
    alerts: KafkaName | None = None
    dead_letters: KafkaName | None = None
    only_anomalies: bool = False


class FeedbackSettings(Section):
    topic: KafkaName | None = None

    def topic_of(self, pipeline: str) -> str:
        return self.topic or f"{pipeline}.labels"


class MessageReader(NamedTuple):
    read: Callable[[bytes], list[Any]]  # a message's documents
    require: Callable[[Any], None] | None = None  # raises Unreadable if a document has nothing to score


def _is_a_slip(typed: str, meant: str) -> bool:
    """In case or separators, or a letter dropped or out of place. Another letter is another name."""
    one, other = (re.sub(r"[\W_]", "", it.casefold()) for it in (typed, meant))
    dropped = [{it[:at] + it[at + 1 :] for at in range(len(it)) if it[at].isalpha()} for it in (one, other)]
    is_near = (
        one in dropped[1]
        or other in dropped[0]
        or (sorted(one) == sorted(other) and bool(dropped[0] & dropped[1]))
    )
    return bool(one) and (one == other or (len(other) > 5 and is_near))


class PipelineSettings(Section):
    """Make one with `topology.schema.pipeline_settings`, which chooses the subclass of its `kind`."""

    # What the rest of the program may know of a kind.
    content: ClassVar[Literal["fields", "text", "image"]] = "fields"  # what it scores of an event
    is_series: ClassVar[bool] = False  # a key reports regularly: it has counters, windows and silences
    is_independent: ClassVar[bool] = False  # an odd event is a fault by itself, and has its own alert
    takes_features: ClassVar[bool] = False
    raw_field: ClassVar[str] = "message"  # the name of a raw line's text
    # The detectors that `detectors` can name. Those of one family can share a pipeline.
    detector_families: ClassVar[tuple[DetectorFamily, ...]] = ()

    topic: KafkaName
    kind: str
    format: Format = "auto"
    csv: CsvSettings | None = None
    # It holds a secret, so it stays out of every dump, such as a model's manifest.
    schema_registry: RegistrySettings | None = Field(None, exclude=True)
    split: FieldPath | None = None  # a list whose items are the events
    filter: Conditions = Field(default_factory=dict)
    key: FieldPaths = ()
    routing: Literal["auto", "always", "never"] = "auto"
    time: FieldPath | None = None
    time_zone: Annotated[str, AfterValidator(_time_zone)] = "UTC"
    window: TumblingWindowSettings | None = None
    features: dict[FeatureName, FeatureSettings] = Field(default_factory=dict)
    fields: FieldPaths = ()  # when given, only these are scored; of logs and text, they hold the text
    ignore: FieldPaths = ()
    types: dict[FieldPath, Literal["number", "category", "counter"]] = Field(default_factory=dict)
    redact: FieldPaths = ()
    mask: bool = True  # e-mail addresses and card numbers in quoted text
    detectors: tuple[DetectorChoice, ...] = ()
    alerts: AlertSettings = AlertSettings()
    outputs: OutputSettings = OutputSettings()
    feedback: FeedbackSettings = FeedbackSettings()
    warm_up: WarmUpSettings = WarmUpSettings()
    model: NearbyPath | None = None
    learn: bool | None = None  # by default, true unless there is a trained model
    # For each partition, in place of a share of the worker's.
    memory: ByteSize | None = Field(None, ge=limits.LEAST_MEMORY)

    @model_validator(mode="before")
    @classmethod
    def _as_the_format_suggests(cls, given: Any) -> Any:
        return with_format_defaults(given, cls.content == "text") if isinstance(given, dict) else given

    @field_validator("detectors", mode="before")
    @classmethod
    def _of_this_kind(cls, given: Any, info: ValidationInfo) -> list[DetectorChoice]:
        return choose_detectors(given, cls.detector_families, info.context or {})

    @model_validator(mode="after")
    def _routes_by_a_key(self) -> Self:
        if self.routing == "always" and not self.key:
            raise Misplaced(("routing",), "routing needs a `key` to route by")
        return self

    @model_validator(mode="after")
    def _can_have_its_features(self) -> Self:
        if not self.features:
            return self
        if self.window:
            raise Misplaced(
                ("features",), "features belong to single events, so they do not go with `window`"
            )
        if not self.takes_features:
            raise Misplaced(("features",), "only `kind: records` has features")
        if not self.key:
            raise Misplaced(("features",), "features need a `key`, such as the card whose past they describe")
        if len(self.features) > limits.FEATURES_PER_PIPELINE:
            raise Misplaced(("features",), f"a pipeline has at most {limits.FEATURES_PER_PIPELINE}")
        for name in (name for name in self.types if name in self.features):
            raise Misplaced(("types", name), "a feature has its own type")
        read = {"key": self.key, "time": [self.time] if self.time else [], "filter": list(self.filter)}
        require_own_names(self.features, read)
        return self

    @model_validator(mode="after")
    def _fits_the_kind(self) -> Self:
        if self.types and self.content != "fields":
            raise Misplaced(("types",), "only records and metrics have types")
        if self.alerts.limits and self.content != "fields":
            raise Misplaced(("alerts", "limits"), "only records and metrics have limits")
        if self.window and not self.is_series:
            raise Misplaced(("window",), "windows are scored as series: set `kind: metrics`")
        if "counter" in self.types.values() and not self.is_series:
            raise Misplaced(("types",), "only `kind: metrics` has counters")
        if "counter" in self.types.values() and (names := [*self.detector_settings()]) not in (
            [],
            ["series"],
        ):
            cause = f"{names[0]} cannot score a counter's rate: use `series`, or move the field to `ignore`"
            raise Misplaced(("types",), cause)
        return self

    @model_validator(mode="after")
    def _redacts_what_it_means_to(self) -> Self:
        """These fields are shown whatever the events hold, so a slip must be found here."""
        shown = [
            it
            for it in (*self.key, *self.alerts.group_by, *self.alerts.quoted_fields)
            if not self.redaction.hides(it)
        ]
        for field, path in product(shown, self.redact):
            if _is_a_slip(path, field):
                raise Misplaced(
                    ("redact",), f"{path!r} would leave {field!r} in the outputs; did you mean that?"
                )
        return self

    @model_validator(mode="after")
    def _fits_the_format(self) -> Self:
        if self.format == "text" and self.content == "fields" and not self.window:
            cause = f"{self.kind} need fields: for raw lines, set `kind` to logs or text, or `format` to csv"
            raise Misplaced(("format",), cause)
        if self.content == "image" and self.format not in ("auto", "json", *REGISTERED):
            raise Misplaced(("format",), "pictures are raw bytes or JSON: leave `format` out")
        if self.content == "image" and self.split:
            raise Misplaced(("split",), "a message holds one picture")
        if self.split and self.format not in ("auto", "json", *REGISTERED):
            raise Misplaced(("split",), f"`format: {self.format}` says itself what the events are")
        if self.format == "csv" and not self.csv:
            raise Misplaced(("format",), "name the cells of a line, as in `csv: {columns: [time, amount]}`")
        if self.csv and self.format != "csv":
            raise Misplaced(("csv",), "this section is for `format: csv`")
        return self

    @property
    def redaction(self) -> Redaction:
        """Of the fields in `redact`, and of the features that would give them away."""
        named = Redaction(self.redact, self.mask)
        derived = [name for name, it in self.features.items() if any(map(named.hides, it.reveals(self.time)))]
        return Redaction([*self.redact, *derived], self.mask) if derived else named

    @property
    def hides_key(self) -> bool:
        return any(map(self.redaction.hides, self.key))

    @property
    def hides_time(self) -> bool:
        return self.time is not None and self.redaction.hides(self.time)

    @property
    def key_fingerprint(self) -> dict[str, Any]:
        """Differs when slots no longer stand for the same keys. All per-key state includes it in its own."""
        return {"key": self.key, "key_hidden": self.hides_key}

    @property
    def entity_fields(self) -> tuple[str, ...]:
        """None that is redacted. An event that has none of them has its key as its entity."""
        named = self.alerts.group_by or default_entity(self.format, self.key)
        return tuple(it for it in named if not self.redaction.hides(it))

    @property
    def watches_silence(self) -> bool:
        wanted = self.is_series if self.alerts.silence is None else self.alerts.silence
        return bool(wanted and self.key and not self.window)

    @property
    def uses_a_network(self) -> bool:
        return False

    @property
    def finds_new_subjects(self) -> bool:
        return False

    @property
    def alerts_across_keys(self) -> bool:
        """Whether slot 0 follows the events of all keys, for the alerts that they have together."""
        return bool(self.features or (self.key and self.finds_new_subjects))

    @property
    def why_no_feedback(self) -> str | None:
        """Why no rule on one event could describe this pipeline's alerts, if that is so."""
        if self.window:
            return "its alerts are about windows, not events; see `alerts.min_change` and `alerts.direction`"
        return None

    def detector_settings(self, **default: Settings) -> dict[str, Any]:
        """The chosen detectors' settings by name, or else these."""
        return {choice.name: choice.settings for choice in self.detectors} or default

    def message_reader(self) -> MessageReader:
        """For the formats that leave it to the kind."""
        if self.content == "text":
            texts = self.text_reader()
            return MessageReader(texts.read, texts.require_text)
        return MessageReader(self.text_reader().read if self.format == "text" else read_records)

    def text_reader(self) -> TextReader:
        return TextReader(self.format, self.fields, (*self.ignore, *self.key), self.raw_names)

    @property
    def raw_names(self) -> list[str]:
        """A raw message has no field names, so `redact` may call its text by any of the usual ones."""
        return [*(name for name in self.redact if name in USUAL_FIELDS), self.raw_field]


class OutputTopics(NamedTuple):
    scores: str
    alerts: str
    dead_letters: str


def output_topics(name: str, settings: PipelineSettings) -> OutputTopics:
    outputs = settings.outputs
    return OutputTopics(
        outputs.scores or f"{name}.scores",
        outputs.alerts or f"{name}.alerts",
        outputs.dead_letters or f"{name}.dead-letters",
    )


def app_topics(app: str) -> dict[str, str]:
    """By role. All pipelines share them."""
    return {role: f"{app}.{role}" for role in ("grouping", "incidents", "feedback")}
