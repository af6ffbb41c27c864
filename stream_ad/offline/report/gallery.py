"""The oddest pictures, beside a few ordinary ones."""

import base64
import io
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from stream_ad.engine.outputs import Score
from stream_ad.explanations import HeatMap
from stream_ad.inputs.image_decoding import Box, decode
from stream_ad.inputs.messages import Unreadable
from stream_ad.kernels import Ints
from stream_ad.kinds.images.settings import ImagePipelineSettings
from stream_ad.offline.report.alerts import ReportedAlert
from stream_ad.offline.report.timeline import Timeline
from stream_ad.offline.report.view import KindView, TopK
from stream_ad.offline.results import ScoredBatch
from stream_ad.redaction import REDACTED
from stream_ad.wording import shortened

_ODDEST, _ORDINARY = 18, 6
_SIDE = 320  # pixels
# Red, green, blue and opacity at some of a heat map's digits. Ordinary places stay clear.
_HEAT = {0: (255, 220, 0, 0), 3: (255, 200, 0, 110), 6: (255, 110, 0, 150), 9: (230, 0, 40, 170)}


class _Thumbnail(NamedTuple):
    jpeg_base64: str
    shows: Box
    blamed: list[list[int]]  # boxes
    heat_png_base64: str | None
    score: Score
    name: str
    identifiers: dict[str, str]


class ImageView(KindView):
    template = "gallery.html"

    def __init__(self, settings: ImagePipelineSettings, timeline: Timeline) -> None:
        super().__init__(settings, timeline)
        self._reader, self._crop = settings.image_reader(), settings.images.crop
        self._oddest, self._ordinary = TopK[_Thumbnail](_ODDEST), TopK[_Thumbnail](_ORDINARY)

    def observe(self, scored: ScoredBatch, places: Ints) -> None:
        def thumbnail(at: int) -> _Thumbnail | None:
            document, score, jpeg = scored.events.documents[at], scored.scores[at], io.BytesIO()
            if self._settings.redaction.hides(self._reader.field_of(document)):
                return None
            try:
                with self._reader.open(document) as file:
                    picture = decode(file, self._crop, _fitted)
            except Unreadable:  # the file has gone since it was scored
                return None
            Image.fromarray(picture.pixels).save(jpeg, "JPEG", quality=85)
            boxes = [it.value for it in score.reasons or () if isinstance(it.value, str)]
            blamed = [list(map(int, box.split(","))) for box in boxes if box != REDACTED]
            name = shortened(score.file or self._timeline.label(places[at]))
            encoded, names = base64.b64encode(jpeg.getvalue()).decode(), self._identifiers_of(document)
            heat = _drawn(score.heat_map) if score.heat_map else None
            return _Thumbnail(encoded, picture.box, blamed, heat, score, name, names)

        self._oddest.offer(scored.outputs.event_scores, thumbnail)
        self._ordinary.offer(-scored.outputs.event_scores, thumbnail)

    def context(self, alerts: Sequence[ReportedAlert]) -> dict[str, Any]:
        oddest = self._oddest.items()
        shown = {thumbnail.score.id for thumbnail in oddest}
        return {
            "oddest": oddest,
            "ordinary": [it for it in self._ordinary.items() if it.score.id not in shown],
        }


def _drawn(heat_map: HeatMap) -> str:
    """A pixel for each cell, which the browser stretches and smooths."""
    digits, png = np.array([list(map(int, row)) for row in heat_map.rows]), io.BytesIO()
    channels = [np.interp(digits, list(_HEAT), channel) for channel in zip(*_HEAT.values(), strict=True)]
    Image.fromarray(np.dstack(channels).astype(np.uint8)).save(png, "PNG")
    return base64.b64encode(png.getvalue()).decode()


def _fitted(width: int, height: int) -> tuple[int, int]:
    scale = min(1, _SIDE / max(width, height))
    return max(1, round(width * scale)), max(1, round(height * scale))
