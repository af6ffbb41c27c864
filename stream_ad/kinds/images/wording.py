"""Why a picture is unusual: where in it, or as a whole."""

import numpy as np

from stream_ad.explanations import Explanation, Reason, stated
from stream_ad.kernels import Floats
from stream_ad.kinds.images.looks import Look
from stream_ad.wording import shortened

_HOT = 0.6  # of the way from the picture's typical patch to its worst
_MOST_PLACES = 3
_ROWS, _COLUMNS = ("top", "middle", "bottom"), ("left", "centre", "right")


def explain_image(
    field: str, name: str | None, look: Look | None, distances: Floats, lasting: bool
) -> Explanation:
    """A reason's value is a box, written `left,top,right,bottom`. `name` is that of the picture's file."""
    subject = shortened(name) if name else "the picture"
    run = ", after a run of unusual pictures" if lasting else ""
    if look is None or not len(distances) or np.median(distances) >= _HOT * distances.max():
        return stated(f"{subject} is unusual as a whole{run}", True, [Reason(field, None, [], 1.0)])
    places = _places(look, distances)
    reasons = [Reason(field, ",".join(map(str, box)), [], round(share, 2)) for box, share in places]
    left, top, right, bottom = places[0][0]
    near, far = look.boxes[:, :2].min(axis=0), look.boxes[:, 2:].max(axis=0)
    column, row = ((np.array([left + right, top + bottom]) / 2 - near) / (far - near) * 3).astype(int)
    where = "centre" if row == column == 1 else f"{_ROWS[row]} {_COLUMNS[column]}"
    pixels = f"x {left} to {right}, y {top} to {bottom}"
    others = ", and elsewhere" if len(places) > 1 else ""
    return stated(f"{subject} is unusual at the {where} ({pixels}){others}{run}", True, reasons)


def _places(look: Look, distances: Floats) -> list[tuple[list[int], float]]:
    """The groups of hot patches that touch, worst first, each with its box and its share of the blame."""
    excess = distances - np.median(distances)
    hot = excess >= _HOT * excess.max()
    places: list[tuple[list[int], float]] = []
    total, boxes = excess[hot].sum(), look.boxes
    while hot.any() and len(places) < _MOST_PLACES:
        group, size = np.arange(len(hot)) == np.where(hot, excess, -np.inf).argmax(), 0
        while size < (size := group.sum()):
            near, far = boxes[group, :2].min(axis=0), boxes[group, 2:].max(axis=0)
            group = hot & (boxes[:, :2] <= far).all(axis=1) & (boxes[:, 2:] >= near).all(axis=1)
        places.append(([*near.tolist(), *far.tolist()], float(excess[group].sum() / total)))
        hot &= ~group
    return places
