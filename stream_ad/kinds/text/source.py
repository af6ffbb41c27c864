"""Where a pipeline's texts come from, and how an alert quotes one."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from stream_ad.explanations import Explanation, Finding, Reason
from stream_ad.inputs.paths import lookup, parse_path
from stream_ad.inputs.values import as_text
from stream_ad.settings.pipeline import PipelineSettings
from stream_ad.wording import in_words, shortened

_ID = re.compile(r"\b(?:0x)?(?=[a-f]{0,63}\d)[0-9a-f]{4,64}\b|\d{4,}", re.IGNORECASE)
_MAX_WORDS = 5

WordAttributions = Sequence[tuple[str, float]]  # words and their shares of the score, the largest first


class TextSource:
    def __init__(self, settings: PipelineSettings, log_message: Callable[[Any], str] | None = None) -> None:
        """`log_message` gives a log line without its time stamp and header."""
        self._log_message = log_message
        self._reader = settings.text_reader()
        self.redacts = bool(settings.redact)

    def text_of(self, document: Any) -> str:
        if self._log_message is None:
            return self._reader.text_of(document)
        # A new request id is no news, and lines that are then equal are served from the cache.
        return _ID.sub("0", self._log_message(document))

    def fields_of(self, document: Any) -> list[str]:
        return self._reader.fields_of(document)

    def explain(
        self, document: Any, attribute: Callable[[str, int], WordAttributions], lasting: bool
    ) -> Explanation:
        """`attribute` takes a text and a number of words. `lasting` is whether a run is the evidence."""
        fields = self.fields_of(document)
        reasons = [
            Reason(_field_holding(word, document, fields), word, [], round(share, 2))
            for word, share in attribute(self.text_of(document), _MAX_WORDS)
        ]
        words = ", ".join(in_words(str(reason.value)) for reason in reasons[:3])
        run = ", after a run of unusual texts" if lasting else ""
        quoted = shortened(" ".join((self._log_message or self._reader.text_of)(document).split()))
        subject = f"{' with '.join(fields)} is unusual"
        sentence = f"{subject}{f' for {words}' if words else ''}{run}: {quoted}"
        return Explanation([Finding(sentence, reasons, fields, headline=subject + run)], large=True)


def describe_fields(fields: list[str]) -> list[str]:
    return [f"text: {', '.join(fields)}"] if fields else []


def _field_holding(word: str, document: Any, fields: list[str]) -> str:
    return next(
        (field for field in fields if word in as_text(lookup(document, parse_path(field)))), fields[0]
    )
