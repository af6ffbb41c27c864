"""`kind: text`: prose, under a pretrained encoder, a network of its own, or an n-gram model."""

from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

from stream_ad.kinds.base import Kind, ReportView, Scorer
from stream_ad.kinds.text.embedding import EmbeddingScorer, encoder_for
from stream_ad.kinds.text.ngram import NgramScorer
from stream_ad.kinds.text.settings import TRAINED, TextPipelineSettings
from stream_ad.kinds.text.source import TextSource
from stream_ad.kinds.text.trained import TextMethod, TrainedScorer
from stream_ad.models.version import ModelVersion
from stream_ad.settings.pipeline import PipelineSettings

if TYPE_CHECKING:
    from stream_ad.neural.base import TextModel
    from stream_ad.neural.encoder import SentenceEncoder


class Text(Kind):
    """No network is loaded until a scorer or an encoding is asked for."""

    Settings: ClassVar[type[PipelineSettings]] = TextPipelineSettings
    report_view: ClassVar[ReportView] = "texts"
    event_noun = "text"

    def __init__(self, settings: PipelineSettings, source: TextSource | None = None) -> None:
        super().__init__(settings)
        self._source = source or TextSource(settings)
        self.trains_a_network = any(choice.name in TRAINED for choice in settings.detectors)
        self._network: TextModel[Any] | None = None

    def encode(self, documents: list[Any]) -> Any:
        if self.trains_a_network or not self.settings.uses_a_network:
            return None
        return self._encoder.encode(list(map(self._source.text_of, documents)))

    def use_model(self, model: ModelVersion) -> None:
        if self.trains_a_network and self._network is None:
            self._network = self._method.load_version(model)

    @cached_property
    def _encoder(self) -> "SentenceEncoder":
        return encoder_for(self.settings)

    @cached_property
    def _method(self) -> TextMethod:
        return TextMethod(self.settings)

    def new_scorer(self, *, learning: bool, training: bool) -> Scorer:
        if not self.settings.uses_a_network:
            return NgramScorer(
                self.settings, self.settings.detector_settings()["ngram"], self._source, learning
            )
        if not self.trains_a_network:
            return EmbeddingScorer(self.settings, self._source, learning, training)
        return TrainedScorer(self.settings, self._source, self._method, self._network, learning, training)
