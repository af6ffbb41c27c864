"""The settings of `kind: metrics`, and of its `series` method."""

from pydantic import Field, field_serializer

from stream_ad.detectors import registry
from stream_ad.settings import Settings
from stream_ad.settings.durations import Seconds
from stream_ad.settings.pipeline import PipelineSettings


class SeriesSettings(Settings):
    accept_after: Seconds = Field(12 * 3600, gt=0)  # a change that holds still this long is the new normal
    tolerance_percent: float = Field(1.5, ge=0, lt=100)  # of the level: a smaller change is no anomaly

    @field_serializer("accept_after")
    def _with_its_unit(self, seconds: float) -> str:
        return f"{seconds:f}s"


class MetricPipelineSettings(PipelineSettings):
    is_series = True
    detector_families = {"series": SeriesSettings}, registry.SETTINGS
