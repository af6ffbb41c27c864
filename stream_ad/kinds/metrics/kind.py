"""`kind: metrics`: readings in time, with one or many fields for each key."""

from stream_ad.kinds.base import Kind, Scorer
from stream_ad.kinds.metrics.scorer import SeriesScorer
from stream_ad.kinds.metrics.settings import MetricPipelineSettings, SeriesSettings
from stream_ad.kinds.records.scorer import RecordScorer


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
            return SeriesScorer(settings, chosen, learning)
        return RecordScorer(settings, learning, training)
