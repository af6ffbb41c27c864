"""The scores from the first event to the last, and the horizontal axis that other charts share."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element

import numpy as np

from stream_ad.inputs.messages import NO_TIME
from stream_ad.kernels import Floats, Ints
from stream_ad.offline.evaluation import ANOMALOUS
from stream_ad.offline.report.chart import WIDE, Axis, Chart, bulk, number_axis, time_axis
from stream_ad.offline.report.envelope import MaxDownsampler
from stream_ad.offline.report.incidents import ReportedIncident, mark_incidents
from stream_ad.offline.report.markup import legend, section
from stream_ad.offline.results import ScoredBatch

_SCORE_TICKS = (0, 1, 2, 4, 6, 10, 20, 50, 100, 300)


class Timeline:
    """An event's place is its time in milliseconds or, if the first events have none, its offset."""

    def __init__(self) -> None:
        self._timed: bool | None = None
        self._latest = 0
        self._envelope = MaxDownsampler(4)

    def observe(self, scored: ScoredBatch) -> Ints:
        """Returns the place of each score."""
        places, scores = self._places(scored), scored.outputs.event_scores
        flagged = np.where([score.anomaly for score in scored.scores], scores, np.nan)
        labelled = np.zeros(len(scores)) if scored.labels is None else scored.labels == ANOMALOUS
        self._envelope.add(places, np.column_stack([scores, flagged, labelled, places]))
        return places

    def _places(self, scored: ScoredBatch) -> Ints:
        times = _milliseconds([score.time for score in scored.scores])
        known = times != NO_TIME
        if self._timed is None and len(times):
            self._timed, self._latest = bool(known.any()), int(times[known.argmax()])
        if not self._timed:
            return np.array([score.offset for score in scored.scores], np.int64)
        # An event with no time stays beside the one before it.
        latest_known = np.maximum.accumulate(np.where(known, np.arange(1, len(times) + 1), 0))
        places: Ints = np.concatenate([[self._latest], times])[latest_known]
        self._latest = int(places[-1]) if len(places) else self._latest
        return places

    def place_of(self, time: str | None, offset: int) -> int:
        return (int(_milliseconds([time])[0]) if time else self._latest) if self._timed else offset

    def words(self, place: float) -> str:
        if not self._timed:
            return f"offset {place:,.0f}"
        return str(np.datetime64(int(place), "ms"))[:-4].replace("T", " ")

    def axis(self, places: Ints | Floats, width: int) -> Axis:
        """One event with a bad clock must not squeeze all the others into a corner."""
        first, last = bulk(places.astype(np.float64), reach=3)
        return (time_axis if self._timed else number_axis)(first, last, width // 110)

    @property
    def whole(self) -> Axis:
        return self.axis(
            np.concatenate([self._envelope.places, self._envelope.highest[:, -1]], dtype=np.float64), WIDE
        )

    @property
    def span(self) -> str | None:
        if not self._timed:
            return None
        return f"{self.words(self.whole.low)} to {self.words(self.whole.high)} UTC"

    def section(self, incidents: Sequence[ReportedIncident]) -> Element | None:
        places, (scores, flagged, labelled, _) = self._envelope.places * 1.0, self._envelope.highest.T
        scored, odd = ~np.isnan(scores), ~np.isnan(flagged)
        if not scored.any():
            return None
        top = max(float(scores[scored].max()) * 1.1, 6)
        ticks = {float(tick): str(tick) for tick in _SCORE_TICKS if tick <= top and (top < 50 or tick != 6)}
        chart = Chart("Scores", self.whole, Axis(0, top, ticks, warp=np.log1p), WIDE, 190)
        entries = [
            ("ordinary", "highest score nearby"),
            ("flagged", "flagged"),
            ("incident", "incident open"),
        ]
        if not scored[0]:
            chart.svg.append(chart.span("warming", places[0], places[scored.argmax()], "warming up"))
            entries.append(("warming", "warming up"))
        mark_incidents(chart, incidents, self.whole)
        chart.needles("ordinary.needles", places[scored], scores[scored])
        chart.dots("flagged", places[odd], flagged[odd])
        if labelled.any():
            chart.rug("labelled", places[labelled > 0])
            entries.append(("labelled", "labelled anomalous"))
        lead = "A score of 4 means that 1 normal event in 10,000 looks this unusual, and 6 one in a million."
        return section(
            "scores", "Scores" if self._timed else "Scores by offset", lead, chart.figure(), legend(*entries)
        )


def _milliseconds(times: list[str | None]) -> Ints:
    parsed = np.array([time and time.removesuffix("Z") for time in times], "datetime64[ms]")
    return np.where(np.isnat(parsed), NO_TIME, parsed.astype(np.int64))
