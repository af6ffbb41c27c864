"""Supervised detectors catch the faults that they were shown, and unsupervised ones the rest."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from stream_ad.errors import NewerFormat, UserError
from stream_ad.explanations import Explanation, Symptom, stated
from stream_ad.fields.schema import Origin
from stream_ad.inputs.events import Events
from stream_ad.inputs.paths import Path
from stream_ad.kernels import Floats, Ints, kernel
from stream_ad.kinds.base import Diagnostics, Kind, Scored, Scorer, warming_up
from stream_ad.models.version import ModelVersion
from stream_ad.settings.detectors import DetectorChoice
from stream_ad.settings.pipeline import PipelineSettings
from stream_ad.state.packing import pack, unpack
from stream_ad.state.stateful import Stateful
from stream_ad.stats.floods import ODD
from stream_ad.supervised import registry
from stream_ad.supervised.base import SupervisedDetector
from stream_ad.supervised.conditions import EventColumns
from stream_ad.supervised.examples import NORMAL_CLASS, Examples
from stream_ad.wording import shortened

_LAYOUT = 1


def supervised_choices(settings: PipelineSettings) -> list[DetectorChoice]:
    return [choice for choice in settings.detectors if choice.name in registry.SETTINGS]


@dataclass(frozen=True)
class CalibratedClassifier:
    """A trained supervised detector, with what turns its probabilities into p-values."""

    method: SupervisedDetector
    levels: Floats  # the distinct probabilities that normal events got, rising
    counts_above: Floats  # how many got at least each of those, and a last 0

    @classmethod
    def train(cls, choice: DetectorChoice, examples: Examples) -> Self:
        method, probabilities = registry.lookup(choice.name).fit(examples, choice.settings)
        normal = examples.labels == NORMAL_CLASS
        levels, counts = np.unique(probabilities[normal].max(axis=1), return_counts=True)
        return cls(method, levels, np.append(counts[::-1].cumsum()[::-1], 0).astype(np.float64))

    @classmethod
    def load(cls, name: str, model: ModelVersion) -> Self:
        if name not in model.files:
            raise UserError(f"model {model.name} holds no {name}: train one, with --label FIELD")
        stored = unpack(model.files[name])
        if stored["layout"] > _LAYOUT:
            raise NewerFormat(f"the {name} of model {model.name} is from a later release: upgrade stream-ad")
        return cls(registry.lookup(name).load(stored["method"]), stored["levels"], stored["reaching"])

    def as_files(self) -> Mapping[str, bytes]:
        calibration = {"levels": self.levels, "reaching": self.counts_above}
        return {self.method.name: pack({"layout": _LAYOUT, "method": self.method.dump(), **calibration})}

    def p_values(self, probabilities: Floats) -> Floats:
        """The share of normal events that look as much like a fault. Beyond them all, it goes on falling."""
        as_high = self.counts_above[np.searchsorted(self.levels, probabilities)]
        p_values: Floats = (as_high + np.maximum(1 - probabilities, 1e-9)) / (self.counts_above[0] + 1)
        return p_values


class SupervisedKind(Kind):
    """A kind whose `detectors` may name supervised ones."""

    def __init__(self, settings: PipelineSettings) -> None:
        super().__init__(settings)
        self._supervised = supervised_choices(settings)
        self.classifiers: list[CalibratedClassifier] = []

    @abstractmethod
    def columns(self, documents: Sequence[Any], encoded: Any) -> EventColumns:
        """What the supervised detectors see of these events."""

    @abstractmethod
    def example_fields(self, columns: EventColumns, origins: Sequence[Origin]) -> dict[Path, bool]:
        """The columns to train on, and whether each is a number. Raises UserError."""

    @abstractmethod
    def explain_class(self, method: SupervisedDetector, document: Any, target: int, lead: str) -> Explanation:
        """`lead` names the class and its probability."""

    @abstractmethod
    def unsupervised_scorer(self, settings: PipelineSettings, learning: bool, training: bool) -> Scorer:
        """`settings` are the pipeline's, without its supervised detectors."""

    def example_files(self, examples: Examples) -> Mapping[str, bytes]:
        """What a model must hold for `explain_class`, besides the detectors."""
        return {}

    def use_model(self, model: ModelVersion) -> None:
        self.classifiers = self.classifiers or [
            CalibratedClassifier.load(choice.name, model) for choice in self._supervised
        ]

    def new_scorer(self, *, learning: bool, training: bool) -> Scorer:
        if not self._supervised:
            return self.unsupervised_scorer(self.settings, learning, training)
        if not (self.classifiers or training):
            name = self._supervised[0].name
            raise UserError(
                f"{name} needs a trained model: make one with "
                f"`stream-ad train INPUT --detector {name} --label FIELD --out DIR`, and set `model`"
            )
        others = tuple(choice for choice in self.settings.detectors if choice not in self._supervised)
        settings = self.settings.model_copy(update={"detectors": others})
        return SupervisedScorer(
            self, self.unsupervised_scorer(settings, learning, training) if others else None
        )


