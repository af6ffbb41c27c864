"""`kind: logs`: lines of a log, raw or in a JSON field."""

from collections.abc import Sequence
from typing import Any

from stream_ad.errors import UserError
from stream_ad.inputs.events import Events
from stream_ad.kinds.base import Scorer
from stream_ad.kinds.logs.lines import LineReader, wrapped_record
from stream_ad.kinds.logs.scorer import LogScorer
from stream_ad.kinds.logs.settings import LogPipelineSettings
from stream_ad.kinds.text.kind import Text
from stream_ad.kinds.text.source import TextSource


class Logs(Text):
    """Under a network it is text: each line's message, without its time stamp and header."""

    Settings = LogPipelineSettings
    report_view = "lines"
    event_noun = "line"
    has_own_time = True
    settings: LogPipelineSettings

    def __init__(self, settings: LogPipelineSettings) -> None:
        self._reader = LineReader(settings)
        super().__init__(settings, TextSource(settings, lambda line: self._reader.read(line).message))
        if settings.session and settings.detectors and "templates" not in settings.detector_settings():
            raise UserError("`session` needs the detector `templates`: add it to `detectors`")

    def time_of(self, document: Any, sent: int) -> int:
        return self._reader.time_of(document, sent)

    def records_in(self, document: Any) -> list[Any]:
        return [document, wrapped_record(self._reader.texts.text_of(document))]

    def encode(self, documents: Sequence[Any]) -> Any:
        if self.settings.uses_a_network:
            return super().encode(documents)
        return list(map(self._reader.read, documents))

    def texts_and_levels(self, events: Events) -> list[tuple[str, str]]:
        are_read = isinstance(events.encoded, list)
        lines = events.encoded if are_read else map(self._reader.read, events.documents)
        return [(line.message, line.level.name) for line in lines]

    def new_scorer(self, *, learning: bool, training: bool) -> Scorer:
        if self.settings.uses_a_network:
            return super().new_scorer(learning=learning, training=training)
        return LogScorer(self.settings, self._reader, learning, training)
