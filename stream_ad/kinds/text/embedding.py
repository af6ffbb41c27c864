"""`embedding`: a pretrained encoder as the feature step under the sliding-window detectors."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from stream_ad.detectors import registry
from stream_ad.detectors.base import Detector
from stream_ad.detectors.knn import KnnSettings
from stream_ad.detectors.mean_distance import MeanDistance
from stream_ad.explanations import Explanation
from stream_ad.inputs.events import Events
from stream_ad.kernels import Ints
from stream_ad.kinds.base import Diagnostics, Scored, Scorer
from stream_ad.kinds.text.settings import EmbeddingSettings
from stream_ad.kinds.text.source import TextSource, WordAttributions, describe_fields
from stream_ad.kinds.vectors import VectorEvidence, VectorScorer
from stream_ad.neural import require_neural
from stream_ad.neural.settings import EncoderSettings
from stream_ad.settings.pipeline import PipelineSettings
from stream_ad.state.stateful import Stateful
from stream_ad.stats.calibration import RUN
from stream_ad.stats.scaling import IDENTITY

if TYPE_CHECKING:
    from stream_ad.neural.encoder import SentenceEncoder

_NEIGHBOURS = 10  # whose words count as usual, in a reason


def encoder_for(settings: PipelineSettings) -> "SentenceEncoder":
    require_neural("embedding")
    from stream_ad.neural.encoder import shared_encoder

    chosen = settings.detector_settings().get("embedding", EmbeddingSettings())
    return shared_encoder(
        EncoderSettings(**{name: getattr(chosen, name) for name in EncoderSettings.model_fields})
    )


def _detector(name: str, settings: Any) -> Detector:
    if name != "embedding":
        return registry.lookup(name)(settings)
    # Where the encoder lies and runs must not enter the state's fingerprint.
    return MeanDistance(KnnSettings(k=settings.k, window=settings.window))


class EmbeddingScorer(Scorer):
    def __init__(
        self, settings: PipelineSettings, source: TextSource, learning: bool, training: bool
    ) -> None:
        detectors = {
            name: _detector(name, given)
            for name, given in settings.detector_settings(embedding=EmbeddingSettings()).items()
        }
        self.detector_names = list(detectors)
        self._source, self._encoder = source, encoder_for(settings)
        self._vectors = VectorScorer(
            detectors,
            vectors={"vectors": settings.kind, "encoder": self._encoder.fingerprint},
            key=settings.key_fingerprint if settings.key else None,
            memory=settings.memory,
            learning=learning,
            training=training,
        )
        self._vectors.widen(np.full(self._encoder.dimensions, IDENTITY, np.int8), Diagnostics())
        self._fields: list[str] = []

    def sections(self) -> dict[str, Stateful]:
        return self._vectors.sections()

    def score(self, events: Events, slots: Ints, diagnostics: Diagnostics) -> Scored:
        documents = events.documents
        self._fields = self._source.fields_of(documents[0])
        found = self._vectors.score(events.encoded.astype(np.float64), slots, events.times)
        return Scored(
            found.surprise,
            found.detectors,
            found.own,
            lambda at: self._explain(documents[at], found.evidence(at)),
            in_fault=found.in_flood,
        )

    def _explain(self, document: Any, evidence: VectorEvidence) -> Explanation:
        queries, at = evidence.scored.queries, evidence.at

        def attribute(text: str, count: int) -> WordAttributions:
            # The window as of its last refit: the texts of a run must not excuse each other's words.
            reference = evidence.baseline.windows.reference(int(queries.slots[at])).T
            distances = np.square(reference - queries.rows[at]).sum(axis=1)
            nearest = reference[np.argsort(distances, kind="stable")[:_NEIGHBOURS]]
            return [(odd.word, odd.share) for odd in self._encoder.odd_words(text, nearest, count)]

        lasting = bool(evidence.scored.calibrated.evidence[at] >= RUN)
        return self._source.explain(document, attribute, lasting)

    def maintain(self, keys: int, diagnostics: Diagnostics) -> None:
        self._vectors.maintain(keys, diagnostics)

    def restored(self, reset: set[str], diagnostics: Diagnostics) -> None:
        self._vectors.restored(reset, diagnostics)
        if "pooled.windows" in reset:
            diagnostics.notices.append("the encoder or the method changed: the state starts afresh")

    def finish_training(
        self, keys: int, diagnostics: Diagnostics, time_limit: float | None
    ) -> Mapping[str, bytes]:
        self._vectors.finish_training(keys)
        return {}

    def describe(self) -> list[str]:
        return describe_fields(self._fields)
