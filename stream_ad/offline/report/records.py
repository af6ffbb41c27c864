"""Records on the plane of two principal components, with the outliers marked, and the oddest in a table."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from stream_ad.fields.profile import FieldProfile
from stream_ad.fields.rules import FieldRules, field_rules
from stream_ad.inputs.paths import Path, format_path, leaves
from stream_ad.inputs.values import as_number, as_text, is_missing
from stream_ad.kernels import Floats, Ints
from stream_ad.offline.report.alerts import ReportedAlert
from stream_ad.offline.report.timeline import Timeline
from stream_ad.offline.report.view import KindView, TopK
from stream_ad.offline.results import ScoredBatch
from stream_ad.offline.sampling import StreamSampler
from stream_ad.pages.chart import WIDE, Axis, Chart, Plot
from stream_ad.settings.pipeline import PipelineSettings
from stream_ad.wording import in_words, rounded, shortened

Values = dict[Path, Any]

_MAX_FIELDS, _MAX_CATEGORIES, _MAX_NAMED = 256, 8, 3
_PROFILED_VALUES = 200
_LARGEST = 1e150

_SAMPLED, _MARKED, _LISTED = 3000, 200, 10


@dataclass(frozen=True)
class _ScaledField:
    name: str
    columns: Floats  # a row for each record
    excess: Floats  # how far outside the usual values each is, in about their widths
    values: list[Any]
    usual: str


class Projection:
    """Records as points. The sample gives the fields their scales; it and the outliers choose the plane."""

    def __init__(self, sample: Sequence[Values], outliers: Sequence[Values], rules: FieldRules) -> None:
        self._sampled, self.fields = len(sample), list[_ScaledField]()
        for path, _ in Counter(path for record in sample for path in record).most_common(_MAX_FIELDS):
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

    def describe(self, outlier: int) -> str:
        """Its fields that lie farthest from the usual values."""
        at = self._sampled + outlier
        odd = sorted((it for it in self.fields if it.excess[at] > 0), key=lambda it: -it.excess[at])
        clauses = (f"{it.name} is {in_words(it.values[at])} (usually {it.usual})" for it in odd[:_MAX_NAMED])
        return "; ".join(clauses) or "no field shown here is odd alone"


def _type_of(path: Path, values: list[Any], rules: FieldRules) -> str:
    profile = FieldProfile.of(values, _PROFILED_VALUES)
    field_type = rules.type_of(path) or profile.infer_type(path[-1])
    return "number" if field_type != "category" and rules.names(path) and profile.numbers else field_type


def _numbers(name: str, values: list[Any], sampled: int) -> _ScaledField | None:
    numbers = np.array([as_number(value) for value in values]).clip(-_LARGEST, _LARGEST)
    known = numbers[:sampled][~np.isnan(numbers[:sampled])]
    if not len(known) or np.nanmin(numbers) == np.nanmax(numbers):
        return None
    low, middle, high = np.quantile(known, [0.01, 0.5, 0.99], method="nearest").tolist()
    width = max(high - low or float(np.nanmax(numbers) - np.nanmin(numbers)), 1 / _LARGEST)
    # Twice, or one value that is a million spreads out would shrink everything else to a dot.
    scaled = np.nan_to_num(np.arcsinh(np.arcsinh((numbers - middle) / (width / 2)))) * 3
    usual = " to ".join(dict.fromkeys(in_words(rounded(end, width)) for end in (low, high)))
    excess = np.nan_to_num(np.maximum(numbers - high, low - numbers) / width)
    return _ScaledField(name, scaled[:, None], excess, numbers.tolist(), usual)


def _categories(name: str, values: list[Any], sampled: int) -> _ScaledField | None:
    texts = [None if value is None else as_text(value) for value in values]
    counts = Counter(filter(None, texts[:sampled]))
    if len(set(texts) - {None}) < 2:
        return None
    common = [text for text, _ in counts.most_common(_MAX_CATEGORIES)]
    rare = np.array([text is not None and counts[text] < 0.01 * counts[common[0]] for text in texts])
    columns = np.column_stack([*([text == one for text in texts] for one in common), 2.0 * rare])
    return _ScaledField(name, columns, rare * 1.0, texts, ", ".join(map(in_words, common[:_MAX_NAMED])))


class _PlottedRecord(NamedTuple):
    values: Values
    id: str
    identifiers: dict[str, str]
    key: str | None
    place: int
    score: float
    flagged: bool
    labelled: bool | None


class RecordView(KindView):
    template = "records.html"

    def __init__(self, settings: PipelineSettings, timeline: Timeline) -> None:
        super().__init__(settings, timeline)
        self._rules = field_rules(settings)
        self._shown: dict[Path, Path | None] = {}  # records share these tuples
        self._sampler, self._sample = StreamSampler(_SAMPLED), list[_PlottedRecord]()
        self._highest = TopK[_PlottedRecord](_MARKED)

    def observe(self, scored: ScoredBatch, places: Ints) -> None:
        def record(at: int) -> _PlottedRecord:
            score, document = scored.scores[at], scored.events.documents[at]
            values, names = dict(islice(self._values(document), _MAX_FIELDS)), self._identifiers_of(document)
            place, labelled = int(places[at]), scored.is_true(at)
            return _PlottedRecord(
                values, score.id, names, score.key, place, score.score or 0, score.anomaly, labelled
            )

        self._sample += map(record, self._sampler.offer(len(places)).tolist())
        if (staying := self._sampler.thin()) is not None:
            self._sample = [self._sample[at] for at in staying]
        self._highest.offer(scored.outputs.event_scores, record)

    def _values(self, document: Any) -> Iterator[tuple[Path, Any]]:
        for path, value in leaves(document):
            if path not in self._shown and len(self._shown) < 16 * _MAX_FIELDS:
                self._shown[path] = (
                    path if self._rules.allows(path) and not self._rules.redaction.hides(path) else None
                )
            if (shown := self._shown.get(path)) and not is_missing(value):
                yield shown, shortened(value) if isinstance(value, str) else value

    def context(self, alerts: Sequence[ReportedAlert]) -> dict[str, Any]:
        marked = [record for at, record in enumerate(self._highest.items()) if record.flagged or at < _LISTED]
        projection = Projection([it.values for it in self._sample], [it.values for it in marked], self._rules)
        return {
            "projection": projection,
            "scatter": self._scatter(projection, marked) if marked and len(projection.fields) > 1 else None,
            "oddest": marked[:_LISTED] if projection.fields else [],
            "sampled": len(self._sample),
            "seen": self._sampler.seen,
        }

    def _scatter(self, projection: Projection, marked: list[_PlottedRecord]) -> Plot:
        points, titles = projection.plane()
        x, y = (
            Axis(along.min() - 0.04 * np.ptp(along), along.max() + 0.04 * np.ptp(along), title)
            for along, title in zip(points.T, titles, strict=True)
        )
        chart = Chart("Records in two dimensions", x, y, WIDE, 440)
        sample, labelled = points[: len(self._sample)], np.array([bool(it.labelled) for it in self._sample])
        flagged = np.array([record.flagged for record in self._sample])
        for name, some in (("ordinary", ~labelled), ("flagged", flagged & ~labelled), ("labelled", labelled)):
            chart.dots(f"{name} cloud", sample[some, 0], sample[some, 1], size=3.5)
        for at, record in reversed(list(enumerate(marked))):
            classes = ("flagged" if record.flagged else "high") + " true" * bool(record.labelled)
            across, upward = points[len(sample) + at]
            name = ", ".join([record.id, *map(" ".join, record.identifiers.items())])
            chart.point(
                classes, across, upward, f"{name}, score {record.score:.1f}: {projection.describe(at)}"
            )
        legend = {"ordinary": "sample"}
        if any(record.flagged for record in marked):
            legend["flagged"] = "flagged"
        if not all(record.flagged for record in marked):
            legend["high"] = "highest scores, not flagged"
        if labelled.any() or any(record.labelled for record in marked):
            legend["labelled"] = "labelled anomalous"
        return Plot(chart, legend)
