"""`kind: text`: prose, under a pretrained encoder, a network of its own, or an n-gram model."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from stream_ad.errors import CorruptState
from stream_ad.explanations import Explanation
from stream_ad.fields.schema import Origin
from stream_ad.inputs.paths import Path
from stream_ad.kernels import Singles
from stream_ad.kinds.base import ReportView, Scorer
from stream_ad.kinds.supervised import SupervisedKind
from stream_ad.kinds.text.embedding import EmbeddingScorer, encoder_for
from stream_ad.kinds.text.keywords import keywords, words_of
from stream_ad.kinds.text.ngram import NgramScorer
from stream_ad.kinds.text.settings import TRAINED, TextPipelineSettings
from stream_ad.kinds.text.source import TextSource, WordAttributions
from stream_ad.kinds.text.trained import TextMethod, TrainedScorer
from stream_ad.models.version import ModelVersion
from stream_ad.settings.pipeline import PipelineSettings
from stream_ad.state.packing import pack, unpack
from stream_ad.supervised.base import SupervisedDetector
from stream_ad.supervised.conditions import EMBEDDING, EventColumns
from stream_ad.supervised.examples import NORMAL_CLASS, Examples

if TYPE_CHECKING:
    from stream_ad.neural.base import TextModel
    from stream_ad.neural.encoder import SentenceEncoder

_DIRECTIONS = "directions"  # a model's file: from the normal texts towards each class


class Text(SupervisedKind):
    """No network is loaded until a scorer or an encoding is asked for."""

    Settings: ClassVar[type[PipelineSettings]] = TextPipelineSettings
    report_view: ClassVar[ReportView] = "texts"
    event_noun = "text"

    def __init__(self, settings: PipelineSettings, source: TextSource | None = None) -> None:
        super().__init__(settings)
        self._source = source or TextSource(settings)
        self.trains_a_network = any(choice.name in TRAINED for choice in settings.detectors)
        self._network: TextModel[Any] | None = None
        self._directions: Singles = np.zeros((0, 0), np.float32)

    def encode(self, documents: Sequence[Any]) -> Any:
        if self.trains_a_network or not self.settings.uses_a_network:
            return None
        return self.encoder.encode(list(map(self._source.text_of, documents)))

    def use_model(self, model: ModelVersion) -> None:
        super().use_model(model)
        if self.classifiers:
            if _DIRECTIONS not in model.files:
                raise CorruptState(f"model {model.name} is damaged: it has no file {_DIRECTIONS}")
            self._directions = unpack(model.files[_DIRECTIONS])["directions"]
        if self.trains_a_network and self._network is None:
            self._network = self._method.load_version(model)

    @cached_property
    def encoder(self) -> "SentenceEncoder":
        return encoder_for(self.settings)

    @cached_property
    def _method(self) -> TextMethod:
        return TextMethod(self.settings)

    def unsupervised_scorer(self, settings: PipelineSettings, learning: bool, training: bool) -> Scorer:
        if not self.settings.uses_a_network:
            return NgramScorer(
                self.settings, self.settings.detector_settings()["ngram"], self._source, learning
            )
        if not self.trains_a_network:
            return EmbeddingScorer(settings, self._source, learning, training)
        return TrainedScorer(self.settings, self._source, self._method, self._network, learning, training)

    def columns(self, documents: Sequence[Any], encoded: Any) -> EventColumns:
        return EventColumns(documents, vectors=encoded)

    def example_fields(self, columns: EventColumns, origins: Sequence[Origin]) -> dict[Path, bool]:
        return {(EMBEDDING, str(at)): True for at in range(self.encoder.dimensions)}

    def example_files(self, examples: Examples) -> Mapping[str, bytes]:
        vectors = np.asarray(examples.columns.vectors)
        means = [
            vectors[examples.labels == it].mean(axis=0)
            for it in (NORMAL_CLASS, *range(len(examples.classes)))
        ]
        return {_DIRECTIONS: pack({"directions": np.array(means[1:]) - means[0]})}

    def explain_class(self, method: SupervisedDetector, document: Any, target: int, lead: str) -> Explanation:
        def attribute(text: str, count: int) -> WordAttributions:
            return keywords(dict.fromkeys(words_of(text), 1), self._directions[target], self.encoder.encode)

        return self._source.explain(document, attribute, lasting=False, lead=lead)
