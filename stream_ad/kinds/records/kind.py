"""`kind: records`, under unsupervised detectors, supervised ones, or both."""

from collections.abc import Sequence
from typing import Any

from stream_ad.detectors import registry
from stream_ad.errors import UserError
from stream_ad.explanations import Explanation, stated
from stream_ad.fields.rules import field_rules
from stream_ad.fields.schema import Origin, usable_fields
from stream_ad.inputs.paths import Path
from stream_ad.kinds.base import Scorer
from stream_ad.kinds.records.scorer import RecordScorer
from stream_ad.kinds.supervised import SupervisedKind
from stream_ad.settings.pipeline import PipelineSettings
from stream_ad.supervised.base import SupervisedDetector
from stream_ad.supervised.conditions import EventColumns
from stream_ad.supervised.registry import SETTINGS as SUPERVISED


class RecordPipelineSettings(PipelineSettings):
    is_independent = True
    detector_families = (registry.including(SUPERVISED),)
    takes_features = True


class Records(SupervisedKind):
    Settings = RecordPipelineSettings
    report_view = "projection"

    def unsupervised_scorer(self, settings: PipelineSettings, learning: bool, training: bool) -> Scorer:
        return RecordScorer(settings, learning, training)

    def columns(self, documents: Sequence[Any], encoded: Any) -> EventColumns:
        return EventColumns(documents)

    def example_fields(self, columns: EventColumns, origins: Sequence[Origin]) -> dict[Path, bool]:
        if not (fields := usable_fields(columns.documents, field_rules(self.settings), origins)):
            raise UserError("no usable field to train on: ids, counters and times are left out; see `fields`")
        return fields

    def explain_class(self, method: SupervisedDetector, document: Any, target: int, lead: str) -> Explanation:
        because, reasons = method.explain(document, target, field_rules(self.settings))
        return stated(f"{lead}: {because}", True, reasons)
