"""A picture with its heat map, ready for a page."""

import base64
import io
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from stream_ad.explanations import HeatMap, Reason
from stream_ad.inputs.image_decoding import Box, decode
from stream_ad.inputs.messages import Unreadable
from stream_ad.kinds.images.settings import ImagePipelineSettings
from stream_ad.redaction import REDACTED

# Red, green, blue and opacity at some of a heat map's digits. Ordinary places stay clear.
_HEAT = {0: (255, 220, 0, 0), 3: (255, 200, 0, 110), 6: (255, 110, 0, 150), 9: (230, 0, 40, 170)}


class Picture(NamedTuple):
    jpeg_base64: str
    shows: Box
    blamed: list[list[int]]  # boxes
    heat_png_base64: str | None


def picture_of(
    settings: ImagePipelineSettings, document: Any, side: int, reasons: Sequence[Reason], heat: HeatMap | None
) -> Picture | None:
    """Within `side` pixels. None if it is redacted, or its file has gone since it was scored."""
    reader, jpeg = settings.image_reader(), io.BytesIO()
    if settings.redaction.hides(reader.field_of(document)):
        return None
    try:
        with reader.open(document) as file:
            picture = decode(file, settings.images.crop, partial(_fitted, side))
    except Unreadable:
        return None
    Image.fromarray(picture.pixels).save(jpeg, "JPEG", quality=85)
    boxes = [it.value for it in reasons if isinstance(it.value, str)]
    blamed = [list(map(int, box.split(","))) for box in boxes if box != REDACTED]
    return Picture(
        base64.b64encode(jpeg.getvalue()).decode(), picture.box, blamed, _drawn(heat) if heat else None
    )


def _drawn(heat_map: HeatMap) -> str:
    """A pixel for each cell, which the browser stretches and smooths."""
    digits, png = np.array([list(map(int, row)) for row in heat_map.rows]), io.BytesIO()
    channels = [np.interp(digits, list(_HEAT), channel) for channel in zip(*_HEAT.values(), strict=True)]
    Image.fromarray(np.dstack(channels).astype(np.uint8)).save(png, "PNG")
    return base64.b64encode(png.getvalue()).decode()


def _fitted(side: int, width: int, height: int) -> tuple[int, int]:
    scale = min(1, side / max(width, height))
    return max(1, round(width * scale)), max(1, round(height * scale))
