"""Sorts labelled records into patterns, and says what sets each apart from the usual."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from stream_ad.feedback.rulebook import Example
from stream_ad.feedback.usual import Background, Categories, Numbers, Profile
from stream_ad.inputs.paths import Path
from stream_ad.kernels import Floats
from stream_ad.supervised.conditions import Among, Condition, EventColumns, Range, roundest

SEVERAL = 3  # from this many labels on, what they share is unlikely to be chance
_ALIKE = 2.5  # the largest ratio of two deviations in one pattern
_CLOSE = 1.5
_ALIKE_IN_A_BURST = 4.0  # which may well begin with a ramp
_CHANCE = 1e-3


@dataclass(frozen=True)
class _Record:
    values: dict[Path, Any]
    profile: Profile
    unusual: set[Path]
    oddities: set[tuple[Path, str]]


class RecordPatterns:
    def __init__(self, background: Background) -> None:
        self._background = background

    def _record(self, view: Any, key: str | None) -> _Record:
        profile, columns = self._background.profile_of(key), EventColumns([view])
        values: dict[Path, Any] = {path: _values(columns, path, field)[0] for path, field in profile.items()}
        unusual = {path for path, field in profile.items() if not field.is_usual(values[path])}
        oddities = {
            (path, oddity) for path, field in profile.items() if (oddity := field.oddity(values[path]))
        }
        if unusual:  # then a number in its tail is just chance
            oddities = {it for it in oddities if it[0] in unusual or isinstance(profile[it[0]], Categories)}
        return _Record(values, profile, unusual, oddities)

    def goes_on(self, first: Any, later: Any, key: str | None) -> bool:
        """Whether an event soon after a labelled one is part of the same burst."""
        one, other = self._record(first, key), self._record(later, key)
        odd = {path for path, _ in one.oddities}
        if not odd or not odd <= {path for path, _ in other.oddities}:
            return False
        if one.unusual:
            return _alike(one, other, _ALIKE_IN_A_BURST, odd | other.unusual)
        # Ordinary events are this odd by chance, and would widen the rule.
        categories = {path for path, field in one.profile.items() if isinstance(field, Categories)}
        return _alike(one, other, _ALIKE, odd | categories)

    def groups(self, examples: list[Example]) -> Iterator[list[Example]]:
        """Those that are odd in the same way, the commonest way first, and then by about as much."""
        rest = {at: self._record(it.views[0], it.key) for at, it in enumerate(examples)}
        while rest:
            counts = Counter(oddity for record in rest.values() for oddity in sorted(record.oddities))
            shared = max(counts, key=counts.__getitem__, default=None)
            taken = {at: rest.pop(at) for at in list(rest) if shared is None or shared in rest[at].oddities}
            if shared:  # a pattern may straddle the line between odd and ordinary
                one = taken[min(taken)]
                taken |= {at: rest.pop(at) for at in list(rest) if _alike(one, rest[at], _CLOSE, {shared[0]})}
            while taken:
                first = min(taken)
                group = [(first, taken.pop(first))]
                for _, member in group:
                    group += [
                        (at, taken.pop(at)) for at in list(taken) if _alike(member, taken[at], _ALIKE, set())
                    ]
                yield [examples[at] for at in sorted(at for at, _ in group)]

    def conditions(self, group: list[Example], slack: float) -> tuple[list[Condition], list[Condition], bool]:
        """Those that set the group apart; others that hold for it too; and whether it is plainly unusual.

        `slack`, from 0 to 1, is how far a range may reach beyond the labelled values.
        """
        records = [self._record(it.views[0], it.key) for it in group]
        profile = self._background.profile_of(group[0].key if len({it.key for it in group}) == 1 else None)
        firsts, bursts = (
            EventColumns([it.views[0] for it in group]),
            EventColumns([v for it in group for v in it.views]),
        )
        odd = {path for path, _ in set.intersection(*(record.oddities for record in records))}
        unusual = set.intersection(*(record.unusual for record in records))
        telling: list[Condition] = []
        others: list[Condition] = []
        for path, field in profile.items():
            values, more = _values(firsts, path, field), _values(bursts, path, field)
            if isinstance(field, Categories):
                seen = sorted(set(more))
                condition: Condition = Among(path, tuple(seen))
                chance = (
                    1.0 if has_more_values(list(values)) else field.share(seen) ** (len(group) - len(seen))
                )
            elif np.isfinite(values).all():
                condition = _range(path, field, values, more[np.isfinite(more)], slack)
                chance = len(group) * field.share(values.min(), values.max()) ** (len(group) - 1)
            else:
                continue
            tells = path in odd | unusual or (len(group) >= SEVERAL and chance < _CHANCE)
            others.append(condition)
            if (
                group[0].genuine
                and path in unusual
                and isinstance(condition, Range)
                and isinstance(field, Numbers)
            ):
                # More of a true fault is no less true.
                rises = values[0] > field.median
                condition = Range(path, low=condition.low) if rises else Range(path, high=condition.high)
            if tells:
                telling.append(condition)
        return telling, others, bool(unusual)


def has_more_values(values: list[Any]) -> bool:
    """Whether later events of a pattern would bring values that these lack: many were seen only once."""
    counts = Counter(values)
    return len(counts) >= SEVERAL and list(counts.values()).count(1) >= 0.3 * len(values)


def _values(columns: EventColumns, path: Path, field: Numbers | Categories) -> Any:
    return columns.numbers(path).clip(-1e150, 1e150) if isinstance(field, Numbers) else columns.texts(path)


def _alike(one: _Record, other: _Record, ratio: float, paths: set[Path]) -> bool:
    """In the given fields, and in every number that is unusual for either."""
    for path in paths | {it for it in one.unusual | other.unusual if isinstance(one.profile[it], Numbers)}:
        field, first, second = one.profile[path], one.values[path], other.values[path]
        if first == second:
            continue
        if isinstance(field, Categories) or first == field.median:
            return False
        if not 1 / ratio <= (second - field.median) / (first - field.median) <= ratio:
            return False
    return True


def _range(path: Path, field: Numbers, values: Floats, with_bursts: Floats, slack: float) -> Range:
    """Where the pattern's next value will be, but no more than half as far again from the usual."""
    from scipy.stats import t

    count, least, most = len(values), float(with_bursts.min()), float(with_bursts.max())
    spread = math.inf
    if count > 1:
        spread = float(t.ppf(0.999, count - 1) * values.std(ddof=1)) * math.sqrt(1 + 1 / count)
    ends = []
    for end, outwards, edge in ((least, -1, field.high), (most, 1, field.low)):
        distance = most - least if least <= field.median <= most else abs(end - field.median)
        predicted = spread - outwards * (end - float(values.mean()))
        margin = min(max(predicted, 0.05 * distance), (0.5 if count >= SEVERAL else 0.25) * distance)
        if (edge - end) * outwards > 0 and not field.is_usual(end):  # the range stays clear of the usual one
            margin = min(margin, 0.95 * abs(edge - end))
        ends.append(roundest(*sorted(end + outwards * slack * margin * part for part in (0.85, 1))))
    low, high = max(ends[0], 0.0) if min(least, field.least) >= 0 else ends[0], ends[1]
    if field.is_whole and (with_bursts % 1 == 0).all():
        low, high = float(math.ceil(low)), float(math.floor(high))
    return Range(path, low, high)
