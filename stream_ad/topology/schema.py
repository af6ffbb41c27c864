"""What a topology may say."""

import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field

from stream_ad.inputs.paths import parse_path
from stream_ad.settings import Settings
from stream_ad.topology.alerts import AlertSettings
from stream_ad.topology.detectors import DetectorChoice
from stream_ad.topology.kafka import KafkaSettings


def _field_path(text: str) -> str:
    parse_path(text)
    return text


def _kafka_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9._-]{0,199}", text):
        raise ValueError("use up to 200 letters, digits, dots, dashes and underscores")
    return text


def _listed(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


FieldPath = Annotated[str, AfterValidator(_field_path)]
FieldPaths = Annotated[tuple[FieldPath, ...], BeforeValidator(_listed)]
KafkaName = Annotated[str, AfterValidator(_kafka_name)]


class OutputSettings(Settings):
    scores: KafkaName | None = None
    alerts: KafkaName | None = None
    dead_letters: KafkaName | None = None
    only_anomalies: bool = False


class PipelineSettings(Settings):
    topic: KafkaName
    kind: Literal["records"] = "records"
    key: FieldPaths = ()
    time: FieldPath | None = None
    fields: FieldPaths = ()  # when given, only these are scored
    ignore: FieldPaths = ()
    types: dict[FieldPath, Literal["number", "category"]] = Field(default_factory=dict)
    redact: FieldPaths = ()
    detectors: Annotated[tuple[DetectorChoice, ...], BeforeValidator(_listed)] = ()
    alerts: AlertSettings = AlertSettings()
    outputs: OutputSettings = OutputSettings()
    model: Path | None = None
    learn: bool | None = None  # by default, true unless there is a trained model
    memory: ByteSize = Field(ByteSize(128 * 2**20), ge=2**20)  # for each partition


class Topology(Settings):
    app: KafkaName
    kafka: KafkaSettings = KafkaSettings()
    pipelines: dict[KafkaName, PipelineSettings] = Field(min_length=1)
