"""Records of numbers and categories as points on a plane."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stream_ad.alerting.reasons import in_words, rounded, shortened
from stream_ad.features.rules import FieldRules
from stream_ad.features.survey import Survey
from stream_ad.inputs.paths import Path, format_path
from stream_ad.inputs.values import as_number, as_text
from stream_ad.kernels import Floats

Values = dict[Path, Any]

_MOST_FIELDS, _MOST_CATEGORIES, _MAX_NAMED = 256, 8, 3
_SURVEYED = 200
_LARGEST = 1e150


@dataclass(frozen=True)
class _Field:
    name: str
    columns: Floats  # a row for each record
    oddness: Floats  # how far outside the usual values each is, in about their widths
    values: list[Any]
    usual: str


class Projection:
    """The sample gives the fields their scales. It and the outliers together choose the plane."""

    def __init__(self, sample: Sequence[Values], outliers: Sequence[Values], rules: FieldRules) -> None:
        self._sampled, self.fields = len(sample), list[_Field]()
        for path, _ in Counter(path for record in sample for path in record).most_common(_MOST_FIELDS):
            values = [record.get(path) for record in (*sample, *outliers)]
            make = {"number": _numbers, "category": _categories}.get(_type_of(path, values, rules))
            if make and (field := make(shortened(format_path(path)), values, len(sample))):
                self.fields.append(field)

    def plane(self) -> tuple[Floats, list[str]]:
        """The sample's points and then the outliers', and a title for each axis."""
        table = np.hstack([field.columns for field in self.fields])
        table -= table[: self._sampled].mean(axis=0)
        # The few outliers count as much as the whole sample, or the plane would seldom show them apart.
        spread = sum(part.T @ part / len(part) for part in np.split(table, [self._sampled]))
        directions = np.linalg.eigh(spread).eigenvectors[:, :-3:-1]
        directions *= np.sign(directions[np.abs(directions).argmax(axis=0), [0, 1]])
        owners = np.repeat(np.arange(len(self.fields)), [field.columns.shape[1] for field in self.fields])
        titles = []
        for direction in directions.T:
            weights = np.bincount(owners, direction**2)
            named = [at for at in np.argsort(-weights)[:2] if weights[at] > weights.max() / 4]
            titles.append(f"led by {', '.join(self.fields[at].name[:24] for at in named)}")
        return table @ directions, titles

    def oddities(self, outlier: int) -> Iterator[str]:
        at = self._sampled + outlier
        odd = sorted((it for it in self.fields if it.oddness[at] > 0), key=lambda it: -it.oddness[at])
        for field in odd[:_MAX_NAMED]:
            yield f"{field.name} is {in_words(field.values[at])} (usually {field.usual})"
        if not odd:
            yield "no field shown here is odd alone"


def _type_of(path: Path, values: list[Any], rules: FieldRules) -> str:
    survey = Survey()
    for value in [value for value in values if value is not None][:_SURVEYED]:
        survey.note(value, slot=0)
    verdict = rules.type_of(path) or survey.verdict(path[-1])
    return "number" if verdict != "category" and rules.names(path) and survey.numbers else verdict


def _numbers(name: str, values: list[Any], sampled: int) -> _Field | None:
    numbers = np.array([as_number(value) for value in values]).clip(-_LARGEST, _LARGEST)
    known = numbers[:sampled][~np.isnan(numbers[:sampled])]
    if not len(known) or np.nanmin(numbers) == np.nanmax(numbers):
        return None
    low, middle, high = np.quantile(known, [0.01, 0.5, 0.99], method="nearest").tolist()
    width = max(high - low or float(np.nanmax(numbers) - np.nanmin(numbers)), 1 / _LARGEST)
    # Twice, or one value that is a million spreads out would shrink everything else to a dot.
    scaled = np.nan_to_num(np.arcsinh(np.arcsinh((numbers - middle) / (width / 2)))) * 3
    usual = " to ".join(dict.fromkeys(in_words(rounded(end, width)) for end in (low, high)))
    oddness = np.nan_to_num(np.maximum(numbers - high, low - numbers) / width)
    return _Field(name, scaled[:, None], oddness, numbers.tolist(), usual)


def _categories(name: str, values: list[Any], sampled: int) -> _Field | None:
    texts = [None if value is None else as_text(value) for value in values]
    counts = Counter(filter(None, texts[:sampled]))
    if len(set(texts) - {None}) < 2:
        return None
    common = [text for text, _ in counts.most_common(_MOST_CATEGORIES)]
    rare = np.array([text is not None and counts[text] < 0.01 * counts[common[0]] for text in texts])
    columns = np.column_stack([*([text == one for text in texts] for one in common), 2.0 * rare])
    return _Field(name, columns, rare * 1.0, texts, ", ".join(map(in_words, common[:_MAX_NAMED])))
