"""The text of a log line or a message, as a page may show it."""

from typing import Any

from stream_ad.kinds.logs.lines import LineReader
from stream_ad.kinds.logs.settings import LogPipelineSettings
from stream_ad.settings.pipeline import PipelineSettings
from stream_ad.wording import shortened


class Quoter:
    def __init__(self, settings: PipelineSettings) -> None:
        self._texts, self._redaction = settings.text_reader(), settings.redaction
        self.lines = LineReader(settings) if isinstance(settings, LogPipelineSettings) else None

    def text_of(self, document: Any) -> str:
        """Not redacted."""
        return self.lines.read(document).message if self.lines else self._texts.text_of(document)

    def trace(self, document: Any, most: int) -> list[str]:
        """The first further lines of a log entry that may be quoted."""
        lines = self._redaction.masked(self.lines.trace_of(document) if self.lines else "").splitlines()
        return [shortened(it.expandtabs(4)) for it in lines if it.strip()][:most]

    def quote(self, document: Any, most: int) -> str | None:
        """On one line, in so many characters. None if it is redacted."""
        redaction = self._redaction
        if any(redaction.hides(field) for field in self._texts.fields_of(document)):
            return None
        text = redaction.masked(" ".join(redaction.scrub(self.text_of(document), document).split()))
        return text[:most] + "…" * (len(text) > most)
