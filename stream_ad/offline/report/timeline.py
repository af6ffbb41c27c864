"""The scores from the first event to the last, and the horizontal axis that other charts share."""

from collections.abc import Sequence

import numpy as np

from stream_ad.inputs.messages import NO_TIME
from stream_ad.kernels import Floats, Ints
from stream_ad.offline.evaluation import ANOMALOUS, NORMAL, UNKNOWN
from stream_ad.offline.report.alerts import ReportedAlert, spans_of
from stream_ad.offline.results import ScoredBatch, as_datetimes
from stream_ad.pages.chart import WIDE, Axis, Plot, Span, range_without_outliers
from stream_ad.pages.series import MaxDownsampler, score_chart


class Timeline:
    """An event's place is its time in milliseconds or, if the first events have none, its offset."""

    def __init__(self) -> None:
        self.timed: bool | None = None
        self._latest = 0
        self._maxima = MaxDownsampler(7)

    def observe(self, scored: ScoredBatch) -> Ints:
        """Returns the place of each score."""
        places, scores = self._places(scored), scored.outputs.event_scores
        labels = np.full(len(scores), UNKNOWN) if scored.labels is None else scored.labels
        flagged = (
            np.where(scored.flags[0] & (labels == it), scores, np.nan) for it in (UNKNOWN, ANOMALOUS, NORMAL)
        )
        missed = (labels == ANOMALOUS) & ~scored.flags[0] & ~np.isnan(scores)
        thresholds = np.where(np.isnan(scores), np.nan, -np.log10(scored.thresholds))
        self._maxima.add(places, np.column_stack([scores, thresholds, missed, *flagged, places]))
        return places

    def _places(self, scored: ScoredBatch) -> Ints:
        times = _milliseconds([score.time for score in scored.scores])
        known = times != NO_TIME
        if self.timed is None and len(times):
            self.timed, self._latest = bool(known.any()), int(times[known.argmax()])
        if not self.timed:
            return np.array([score.offset for score in scored.scores], np.int64)
        # An event with no time stays beside the one before it.
        latest_known = np.maximum.accumulate(np.where(known, np.arange(1, len(times) + 1), 0))
        places: Ints = np.concatenate([[self._latest], times])[latest_known]
        self._latest = int(places[-1]) if len(places) else self._latest
        return places

    def place_of(self, time: str | None, offset: int) -> int:
        return (int(_milliseconds([time])[0]) if time else self._latest) if self.timed else offset

    def label(self, place: float) -> str:
        if not self.timed:
            return f"offset {place:,.0f}"
        return str(np.datetime64(int(place), "ms"))[:-4].replace("T", " ")

    def axis(self, places: Ints | Floats) -> Axis:
        """One event with a bad clock must not squeeze all the others into a corner."""
        first, last = range_without_outliers(places.astype(np.float64), reach=3)
        return Axis(first, last, is_time=bool(self.timed))

    @property
    def whole(self) -> Axis:
        return self.axis(np.concatenate([self._maxima.places, self._maxima.highest[:, -1]], dtype=np.float64))

    @property
    def span(self) -> str | None:
        if not self.timed:
            return None
        return f"{self.label(self.whole.low)} to {self.label(self.whole.high)} UTC"

    def plot(self, alerts: Sequence[ReportedAlert]) -> Plot | None:
        places, (scores, thresholds, missed, *flagged, _) = self._maxima.places * 1.0, self._maxima.highest.T
        if not (scored := ~np.isnan(scores)).any():
            return None
        legend, spans = {"ordinary": "highest score nearby", "threshold": "threshold"}, spans_of(alerts)
        if not scored[0]:
            spans.insert(0, Span("warming", places[0], places[scored.argmax()], "warming up"))
            legend["warming"] = "warming up"
        chart = score_chart(self.whole, places[scored], scores[scored], thresholds[scored], WIDE, spans)
        for name, highest in zip(("flagged", "caught", "false"), flagged, strict=True):
            if (odd := ~np.isnan(highest)).any():
                (chart.crosses if name == "false" else chart.dots)(name, places[odd], highest[odd])
                legend[name] = name
        if missed.any():
            chart.rug("missed", places[missed > 0])
            legend["missed"] = "missed"
        for verdict in sorted({it.verdict for it in alerts}, reverse=True):
            legend[f"alert {verdict}"] = f"{verdict} alert open".strip()
        return Plot(chart, legend)


def _milliseconds(times: list[str | None]) -> Ints:
    parsed = as_datetimes(times)
    return np.where(np.isnat(parsed), NO_TIME, parsed.astype(np.int64))
