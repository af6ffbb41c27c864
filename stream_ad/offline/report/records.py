"""Records on a plane, with the outliers marked, and the oddest of them in a table."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from stream_ad.alerting.reasons import shortened
from stream_ad.inputs.paths import Path, leaves
from stream_ad.inputs.values import is_missing
from stream_ad.kernels import Ints
from stream_ad.kinds.records import field_rules
from stream_ad.offline.evaluation import ANOMALOUS
from stream_ad.offline.report.chart import WIDE, Chart, number_axis
from stream_ad.offline.report.incidents import ReportedIncident
from stream_ad.offline.report.markup import legend, section, table, tag
from stream_ad.offline.report.projection import Projection, Values
from stream_ad.offline.report.timeline import Timeline
from stream_ad.offline.report.view import Highest, KindView
from stream_ad.offline.results import ScoredBatch
from stream_ad.offline.sampling import StreamSampler
from stream_ad.topology.schema import PipelineSettings

_SAMPLED, _MARKED, _LISTED = 3000, 200, 10
_MOST_FIELDS = 256


class _PlottedRecord(NamedTuple):
    values: Values
    id: str
    key: str | None
    place: int
    score: float
    flagged: bool
    labelled: bool


class RecordView(KindView):
    def __init__(self, settings: PipelineSettings, timeline: Timeline) -> None:
        super().__init__(settings, timeline)
        self._rules = field_rules(settings)
        self._shown: dict[Path, Path | None] = {}  # records share these tuples
        self._sampler, self._sample = StreamSampler(_SAMPLED), list[_PlottedRecord]()
        self._highest = Highest[_PlottedRecord](_MARKED)

    def observe(self, scored: ScoredBatch, places: Ints) -> None:
        def record(at: int) -> _PlottedRecord:
            score, labelled = scored.scores[at], scored.labels is not None and scored.labels[at] == ANOMALOUS
            values = dict(islice(self._values(scored.events.documents[at]), _MOST_FIELDS))
            return _PlottedRecord(
                values, score.id, score.key, int(places[at]), score.score or 0, score.anomaly, labelled
            )

        self._sample += map(record, self._sampler.offer(len(places)).tolist())
        if (staying := self._sampler.thin()) is not None:
            self._sample = [self._sample[at] for at in staying]
        self._highest.offer(scored.outputs.event_scores, record)

    def _values(self, document: Any) -> Iterator[tuple[Path, Any]]:
        for path, value in leaves(document):
            if path not in self._shown and len(self._shown) < 16 * _MOST_FIELDS:
                self._shown[path] = path if self._rules.allows(path) and not self._rules.hides(path) else None
            if (shown := self._shown.get(path)) and not is_missing(value):
                yield shown, shortened(value) if isinstance(value, str) else value

    def sections(self, incidents: Sequence[ReportedIncident]) -> Iterator[Element]:
        highest = self._highest.items()
        marked = [record for at, record in enumerate(highest) if record.flagged or at < _LISTED]
        plane = Projection([it.values for it in self._sample], [it.values for it in marked], self._rules)
        if not marked or not plane.fields:
            return
        hidden = " Redacted fields are left out." if self._settings.redact else ""
        if len(plane.fields) > 1:
            lead = (
                f"{len(self._sample):,} of {self._sampler.seen:,} records and the highest scores, on the "
                f"plane that best spreads them, out of {len(plane.fields):,} scaled fields. Long distances "
                f"are compressed, and an outlier in another direction can lie inside the cloud.{hidden}"
            )
            yield section("projection", "Records in two dimensions", lead, *self._scatter(plane, marked))
        keyed = bool(self._settings.key)
        columns = {"Score": "number", "Where": "short", **({"Key": "name"} if keyed else {})}
        rows = (
            [
                tag("span.odd" if record.flagged else "span", f"{record.score:.1f}"),
                tag("span", self._timeline.words(record.place), title=record.id),
                *([record.key] if keyed else []),
                "; ".join(plane.oddities(at)),
            ]
            for at, record in enumerate(marked[:_LISTED])
        )
        lead = f"Each with the fields that lie farthest from the middle 98% of all records.{hidden}"
        yield section("oddest", "The oddest records", lead, table(columns | {"Fields": "text"}, rows))

    def _scatter(self, plane: Projection, marked: list[_PlottedRecord]) -> Iterator[Element]:
        points, titles = plane.plane()
        x, y = (
            number_axis(along.min() - 0.04 * np.ptp(along), along.max() + 0.04 * np.ptp(along), 6, title)
            for along, title in zip(points.T, titles, strict=True)
        )
        chart = Chart("Records in two dimensions", x, y, WIDE, 440)
        sample, labelled = points[: len(self._sample)], np.array([it.labelled for it in self._sample])
        flagged = np.array([record.flagged for record in self._sample])
        chart.dots("ordinary.cloud", *sample[~labelled].T)
        chart.dots("flagged.cloud", *sample[flagged & ~labelled].T)
        chart.dots("labelled.cloud", *sample[labelled].T)
        for at, record in reversed(list(enumerate(marked))):
            style = ("flagged" if record.flagged else "high") + (".true" if record.labelled else "")
            hint = f"{record.id}, score {record.score:.1f}: {'; '.join(plane.oddities(at))}"
            across, upward = points[len(sample) + at]
            chart.dot(style, across, upward, hint)
        entries = {
            ("ordinary", "sample"): True,
            ("flagged", "flagged"): any(record.flagged for record in marked),
            ("high", "highest scores, not flagged"): not all(record.flagged for record in marked),
            ("labelled", "labelled anomalous"): labelled.any() or any(it.labelled for it in marked),
        }
        yield chart.figure()
        yield legend(*filter(entries.get, entries))
