"""`embedding`: a pretrained encoder as the feature step under the sliding-window detectors.

A text has two statistics, which share its p-value: how unusual it is by itself, and how far it is part of a
new subject (`subjects.py`).
"""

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
from stream_ad.kinds.text.keywords import explain_subject
from stream_ad.kinds.text.settings import EmbeddingSettings
from stream_ad.kinds.text.source import TextSource, WordAttributions, describe_fields
from stream_ad.kinds.text.subject_alerts import with_subjects
from stream_ad.kinds.text.subjects import Subjects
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
        self._subjects = None
        if settings.finds_new_subjects:
            self._subjects = Subjects(self._vectors.pooled.windows, list(settings.redact), learning)
        self._learning, self._keyed = learning, bool(settings.key)
        self._fields: list[str] = []

    def sections(self) -> dict[str, Stateful]:
        return self._vectors.sections() | (self._subjects.sections() if self._subjects else {})

    def score(self, events: Events, slots: Ints, diagnostics: Diagnostics) -> Scored:
        documents = events.documents
        self._fields = self._source.fields_of(documents[0])
        found = self._vectors.score(events.encoded.astype(np.float64), slots, events.times)
        scored = Scored(
            found.surprise,
            found.detectors,
            found.own,
            lambda at: self._explain(documents[at], found.evidence(at)),
            in_fault=found.in_flood,
        )
        if self._subjects is None:
            return scored
        quotes = list(map(self._source.quotable, documents))
        subjects = self._subjects.score(events.encoded, quotes, events.times)
        return with_subjects(
            scored,
            subjects,
            is_lasting=lambda at: _is_lasting(found.evidence(at)),
            explain=lambda at: explain_subject(
                subjects.clusters[at], self._source.fields_of(documents[at]), self._encoder.encode
            ),
            keyed=self._keyed,
        )

    def _explain(self, document: Any, evidence: VectorEvidence) -> Explanation:
        queries, at = evidence.scored.queries, evidence.at

        def attribute(text: str, count: int) -> WordAttributions:
            # The window as of its last refit: the texts of a run must not excuse each other's words.
            reference = evidence.baseline.windows.reference(int(queries.slots[at])).T
            distances = np.square(reference - queries.rows[at]).sum(axis=1)
            nearest = reference[np.argsort(distances, kind="stable")[:_NEIGHBOURS]]
            return [(odd.word, odd.share) for odd in self._encoder.odd_words(text, nearest, count)]

        return self._source.explain(document, attribute, _is_lasting(evidence))

    def maintain(self, keys: int, diagnostics: Diagnostics) -> None:
        self._vectors.maintain(keys, diagnostics)
        if self._subjects and self._learning:
            self._subjects.choose_older(whole_window=False)
            self._subjects.calibrator.refresh()

    def restored(self, reset: set[str], diagnostics: Diagnostics) -> None:
        self._vectors.restored(reset, diagnostics)
        if self._subjects and self._subjects.is_fresh:  # from a release or a topology without subjects
            self._subjects.choose_older(whole_window=not self._learning)
        if "pooled.windows" in reset:
            diagnostics.notices.append("the encoder or the method changed: the state starts afresh")

    def finish_training(
        self, keys: int, diagnostics: Diagnostics, time_limit: float | None
    ) -> Mapping[str, bytes]:
        self._vectors.finish_training(keys)
        if self._subjects:
            self._subjects.forget_recent()
            self._subjects.choose_older(whole_window=True)
        return {}

    def describe(self) -> list[str]:
        return describe_fields(self._fields)


def _is_lasting(evidence: VectorEvidence) -> bool:
    return bool(evidence.scored.calibrated.evidence[evidence.at] >= RUN)
