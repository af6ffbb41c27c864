"""The oddest texts or log lines with their words to blame, and the templates that appeared."""

import heapq
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from stream_ad.kernels import Ints
from stream_ad.kinds.logs.drain import WILDCARD
from stream_ad.kinds.logs.lines import Level
from stream_ad.kinds.logs.settings import LogPipelineSettings
from stream_ad.offline.report.alerts import ReportedAlert
from stream_ad.offline.report.timeline import Timeline
from stream_ad.offline.report.view import KindView, TopK
from stream_ad.offline.results import ScoredBatch
from stream_ad.pages.quotes import Quoter
from stream_ad.settings.pipeline import PipelineSettings

_ODDEST, _LISTED_TEMPLATES, _KEPT_TEMPLATES = 15, 30, 10_000
_QUOTED = 600  # characters


class _Quote(NamedTuple):
    text: str
    blamed: list[str]
    id: str
    identifiers: dict[str, str]
    key: str | None
    place: int
    score: float | None
    flagged: bool
    labelled: bool | None


class TextView(KindView):
    template = "texts.html"
    _noun = "texts"

    def __init__(self, settings: PipelineSettings, timeline: Timeline) -> None:
        super().__init__(settings, timeline)
        self._quoter, self._oddest = Quoter(settings), TopK[_Quote](_ODDEST)

    def observe(self, scored: ScoredBatch, places: Ints) -> None:
        documents, templates = scored.events.documents, scored.outputs.event_templates

        def quote(at: int) -> _Quote | None:
            if (text := self._quoter.quote(documents[at], _QUOTED)) is None:
                return None
            score = scored.scores[at]
            blamed = [str(reason.value) for reason in scored.reasons.get(score.id, ())]
            names, place, labelled = self._identifiers_of(documents[at]), int(places[at]), scored.is_true(at)
            return _Quote(
                text, blamed, score.id, names, score.key, place, score.score, score.anomaly, labelled
            )

        def group(at: int) -> str:
            return (templates and templates[at]) or self._quoter.text_of(documents[at])[:_QUOTED]

        self._oddest.offer(scored.outputs.event_scores, quote, group)

    def context(self, alerts: Sequence[ReportedAlert]) -> dict[str, Any]:
        return {"noun": self._noun, "quotes": self._oddest.items(), "templates": []}


@dataclass(slots=True)
class _TemplateStats:
    text: str
    level: Level
    first: int  # its place
    score: float | None  # of that first line
    lines: int = 0

    @property
    def is_error(self) -> bool:
        return self.level >= Level.ERROR


class LogView(TextView):
    _noun = "lines"

    def __init__(self, settings: LogPipelineSettings, timeline: Timeline) -> None:
        super().__init__(settings, timeline)
        self._templates: dict[tuple[str, Level], _TemplateStats] = {}
        self._evicted = False

    def observe(self, scored: ScoredBatch, places: Ints) -> None:
        super().observe(scored, places)
        for at, text in enumerate(scored.outputs.event_templates):
            if text is not None:
                level = scored.events.encoded[at].level
                if not (template := self._templates.get((text, level))):
                    template = _TemplateStats(text, level, int(places[at]), scored.scores[at].score)
                    self._templates[text, level] = template
                template.lines += 1
        if len(self._templates) > _KEPT_TEMPLATES:
            self._evicted = True
            self._templates = dict(self._most(_KEPT_TEMPLATES // 4, lambda it: it.lines)) | dict(
                self._most(_KEPT_TEMPLATES // 4, _first_score)
            )

    def _most(
        self, count: int, measure: Callable[[_TemplateStats], float]
    ) -> list[tuple[Any, _TemplateStats]]:
        return heapq.nlargest(count, self._templates.items(), key=lambda entry: measure(entry[1]))

    def context(self, alerts: Sequence[ReportedAlert]) -> dict[str, Any]:
        count = sum(template.score is not None for template in self._templates.values())
        listed = (template for _, template in self._most(min(count, _LISTED_TEMPLATES), _first_score))
        return super().context(alerts) | {
            "templates": sorted(listed, key=lambda template: template.first),
            "new_templates": count,
            "evicted": self._evicted,
            "wildcard": WILDCARD,
        }


def _first_score(template: _TemplateStats) -> float:
    return -1 if template.score is None else template.score
