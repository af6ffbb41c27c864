"""`embedding`: a pretrained encoder as the feature step under the sliding-window detectors."""

from typing import TYPE_CHECKING, Any

import numpy as np

from stream_ad.alerting.calibration import PERSISTENCE
from stream_ad.alerting.reasons import Explanation
from stream_ad.detectors import registry
from stream_ad.detectors.base import Detector
from stream_ad.detectors.knn import KnnSettings
from stream_ad.features.vectors import IDENTITY
from stream_ad.inputs.events import Events
from stream_ad.kernels import Ints
from stream_ad.kinds.base import Report, Scorer, Verdicts, key_fingerprint
from stream_ad.kinds.mean_distance import MeanDistance
from stream_ad.kinds.text.settings import EmbeddingSettings
from stream_ad.kinds.text.source import Blame, TextSource
from stream_ad.kinds.vectors import VectorScorer
from stream_ad.neural import require_neural
from stream_ad.neural.settings import EncoderSettings
from stream_ad.state.stateful import Stateful
from stream_ad.topology.schema import PipelineSettings

if TYPE_CHECKING:
    from stream_ad.neural.encoder import SentenceEncoder

_NEIGHBOURS = 10  # whose words count as usual, in a reason


def encoder_for(settings: PipelineSettings) -> "SentenceEncoder":
    require_neural("embedding")
    from stream_ad.neural.encoder import shared_encoder

    chosen = _chosen(settings).get("embedding", EmbeddingSettings())
    return shared_encoder(
        EncoderSettings(**{name: getattr(chosen, name) for name in EncoderSettings.model_fields})
    )


def _chosen(settings: PipelineSettings) -> dict[str, Any]:
    return {choice.name: choice.settings for choice in settings.detectors} or {
        "embedding": EmbeddingSettings()
    }


def _detector(name: str, settings: Any) -> Detector:
    if name != "embedding":
        return registry.lookup(name)(settings)
    # Where the encoder lies and runs must not enter the state's fingerprint.
    return MeanDistance(KnnSettings(k=settings.k, window=settings.window))


class EmbeddingScorer(Scorer):
    def __init__(
        self, settings: PipelineSettings, source: TextSource, learning: bool, training: bool
    ) -> None:
        detectors = {name: _detector(name, given) for name, given in _chosen(settings).items()}
        self.detector_names = list(detectors)
        self._source, self._encoder = source, encoder_for(settings)
        self._vectors = VectorScorer(
            detectors,
            vectors={"vectors": settings.kind, "encoder": self._encoder.fingerprint},
            key=key_fingerprint(settings) if settings.key else None,
            memory=settings.memory,
            learning=learning,
            training=training,
        )
        self._vectors.widen(np.full(self._encoder.dimensions, IDENTITY, np.int8), Report())
        self._documents: list[Any] = [None]

    def sections(self) -> dict[str, Stateful]:
        return self._vectors.sections()

    def score(self, events: Events, slots: Ints, report: Report) -> Verdicts:
        self._documents = events.documents
        return self._vectors.score(events.encoded.astype(np.float64), slots)

    def explain(self, event: int) -> Explanation:
        finding = self._vectors.finding(event)
        queries, at = finding.scored.queries, finding.at

        def blame(text: str, count: int) -> Blame:
            # The window as of its last refit: the texts of a run must not excuse each other's words.
            reference = finding.baseline.windows.reference(int(queries.slots[at])).T
            distances = np.square(reference - queries.rows[at]).sum(axis=1)
            nearest = reference[np.argsort(distances, kind="stable")[:_NEIGHBOURS]]
            return [(odd.word, odd.share) for odd in self._encoder.odd_words(text, nearest, count)]

        lasting = bool(finding.scored.judgement.evidence[at] == PERSISTENCE)
        return self._source.explain(self._documents[event], blame, lasting)

    def review(self, keys: int, report: Report) -> None:
        self._vectors.review(keys, report)

    def restored(self, reset: set[str], report: Report) -> None:
        self._vectors.restored(reset, report)
        if "pooled.windows" in reset:
            report.notices.append("the encoder or the method changed: the state starts afresh")

    def finish_training(self, keys: int) -> None:
        self._vectors.finish_training(keys)

    def describe(self) -> list[str]:
        return self._source.describe(self._documents[0])
