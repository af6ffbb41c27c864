"""The chart of a series with its expected range, and that of scores with their threshold."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stream_ad.engine.outputs import Score
from stream_ad.kernels import Floats, Ints
from stream_ad.pages.chart import Axis, Chart, Span, range_without_outliers

_MAX_POINTS = 1000
_SCORE_TICKS = (0, 1, 2, 4, 6, 10, 20, 50, 100, 300)
_REACH = 10  # a value farther out than this many spans of the others would flatten them
_LARGEST = 1e300
_UNKNOWN = (np.nan, np.nan)


class MaxDownsampler:
    """The highest value of each column in each bucket of places. Buckets double as the stream grows."""

    def __init__(self, columns: int) -> None:
        self._doublings = 0
        self.places: Ints = np.empty(0, np.int64)  # the first of each bucket
        self.highest: Floats = np.empty((0, columns))  # NaN where there was no value

    def add(self, places: Ints, table: Floats) -> None:
        if not len(places):
            return
        places, table = np.concatenate([self.places, places]), np.concatenate([self.highest, table])
        order = np.argsort(places, kind="stable")
        places = places[order]
        while len(steps := np.flatnonzero(np.diff(places >> self._doublings))) >= _MAX_POINTS:
            self._doublings += 1
        starts = np.concatenate([[0], steps + 1])
        self.places, self.highest = places[starts], np.fmax.reduceat(table[order], starts)


def farthest_out(score: Score) -> list[str]:
    """Its fields, by how far each is from its expected range."""
    values, ranges = score.values or {}, score.expected or {}

    def distance(name: str) -> float:
        low, high = ranges.get(name, (values[name], values[name]))
        return abs(values[name] - (low + high) / 2) / (high - low or 1e-300)

    return sorted(values, key=distance, reverse=True)


def readings_of(score: Score, place: int) -> dict[str, tuple[float, ...]]:
    """For each field: the place, the value, the ends of its range, and the value again if it is to blame."""
    ranges, blamed = score.expected or {}, farthest_out(score)[:1] if score.anomaly else ()
    return {
        name: (place, value, *ranges.get(name, _UNKNOWN), value if name in blamed else np.nan)
        for name, value in (score.values or {}).items()
    }


class SeriesPlot(NamedTuple):
    chart: Chart
    beyond: list[float]  # the extremes that its axis cuts off


class Series:
    """In bounded memory."""

    def __init__(self) -> None:
        self._extremes = MaxDownsampler(6)

    def add(self, readings: Floats) -> "Series":
        """Each row is as `readings_of` gives it."""
        places, values, lows, highs, flagged = readings.T
        extremes = np.column_stack([-values, values, -lows, highs, -flagged, flagged])
        self._extremes.add(places.astype(np.int64), extremes)
        return self

    def plot(
        self, title: str, across: Axis, width: int, spans: Sequence[Span], gap: float = 20
    ) -> SeriesPlot:
        """No line is drawn across `gap` times the usual step."""
        places, extremes = _with_gaps(self._extremes.places.astype(np.float64), self._extremes.highest, gap)
        least, most, lows, highs, *flagged = (extremes * [-1, 1, -1, 1, -1, 1]).clip(-_LARGEST, _LARGEST).T
        values = np.column_stack([least, most]).ravel()
        known = values[~np.isnan(values)]
        ends = np.concatenate([lows, highs])
        ranges = np.nanquantile(known if np.isnan(ends).all() else ends, [0.08, 0.92], method="nearest")
        low, high = range_without_outliers(known, _REACH)
        low, high = min([low, *ranges]), max([high, *ranges])

        chart = Chart(title, across, Axis(low - 0.1 * (high - low), high + 0.1 * (high - low)), width, 200)
        chart.spans(spans)
        chart.band("expected", places, lows, highs)
        chart.line("value", np.repeat(places, 2), values)
        odd = np.unique(np.column_stack([np.tile(places, 2), np.concatenate(flagged)]), axis=0)
        chart.dots("flagged", *odd[~np.isnan(odd[:, 1])].T)
        beyond = [end for end in (known.min(), known.max()) if not chart.y.low <= end <= chart.y.high]
        return SeriesPlot(chart, beyond)


def _with_gaps(places: Floats, table: Floats, gap: float) -> tuple[Floats, Floats]:
    steps = np.diff(places)
    gaps = np.flatnonzero(steps > gap * (np.median(steps) if len(steps) else 0)) + 1
    return np.insert(places, gaps, places[gaps]), np.insert(table, gaps, np.nan, axis=0)


def score_chart(
    across: Axis, places: Floats, scores: Floats, thresholds: Floats, width: int, spans: Sequence[Span]
) -> Chart:
    """Of events that all have a score."""
    top = max(float(np.fmax(scores, thresholds).max()) * 1.1, 6)
    ticks = [tick for tick in _SCORE_TICKS if tick <= top and (top < 50 or tick not in (2, 6))]
    chart = Chart("Scores", across, Axis(0, top, log_ticks=ticks), width, 190)
    chart.spans(spans)
    chart.stems("ordinary stems", places, scores)
    chart.line("threshold", places, thresholds)
    return chart
