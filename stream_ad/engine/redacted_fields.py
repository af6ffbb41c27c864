"""Which paths in `redact` have matched a field. One that has not may be misspelt, and hide nothing."""

from collections.abc import Callable, Iterable
from typing import Any

from stream_ad.inputs.events import Events
from stream_ad.inputs.paths import has_field, parse_path
from stream_ad.settings.pipeline import PipelineSettings
from stream_ad.state.stateful import Stateful, stored


class RedactedFields(Stateful):
    optional, counted = True, False
    matched: list[str] = stored("matched", [])

    def __init__(self, settings: PipelineSettings, records_in: Callable[[Any], Iterable[Any]]) -> None:
        super().__init__()
        made = {
            *settings.features,
            *(name for name, _ in (settings.window.series if settings.window else ())),
        }
        read = {it for _, fields in (settings.window.series if settings.window else ()) for it in fields}
        self._paths = {it: parse_path(it) for it in settings.redact if it not in made - read}
        self._records_in, self._has_told = records_in, False

    @property
    def unmatched(self) -> list[str]:
        return [it for it in self._paths if it not in self.matched]

    def observe(self, events: Events) -> float:
        """Returns the position of the first message from which values may be quoted, or infinity."""
        if not (unmatched := self.unmatched):
            return 0
        for document, source in zip(events.documents, events.sources, strict=True):
            for record in self._records_in(document):
                self.matched += [it for it in unmatched if has_field(record, self._paths[it])]
                if not (unmatched := self.unmatched):
                    return source
        return float("inf")

    def notices(self) -> list[str]:
        """Once in each process."""
        told, self._has_told = self._has_told, True
        text = "redact: no event has had the field {!r}, so no value is quoted until one does"
        return [] if told else list(map(text.format, self.unmatched))
