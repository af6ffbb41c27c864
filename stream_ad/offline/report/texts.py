"""The oddest texts or log lines with their words to blame, and the templates that appeared."""

import heapq
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

from stream_ad.engine.outputs import Score
from stream_ad.kernels import Ints
from stream_ad.kinds.base import is_redacted
from stream_ad.kinds.logs.drain import WILDCARD
from stream_ad.kinds.logs.headers import Level
from stream_ad.kinds.logs.lines import LineReader
from stream_ad.offline.report.incidents import ReportedIncident
from stream_ad.offline.report.markup import Content, highlighted, section, table, tag
from stream_ad.offline.report.timeline import Timeline
from stream_ad.offline.report.view import Highest, KindView
from stream_ad.offline.results import ScoredBatch
from stream_ad.topology.reading import text_reader
from stream_ad.topology.schema import PipelineSettings
from stream_ad.wording import counted

_ODDEST, _LISTED_TEMPLATES, _KEPT_TEMPLATES = 15, 30, 10_000
_QUOTED = 600  # characters


class _Quote(NamedTuple):
    text: str
    blamed: list[str]
    score: Score
    place: int


class TextView(KindView):
    _noun, _style = "texts", "span"

    def __init__(self, settings: PipelineSettings, timeline: Timeline) -> None:
        super().__init__(settings, timeline)
        self._texts, self._oddest = text_reader(settings), Highest[_Quote](_ODDEST)

    def _text_of(self, document: Any) -> str:
        return self._texts.text_of(document)

    def observe(self, scored: ScoredBatch, places: Ints) -> None:
        documents, templates = scored.events.documents, scored.outputs.event_templates

        def quote(at: int) -> _Quote | None:
            if any(is_redacted(self._settings, field) for field in self._texts.fields_of(documents[at])):
                return None
            text, score = " ".join(self._text_of(documents[at]).split()), scored.scores[at]
            blamed = [str(reason.value) for reason in scored.reasons.get(score.id, ())]
            return _Quote(text[:_QUOTED] + "…" * (len(text) > _QUOTED), blamed, score, int(places[at]))

        def group(at: int) -> str:
            return (templates and templates[at]) or self._text_of(documents[at])[:_QUOTED]

        self._oddest.offer(scored.outputs.event_scores, quote, group)

    def sections(self, incidents: Sequence[ReportedIncident]) -> Iterator[Element]:
        if not (quotes := self._oddest.items()):
            return
        keyed = bool(self._settings.key)
        columns = {"Score": "number", "Where": "short", **({"Key": "name"} if keyed else {}), "Text": "text"}
        rows = (
            [
                tag("span.odd" if score.anomaly else "span", f"{score.score:.1f}"),
                tag("span", self._timeline.words(place), title=score.id),
                *([score.key] if keyed else []),
                tag(self._style, *highlighted(text, blamed)),
            ]
            for text, blamed, score, place in quotes
        )
        lead = "Repeats are shown once. In one that opened an incident, the words to blame are highlighted."
        yield section("oddest", f"The oddest {self._noun}", lead, table(columns, rows))


@dataclass(slots=True)
class _Template:
    level: Level
    first: int  # its place
    score: float | None  # of that first line
    lines: int = 0


class LogView(TextView):
    _noun, _style = "lines", "code"

    def __init__(self, settings: PipelineSettings, timeline: Timeline) -> None:
        super().__init__(settings, timeline)
        self._lines = LineReader(settings)
        self._templates: dict[tuple[str, Level], _Template] = {}
        self._forgot = False

    def _text_of(self, document: Any) -> str:
        return self._lines.read(document).message

    def observe(self, scored: ScoredBatch, places: Ints) -> None:
        super().observe(scored, places)
        for at, text in enumerate(scored.outputs.event_templates):
            if text is not None:
                level = scored.events.encoded[at].level
                if not (template := self._templates.get((text, level))):
                    template = _Template(level, int(places[at]), scored.scores[at].score)
                    self._templates[text, level] = template
                template.lines += 1
        if len(self._templates) > _KEPT_TEMPLATES:
            self._forgot = True
            self._templates = dict(self._most(_KEPT_TEMPLATES // 4, lambda it: it.lines)) | dict(
                self._most(_KEPT_TEMPLATES // 4, _surprise)
            )

    def _most(self, count: int, measure: Callable[[_Template], float]) -> list[tuple[Any, _Template]]:
        return heapq.nlargest(count, self._templates.items(), key=lambda entry: measure(entry[1]))

    def sections(self, incidents: Sequence[ReportedIncident]) -> Iterator[Element]:
        if count := sum(template.score is not None for template in self._templates.values()):
            listed = self._most(min(count, _LISTED_TEMPLATES), _surprise)
            since = "are not in the model" if self._settings.model else "first appeared after the warm-up"
            lead = f"{'Over ' * self._forgot}{counted(count, 'template')} {since}."
            if count > len(listed):
                lead += f" These {len(listed)} had the highest scores when they did appear."
            columns = {"First seen": "short", "Level": "short", "Template": "text"}
            rows: Iterator[list[Content]] = (
                [
                    self._timeline.words(one.first),
                    tag("span.odd" if one.level >= Level.ERROR else "span", one.level.name),
                    tag("code", *highlighted(text, [WILDCARD], "span.wildcard")),
                    f"{one.score:.1f}",
                    f"{one.lines:,}",
                ]
                for (text, _), one in sorted(listed, key=lambda entry: entry[1].first)
            )
            columns |= {"First score": "number", "Lines": "number"}
            yield section("templates", "New templates", lead, table(columns, rows))
        yield from super().sections(incidents)


def _surprise(template: _Template) -> float:
    return -1 if template.score is None else template.score
