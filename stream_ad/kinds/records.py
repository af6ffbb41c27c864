"""`kind: records`: independent rows of numbers and categories."""

from typing import Any

import msgspec
import numpy as np

from stream_ad.alerting.reasons import Explanation, Reason
from stream_ad.detectors import registry
from stream_ad.detectors.base import Detector
from stream_ad.errors import UserError
from stream_ad.fields.rules import FieldRules
from stream_ad.fields.schema import RecordSchema
from stream_ad.inputs.events import Events
from stream_ad.inputs.paths import parse_path
from stream_ad.kernels import Ints
from stream_ad.kinds.base import Kind, Report, Scorer, Verdicts, key_fingerprint
from stream_ad.kinds.record_reasons import explain_record, persists
from stream_ad.kinds.vectors import VectorScorer, warming_up
from stream_ad.state.stateful import Stateful, stored
from stream_ad.state.stores import Objects
from stream_ad.topology.schema import PipelineSettings

NO_FIELDS_NOTICE_AT = 256
_RARE_LISTED = 10


class Records(Kind):
    name = "records"

    def scorer(self, *, learning: bool, training: bool) -> Scorer:
        return RecordScorer(self.settings, learning, training)


def _detectors(settings: PipelineSettings) -> dict[str, Detector]:
    if settings.detectors:
        return {choice.name: registry.lookup(choice.name)(choice.settings) for choice in settings.detectors}
    defaults = {name: registry.lookup(name) for name in registry.DEFAULT_ENSEMBLE}
    return {name: detector(detector.Settings()) for name, detector in defaults.items()}


def field_rules(settings: PipelineSettings) -> FieldRules:
    never = (*settings.ignore, *settings.key, *([settings.time] if settings.time else []))
    return FieldRules(
        only=[parse_path(text) for text in settings.fields],
        never=[parse_path(text) for text in never],
        types={parse_path(text): kind for text, kind in settings.types.items()},
        redact=[parse_path(text) for text in settings.redact],
    )


class Causes(Stateful):
    """What opened each key's latest incident. The alert cannot say, if the field is redacted."""

    facts = stored("facts", Objects())


class RecordScorer(Scorer):
    def __init__(self, settings: PipelineSettings, learning: bool, training: bool) -> None:
        detectors = _detectors(settings)
        self.detector_names = list(detectors)
        self._learning = learning
        self._fields = RecordSchema(field_rules(settings))
        self._vectors = VectorScorer(
            detectors,
            vectors={"vectors": "records"},
            key=key_fingerprint(settings) if settings.key else None,
            memory=settings.memory,
            learning=learning,
            training=training,
        )
        self._causes = Causes(key_fingerprint(settings))
        self._documents: list[Any] = []
        self._slots: Ints = np.zeros(0, np.int64)

    def sections(self) -> dict[str, Stateful]:
        return {"records.fields": self._fields, "records.causes": self._causes, **self._vectors.sections()}

    def score(self, events: Events, slots: Ints, report: Report) -> Verdicts:
        self._documents, self._slots = events.documents, slots
        if self._learning:
            self._fields.observe(events.documents, slots)
        if not self._vectors.width:
            return warming_up(len(events), len(self.detector_names))
        raw, misfits = self._fields.extract(events.documents)
        report.counts["non_numeric_values"] += misfits
        return self._vectors.score(raw, slots, events.times)

    def explain(self, event: int) -> Explanation:
        return explain_record(self._documents[event], self._vectors.finding(event), self._fields)

    def opened(self, event: int) -> None:
        self._causes.facts.data[int(self._slots[event])] = msgspec.to_builtins(self.explain(event).facts[:1])

    def persists(self, event: int, reasons: list[Reason]) -> bool:
        facts = self._causes.facts.data.get(int(self._slots[event]), [])
        return persists(self._documents[event], msgspec.convert(facts, list[Reason]))

    def review(self, keys: int, report: Report) -> None:
        if self._learning:
            known, used = len(self._fields.fields), self._fields.used
            report.notices += self._fields.decide_types()
            if len(self._fields.fields) > known:
                self._vectors.widen(self._fields.roles(), report)
            elif not known and self._fields.events == NO_FIELDS_NOTICE_AT:
                report.notices.append(
                    "nothing is scored, since no usable field was found: see `fields` and `types`"
                )
            if any(field.retired for field in used):
                self._vectors.lose_columns()
        self._vectors.review(keys, report)

    def restored(self, reset: set[str], report: Report) -> None:
        self._vectors.restored(reset, report)
        if retired := self._fields.apply_rules():
            report.notices += retired
            self._vectors.lose_columns()

    def finish_training(self, keys: int) -> None:
        if not self._fields.used and self._fields.left_out:
            raise UserError(f"no usable field to train on: {'; '.join(self.describe())}")
        self._vectors.finish_training(keys)

    def describe(self) -> list[str]:
        lines, name = [], self._fields.rules.public_name
        for kind, heading in (("number", "numbers"), ("category", "categories")):
            if names := [name(field.path) for field in self._fields.used if field.kind == kind]:
                lines.append(f"{heading}: {', '.join(names)}")
        if rare := self._fields.undecided:
            more = f" and {len(rare) - _RARE_LISTED:,} more" if len(rare) > _RARE_LISTED else ""
            lines.append(f"too few values so far: {', '.join(map(name, rare[:_RARE_LISTED]))}{more}")
        return lines + [f"left out: {name(path)} ({why})" for path, why in self._fields.left_out.items()]
