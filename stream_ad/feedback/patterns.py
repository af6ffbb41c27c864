"""Clusters labelled events into patterns, and finds the conditions that set each apart from normal events.

Records are compared with the distribution of each field in a sample of the stream. Texts share a pattern when
they have the same words but for their parameters.
"""

import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from stream_ad.feedback.rules import LabelledEvent
from stream_ad.inputs.paths import Path
from stream_ad.inputs.values import as_number, is_missing
from stream_ad.kernels import Floats, Ints
from stream_ad.supervised.conditions import Among, Condition, EventColumns, Range, roundest

_RARE, _COMMON = 0.05, 0.003  # a value may be both: then it can mark a pattern, but is no fault
_BODY, _FENCE, _GAP = 0.98, 1.75, 1.25  # beyond the body, a value is usual if no gap sets it apart
MIN_EVENTS_PER_KEY = 100
_LARGEST = 1e300

SEVERAL = 3  # from this many labels on, what they share is unlikely to be chance
_SIMILAR = 2.5  # the largest ratio of two deviations in one pattern
_CLOSE = 1.5
_SIMILAR_IN_A_BURST = 4.0  # which may well begin with a ramp
_SIGNIFICANCE = 1e-3

_PARAMETER = re.compile(r".*\d")
_CODE = re.compile(r"\d{1,3}")  # a status or an exit code, until labels show that it varies
_PARAMETER_FACTOR = 4  # times the largest labelled value
_MIN_WORDS = 4  # for one of them to be taken for a name


