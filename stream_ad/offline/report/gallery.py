"""The oddest pictures, beside a few ordinary ones."""

import base64
import io
from collections.abc import Iterator, Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element

from PIL import Image

from stream_ad.alerting.reasons import REDACTED, shortened
from stream_ad.engine.outputs import Score
from stream_ad.inputs.image_decoding import Box, decode
from stream_ad.inputs.messages import Unreadable
from stream_ad.kernels import Ints
from stream_ad.kinds.base import is_redacted
from stream_ad.offline.report.incidents import ReportedIncident
from stream_ad.offline.report.markup import section, tag
from stream_ad.offline.report.timeline import Timeline
from stream_ad.offline.report.view import Highest, KindView
from stream_ad.offline.results import ScoredBatch
from stream_ad.topology.reading import picture_reader
from stream_ad.topology.schema import PipelineSettings

_ODDEST, _ORDINARY = 18, 6
_SIDE = 320  # pixels


class _Thumbnail(NamedTuple):
    jpeg: bytes
    shows: Box
    blamed: list[list[int]]  # boxes
    score: Score
    place: int


class ImageView(KindView):
    def __init__(self, settings: PipelineSettings, timeline: Timeline) -> None:
        super().__init__(settings, timeline)
        self._reader = picture_reader(settings)
        self._oddest, self._ordinary = Highest[_Thumbnail](_ODDEST), Highest[_Thumbnail](_ORDINARY)

    def observe(self, scored: ScoredBatch, places: Ints) -> None:
        def thumbnail(at: int) -> _Thumbnail | None:
            document, score, jpeg = scored.events.documents[at], scored.scores[at], io.BytesIO()
            if is_redacted(self._settings, self._reader.field_of(document)):
                return None
            try:
                with self._reader.open(document) as file:
                    picture = decode(file, self._settings.images.crop, _fitted)
            except Unreadable:  # the file has gone since it was scored
                return None
            Image.fromarray(picture.pixels).save(jpeg, "JPEG", quality=85)
            boxes = [it.value for it in scored.reasons.get(score.id, ()) if isinstance(it.value, str)]
            blamed = [list(map(int, box.split(","))) for box in boxes if box != REDACTED]
            return _Thumbnail(jpeg.getvalue(), picture.box, blamed, score, int(places[at]))

        self._oddest.offer(scored.outputs.event_scores, thumbnail)
        self._ordinary.offer(-scored.outputs.event_scores, thumbnail)

    def sections(self, incidents: Sequence[ReportedIncident]) -> Iterator[Element]:
        if not (oddest := self._oddest.items()):
            return
        shown = {thumbnail.score.id for thumbnail in oddest}
        ordinary = [thumbnail for thumbnail in self._ordinary.items() if thumbnail.score.id not in shown]
        lead = (
            "Flagged ones have a red frame. In one that opened an incident, a box shows the place to blame."
        )
        yield section("oddest", "The oddest pictures", lead, tag("div.gallery", *map(self._figure, oddest)))
        if ordinary:
            figures = tag("div.gallery", *map(self._figure, ordinary))
            yield section("ordinary", "The most ordinary pictures", "", figures)

    def _figure(self, thumbnail: _Thumbnail) -> Element:
        (left, top, right, bottom), score = thumbnail.shows, thumbnail.score
        name = shortened(score.file or self._timeline.words(thumbnail.place))
        picture = tag(
            "img", src=f"data:image/jpeg;base64,{base64.b64encode(thumbnail.jpeg).decode()}", alt=name
        )
        boxes = (
            tag("rect.blamed", x=x, y=y, width=far_x - x, height=far_y - y)
            for x, y, far_x, far_y in thumbnail.blamed
        )
        overlay = tag("svg", *boxes, viewBox=f"{left} {top} {right - left} {bottom - top}")
        return tag(
            "figure.flagged" if score.anomaly else "figure",
            tag("div", picture, overlay if thumbnail.blamed else None),
            tag("figcaption", tag("b", f"{score.score:.1f}"), " ", score.key and f"{score.key}: ", name),
            title=score.id,
        )


def _fitted(width: int, height: int) -> tuple[int, int]:
    scale = min(1, _SIDE / max(width, height))
    return max(1, round(width * scale)), max(1, round(height * scale))
