"""From labelled events to rules. One that suppresses is as tight as its labels allow."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from stream_ad.feedback.patterns import SEVERAL, RecordPatterns, has_more_values
from stream_ad.feedback.phrases import PhrasePatterns
from stream_ad.feedback.rates import Sighting, counters_in, with_rates
from stream_ad.feedback.rulebook import BURST_GAP, FORMAT, Example, Rule, Rulebook
from stream_ad.feedback.usual import FEWEST_OF_A_KEY, Background, Numbers
from stream_ad.feedback.views import Viewer
from stream_ad.fields.schema import usable_fields
from stream_ad.inputs.messages import NO_TIME
from stream_ad.inputs.paths import leaves
from stream_ad.kernels import Flags
from stream_ad.stats.calendar import MINUTES_A_DAY, minute_of_day
from stream_ad.supervised.conditions import Condition, EventColumns, Range, all_hold

_SLACKS = (1.0, 0.5, 0.2, 0.0)
_KEPT_OF_A_BURST = 32
_BURSTS_REACH, _SHORTEST_LIMIT = 3, 8
_HOURS_MARGIN = 75  # minutes: more than a change of the clocks
_NARROWS = 0.7
_MOST_SHARE = 0.1  # a rule that fits more of the events describes the normal ones


class Learner:
    def __init__(self, viewer: Viewer, sample: list[Sighting], followed: list[list[Sighting]]) -> None:
        """Among many keys a sample holds few events of any one, so those after the labelled ones fill in."""
        self._viewer = viewer
        self._counters = counters_in(sample, viewer.fields) if viewer.is_series else []
        sample = [with_rates(it, self._counters) for it in sample]
        origins = [(it.partition, it.key) for it in sample]
        fields = (
            {} if viewer.reads_words else usable_fields([it.view for it in sample], viewer.fields, origins)
        )
        fields |= dict.fromkeys(self._counters, True)
        counts = Counter(it.key for it in sample)
        for run in followed:
            if counts[run[0].key] < FEWEST_OF_A_KEY:
                sample += [with_rates(it, self._counters) for it in run]
                counts[run[0].key] += len(run)
        views, keys, times, *_ = zip(*sample, strict=True)
        self._background = Background(EventColumns(views), list(keys), np.array(times), fields)
        self._patterns = PhrasePatterns() if viewer.reads_words else RecordPatterns(self._background)

    def example(self, name: str, followed: list[Sighting]) -> Example:
        """A labelled event, with those of its key's next ones that were part of the same thing."""
        burst, gap = [first := with_rates(followed[0], self._counters)], 0
        for later in (with_rates(it, self._counters) for it in followed[1:]):
            if self._patterns.goes_on(first.view, later.view, first.key):
                burst, gap = [*burst, later], 0
            elif (gap := gap + 1) == BURST_GAP:
                break
        some = burst[:: -(-len(burst) // _KEPT_OF_A_BURST)]
        return Example(name, False, first.key, [it.view for it in some], [it.time for it in some], len(burst))

    def rulebook(self, examples: list[Example]) -> Rulebook:
        rules = []
        for genuine, verb in ((False, "suppress"), (True, "raise")):
            own, opposed = ([it for it in examples if it.genuine is side] for side in (genuine, not genuine))
            found = [rule for group in self._patterns.groups(own) for rule in self._rules(group, opposed)]
            order = {example.id: at for at, example in enumerate(own)}
            found.sort(key=lambda rule: min(map(order.__getitem__, rule.labels)))
            rules += [replace(rule, name=f"{verb}-{number}") for number, rule in enumerate(found, 1)]
        if self._viewer.reads_words:
            return Rulebook(FORMAT, rules, examples)
        views = [*self._background.columns.documents, *(view for it in examples for view in it.views)]
        seen = {path for view in views for path, value in leaves(view) if type(value) in (int, float)}
        return Rulebook(FORMAT, rules, examples, self._background.usual(), sorted(seen), self._counters)

    def _rules(self, group: list[Example], opposed: list[Example]) -> Iterator[Rule]:
        if rule := self._rule(group, opposed):
            yield rule
        elif len(keys := dict.fromkeys(it.key for it in group)) > 1:
            for key in keys:  # what is odd for one may be usual for another
                yield from self._rules([it for it in group if it.key == key], opposed)

    def _rule(self, group: list[Example], opposed: list[Example]) -> Rule | None:
        """The widest that fits no event with the other label, and few of the unlabelled ones."""
        bare = Rule(group[0].genuine, [], [it.id for it in group], self._keys(group))
        if not bare.genuine:
            bare.hours = self._hours(group)
            bare.longest_burst = max(_BURSTS_REACH * max(it.burst for it in group), _SHORTEST_LIMIT)
        drafts = []
        for slack in _SLACKS:
            telling, others, unusual = self._patterns.conditions(group, slack)
            if not unusual and len(group) >= SEVERAL:
                telling = self._narrowed(telling, others)
            if telling and (rule := _apart_from(opposed, replace(bare, conditions=telling), others)):
                rule.share, rule.afterwards = self._share(rule), list(self._afterwards(rule))
                drafts.append(rule)
        most = _MOST_SHARE if unusual or len(group) >= SEVERAL else 0.001 if bare.genuine else 0.01
        if drafts and bare.genuine and not unusual:  # each ordinary event that it takes in is a false alarm
            most = min(most, 1.5 * drafts[-1].share + 1e-3)
        return next((rule for rule in drafts if rule.share <= most), None)

    def _narrowed(self, telling: list[Condition], spare: list[Condition]) -> list[Condition]:
        """What is ordinary in each field may be rare in two together, such as an amount in one country."""
        columns = self._background.columns
        fitting = all_hold(telling, columns)
        for condition in spare if telling and not self._viewer.reads_words else ():
            left = fitting & condition.holds(columns)
            if left.sum() < _NARROWS * fitting.sum() - SEVERAL:
                telling, fitting = [*telling, condition], left
        return telling

    def _afterwards(self, rule: Rule) -> Iterator[Condition]:
        """Each of its numbers is back on the usual side of its range."""
        profile = self._background.profile_of(rule.keys[0] if rule.keys and len(rule.keys) == 1 else None)
        for it in rule.conditions:
            if isinstance(it, Range) and isinstance(field := profile.get(it.path), Numbers):
                if it.low is not None and field.median < it.low:
                    yield Range(it.path, high=it.low)
                elif it.high is not None and field.median > it.high:
                    yield Range(it.path, low=it.high)

    def _share(self, rule: Rule) -> float:
        """Of its own keys' events."""
        background = self._background
        among = (
            len(background.keys) if rule.keys is None else sum(key in rule.keys for key in background.keys)
        )
        fitting = int(rule.fits(background.columns, background.keys, background.times).sum())
        return max(fitting - len(rule.labels), 0) / max(among, 1)

    def _keys(self, group: list[Example]) -> list[str | None] | None:
        """The labelled keys, unless the labels look like a sample of all keys."""
        keys = [it.key for it in group]
        distinct, counts = list(dict.fromkeys(keys)), Counter(self._background.keys)
        share = sum(counts[key] for key in distinct) / max(counts.total(), 1)
        by_chance = len(distinct) >= SEVERAL and share ** (len(keys) - len(distinct)) > 0.01
        return None if distinct == [None] or by_chance or has_more_values(keys) else distinct

    def _hours(self, group: list[Example]) -> tuple[int, int] | None:
        """What came at the same time on several days is harmless only at that time."""
        times = np.array([time for it in group for time in it.times])
        days = len({it.times[0] // 86_400_000 for it in group})
        if days < SEVERAL or (times == NO_TIME).any():
            return None
        minutes = np.unique(minute_of_day(times))
        gaps = np.diff(minutes, append=minutes[0] + MINUTES_A_DAY)
        first, span = int(minutes[(gaps.argmax() + 1) % len(minutes)]), MINUTES_A_DAY - int(gaps.max())
        share = np.mean((minute_of_day(self._background.times) - first) % MINUTES_A_DAY <= span)
        margin = max(_HOURS_MARGIN, span // 2)
        if days * share ** (days - 1) > 0.01 or span + 2 * margin > MINUTES_A_DAY / 2:
            return None
        return (first - margin) % MINUTES_A_DAY, span + 2 * margin


def _apart_from(opposed: list[Example], rule: Rule, spare: list[Condition]) -> Rule | None:
    """Adds spare conditions until the rule fits none of the opposed events."""
    columns, keys = EventColumns([it.views[0] for it in opposed]), [it.key for it in opposed]
    wrong: Flags = rule.fits(columns, keys, np.array([it.times[0] for it in opposed], np.int64))
    while wrong.any():
        best = min(spare, key=lambda condition: int((condition.holds(columns) & wrong).sum()), default=None)
        if best is None or (best.holds(columns) >= wrong).all():
            return None
        rule.conditions = [it for it in rule.conditions if it.path != best.path] + [best]
        wrong &= best.holds(columns)
    return rule
