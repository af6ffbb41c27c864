"""How a worker reaches Kafka, and how it keeps time there."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from stream_ad.topology.durations import parse_seconds
from stream_ad.topology.section import Section

Seconds = Annotated[float, BeforeValidator(lambda text: parse_seconds(str(text)))]


class KafkaSettings(Section):
    brokers: str = "localhost:9092"
    session_timeout: Seconds = Field(10, ge=1, le=1_800)  # until a dead worker's partitions move
    snapshot_interval: Seconds = Field(30, gt=0)  # a busy partition takes them sooner
    stuck_timeout: Seconds = Field(300, ge=1)  # one step of work that takes longer ends the worker
