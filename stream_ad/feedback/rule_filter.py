"""Applies rules after the detectors: known faults and true labels raise, and false labels suppress."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stream_ad.errors import UserError
from stream_ad.explanations import Explanation, stated
from stream_ad.feedback.features import FeatureExtractor, rates_in
from stream_ad.feedback.live import decode_rules
from stream_ad.feedback.rules import BURST_GAP, Rule, RuleSet, combined, is_compatible, rule_set_of
from stream_ad.inputs.events import Events
from stream_ad.inputs.paths import Path, format_path, leaves
from stream_ad.kernels import Flags, Ints
from stream_ad.kinds.base import Kind, Readings, Scored
from stream_ad.models.version import ModelVersion
from stream_ad.state.stateful import Stateful, stored
from stream_ad.state.stores import Objects
from stream_ad.supervised.conditions import EventColumns, Range, reason_for


@dataclass(slots=True)
class RuleOverrides:
    raised: Flags  # anomalies, whatever the budget says
    suppressed: Flags  # anomalies that must not alert
    rules: dict[int, str] = field(default_factory=dict)  # the name of each such event's rule
    # The events that only a rule from feedback made anomalies, with their features.
    raised_by: dict[int, tuple[Rule, Any]] = field(default_factory=dict)
    extractor: FeatureExtractor | None = None
    counters: Collection[Path] = ()

    def explain(self, event: int) -> Explanation | None:
        """None where the scorer has the reason."""
        if self.extractor is None or event not in self.raised_by:
            return None
        rule, features = self.raised_by[event]
        summary = f"like events labelled true: rule {rule.name}, {self.extractor.describe(rule.conditions)}"
        # A counter's value in the event is its total, which is not what the rule speaks of.
        named = (
            [] if self.extractor.is_text else [it for it in rule.conditions if it.path not in self.counters]
        )
        reasons = [
            reason_for(features, it.path, isinstance(it, Range), [], 1 / len(named), self.extractor.redaction)
            for it in named
        ]
        return stated(summary, False, reasons)


class RuleFilter(Stateful):
    optional = True
    # For each key in a burst: its events that fitted a suppressing rule, its events since the last one, and
    # that rule's name.
    bursts = stored("bursts", Objects())
    totals = stored("totals", Objects())  # of counters: `Scored.readings` lacks the redacted ones

    def __init__(self, kind: Kind, model: ModelVersion | None) -> None:
        super().__init__()
        self._kind, self._of_model = kind, rule_set_of(model)
        if model and (cause := why_unfit(self._of_model, model.pipeline, kind)):
            raise UserError(f"the rules of model {model.name} are {cause}: train again")
        self._use(self._of_model)

    def use_live(self, text: str) -> list[str]:
        """Takes `LiveRules` as JSON, beside the model's. Returns why they cannot be used, if that is so."""
        live = decode_rules(text)
        cause = why_unfit(live.rule_set, live.pipeline, self._kind) if live else "not readable" * bool(text)
        self._use(combined(self._of_model, live.rule_set) if live and not cause else self._of_model)
        return [f"the console's rules are {cause}: mark an alert, and they are learned anew"] if cause else []

    def _use(self, rule_set: RuleSet) -> None:
        self._rule_set, self._numeric_fields = rule_set, set(rule_set.numeric_fields)
        self._extractor = FeatureExtractor(self._kind) if rule_set.rules else None

    def apply(self, events: Events, slots: Ints, scored: Scored, anomalies: Flags) -> RuleOverrides:
        overrides = RuleOverrides(np.zeros(len(events), np.bool_), np.zeros(len(events), np.bool_))
        if scored.known_faults:
            overrides.rules.update(scored.known_faults)
            overrides.raised[list(scored.known_faults)] = True
        if self._extractor is None:
            return overrides
        overrides.extractor, overrides.counters = self._extractor, self._rule_set.counters
        features = self._extractor.extract(events)
        rates = rates_in(
            EventColumns(features), self._rule_set.counters, slots, events.times, self.totals.data
        )
        columns = EventColumns(features, rates.copy(), events.encoded if self._rule_set.encoder else None)
        anomalies = anomalies | overrides.raised
        fits = [(rule, rule.fits(columns, events.keys, events.times)) for rule in self._rule_set.rules]

        raising, harmless = np.zeros(len(events), np.bool_), np.full(len(events), "", object)
        for rule, fitting in fits:
            if not rule.raises:
                harmless[fitting] = rule.name
                continue
            for event in np.flatnonzero(fitting & ~raising).tolist():
                overrides.rules.setdefault(event, rule.name)
                if not anomalies[event]:
                    overrides.raised_by[event] = rule, features[event]
            raising |= fitting
        for event, length, latest in self._in_bursts(harmless.tolist(), slots, anomalies & ~raising):
            alone = EventColumns(
                [features[event]], {path: rate[event : event + 1] for path, rate in rates.items()}
            )
            outlying = _outlying_readings(scored.readings, event)
            for rule, fitting in fits:
                # To a series, the return to normal is a change too.
                is_recovery = self._extractor.is_series and rule.name == latest and not harmless[event]
                applies = not rule.raises and (fitting[event] or is_recovery) and length <= rule.longest_burst
                if applies and self._is_otherwise_usual(
                    alone, events.keys[event], rule, outlying, is_recovery
                ):
                    overrides.suppressed[event], overrides.rules[event] = True, rule.name
                    break
        overrides.raised = (overrides.raised | raising) & ~overrides.suppressed
        return overrides

    def _in_bursts(self, harmless: list[str], slots: Ints, wanted: Flags) -> list[tuple[int, int, str]]:
        """The wanted events that are in or just after a burst, each with its length and its latest rule."""
        bursts, found = self.bursts.data, []
        if not bursts and not any(harmless):
            return []
        for event, (slot, rule) in enumerate(zip(slots.tolist(), harmless, strict=True)):
            if not rule and slot not in bursts:
                continue
            length, gap, latest = bursts.pop(slot, (0, 0, ""))
            length, gap, latest = (length + 1, 0, rule) if rule else (length, gap + 1, latest)
            if gap < BURST_GAP:
                bursts[slot] = [length, gap, latest]
            if wanted[event]:
                found.append((event, length, latest))
        return found

    def _is_otherwise_usual(
        self, event: EventColumns, key: str | None, rule: Rule, outlying: dict[str, bool], is_recovery: bool
    ) -> bool:
        """A second fault in the same event must still alert, also in a field that training never saw."""
        if self._extractor is None or self._extractor.is_text:
            return True
        if is_recovery and not all(condition.admits(event)[0] for condition in rule.recovery):
            return False
        numbers = (path for path, value in leaves(event.documents[0]) if type(value) in (int, float))
        if any(path not in self._numeric_fields and self._extractor.fields.allows(path) for path in numbers):
            return False
        named = {format_path(condition.path) for condition in rule.conditions}
        outlying = {name: is_outlying for name, is_outlying in outlying.items() if name not in named}
        for usual in self._rule_set.usual.get(key or "", self._rule_set.usual[""]):
            if is_recovery or format_path(usual.path) not in named:
                outlying.setdefault(format_path(usual.path), not usual.admits(event)[0])
        return not any(outlying.values())


def why_unfit(rule_set: RuleSet, learned_with: Mapping[str, Any], kind: Kind) -> str | None:
    if rule_set.rules and not is_compatible(learned_with, kind.settings):
        return "for another kind or key, or other features"
    if rule_set.encoder and rule_set.encoder != FeatureExtractor(kind).encoder:
        return "for another encoder"
    return None


def _outlying_readings(readings: Readings | None, event: int) -> dict[str, bool]:
    """A series knows better than a fixed range what is usual for its key at that time."""
    if readings is None:
        return {}
    return {
        name: abs(value - (low + high) / 2) > high - low
        for name, value, low, high in readings.of(event)
        if low <= high
    }
