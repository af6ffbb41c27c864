"""Which events are anomalies. Nothing else decides that; the alert policy only decides what fires."""

from dataclasses import dataclass, field

from stream_ad.alerting.budget import Budget
from stream_ad.explanations import Explanation
from stream_ad.feedback.rule_filter import RuleFilter, RuleOverrides
from stream_ad.inputs.chunks import Chunk
from stream_ad.kernels import Flags, Ints
from stream_ad.kinds.base import Scored


@dataclass(frozen=True, slots=True)
class Decisions:
    """A chunk, and all that was found of its events."""

    chunk: Chunk
    slots: Ints
    scored: Scored
    threshold: float  # the p-value that the budget allows
    overrides: RuleOverrides  # by rules
    anomalies: Flags
    _explained: dict[int, Explanation] = field(default_factory=dict)

    def explain(self, event: int) -> Explanation:
        if event not in self._explained:
            self._explained[event] = self.overrides.explain(event) or self.scored.explain(event)
        return self._explained[event]


def decide(chunk: Chunk, slots: Ints, scored: Scored, budget: Budget, rules: RuleFilter) -> Decisions:
    threshold = budget.threshold
    budget.observe(scored.scores)
    anomalies = scored.p_values <= threshold
    if scored.muted is not None:
        anomalies &= ~scored.muted
    overrides = rules.apply(chunk.events, slots, scored, anomalies)
    anomalies = (anomalies | overrides.raised) & ~overrides.suppressed
    return Decisions(chunk, slots, scored, threshold, overrides, anomalies)
