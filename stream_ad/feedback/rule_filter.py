"""Has the last word on what alerts: known faults and true labels raise, and false labels suppress."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stream_ad.errors import UserError
from stream_ad.explanations import Explanation, stated
from stream_ad.feedback.rates import rates_in
from stream_ad.feedback.rulebook import BURST_GAP, Rule, rulebook_of, suits
from stream_ad.feedback.views import Viewer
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
    # The events that only a rule from feedback made anomalies, with their views.
    grounds: dict[int, tuple[Rule, Any]] = field(default_factory=dict)
    viewer: Viewer | None = None
    counters: Collection[Path] = ()

    def explain(self, event: int) -> Explanation | None:
        """None where the scorer has the reason."""
        if self.viewer is None or event not in self.grounds:
            return None
        rule, view = self.grounds[event]
        summary = f"like events labelled true: rule {rule.name}, {self.viewer.in_words(rule.conditions)}"
        # A counter's value in the event is its total, which is not what the rule speaks of.
        named = (
            [] if self.viewer.reads_words else [it for it in rule.conditions if it.path not in self.counters]
        )
        reasons = [
            reason_for(view, it.path, isinstance(it, Range), [], 1 / len(named), self.viewer.fields)
            for it in named
        ]
        return stated(summary, False, reasons)


class RuleFilter(Stateful):
    optional = True
    # For each key in a burst: its events that fitted a suppressing rule, its events since the last one, and
    # that rule's name.
    bursts = stored("bursts", Objects())
    totals = stored("totals", Objects())  # of counters: a verdict's readings lack the redacted ones

    def __init__(self, kind: Kind, model: ModelVersion | None) -> None:
        super().__init__()
        self._book = rulebook_of(model)
        if model and self._book.rules and not suits(model, kind.settings):
            raise UserError(f"the rules of model {model.name} are for another kind or key: train again")
        self._viewer = Viewer(kind.settings) if self._book.rules else None
        self._seen = set(self._book.seen)

    def apply(self, events: Events, slots: Ints, scored: Scored, anomalies: Flags) -> RuleOverrides:
        overrides = RuleOverrides(np.zeros(len(events), np.bool_), np.zeros(len(events), np.bool_))
        if scored.known_faults:
            overrides.rules.update(scored.known_faults)
            overrides.raised[list(scored.known_faults)] = True
        if self._viewer is None:
            return overrides
        overrides.viewer, overrides.counters = self._viewer, self._book.counters
        views = self._viewer.views(events)
        rates = rates_in(EventColumns(views), self._book.counters, slots, events.times, self.totals.data)
        columns, anomalies = EventColumns(views, rates.copy()), anomalies | overrides.raised
        fits = [(rule, rule.fits(columns, events.keys, events.times)) for rule in self._book.rules]

        raising, harmless = np.zeros(len(events), np.bool_), np.full(len(events), "", object)
        for rule, fitting in fits:
            if not rule.genuine:
                harmless[fitting] = rule.name
                continue
            for event in np.flatnonzero(fitting & ~raising).tolist():
                overrides.rules.setdefault(event, rule.name)
                if not anomalies[event]:
                    overrides.grounds[event] = rule, views[event]
            raising |= fitting
        for event, length, latest in self._in_bursts(harmless.tolist(), slots, anomalies & ~raising):
            alone = EventColumns(
                [views[event]], {path: rate[event : event + 1] for path, rate in rates.items()}
            )
            odd = _odd_readings(scored.readings, event)
            for rule, fitting in fits:
                # To a series, the return to normal is a change too.
                ends_it = self._viewer.is_series and rule.name == latest and not harmless[event]
                applies = not rule.genuine and (fitting[event] or ends_it) and length <= rule.longest_burst
                if applies and self._is_otherwise_usual(alone, events.keys[event], rule, odd, ends_it):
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
        self, event: EventColumns, key: str | None, rule: Rule, odd: dict[str, bool], ends_it: bool
    ) -> bool:
        """A second fault in the same event must still alert, also in a field that training never saw."""
        if self._viewer is None or self._viewer.reads_words:
            return True
        if ends_it and not all(condition.admits(event)[0] for condition in rule.afterwards):
            return False
        for path, value in leaves(event.documents[0]):
            if type(value) in (int, float) and path not in self._seen and self._viewer.fields.allows(path):
                return False
        named = {format_path(condition.path) for condition in rule.conditions}
        odd = {name: is_odd for name, is_odd in odd.items() if name not in named}
        for usual in self._book.usual.get(key or "", self._book.usual[""]):
            if ends_it or format_path(usual.path) not in named:
                odd.setdefault(format_path(usual.path), not usual.admits(event)[0])
        return not any(odd.values())


def _odd_readings(readings: Readings | None, event: int) -> dict[str, bool]:
    """A series knows better than a fixed range what is usual for its key at that time."""
    if readings is None:
        return {}
    rows = (it[event].tolist() for it in (readings.values, readings.lows, readings.highs))
    return {
        name: abs(value - (low + high) / 2) > high - low
        for name, value, low, high in zip(readings.names, *rows, strict=True)
        if low <= high
    }