class SupervisedScorer(Scorer):
    """In training there are no classifiers yet: they are fitted on all the examples at once."""

    def __init__(self, kind: SupervisedKind, unsupervised: Scorer | None) -> None:
        self._kind, self._classifiers, self._unsupervised = kind, kind.classifiers, unsupervised
        choices: list[Any] = supervised_choices(kind.settings)
        self._alert_from = np.array([choice.settings.alert_from for choice in choices])
        self.detector_names = [
            *(it.name for it in choices),
            *(unsupervised.detector_names if unsupervised else ()),
        ]

    def sections(self) -> Mapping[str, Stateful]:
        # The classifiers never change, so they stay in the model's files, and out of snapshots.
        return self._unsupervised.sections() if self._unsupervised else {"labelled": Stateful()}

    def score(self, events: Events, slots: Ints, diagnostics: Diagnostics) -> Scored:
        count, columns = len(events), self._kind.columns(events.documents, events.encoded)
        scored = (
            self._unsupervised.score(events, slots, diagnostics)
            if self._unsupervised
            else warming_up(count, 0)
        )
        if not self._classifiers:
            untrained = np.full((count, len(self._alert_from)), np.nan)
            return replace(scored, detectors=np.hstack([untrained, scored.detectors]))

        tables = [
            classifier.method.probabilities(columns) for classifier in self._classifiers
        ]  # by event and class
        highest = np.column_stack([table.max(axis=1) for table in tables])
        p_values = np.column_stack([it.p_values(highest[:, at]) for at, it in enumerate(self._classifiers)])
        surprise, sources = _combined(p_values, scored.surprise)
        sure = highest >= self._alert_from
        known = np.flatnonzero(sure.any(axis=1))
        sources[known] = sure[known].argmax(axis=1)

        rules: dict[int, str] = {}
        for at, (classifier, table) in enumerate(zip(self._classifiers, tables, strict=True)):
            its = known[sources[known] == at].tolist()
            theirs = columns.of_events(its)
            rules.update(zip(its, classifier.method.rules_of(theirs, table[its].argmax(axis=1)), strict=True))

        def explain(event: int) -> Explanation:
            if (source := int(sources[event])) < 0:
                return scored.explain(event)
            return self._explain(self._classifiers[source], events.documents[event], tables[source][event])

        # What a classifier finds odd is a fault of the event's own key, whatever else the event is part of.
        is_its = (sources >= 0) & ((surprise > ODD) | sure.any(axis=1))

        def symptoms(event: int) -> list[Symptom]:
            return scored.symptoms(event) if scored.symptoms and not is_its[event] else []

        combined = replace(
            scored,
            surprise=surprise,
            detectors=np.hstack([highest, scored.detectors]),
            explain=explain,
            known_faults=rules,
        )
        if scored.symptoms is None:
            return combined
        across_keys = None if scored.across_keys is None else scored.across_keys & ~is_its
        return replace(combined, symptoms=symptoms, across_keys=across_keys)

    def _explain(self, classifier: CalibratedClassifier, document: Any, probabilities: Floats) -> Explanation:
        target = int(probabilities.argmax())
        if not probabilities[target]:  # only the widest of budgets alerts on this
            return stated(f"no rule fits the {self._kind.event_noun}")
        lead = (
            f"{shortened(classifier.method.classes[target])}, {min(probabilities[target], 0.99):.0%} likely"
        )
        return self._kind.explain_class(classifier.method, document, target, lead)

    def maintain(self, keys: int, diagnostics: Diagnostics) -> None:
        if self._unsupervised:
            self._unsupervised.maintain(keys, diagnostics)

    def restored(self, reset: set[str], diagnostics: Diagnostics) -> None:
        if self._unsupervised:
            self._unsupervised.restored(reset, diagnostics)

    def finish_training(
        self, keys: int, diagnostics: Diagnostics, time_limit: float | None
    ) -> Mapping[str, bytes]:
        return self._unsupervised.finish_training(keys, diagnostics, time_limit) if self._unsupervised else {}

    def describe(self) -> list[str]:
        return self._unsupervised.describe() if self._unsupervised else []


@kernel
def _combined(p_values: Floats, unsupervised: Floats) -> tuple[Floats, Ints]:
    """The least p-value, corrected by Šidák for how many there were; and its classifier, or -1 for none."""
    surprises, sources = np.empty(len(unsupervised)), np.full(len(unsupervised), -1)
    for event in range(len(unsupervised)):
        best, tests = (-1.0, 0) if math.isnan(unsupervised[event]) else (unsupervised[event], 1)
        for classifier in range(p_values.shape[1]):
            tests += 1
            if -math.log(p_values[event, classifier]) > best:
                best, sources[event] = -math.log(p_values[event, classifier]), classifier
        if best > 20:
            surprises[event] = best - math.log(tests)
        else:
            surprises[event] = -math.log(1 - (1 - math.exp(-best)) ** tests)
    return surprises, sources
