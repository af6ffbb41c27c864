"""Where an image is unusual: its heat map, the boxes around the hot places, and the sentence."""

import math
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from stream_ad.explanations import HeatMap, Reason
from stream_ad.kernels import Floats

Box = tuple[int, int, int, int]  # left, top, right and bottom, in the image's own pixels

_COLD, _LEAST_PEAK = 0.75, 2.5  # the ends of a heat map's scale, so that an ordinary image stays cold
_MOST_CELLS = 32  # across
_HOT = 0.6  # of the way from the image's typical cell to its worst
_MAX_REGIONS = 3
_ROWS, _COLUMNS = ("top", "middle", "bottom"), ("left", "centre", "right")
_EXPOSURE_WORDS = {  # for less, and for more
    "brightness": ("too dark", "too bright"),
    "contrast": ("blank or washed out", "too harsh"),
    "sharpness": ("blurred", "too noisy"),
}


class Heat(NamedTuple):
    cells: Floats  # a grid over the box. Each is a multiple of what is worst in a usual image
    box: Box

    def published(self) -> HeatMap:
        cells = self.cells
        for axis, length in enumerate(cells.shape):
            count = min(length, _MOST_CELLS)
            cells = np.maximum.reduceat(cells, np.arange(count) * length // count, axis)
        digits = np.rint(np.interp(cells, (_COLD, max(cells.max(), _LEAST_PEAK)), (0, 9))).astype(np.uint8)
        return HeatMap(self.box, [row.tobytes().decode() for row in digits + ord("0")])

    def regions(self) -> list[tuple[Box, float]]:
        """The groups of hot cells that touch, worst first, each with its share. None if most are hot."""
        typical = np.median(self.cells)
        if typical >= _HOT * self.cells.max():
            return []
        excess = self.cells - typical
        hot = excess >= _HOT * excess.max()
        groups, _ = ndimage.label(hot, np.ones((3, 3)))
        found = [(span, excess[groups == at]) for at, span in enumerate(ndimage.find_objects(groups), 1)]
        found.sort(key=lambda it: -it[1].max())
        return [
            (self._box_of(*span), float(it.sum() / excess[hot].sum())) for span, it in found[:_MAX_REGIONS]
        ]

    def _box_of(self, rows: slice, columns: slice) -> Box:
        (left, top, right, bottom), (down, across) = self.box, self.cells.shape
        return (
            left + (right - left) * columns.start // across,
            top + (bottom - top) * rows.start // down,
            left + math.ceil((right - left) * columns.stop / across),
            top + math.ceil((bottom - top) * rows.stop / down),
        )


def where(field: str, heat: Heat | None) -> tuple[str, list[Reason]]:
    """Words that follow "is". A reason's value is a box, written `left,top,right,bottom`."""
    if not heat or not (regions := heat.regions()):
        return "unusual as a whole", [Reason(field, None, [], 1.0)]
    left, top, right, bottom = regions[0][0]
    near, far = np.reshape(heat.box, (2, 2))
    column, row = ((np.array([left + right, top + bottom]) / 2 - near) / (far - near) * 3).astype(int)
    place = "centre" if row == column == 1 else f"{_ROWS[row]} {_COLUMNS[column]}"
    others = ", and elsewhere" if len(regions) > 1 else ""
    reasons = [Reason(field, ",".join(map(str, box)), [], round(share, 2)) for box, share in regions]
    return f"unusual at the {place} (x {left} to {right}, y {top} to {bottom}){others}", reasons


def badly_exposed(field: str, exposure: str, ratio: float) -> tuple[str, list[Reason]]:
    """As `where`."""
    size = f"{ratio:.1f} times" if ratio > 1 else f"{max(ratio, 0.01):.0%} of"
    return f"{_EXPOSURE_WORDS[exposure][ratio > 1]}, with {size} the usual {exposure}", [
        Reason(field, None, [], 1.0)
    ]
