"""Charts, which Matplotlib draws as SVG. Their marks carry CSS classes, and so follow the reader's theme."""

import io
import math
import re
import threading
import warnings
from collections.abc import Callable, Sequence
from datetime import UTC, tzinfo
from typing import Any, NamedTuple
from xml.etree import ElementTree

import matplotlib.style
import numpy as np
from markupsafe import Markup
from matplotlib import dates, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from stream_ad.kernels import Floats
from stream_ad.stats.calendar import DAY
from stream_ad.wording import safe

WIDE, HALF, NARROW = 1100, 540, 350  # pixels
_LEFT, _RIGHT, _TOP, _BOTTOM = 54, 24, 20, 26
_ROOM_FOR_A_LABEL = 22
_EARLIEST, _LATEST = -365_000 * DAY, 2_200_000 * DAY  # that Matplotlib can put ticks around
_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "", "text.parse_math": False, "font.size": 11.5}
_OF_SIXTY = 1, 2, 5, 10, 15, 30
_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))
_DRAWING = threading.Lock()  # Matplotlib's settings and fonts are global


class Axis(NamedTuple):
    low: float
    high: float
    title: str = ""
    is_time: bool = False  # in milliseconds since 1970
    log_ticks: Sequence[float] = ()  # with these, the scale is log(1 + value)
    zone: tzinfo = UTC

    def widened(self) -> "Axis":
        """With room for ticks, if its ends are all but equal."""
        if self.is_time:
            low, high = np.clip([self.low, self.high], _EARLIEST, _LATEST).tolist()
            margin = max(1000 - (high - low) / 2, 0)
            return self._replace(low=low - margin, high=high + margin)
        if self.high - self.low > max(abs(self.high) * 1e-12, 1e-280):
            return self
        margin = max(abs(self.high) / 10, 1)
        return self._replace(low=self.low - margin, high=self.high + margin)

    def share(self, values: Floats | float) -> Any:
        """From 0 to 1. What lies beyond the axis is put on its end."""
        scale: Any = np.log1p if self.log_ticks else np.asarray
        low, high = scale(self.low), scale(self.high)
        return (scale(np.clip(values, self.low, self.high)) - low) / (high - low)

    def ticks(self, most: int) -> dict[float, str]:
        if self.log_ticks:
            return {tick: str(tick) for tick in self.log_ticks}
        if self.is_time:
            return self._time_ticks(most)
        places = ticker.MaxNLocator(most, steps=[1, 2, 5, 10]).tick_values(self.low, self.high)
        margin = (self.high - self.low) * 1e-9
        return {it: _abbreviated(it + 0.0) for it in places if self.low - margin <= it <= self.high + margin}

    def _time_ticks(self, most: int) -> dict[float, str]:
        """The first of each day has its date."""
        locator = dates.AutoDateLocator(self.zone, minticks=2, maxticks=most)  # type: ignore[no-untyped-call]
        locator.intervald |= dict.fromkeys((dates.MINUTELY, dates.SECONDLY), _OF_SIXTY)
        ends = dates.num2date([self.low / DAY, self.high / DAY], self.zone)  # type: ignore[no-untyped-call]
        days: Any = locator.tick_values(*ends)  # type: ignore[no-untyped-call]
        places: Floats = (np.asarray(days, np.float64) * DAY).round()
        places = places[(places >= self.low) & (places <= self.high)]
        moments = dates.num2date(places / DAY + 1e-9, self.zone)  # type: ignore[no-untyped-call]
        if not any(it.hour or it.minute or it.second for it in moments):
            return {place: it.date().isoformat() for place, it in zip(places, moments, strict=True)}
        digits = 10 if (places % 1000).any() else 8 if (places % 60_000).any() else 5
        labels, day = {}, None
        for place, moment in zip(places, moments, strict=True):
            clock = f"{moment:%H:%M:%S.%f}"[:digits]
            labels[place], day = (
                clock if moment.day == day else f"{moment.day} {moment:%b} {clock}",
                moment.day,
            )
        return labels


