"""`kind: metrics`: readings in time, with one or many fields for each key. And its settings."""

from pydantic import Field, field_serializer

from stream_ad.detectors import registry
from stream_ad.kinds.base import Kind, Scorer
from stream_ad.kinds.metrics.scorer import SeriesScorer
from stream_ad.kinds.records.scorer import RecordScorer
from stream_ad.settings import Settings
from stream_ad.settings.durations import Seconds
from stream_ad.settings.pipeline import PipelineSettings


class SeriesSettings(Settings):
    accept_after: Seconds = Field(12 * 3600, gt=0)  # a change that lasts this long is the new normal

    @field_serializer("accept_after")
    def _with_its_unit(self, seconds: float) -> str:
        return f"{seconds:f}s"


class MetricPipelineSettings(PipelineSettings):
    is_series = True
    detector_families = {"series": SeriesSettings}, registry.SETTINGS


class Metrics(Kind):
    Settings = MetricPipelineSettings
    report_view = "series"

    def new_scorer(self, *, learning: bool, training: bool) -> Scorer:
        settings = self.settings
        if settings.window:  # its documents hold the windows' figures, and none of the input's fields
            gauges = dict.fromkeys(settings.window.names, "number")
            settings = settings.model_copy(update={"fields": (), "ignore": (), "types": gauges})
        chosen = settings.detectors[0].settings if settings.detectors else SeriesSettings()
        if isinstance(chosen, SeriesSettings):
            return SeriesScorer(settings, chosen.accept_after, learning)
        return RecordScorer(settings, learning, training)
