"""`kind: records`, under unsupervised detectors, supervised ones, or both."""

from stream_ad.detectors import registry
from stream_ad.errors import UserError
from stream_ad.kinds.base import Kind, Scorer
from stream_ad.kinds.records.scorer import RecordScorer
from stream_ad.kinds.records.supervised import CalibratedClassifier, SupervisedScorer, supervised_choices
from stream_ad.models.version import ModelVersion
from stream_ad.settings.pipeline import PipelineSettings
from stream_ad.supervised.registry import SETTINGS as SUPERVISED


class RecordPipelineSettings(PipelineSettings):
    is_independent = True
    detector_families = (registry.including(SUPERVISED),)
    takes_features = True


class Records(Kind):
    Settings = RecordPipelineSettings
    report_view = "projection"

    def __init__(self, settings: PipelineSettings) -> None:
        super().__init__(settings)
        self._supervised = supervised_choices(settings)
        self._classifiers: list[CalibratedClassifier] = []

    def use_model(self, model: ModelVersion) -> None:
        self._classifiers = self._classifiers or [
            CalibratedClassifier.load(choice.name, model) for choice in self._supervised
        ]

    def new_scorer(self, *, learning: bool, training: bool) -> Scorer:
        if not self._supervised:
            return RecordScorer(self.settings, learning, training)
        if not (self._classifiers or training):
            name = self._supervised[0].name
            raise UserError(
                f"{name} needs a trained model: make one with "
                f"`stream-ad train INPUT --detector {name} --label FIELD --out DIR`, and set `model`"
            )
        others = tuple(choice for choice in self.settings.detectors if choice not in self._supervised)
        settings = self.settings.model_copy(update={"detectors": others})
        unsupervised = RecordScorer(settings, learning, training) if others else None
        return SupervisedScorer(self.settings, self._classifiers, unsupervised)