def _abbreviated(number: float) -> str:
    for unit, letter in ((1e15, ""), (1e12, "T"), (1e9, "G"), (1e6, "M")):
        if abs(number) >= unit:
            return f"{number / unit:.6g}{letter}" if letter else f"{number:.3g}"
    return f"{number:,.7g}"


def range_without_outliers(values: Floats, reach: float) -> tuple[float, float]:
    """The range of the values, less any that lie `reach` times the span of the others away from them."""
    low, high = np.quantile(values, [0.02, 0.98], method="nearest")
    margin = reach * (high - low) or math.inf
    near = values[(values >= low - margin) & (values <= high + margin)]
    return float(near.min()), float(near.max())


class Span(NamedTuple):
    """A stretch of the horizontal axis, such as that of an alert."""

    classes: str
    start: float
    end: float  # may be infinite
    tooltip: str
    link: str = ""
    label: str = ""  # above its start


class _Mark(NamedTuple):
    draw: Callable[[Axes], Any]  # returns the artist
    classes: str
    tooltip: str = ""
    link: str = ""


class Chart:
    """Marks are painted in the order in which they are added. Their coordinates are those of the data."""

    def __init__(self, title: str, x: Axis, y: Axis, width: int, height: int) -> None:
        self.title, self.x, self.y, self.width, self.height = title, x.widened(), y.widened(), width, height
        self._marks: list[_Mark] = []

    def line(self, classes: str, xs: Floats, ys: Floats) -> None:
        """NaN breaks it."""
        self._plot(classes, xs, ys)
        is_known = np.pad(~np.isnan(ys), 1)
        if (alone := is_known[1:-1] & ~is_known[:-2] & ~is_known[2:]).any():
            self.dots(classes, xs[alone], ys[alone], 3)

    def band(self, classes: str, xs: Floats, lows: Floats, highs: Floats) -> None:
        outline = self.x.share(xs), self.y.share(lows), self.y.share(highs)
        self._marks.append(_Mark(lambda axes: axes.fill_between(*outline), classes))

    def stems(self, classes: str, xs: Floats, ys: Floats) -> None:
        strokes = np.column_stack([ys, np.full(len(ys), self.y.low), np.full(len(ys), np.nan)])
        self._plot(classes, xs.repeat(3), strokes.ravel())

    def dots(self, classes: str, xs: Floats, ys: Floats, size: float = 6) -> None:
        self._plot(f"dots {classes}", xs, ys, marker="o", markersize=size, linestyle="")

    def crosses(self, classes: str, xs: Floats, ys: Floats) -> None:
        self._plot(f"crosses {classes}", xs, ys, marker="x", linestyle="")

    def rug(self, classes: str, xs: Floats) -> None:
        self._plot(classes, xs, np.full(len(xs), self.y.low), marker=3, markersize=5, linestyle="")

    def point(self, classes: str, x: float, y: float, tooltip: str) -> None:
        self._plot(f"point {classes}", np.array([x]), np.array([y]), tooltip, marker="o", markersize=8)

    def spans(self, spans: Sequence[Span]) -> None:
        labelled_at = -1.0
        for span in (it for it in spans if it.end >= self.x.low and it.start <= self.x.high):
            left, right = self.x.share(np.array([span.start, span.end])).tolist()
            has_room = (left - labelled_at) * self.width >= _ROOM_FOR_A_LABEL
            self._span(span, left, max(right, left + 2 / self.width), has_room)
            labelled_at = left if span.label and has_room else labelled_at

    def _span(self, span: Span, left: float, right: float, has_room: bool) -> None:
        self._marks.append(
            _Mark(lambda axes: axes.axvspan(left, right), span.classes, span.tooltip, span.link)
        )
        if span.label and has_room:
            place, classes = (left, 1 + 6 / self.height), " ".join(["flag", *span.classes.split()[1:]])
            self._marks.append(
                _Mark(lambda axes: axes.text(*place, span.label, ha="center"), classes, "", span.link)
            )

    def _plot(self, classes: str, xs: Floats, ys: Floats, tooltip: str = "", **style: Any) -> None:
        if len(xs):
            shares = self.x.share(xs), self.y.share(ys)
            self._marks.append(_Mark(lambda axes: axes.plot(*shares, **style)[0], classes, tooltip))

    def plot_area(self, width: int) -> tuple[float, float]:
        """Where it begins and ends, as shares of that width."""
        return (_LEFT + 16 * bool(self.y.title)) / width, 1 - _RIGHT / width

    def svg(self, width: int | None = None) -> Markup:
        with _DRAWING, matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
            warnings.simplefilter(
                "ignore", UserWarning
            )  # of letters that its font lacks; the browser's is used
            file = io.StringIO()
            self._figure(width or self.width).savefig(file, format="svg", metadata=_NO_METADATA)
        return self._for_a_page(file.getvalue())

    def _figure(self, width: int) -> Figure:
        figure = Figure(figsize=(width / 72, self.height / 72), frameon=False)
        (left, right), bottom = self.plot_area(width), (_BOTTOM + 18 * bool(self.x.title)) / self.height
        area = left, bottom, right - left, 1 - bottom - _TOP / self.height
        axes = figure.add_axes(area, xlim=(0, 1), ylim=(0, 1), frameon=False)
        counts = 6 if self.x.title else max(width // 110, 5), 6 if self.y.title else 4
        for drawn, axis, most in zip((axes.xaxis, axes.yaxis), (self.x, self.y), counts, strict=True):
            ticks = axis.ticks(most)
            drawn.set_ticks(axis.share(np.array([*ticks], np.float64)), [*ticks.values()])
            drawn.set_label_text(safe(axis.title))
        axes.tick_params("y", length=0, pad=6, gridOn=True)
        axes.xaxis.set(gid="axis across", zorder=0)
        axes.yaxis.set(gid="axis upward", zorder=0)
        # With a place of their own, Matplotlib need not measure every tick to find one.
        axes.xaxis.set_label_coords(0.5, -26 / self.height / area[3])
        axes.yaxis.set_label_coords(-52 / width / area[2], 0.5)
        axes.set_title("", y=1)
        for at, mark in enumerate(self._marks):
            mark.draw(axes).set(gid=f"mark {at}", zorder=at + 1, clip_on=False)
        return figure

    def _for_a_page(self, text: str) -> Markup:
        """Classes take the place of its styles, and the marks get their tooltips and links."""
        root = ElementTree.fromstring(re.sub(r' xmlns(:\w+)?="[^"]*"|(?<= )xlink:(?=href=")', "", text))
        (figure,) = root.findall("g")
        root[:], root.attrib = [figure], {"viewBox": root.attrib["viewBox"], "role": "img"}
        root.set("aria-label", safe(self.title))
        for element in [*figure.iter()]:
            if anchor := re.search(r"text-anchor: (\w+)", element.attrib.pop("style", "")):
                element.set("text-anchor", anchor[1])
            for name in element.attrib.keys() & {"d", "x", "y"}:
                element.set(name, " ".join(re.sub(r"(\.\d)\d+", r"\1", element.attrib[name]).split()))
            element.tail, element.text = None, element.text if element.tag == "text" else None
            kind, _, which = (
                element.attrib.pop("id", "").partition(" ") if element.tag == "g" else ("", "", "")
            )
            if kind == "axis":
                element.set("class", which)
            elif kind == "mark":
                _dress(element, self._marks[int(which)])
        return Markup(ElementTree.tostring(root, "unicode"))


def _dress(element: ElementTree.Element, mark: _Mark) -> None:
    element.set("class", mark.classes)
    if mark.tooltip:
        ElementTree.SubElement(element, "title").text = safe(mark.tooltip)
    if mark.link:
        element.tag = "a"
        element.set("href", mark.link)


class Plot(NamedTuple):
    chart: Chart
    legend: dict[str, str]  # CSS classes, and what they mean
