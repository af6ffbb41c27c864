"""Scores records: their fields become vectors, for the vector detectors."""

from collections.abc import Mapping

import numpy as np

from stream_ad import blind_spots
from stream_ad.blind_spots import BlindSpot
from stream_ad.detectors import registry
from stream_ad.detectors.base import Detector
from stream_ad.errors import UserError
from stream_ad.explanations import FieldState
from stream_ad.fields.presence import FieldPresence, TextInFields
from stream_ad.fields.rules import field_rules
from stream_ad.fields.schema import RecordSchema
from stream_ad.inputs.events import Events
from stream_ad.inputs.paths import parse_path
from stream_ad.inputs.values import column
from stream_ad.kernels import Floats, Ints
from stream_ad.kinds.base import Diagnostics, Scored, Scorer, warming_up
from stream_ad.kinds.records.explanation import explain_record
from stream_ad.kinds.vectors import VectorScorer
from stream_ad.settings.pipeline import PipelineSettings
from stream_ad.state.stateful import Stateful

NO_FIELDS_AFTER = 256  # events
_RARE_LISTED = 10


def _detectors(settings: PipelineSettings) -> dict[str, Detector]:
    if settings.detectors:
        return {choice.name: registry.lookup(choice.name)(choice.settings) for choice in settings.detectors}
    defaults = {name: registry.lookup(name) for name in registry.DEFAULT_ENSEMBLE}
    return {name: detector(detector.Settings()) for name, detector in defaults.items()}


class RecordScorer(Scorer):
    refits_at_maintenance = True

    def __init__(self, settings: PipelineSettings, learning: bool, training: bool) -> None:
        detectors = _detectors(settings)
        self.detector_names = list(detectors)
        self._learning = learning
        self._gaps = {(name,) for name, feature in settings.features.items() if feature.since_last}
        self._fields = RecordSchema(field_rules(settings))
        self._presence, self._texts = FieldPresence(), TextInFields()
        self._is_windowed = settings.window is not None
        self._vectors = VectorScorer(
            detectors,
            vectors={"vectors": "records"},
            key=settings.key_fingerprint if settings.key else None,
            only_pooled=bool(settings.features),
            memory=settings.memory,
            learning=learning,
            training=training,
        )

    def sections(self) -> dict[str, Stateful]:
        return {
            "records.fields": self._fields,
            "records.presence": self._presence,
            "records.texts": self._texts,
            **self._vectors.sections(),
        }

    def score(self, events: Events, slots: Ints, diagnostics: Diagnostics) -> Scored:
        documents = events.documents
        if self._learning:
            self._fields.observe(documents, slots)
        if not self._vectors.width:
            return warming_up(len(events), len(self.detector_names))
        raw, non_numeric = self._fields.extract(documents)
        diagnostics.counts["non_numeric_values"] += sum(map(len, non_numeric.values()))
        for field in self._fields.used if self._gaps and not self._learning else ():
            if field.path in self._gaps:  # none was longer than the history, which says nothing of long ones
                raw[:, field.column] = np.minimum(
                    raw[:, field.column], self._vectors.common_up_to(field.column)
                )
        found = self._vectors.score(raw, slots, events.times)
        return Scored(
            found.surprise,
            found.detectors,
            found.own,
            explain=lambda event: explain_record(
                documents[event], found.evidence(event), self._fields, bool(slots[event])
            ),
            in_fault=found.in_flood,
            blind_spots=[] if self._is_windowed else self._lost_fields(events, raw, non_numeric),
            across_keys=found.in_share if self._vectors.only_pooled else None,
            field_state=lambda event, field: FieldState(*column([documents[event]], parse_path(field))),
        )

    def _lost_fields(self, events: Events, raw: Floats, texts: dict[int, list[int]]) -> list[BlindSpot]:
        rules, spots = self._fields.rules, []
        paths = {it.column: it.path for it in self._fields.used if it.path not in rules.features}
        columns, present = np.array(list(paths), np.int64), ~np.isnan(raw)
        changes = [(*it, 0) for it in self._presence.observe(present[:, columns], columns, events.times)]
        for at in sorted(paths.keys() & {*texts, *self._texts.levels}):
            found = self._texts.observe(at, texts.get(at, ()), np.flatnonzero(present[:, at]))
            changes += [(*it, blind_spots.MOST_KEYS) for it in found]
        for event, at, is_lost, slot in sorted(changes):
            name, [value] = (
                rules.redaction.public_name(paths[at]),
                column([events.documents[event]], paths[at]),
            )
            spots.append(blind_spots.of_field(event, name, is_lost, value, slot))
        return spots

    def maintain(self, keys: int, diagnostics: Diagnostics) -> None:
        if self._learning:
            known, used = len(self._fields.fields), self._fields.used
            diagnostics.notices += self._fields.decide_types()
            if len(self._fields.fields) > known:
                self._vectors.widen(self._fields.roles(), diagnostics)
            is_empty = not (self._fields.used or self._is_windowed) and self._fields.events >= NO_FIELDS_AFTER
            empty = blind_spots.no_fields("no usable field was found") if is_empty else None
            full = blind_spots.too_many_fields() if self._fields.full else None
            diagnostics.blind_spots += [
                BlindSpot(0, blind_spots.NO_FIELDS, empty),
                BlindSpot(0, blind_spots.TOO_MANY_FIELDS, full),
            ]
            if any(field.retired for field in used):
                self._vectors.lose_columns()
        self._vectors.maintain(keys, diagnostics)

    def restored(self, reset: set[str], diagnostics: Diagnostics) -> None:
        self._vectors.restored(reset, diagnostics)
        if retired := self._fields.apply_rules():
            diagnostics.notices += retired
            self._vectors.lose_columns()

    def finish_training(
        self, keys: int, diagnostics: Diagnostics, time_limit: float | None
    ) -> Mapping[str, bytes]:
        if not self._fields.used and self._fields.left_out:
            raise UserError(f"no usable field to train on: {'; '.join(self.describe())}")
        self._vectors.finish_training(keys)
        return {}

    def describe(self) -> list[str]:
        lines, name = [], self._fields.rules.redaction.public_name
        for kind, heading in (("number", "numbers"), ("category", "categories")):
            if names := [name(field.path) for field in self._fields.used if field.kind == kind]:
                lines.append(f"{heading}: {', '.join(names)}")
        if rare := self._fields.undecided:
            more = f" and {len(rare) - _RARE_LISTED:,} more" if len(rare) > _RARE_LISTED else ""
            lines.append(f"too few values so far: {', '.join(map(name, rare[:_RARE_LISTED]))}{more}")
        return lines + [f"left out: {name(path)} ({why})" for path, why in self._fields.left_out.items()]
