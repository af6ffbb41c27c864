"""The settings of `kind: text` and of its detectors, which logs can name too. Imports no torch."""

from typing import Literal

from pydantic import Field

from stream_ad.detectors import registry
from stream_ad.detectors.base import WindowSettings
from stream_ad.neural.settings import CvddSettings, DateSettings, EncoderSettings
from stream_ad.settings import Settings
from stream_ad.settings.pipeline import PipelineSettings
from stream_ad.supervised.registry import ClassifierSettings, PnRuleSettings

MIN_TRAINING_TEXTS = 640  # a fifth of them calibrate


class EmbeddingSettings(EncoderSettings, WindowSettings):
    k: int = Field(10, ge=1, le=256)


class _FirstEventsSettings(Settings):
    warm_up: int = Field(
        2000, ge=MIN_TRAINING_TEXTS, le=100_000
    )  # with no `model`, a partition trains on this many events


class DateDetectorSettings(DateSettings, _FirstEventsSettings):
    pass


class CvddDetectorSettings(CvddSettings, _FirstEventsSettings):
    pass


class PagingSettings(Settings):
    # A new or rare line below this level is scored, but opens no incident.
    page_from: Literal["debug", "info", "warn", "error", "fatal"] = "warn"


class NgramSettings(PagingSettings):
    order: int = Field(2, ge=1, le=4)  # a token is predicted from the `order - 1` before it


class TextClassifierSettings(ClassifierSettings):
    method: Literal["forest", "network", "svm"] = "svm"  # no one number of an embedding means much to a tree


SUPERVISED: dict[str, type[Settings]] = {"classifier": TextClassifierSettings, "pnrule": PnRuleSettings}
TRAINED: dict[str, type[Settings]] = {"date": DateDetectorSettings, "cvdd": CvddDetectorSettings}
NETWORKS = (
    registry.including({"embedding": EmbeddingSettings}),
    {"date": DateDetectorSettings},
    {"cvdd": CvddDetectorSettings},
)


class TextPipelineSettings(PipelineSettings):
    content, raw_field = "text", "text"
    detector_families = (
        {"ngram": NgramSettings},
        registry.including({"embedding": EmbeddingSettings, **SUPERVISED}),
        *NETWORKS[1:],
    )

    new_subjects: bool = True  # whether `embedding` alerts on a subject that grows

    @property
    def has_embeddings(self) -> bool:
        return not self.detector_settings().keys() & {"ngram", *TRAINED}

    @property
    def finds_new_subjects(self) -> bool:
        return self.new_subjects and self.has_embeddings

    @property
    def uses_a_network(self) -> bool:
        return "ngram" not in self.detector_settings()
