"""From labelled events to rules. One that suppresses is as tight as its labels allow."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from stream_ad.feedback.features import FeatureExtractor, Observation, counters_in, with_rates
from stream_ad.feedback.meanings import SAMPLE_SIZE, MeaningPatterns
from stream_ad.feedback.patterns import (
    MIN_EVENTS_PER_KEY,
    SEVERAL,
    NumberDistribution,
    RecordPatterns,
    ReferenceSample,
    TextPatterns,
    has_more_values,
)
from stream_ad.feedback.rules import BURST_GAP, FORMAT, LabelledEvent, Rule, RuleSet
from stream_ad.fields.schema import usable_fields
from stream_ad.inputs.messages import NO_TIME
from stream_ad.inputs.paths import leaves
from stream_ad.kernels import Flags
from stream_ad.stats.calendar import DAY, MINUTES_A_DAY, minute_of_day
from stream_ad.supervised.conditions import Condition, EventColumns, Near, Range, all_hold

_SLACKS = (1.0, 0.5, 0.2, 0.0)
_KEPT_PER_BURST = 32
_BURST_FACTOR, _MIN_BURST_LIMIT = 3, 8
_HOURS_MARGIN = 75  # minutes: more than a change of the clocks
_NARROWING = 0.7
_MAX_SHARE = 0.1  # a rule that fits more of the events describes the normal ones


class RuleLearner:
    def __init__(
        self, extractor: FeatureExtractor, sample: list[Observation], followed: list[list[Observation]]
    ) -> None:
        """Among many keys a sample holds few events of any one, so those after the labelled ones fill in."""
        self._extractor = extractor
        if encoder := extractor.encoder:  # each text takes a pass through the network
            sample, followed = sample[:: -(-len(sample) // SAMPLE_SIZE)], []
        self._counters = counters_in(sample, extractor.fields) if extractor.is_series else []
        sample = [with_rates(it, self._counters) for it in sample]
        origins = [(it.partition, it.key) for it in sample]
        fields = (
            {}
            if extractor.is_text
            else usable_fields([it.features for it in sample], extractor.fields, origins)
        )
        fields |= dict.fromkeys(self._counters, True)
        counts = Counter(it.key for it in sample)
        for run in followed:
            if counts[run[0].key] < MIN_EVENTS_PER_KEY:
                sample += [with_rates(it, self._counters) for it in run]
                counts[run[0].key] += len(run)
        features, keys, times, *_ = zip(*sample, strict=True)
        self._reference = ReferenceSample(extractor.columns(features), list(keys), np.array(times), fields)
        self._patterns: MeaningPatterns | TextPatterns | RecordPatterns
        if encoder:
            self._patterns = MeaningPatterns(extractor, self._reference.columns, encoder)
        else:
            self._patterns = TextPatterns() if extractor.is_text else RecordPatterns(self._reference)

    def labelled_event(self, name: str, followed: list[Observation]) -> LabelledEvent:
        """A labelled event, with those of its key's next ones that were part of the same burst."""
        burst, gap = [first := with_rates(followed[0], self._counters)], 0
        for later in (with_rates(it, self._counters) for it in followed[1:]):
            if self._patterns.continues_burst(first.features, later.features, first.key):
                burst, gap = [*burst, later], 0
            elif (gap := gap + 1) == BURST_GAP:
                break
        some = burst[:: -(-len(burst) // _KEPT_PER_BURST)]
        return LabelledEvent(
            name, False, first.key, [it.features for it in some], [it.time for it in some], len(burst)
        )

    def rule_set(self, examples: list[LabelledEvent]) -> RuleSet:
        rules = []
        for label, verb in ((False, "suppress"), (True, "raise")):
            own, opposed = ([it for it in examples if it.is_anomaly is side] for side in (label, not label))
            found = [rule for group in self._patterns.groups(own) for rule in self._rules(group, opposed)]
            order = {example.id: at for at, example in enumerate(own)}
            found.sort(key=lambda rule: min(map(order.__getitem__, rule.labels)))
            rules += [replace(rule, name=f"{verb}-{number}") for number, rule in enumerate(found, 1)]
        if self._extractor.is_text:
            return RuleSet(FORMAT, rules, examples)
        documents = [
            *self._reference.columns.documents,
            *(one for it in examples for one in it.burst_features),
        ]
        numeric = {path for it in documents for path, value in leaves(it) if type(value) in (int, float)}
        return RuleSet(FORMAT, rules, examples, self._reference.usual(), sorted(numeric), self._counters)

    def _rules(self, group: list[LabelledEvent], opposed: list[LabelledEvent]) -> Iterator[Rule]:
        if rule := self._rule(group, opposed):
            yield rule
        elif len(keys := dict.fromkeys(it.key for it in group)) > 1:
            for key in keys:  # what is unusual for one may be usual for another
                yield from self._rules([it for it in group if it.key == key], opposed)

    def _rule(self, group: list[LabelledEvent], opposed: list[LabelledEvent]) -> Rule | None:
        """The widest that fits no event with the other label, and few of the unlabelled ones."""
        draft = Rule(group[0].is_anomaly, [], [it.id for it in group], self._keys(group))
        if draft.raises and self._extractor.encoder:  # spam is spam, whoever sends it
            draft.keys = None
        if not draft.raises:
            draft.hours = self._hours(group)
            draft.longest_burst = max(_BURST_FACTOR * max(it.burst for it in group), _MIN_BURST_LIMIT)
        drafts, of_opposed = [], self._extractor.columns([it.features for it in opposed])
        for slack in _SLACKS:
            distinguishing, others, is_outlier = self._patterns.conditions(group, slack)
            if not is_outlier and len(group) >= SEVERAL:
                distinguishing = self._narrowed(distinguishing, others)
            if self._extractor.encoder:
                distinguishing = self._clear_of(of_opposed, distinguishing, group)
            candidate = replace(draft, conditions=distinguishing)
            if distinguishing and (rule := _excluding(opposed, of_opposed, candidate, others)):
                rule.share, rule.recovery = self._share(rule), list(self._recovery(rule))
                drafts.append(rule)
        most = _MAX_SHARE if is_outlier or len(group) >= SEVERAL else 0.001 if draft.raises else 0.01
        if drafts and draft.raises and not is_outlier:  # each ordinary event that it fits is a false alarm
            most = min(most, 1.5 * drafts[-1].share + 1e-3)
        return next((rule for rule in drafts if rule.share <= most), None)

    def _clear_of(
        self, opposed: EventColumns, nears: list[Condition], group: list[LabelledEvent]
    ) -> list[Condition]:
        """One text with the other label narrows a rule only in the directions that reach it."""
        own = self._extractor.columns([it.features for it in group])
        narrowed = (it.without(opposed) for it in nears if isinstance(it, Near))
        return [it for it in narrowed if it.holds(own).any()]

    def _narrowed(self, distinguishing: list[Condition], spare: list[Condition]) -> list[Condition]:
        """What is ordinary in each field may be rare in two together, such as an amount in one country."""
        columns = self._reference.columns
        fitting = all_hold(distinguishing, columns)
        for condition in spare if distinguishing and not self._extractor.is_text else ():
            left = fitting & condition.holds(columns)
            if left.sum() < _NARROWING * fitting.sum() - SEVERAL:
                distinguishing, fitting = [*distinguishing, condition], left
        return distinguishing

    def _recovery(self, rule: Rule) -> Iterator[Condition]:
        """Each of its numbers is back on the usual side of its range."""
        only_key = rule.keys[0] if rule.keys and len(rule.keys) == 1 else None
        distributions = self._reference.distributions_of(only_key)
        for it in rule.conditions:
            if isinstance(it, Range) and isinstance(field := distributions.get(it.path), NumberDistribution):
                if it.low is not None and field.median < it.low:
                    yield Range(it.path, high=it.low)
                elif it.high is not None and field.median > it.high:
                    yield Range(it.path, low=it.high)

    def _share(self, rule: Rule) -> float:
        """Of its own keys' events."""
        reference = self._reference
        among = len(reference.keys) if rule.keys is None else sum(key in rule.keys for key in reference.keys)
        fitting = int(rule.fits(reference.columns, reference.keys, reference.times).sum())
        return max(fitting - len(rule.labels), 0) / max(among, 1)

    def _keys(self, group: list[LabelledEvent]) -> list[str | None] | None:
        """The labelled keys, unless the labels look like a sample of all keys."""
        keys = [it.key for it in group]
        distinct, counts = list(dict.fromkeys(keys)), Counter(self._reference.keys)
        share = sum(counts[key] for key in distinct) / max(counts.total(), 1)
        by_chance = len(distinct) >= SEVERAL and share ** (len(keys) - len(distinct)) > 0.01
        return None if distinct == [None] or by_chance or has_more_values(keys) else distinct

    def _hours(self, group: list[LabelledEvent]) -> tuple[int, int] | None:
        """What came at the same time on several days is harmless only at that time."""
        times = np.array([time for it in group for time in it.times])
        days = len({it.times[0] // DAY for it in group})
        if days < SEVERAL or (times == NO_TIME).any():
            return None
        minutes = np.unique(minute_of_day(times))
        gaps = np.diff(minutes, append=minutes[0] + MINUTES_A_DAY)
        first, span = int(minutes[(gaps.argmax() + 1) % len(minutes)]), MINUTES_A_DAY - int(gaps.max())
        share = np.mean((minute_of_day(self._reference.times) - first) % MINUTES_A_DAY <= span)
        margin = max(_HOURS_MARGIN, span // 2)
        if days * share ** (days - 1) > 0.01 or span + 2 * margin > MINUTES_A_DAY / 2:
            return None
        return (first - margin) % MINUTES_A_DAY, span + 2 * margin


def _excluding(
    opposed: list[LabelledEvent], columns: EventColumns, rule: Rule, spare: list[Condition]
) -> Rule | None:
    """Adds spare conditions until the rule fits none of the opposed events."""
    keys = [it.key for it in opposed]
    wrong: Flags = rule.fits(columns, keys, np.array([it.times[0] for it in opposed], np.int64))
    while wrong.any():
        best = min(spare, key=lambda condition: int((condition.holds(columns) & wrong).sum()), default=None)
        if best is None or (best.holds(columns) >= wrong).all():
            return None
        rule.conditions = [it for it in rule.conditions if it.path != best.path] + [best]
        wrong &= best.holds(columns)
    return rule