class NumberDistribution:
    """Values outside `low` and `high` are outliers. The sample may hold faults and the patterns too."""

    def __init__(self, numbers: Floats) -> None:
        self._sorted = np.sort(numbers[np.isfinite(numbers)].clip(-_LARGEST, _LARGEST))
        given = self._sorted if len(self._sorted) else np.zeros(1)
        self.median = float(given[len(given) // 2])
        self.least, self.is_whole = float(given[0]), bool((given % 1 == 0).all())
        below, above = _fence(self.median - given[::-1]), _fence(given - self.median)
        self.low = roundest(self.median - 1.05 * below, self.median - below)
        self.high = roundest(self.median + above, self.median + 1.05 * above)

    def share(self, low: float, high: float) -> float:
        inside = np.searchsorted(self._sorted, high, "right") - np.searchsorted(self._sorted, low, "left")
        return float(inside) / max(len(self._sorted), 1)

    def is_usual(self, value: float) -> bool:
        return not (value < self.low or value > self.high)

    def deviation(self, value: float) -> str | None:
        """The tail that the value is in, if any."""
        if value > self.high or (value > self.median and self.share(value, np.inf) <= _RARE):
            return "high"
        return (
            "low"
            if value < self.low or (value < self.median and self.share(-np.inf, value) <= _RARE)
            else None
        )


def _fence(distances: Floats) -> float:
    """How far usual values go, given their distances from the median in rising order."""
    fence = _FENCE * max(float(distances[int(_BODY * (len(distances) - 1))]), 0.0)
    for distance in distances[distances > fence].tolist():
        if distance > _GAP * fence:
            break
        fence = distance
    return fence


class CategoryDistribution:
    def __init__(self, texts: Any) -> None:
        self._counts, self._total = Counter(texts), max(len(texts), 1)
        self.common = sorted(
            text for text, count in self._counts.items() if text and count >= max(2, self._total * _COMMON)
        )
        # Where many values are rare, a rare one is nothing special.
        self.is_open = self.share(["", *self.common]) < 0.97

    def share(self, texts: list[str]) -> float:
        return sum(self._counts[text] for text in texts) / self._total

    def is_usual(self, text: str) -> bool:
        return self.is_open or not text or text in self.common

    def deviation(self, text: str) -> str | None:
        """The category, if it is rare."""
        return text if text and self.share([text]) <= _RARE else None


Distributions = dict[Path, NumberDistribution | CategoryDistribution]


@dataclass(frozen=True)
class ReferenceSample:
    """Unlabelled events of the stream."""

    columns: EventColumns
    keys: list[str | None]
    times: Ints
    fields: dict[Path, bool]  # whether each is a number

    @cached_property
    def _by_key(self) -> dict[str, Distributions]:
        rows: dict[str, list[int]] = {}
        for row, key in enumerate(self.keys):
            rows.setdefault(key or "", []).append(row)
        own = {key: at for key, at in rows.items() if len(at) >= MIN_EVENTS_PER_KEY}
        return {key: self._distributions(at) for key, at in (own | {"": list(range(len(self.keys)))}).items()}

    def _distributions(self, rows: list[int]) -> Distributions:
        return {
            path: NumberDistribution(self.columns.numbers(path)[rows])
            if is_number
            else CategoryDistribution(self.columns.texts(path)[rows])
            for path, is_number in self.fields.items()
        }

    def distributions_of(self, key: str | None) -> Distributions:
        """That of all events, for a key of which there are few."""
        return self._by_key.get(key or "", self._by_key[""])

    def usual(self) -> dict[str, list[Condition]]:
        return {key: list(_conditions(distributions)) for key, distributions in self._by_key.items()}


def _conditions(distributions: Distributions) -> Iterator[Condition]:
    for path, field in distributions.items():
        if isinstance(field, NumberDistribution):
            yield Range(path, field.low, field.high)
        elif not field.is_open:
            yield Among(path, tuple(field.common))


@dataclass(frozen=True)
class _AssessedRecord:
    values: dict[Path, Any]
    distributions: Distributions
    outliers: set[Path]  # the fields whose values are not usual
    deviations: set[tuple[Path, str]]  # those and the merely rare, each with its tail or its category


class RecordPatterns:
    def __init__(self, reference: ReferenceSample) -> None:
        self._reference = reference

    def _assess(self, features: Any, key: str | None) -> _AssessedRecord:
        distributions, columns = self._reference.distributions_of(key), EventColumns([features])
        values: dict[Path, Any] = {
            path: _values(columns, path, field)[0] for path, field in distributions.items()
        }
        outliers = {path for path, field in distributions.items() if not field.is_usual(values[path])}
        deviations = {
            (path, deviation)
            for path, field in distributions.items()
            if (deviation := field.deviation(values[path]))
        }
        if outliers:  # then a number in its tail is just chance
            deviations = {
                it
                for it in deviations
                if it[0] in outliers or isinstance(distributions[it[0]], CategoryDistribution)
            }
        return _AssessedRecord(values, distributions, outliers, deviations)

    def continues_burst(self, first: Any, later: Any, key: str | None) -> bool:
        """Whether an event soon after a labelled one is part of the same burst."""
        one, other = self._assess(first, key), self._assess(later, key)
        deviating = {path for path, _ in one.deviations}
        if not deviating or not deviating <= {path for path, _ in other.deviations}:
            return False
        if one.outliers:
            return _similar(one, other, _SIMILAR_IN_A_BURST, deviating | other.outliers)
        # Ordinary events deviate this much by chance, and would widen the rule.
        categories = {
            path for path, field in one.distributions.items() if isinstance(field, CategoryDistribution)
        }
        return _similar(one, other, _SIMILAR, deviating | categories)

    def groups(self, examples: list[LabelledEvent]) -> Iterator[list[LabelledEvent]]:
        """Those that deviate in the same way, the commonest way first, and then by about as much."""
        rest = {at: self._assess(it.features, it.key) for at, it in enumerate(examples)}
        while rest:
            counts = Counter(deviation for record in rest.values() for deviation in sorted(record.deviations))
            shared = max(counts, key=counts.__getitem__, default=None)
            taken = {at: rest.pop(at) for at in list(rest) if shared is None or shared in rest[at].deviations}
            if shared:  # a pattern may straddle the line between rare and ordinary
                one = taken[min(taken)]
                taken |= {
                    at: rest.pop(at) for at in list(rest) if _similar(one, rest[at], _CLOSE, {shared[0]})
                }
            while taken:
                first = min(taken)
                group = [(first, taken.pop(first))]
                for _, member in group:
                    group += [
                        (at, taken.pop(at))
                        for at in list(taken)
                        if _similar(member, taken[at], _SIMILAR, set())
                    ]
                yield [examples[at] for at in sorted(at for at, _ in group)]

    def conditions(
        self, group: list[LabelledEvent], slack: float
    ) -> tuple[list[Condition], list[Condition], bool]:
        """Those that set the group apart; others that hold for it too; and whether it is an outlier.

        `slack`, from 0 to 1, is how far a range may reach beyond the labelled values.
        """
        records = [self._assess(it.features, it.key) for it in group]
        only_key = group[0].key if len({it.key for it in group}) == 1 else None
        distributions = self._reference.distributions_of(only_key)
        firsts = EventColumns([it.features for it in group])
        bursts = EventColumns([one for it in group for one in it.burst_features])
        deviating = {path for path, _ in set.intersection(*(record.deviations for record in records))}
        outliers = set.intersection(*(record.outliers for record in records))
        distinguishing: list[Condition] = []
        others: list[Condition] = []
        for path, field in distributions.items():
            values, more = _values(firsts, path, field), _values(bursts, path, field)
            if isinstance(field, CategoryDistribution):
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
            distinguishes = path in deviating | outliers or (len(group) >= SEVERAL and chance < _SIGNIFICANCE)
            others.append(condition)
            if (
                group[0].is_anomaly
                and path in outliers
                and isinstance(condition, Range)
                and isinstance(field, NumberDistribution)
            ):
                # More of a true fault is no less true.
                rises = values[0] > field.median
                condition = Range(path, low=condition.low) if rises else Range(path, high=condition.high)
            if distinguishes:
                distinguishing.append(condition)
        return distinguishing, others, bool(outliers)


def has_more_values(values: list[Any]) -> bool:
    """Whether later events of a pattern would bring values that these lack: many were seen only once."""
    counts = Counter(values)
    return len(counts) >= SEVERAL and list(counts.values()).count(1) >= 0.3 * len(values)


def _values(columns: EventColumns, path: Path, field: NumberDistribution | CategoryDistribution) -> Any:
    if isinstance(field, NumberDistribution):
        return columns.numbers(path).clip(-1e150, 1e150)
    return columns.texts(path)


def _similar(one: _AssessedRecord, other: _AssessedRecord, ratio: float, paths: set[Path]) -> bool:
    """In the given fields, and in every number that is an outlier for either."""
    outliers = one.outliers | other.outliers
    for path in paths | {it for it in outliers if isinstance(one.distributions[it], NumberDistribution)}:
        field, first, second = one.distributions[path], one.values[path], other.values[path]
        if first == second:
            continue
        if isinstance(field, CategoryDistribution) or first == field.median:
            return False
        if not 1 / ratio <= (second - field.median) / (first - field.median) <= ratio:
            return False
    return True


def _range(path: Path, field: NumberDistribution, values: Floats, with_bursts: Floats, slack: float) -> Range:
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


_Template = tuple[Any, ...]


class TextPatterns:
    def continues_burst(self, first: Any, later: Any, key: str | None) -> bool:
        return _template(first) == _template(later)

    def groups(self, examples: list[LabelledEvent]) -> Iterator[list[LabelledEvent]]:
        templates: dict[_Template, list[LabelledEvent]] = {}
        for example in examples:
            templates.setdefault(_template(example.features), []).append(example)
        # Where several differ in just one word, that is a parameter too, such as a user's name.
        variants: dict[_Template, list[_Template]] = {}
        for template in templates:
            for at in range(2, len(template)) if len(template) - 2 >= _MIN_WORDS else ():
                variants.setdefault((at, *template[:at], *template[at + 1 :]), []).append(template)
        for alike in variants.values():
            if len(left := [template for template in alike if template in templates]) >= SEVERAL:
                yield [example for template in left for example in templates.pop(template)]
        yield from templates.values()

    def conditions(
        self, group: list[LabelledEvent], slack: float
    ) -> tuple[list[Condition], list[Condition], bool]:
        features = [one for example in group for one in example.burst_features]
        distinguishing: list[Condition] = [
            Among((name,), (str(features[0][name]),)) for name in ("length", "level")
        ]
        others: list[Condition] = []
        for at, column in enumerate(zip(*(one["words"] for one in features), strict=True)):
            path, words = ("words", str(at)), sorted(set(column))
            others.append(Among(path, tuple("" if is_missing(word) else word for word in words)))
            is_fixed = len(group) >= SEVERAL or not _PARAMETER.match(words[0]) or _CODE.fullmatch(words[0])
            if len(words) == 1 and is_fixed:
                distinguishing.append(others[-1])
            elif not group[0].is_anomaly and all(math.isfinite(as_number(word)) for word in words):
                reach = max(abs(as_number(word)) for word in words) * _PARAMETER_FACTOR**slack
                distinguishing.append(Range(path, -reach, reach))
        return distinguishing, others, False


def _template(features: Any) -> _Template:
    """The level, the length and the words, with None for each parameter."""
    return (
        features["level"],
        features["length"],
        *(None if _PARAMETER.match(word) else word for word in features["words"]),
    )
