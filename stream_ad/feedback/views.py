"""What a rule sees of an event: a record's fields, or the words of a line."""

import re
from collections.abc import Sequence
from typing import Any

from stream_ad.errors import UserError
from stream_ad.fields.rules import FieldRules, field_rules
from stream_ad.inputs.events import Events
from stream_ad.kinds.logs.lines import Line, LineReader
from stream_ad.kinds.logs.settings import LogPipelineSettings
from stream_ad.redaction import REDACTED
from stream_ad.settings.pipeline import PipelineSettings
from stream_ad.supervised.conditions import Among, Condition, in_plain_words
from stream_ad.wording import shortened

MOST_WORDS = 256
_WORDS = re.compile(r"\d+(?:\.\d+)?(?=(?:[mun]?s|[kKMG]i?B|%)(?!\w))|[^\s=:,;()\[\]\"]+")


def require_feedback(name: str, settings: PipelineSettings) -> None:
    """Refuses a pipeline whose alerts no rule on one event could describe."""
    if cause := settings.why_no_feedback:
        raise UserError(f"the pipeline {name} takes no feedback: {cause}")


class Viewer:
    def __init__(self, settings: PipelineSettings) -> None:
        self.fields: FieldRules = field_rules(settings)
        self.reads_words = settings.content == "text"
        self.is_series = settings.is_series
        self._settings = settings
        self._lines = LineReader(settings) if isinstance(settings, LogPipelineSettings) else None
        self._texts = settings.text_reader()

    def views(self, events: Events) -> list[Any]:
        if not self.reads_words:
            return events.documents
        if self._lines is None:
            return [_worded(self._texts.text_of(document), "") for document in events.documents]
        lines: Sequence[Line] = events.encoded
        if not (isinstance(lines, list) and lines and isinstance(lines[0], Line)):
            lines = list(map(self._lines.read, events.documents))
        return [_worded(line.message, line.level.name) for line in lines]

    def in_words(self, conditions: list[Condition]) -> str:
        if not self.reads_words:
            return in_plain_words(conditions, self.fields)
        noun = "line" if self._lines else "text"
        if self._settings.redact:
            return f"the {noun} is like {REDACTED}"
        said = {it.path: it.values[0] for it in conditions if isinstance(it, Among)}
        words = (said.get(("words", str(at)), "<*>") for at in range(min(int(said["length",]), MOST_WORDS)))
        return f'the {noun} is like "{shortened(" ".join(words))}"'


def _worded(text: str, level: str) -> dict[str, Any]:
    words = _WORDS.findall(text)
    return {"level": level, "length": len(words), "words": words[:MOST_WORDS]}
