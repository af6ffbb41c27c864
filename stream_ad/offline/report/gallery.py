"""The oddest pictures, beside a few ordinary ones."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from stream_ad.engine.outputs import Score
from stream_ad.kernels import Ints
from stream_ad.kinds.images.settings import ImagePipelineSettings
from stream_ad.offline.report.alerts import ReportedAlert
from stream_ad.offline.report.timeline import Timeline
from stream_ad.offline.report.view import KindView, TopK
from stream_ad.offline.results import ScoredBatch
from stream_ad.pages.pictures import Picture, picture_of
from stream_ad.wording import shortened

_ODDEST, _ORDINARY = 18, 6
_SIDE = 320  # pixels


class _Thumbnail(NamedTuple):
    picture: Picture
    score: Score
    name: str
    identifiers: dict[str, str]


class ImageView(KindView):
    template = "gallery.html"
    _settings: ImagePipelineSettings

    def __init__(self, settings: ImagePipelineSettings, timeline: Timeline) -> None:
        super().__init__(settings, timeline)
        self._oddest, self._ordinary = TopK[_Thumbnail](_ODDEST), TopK[_Thumbnail](_ORDINARY)

    def observe(self, scored: ScoredBatch, places: Ints) -> None:
        def thumbnail(at: int) -> _Thumbnail | None:
            document, score = scored.events.documents[at], scored.scores[at]
            picture = picture_of(self._settings, document, _SIDE, score.reasons or (), score.heat_map)
            name = shortened(score.file or self._timeline.label(places[at]))
            return picture and _Thumbnail(picture, score, name, self._identifiers_of(document))

        self._oddest.offer(scored.outputs.event_scores, thumbnail)
        self._ordinary.offer(-scored.outputs.event_scores, thumbnail)

    def context(self, alerts: Sequence[ReportedAlert]) -> dict[str, Any]:
        oddest = self._oddest.items()
        shown = {thumbnail.score.id for thumbnail in oddest}
        return {
            "oddest": oddest,
            "ordinary": [it for it in self._ordinary.items() if it.score.id not in shown],
        }
