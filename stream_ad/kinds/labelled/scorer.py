"""Supervised detectors catch the faults that they were shown, and unsupervised ones the rest."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from stream_ad.alerting.reasons import Explanation, Reason, shortened
from stream_ad.inputs.events import Events
from stream_ad.kernels import Floats, Ints, kernel
from stream_ad.kinds.base import Report, Scorer, Verdicts
from stream_ad.kinds.labelled.expert import Expert, supervised_choices
from stream_ad.kinds.records import field_rules
from stream_ad.state.stateful import Stateful
from stream_ad.supervised.conditions import EventColumns
from stream_ad.topology.schema import PipelineSettings


class LabelledScorer(Scorer):
    """In training there are no experts yet: they are fitted on all the examples at once."""

    def __init__(self, settings: PipelineSettings, experts: list[Expert], beside: Scorer | None) -> None:
        self._experts, self._beside, self._fields = experts, beside, field_rules(settings)
        choices: list[Any] = supervised_choices(settings)
        self._alert_from = np.array([choice.settings.alert_from for choice in choices])
        self.detector_names = [*(it.name for it in choices), *(beside.detector_names if beside else ())]
        self._documents: list[Any] = []
        self._tables: list[Floats] = []  # each expert's probabilities, for each event and class
        self._speakers: Ints = np.zeros(0, np.int64)  # the expert that explains each event, or -1

    def sections(self) -> Mapping[str, Stateful]:
        # The experts never change, so they stay in the model's files, and out of snapshots.
        return self._beside.sections() if self._beside else {"labelled": Stateful()}

    def score(self, events: Events, slots: Ints, report: Report) -> Verdicts:
        count, columns = len(events), EventColumns(events.documents)
        verdicts = Verdicts(np.full(count, np.nan), np.empty((count, 0)), np.zeros(count, np.bool_))
        if self._beside:
            verdicts = self._beside.score(events, slots, report)
        self._documents, self._speakers = events.documents, np.full(count, -1)
        if not self._experts:
            untrained = np.full((count, len(self._alert_from)), np.nan)
            return replace(verdicts, detectors=np.hstack([untrained, verdicts.detectors]))

        self._tables = [expert.method.probabilities(columns) for expert in self._experts]
        highest = np.column_stack([table.max(axis=1) for table in self._tables])
        p_values = np.column_stack([it.p_values(highest[:, at]) for at, it in enumerate(self._experts)])
        surprise, self._speakers = _combined(p_values, verdicts.surprise)
        sure = highest >= self._alert_from
        known = np.flatnonzero(sure.any(axis=1))
        self._speakers[known] = sure[known].argmax(axis=1)
        return replace(
            verdicts,
            surprise=surprise,
            detectors=np.hstack([highest, verdicts.detectors]),
            quiet=None if verdicts.quiet is None else verdicts.quiet & (self._speakers < 0),
            known=self._rules_of(known, columns),
        )

    def _rules_of(self, known: Ints, columns: EventColumns) -> dict[int, str]:
        rules: dict[int, str] = {}
        for at, (expert, table) in enumerate(zip(self._experts, self._tables, strict=True)):
            events = known[self._speakers[known] == at].tolist()
            theirs = EventColumns([columns.documents[event] for event in events])
            rules.update(
                zip(events, expert.method.rules_of(theirs, table[events].argmax(axis=1)), strict=True)
            )
        return rules

    def explain(self, event: int) -> Explanation:
        speaker = int(self._speakers[event])
        if speaker < 0 and self._beside:
            return self._beside.explain(event)
        method, probabilities = self._experts[speaker].method, self._tables[speaker][event]
        target = int(probabilities.argmax())
        if not probabilities[target]:  # only the widest of budgets alerts on this
            return Explanation("no rule fits the record", [], False)
        grounds, reasons = method.explain(self._documents[event], target, self._fields)
        likely = f"{min(probabilities[target], 0.99):.0%} likely"
        summary = f"{shortened(method.classes[target])}, {likely}: {grounds}"
        return Explanation(summary, reasons, True)

    def opened(self, event: int) -> None:
        if self._beside and self._speakers[event] < 0:
            self._beside.opened(event)

    def persists(self, event: int, reasons: list[Reason]) -> bool:
        return self._beside is not None and self._beside.persists(event, reasons)

    def review(self, keys: int, report: Report) -> None:
        if self._beside:
            self._beside.review(keys, report)

    def restored(self, reset: set[str], report: Report) -> None:
        if self._beside:
            self._beside.restored(reset, report)

    def finish_training(self, keys: int) -> None:
        if self._beside:
            self._beside.finish_training(keys)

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
