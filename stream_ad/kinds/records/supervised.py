"""Supervised detectors catch the faults that they were shown, and unsupervised ones the rest."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from stream_ad.explanations import Explanation, stated
from stream_ad.fields.rules import field_rules
from stream_ad.inputs.events import Events
from stream_ad.kernels import Floats, Ints, kernel
from stream_ad.kinds.base import Diagnostics, Scored, Scorer, warming_up
from stream_ad.kinds.records.expert import Expert, supervised_choices
from stream_ad.settings.pipeline import PipelineSettings
from stream_ad.state.stateful import Stateful
from stream_ad.supervised.conditions import EventColumns
from stream_ad.wording import shortened


class SupervisedScorer(Scorer):
    """In training there are no experts yet: they are fitted on all the examples at once."""

    def __init__(self, settings: PipelineSettings, experts: list[Expert], beside: Scorer | None) -> None:
        self._experts, self._beside, self._fields = experts, beside, field_rules(settings)
        choices: list[Any] = supervised_choices(settings)
        self._alert_from = np.array([choice.settings.alert_from for choice in choices])
        self.detector_names = [*(it.name for it in choices), *(beside.detector_names if beside else ())]

    def sections(self) -> Mapping[str, Stateful]:
        # The experts never change, so they stay in the model's files, and out of snapshots.
        return self._beside.sections() if self._beside else {"labelled": Stateful()}

    def score(self, events: Events, slots: Ints, diagnostics: Diagnostics) -> Scored:
        count, columns = len(events), EventColumns(events.documents)
        scored = self._beside.score(events, slots, diagnostics) if self._beside else warming_up(count, 0)
        if not self._experts:
            untrained = np.full((count, len(self._alert_from)), np.nan)
            return replace(scored, detectors=np.hstack([untrained, scored.detectors]))

        tables = [expert.method.probabilities(columns) for expert in self._experts]  # by event and class
        highest = np.column_stack([table.max(axis=1) for table in tables])
        p_values = np.column_stack([it.p_values(highest[:, at]) for at, it in enumerate(self._experts)])
        surprise, speakers = _combined(p_values, scored.surprise)
        sure = highest >= self._alert_from
        known = np.flatnonzero(sure.any(axis=1))
        speakers[known] = sure[known].argmax(axis=1)

        rules: dict[int, str] = {}
        for at, (expert, table) in enumerate(zip(self._experts, tables, strict=True)):
            its = known[speakers[known] == at].tolist()
            theirs = EventColumns([events.documents[event] for event in its])
            rules.update(zip(its, expert.method.rules_of(theirs, table[its].argmax(axis=1)), strict=True))

        def explain(event: int) -> Explanation:
            if (speaker := int(speakers[event])) < 0:
                return scored.explain(event)
            return self._explain(self._experts[speaker], events.documents[event], tables[speaker][event])

        detectors = np.hstack([highest, scored.detectors])
        return replace(scored, surprise=surprise, detectors=detectors, explain=explain, known_faults=rules)

    def _explain(self, expert: Expert, document: Any, probabilities: Floats) -> Explanation:
        target = int(probabilities.argmax())
        if not probabilities[target]:  # only the widest of budgets alerts on this
            return stated("no rule fits the record")
        grounds, reasons = expert.method.explain(document, target, self._fields)
        likely = f"{min(probabilities[target], 0.99):.0%} likely"
        return stated(f"{shortened(expert.method.classes[target])}, {likely}: {grounds}", True, reasons)

    def maintain(self, keys: int, diagnostics: Diagnostics) -> None:
        if self._beside:
            self._beside.maintain(keys, diagnostics)

    def restored(self, reset: set[str], diagnostics: Diagnostics) -> None:
        if self._beside:
            self._beside.restored(reset, diagnostics)

    def finish_training(
        self, keys: int, diagnostics: Diagnostics, time_limit: float | None
    ) -> Mapping[str, bytes]:
        return self._beside.finish_training(keys, diagnostics, time_limit) if self._beside else {}

    def describe(self) -> list[str]:
        return self._beside.describe() if self._beside else []


@kernel
def _combined(p_values: Floats, beside: Floats) -> tuple[Floats, Ints]:
    """The least p-value, corrected by Šidák for how many there were; and whose it was, or -1 for `beside`."""
    surprises, speakers = np.empty(len(beside)), np.full(len(beside), -1)
    for event in range(len(beside)):
        best, tests = (-1.0, 0) if math.isnan(beside[event]) else (beside[event], 1)
        for expert in range(p_values.shape[1]):
            tests += 1
            if -math.log(p_values[event, expert]) > best:
                best, speakers[event] = -math.log(p_values[event, expert]), expert
        if best > 20:
            surprises[event] = best - math.log(tests)
        else:
            surprises[event] = -math.log(1 - (1 - math.exp(-best)) ** tests)
    return surprises, speakers
