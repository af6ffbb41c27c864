"""What a topology may say. docs/reference/topology.md describes every key."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    ByteSize,
    Field,
    SerializeAsAny,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from stream_ad import limits
from stream_ad.inputs.formats import REGISTERED
from stream_ad.kinds.registry import DEFAULT_KIND, KINDS, kind_named
from stream_ad.resources import memory_for_state
from stream_ad.settings.durations import Seconds
from stream_ad.settings.formats import RegistrySettings, with_format_defaults
from stream_ad.settings.pipeline import KafkaName, PipelineSettings, app_topics, output_topics
from stream_ad.settings.section import Misplaced, Section, first_problem, suggestion
from stream_ad.supervised.registry import SETTINGS as SUPERVISED
from stream_ad.topology.alertmanager import AlertmanagerSettings
from stream_ad.topology.console import ConsoleAddress
from stream_ad.topology.remote_write import RemoteWriteSettings

_MISPLACED_DETECTORS = {
    name: f"{name} is for records and text; other kinds learn from `stream-ad label`" for name in SUPERVISED
}


def pipeline_settings(given: Any, context: Mapping[str, Any] | None = None) -> PipelineSettings:
    """A pipeline's keys as the settings of its kind. Raises Misplaced."""
    if isinstance(given, PipelineSettings):
        return given
    schema = PipelineSettings
    if isinstance(given, dict):
        kind = with_format_defaults(given).get("kind")
        kind = DEFAULT_KIND if kind is None else kind
        if not isinstance(kind, str) or kind not in KINDS:
            raise Misplaced(("kind",), f"not a valid choice; {suggestion(str(kind), KINDS)}")
        schema = kind_named(kind).Settings
        foreign = [
            key for key, value in given.items() if key not in schema.model_fields and _is_unused(key, value)
        ]
        given = {key: value for key, value in given.items() if key not in foreign} | {"kind": kind}
    try:
        return schema.model_validate(
            given, context={**(context or {}), "misplaced_detectors": _MISPLACED_DETECTORS}
        )
    except ValidationError as error:
        raise Misplaced(*first_problem(error, schema)) from None


def _is_unused(key: str, value: Any) -> bool:
    """Another kind's key may stand at its default, as in a model's manifest. Any other value is refused."""
    for name in KINDS:
        if field := kind_named(name).Settings.model_fields.get(key):
            with suppress(ValidationError):
                if (
                    value is None
                    or TypeAdapter(field.rebuild_annotation()).validate_python(value) == field.default
                ):
                    return True
            raise Misplaced((key,), f"this is for `kind: {name}`")
    return False


def of_its_kind(given: Any, info: ValidationInfo) -> PipelineSettings:
    return pipeline_settings(given, info.context)


class KafkaSettings(Section):
    brokers: str = "localhost:9092"
    session_timeout: Seconds = Field(10, ge=1, le=1_800)  # until a dead worker's partitions move
    snapshot_interval: Seconds = Field(30, gt=0)  # a busy partition takes them sooner
    stuck_timeout: Seconds = Field(300, ge=1)  # one step of work that takes longer ends the worker
    compression: Literal["lz4", "zstd", "gzip", "snappy", "none"] = "lz4"  # of what workers write


class Topology(Section):
    app: KafkaName
    kafka: KafkaSettings = KafkaSettings()
    memory: ByteSize | None = Field(None, ge=limits.LEAST_MEMORY)  # for all of one worker's state
    alertmanager: AlertmanagerSettings | None = None
    remote_write: RemoteWriteSettings | None = None
    console: ConsoleAddress | None = None  # as its users reach it, for links
    schema_registry: RegistrySettings | None = None  # for each pipeline that names none
    pipelines: dict[KafkaName, Annotated[SerializeAsAny[PipelineSettings], BeforeValidator(of_its_kind)]] = (
        Field(min_length=1)
    )

    @property
    def memory_budget(self) -> int:
        return self.memory or memory_for_state(any(it.uses_a_network for it in self.pipelines.values()))

    @field_validator("pipelines")
    @classmethod
    def _share_the_registry(
        cls, pipelines: dict[str, PipelineSettings], info: ValidationInfo
    ) -> dict[str, PipelineSettings]:
        for name, settings in pipelines.items():
            registry = settings.schema_registry or info.data.get("schema_registry")
            if settings.format in REGISTERED and not registry:
                raise Misplaced((name, "format"), "this format needs `schema_registry: {url: URL}`")
            pipelines[name] = settings.model_copy(update={"schema_registry": registry})
        return pipelines

    @model_validator(mode="after")
    def _each_topic_has_one_use(self) -> Self:
        uses = {settings.topic: f"the input of {name}" for name, settings in self.pipelines.items()}
        for role, topic in app_topics(self.app).items():
            if uses.setdefault(topic, f"used for {role}") != f"used for {role}":
                raise Misplaced(("app",), f"{topic} is {uses[topic]}, and this app needs it for its {role}")
        for name, settings in self.pipelines.items():
            for role, topic in output_topics(name, settings)._asdict().items():
                use = f"used for {role}"
                if uses.setdefault(topic, use) != use:
                    raise Misplaced(("pipelines", name, "outputs", role), f"{topic} is already {uses[topic]}")
        return self
