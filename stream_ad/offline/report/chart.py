"""The geometry of a chart: its axes, and its marks in pixels. The `figure` macro writes them as SVG.

Marks carry CSS classes, tooltips and links, so a chart follows the reader's light or dark theme with no
script. Matplotlib's SVG has to be rewritten to get those, which takes more code than this.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from stream_ad.kernels import Flags, Floats

WIDE, HALF = 1100, 540  # pixels
_LEFT, _RIGHT, _TOP, _BOTTOM = 62, 36, 20, 26
_SECOND, _MINUTE, _HOUR, _DAY = 1000, 60_000, 3_600_000, 86_400_000
_TIME_STEPS = [
    *(1, 10, 100, 500),
    *(count * unit for unit in (_SECOND, _MINUTE) for count in (1, 2, 5, 10, 15, 30)),
    *(count * _HOUR for count in (1, 2, 3, 6, 12)),
    *(count * _DAY for count in (1, 2, 4, 7, 14, 28, 56, 91, 182)),
    *(365 * 2**power * _DAY for power in range(15)),
]


class Axis(NamedTuple):
    low: float
    high: float
    title: str = ""
    is_time: bool = False  # in milliseconds since 1970
    log_ticks: Sequence[float] = ()  # with these, the scale is log(1 + value)

    def widened(self) -> "Axis":
        """With room for ticks, if its ends are all but equal numbers."""
        if self.is_time or self.high - self.low > abs(self.high) * 1e-12:
            return self
        margin = max(abs(self.high) / 10, 1)
        return self._replace(low=self.low - margin, high=self.high + margin)

    def share(self, values: Floats | float) -> Any:
        """From 0 to 1. What lies beyond the axis is put on its end."""
        scale: Any = np.log1p if self.log_ticks else np.asarray
        low, high = scale(self.low), scale(self.high)
        along = scale(np.clip(values, self.low, self.high)) - low
        return along / (high - low) if high > low else along + 0.5

    def ticks(self, most: int) -> dict[float, str]:
        if self.log_ticks:
            return {tick: str(tick) for tick in self.log_ticks}
        return (_time_ticks if self.is_time else _number_ticks)(self.low, self.high, most)


def _number_ticks(low: float, high: float, most: int) -> dict[float, str]:
    decade = 10.0 ** math.floor(math.log10((high - low) / most))
    step = next(decade * size for size in (1, 2, 5, 10) if decade * size * most >= high - low)
    places = (count * step for count in range(math.ceil(low / step), math.floor(high / step + 1e-9) + 1))
    return {place: _abbreviated(place) for place in places}


def _abbreviated(number: float) -> str:
    for unit, letter in ((1e15, ""), (1e12, "T"), (1e9, "G"), (1e6, "M")):
        if abs(number) >= unit:
            return f"{number / unit:.6g}{letter}" if letter else f"{number:.3g}"
    return f"{number:,.7g}"


def _time_ticks(first: float, last: float, most: int) -> dict[float, str]:
    step = next(step for step in _TIME_STEPS if step * most >= last - first)
    labels, day = dict[float, str](), ""
    for place in range(math.ceil(first / step) * step, int(last) + 1, step):
        date, _, clock = str(np.datetime64(place, "ms")).partition("T")
        clock = clock[: 5 if step >= _MINUTE else 8 if step >= _SECOND else 12]
        labels[place] = date if step >= _DAY else clock if date == day else f"{date[5:]} {clock}"
        day = date
    return labels


def range_without_outliers(values: Floats, reach: float) -> tuple[float, float]:
    """The range of the values, less any that lie `reach` times the span of the others away from them."""
    low, high = np.quantile(values, [0.02, 0.98], method="nearest")
    margin = reach * (high - low) or math.inf
    near = values[(values >= low - margin) & (values <= high + margin)]
    return float(near.min()), float(near.max())


class SvgMark(NamedTuple):
    element: str  # of SVG
    classes: str
    attributes: dict[str, str | float]
    text: str = ""  # what a `text` shows, and the tooltip of any other
    link: str = ""


class Chart:
    """Marks are painted in the order in which they are added. Their coordinates are those of the data."""

    def __init__(self, title: str, x: Axis, y: Axis, width: int, height: int) -> None:
        self.title, self.x, self.y, self.width, self.height = title, x.widened(), y.widened(), width, height
        self.left, self.right = _LEFT + 8 * bool(y.title), width - _RIGHT
        self.top, self.bottom = _TOP, height - _BOTTOM - 18 * bool(x.title)
        across, upward = self.x.ticks(6 if x.title else width // 110), self.y.ticks(6 if y.title else 4)
        self.x_ticks = [(self.to_x(value), label) for value, label in across.items()]
        self.y_ticks = [(self.to_y(value), label) for value, label in upward.items()]
        self.marks: list[SvgMark] = []

    def to_x(self, values: Floats | float) -> Any:
        return (self.left + self.x.share(values) * (self.right - self.left)).round(1).tolist()

    def to_y(self, values: Floats | float) -> Any:
        return (self.bottom - self.y.share(values) * (self.bottom - self.top)).round(1).tolist()

    def line(self, classes: str, xs: Floats, ys: Floats) -> None:
        """NaN breaks it."""
        self._path(classes, (f"M{self._points(xs[run], ys[run])}h0" for run in _runs(~np.isnan(ys))))

    def band(self, classes: str, xs: Floats, lows: Floats, highs: Floats) -> None:
        outlines = (
            f"M{self._points(xs[run], lows[run])} {self._points(xs[run][::-1], highs[run][::-1])}Z"
            for run in _runs(~np.isnan(lows + highs))
        )
        self._path(classes, outlines)

    def stems(self, classes: str, xs: Floats, ys: Floats) -> None:
        tips = zip(self.to_x(xs), self.to_y(ys), strict=True)
        self._path(classes, (f"M{x} {y}V{self.bottom}" for x, y in tips))

    def dots(self, classes: str, xs: Floats, ys: Floats) -> None:
        places = dict.fromkeys(zip(self.to_x(xs), self.to_y(ys), strict=True))
        self._path(f"dots {classes}", (f"M{x} {y}h0" for x, y in places))

    def crosses(self, classes: str, xs: Floats, ys: Floats) -> None:
        places = dict.fromkeys(zip(self.to_x(xs), self.to_y(ys), strict=True))
        self._path(f"crosses {classes}", (f"M{x} {y}m-3-3l6 6m0-6l-6 6" for x, y in places))

    def rug(self, classes: str, xs: Floats) -> None:
        self._path(classes, (f"M{x} {self.bottom + 1}v4" for x in self.to_x(xs)))

    def point(self, classes: str, x: float, y: float, tooltip: str) -> None:
        self.marks.append(
            SvgMark("circle", classes, {"cx": self.to_x(x), "cy": self.to_y(y), "r": 4}, tooltip)
        )

    def span(self, classes: str, start: float, end: float, tooltip: str, link: str = "") -> None:
        left = self.to_x(start)
        width, height = round(max(self.to_x(end) - left, 2), 1), self.bottom - self.top
        box = {"x": left, "y": self.top, "width": width, "height": height}
        self.marks.append(SvgMark("rect", classes, box, tooltip, link))

    def label_above(self, classes: str, x: float, text: str, link: str) -> None:
        self.marks.append(SvgMark("text", classes, {"x": self.to_x(x), "y": self.top - 6}, text, link))

    def _points(self, xs: Floats, ys: Floats) -> str:
        return " ".join(map("{},{}".format, self.to_x(xs), self.to_y(ys)))

    def _path(self, classes: str, strokes: Iterable[str]) -> None:
        if outline := "".join(strokes):
            self.marks.append(SvgMark("path", classes, {"d": outline}))


class Plot(NamedTuple):
    chart: Chart
    legend: dict[str, str]  # CSS classes, and what they mean


def _runs(present: Flags) -> Iterable[slice]:
    edges = np.flatnonzero(np.diff(present, prepend=False, append=False))
    return map(slice, edges[::2], edges[1::2])
