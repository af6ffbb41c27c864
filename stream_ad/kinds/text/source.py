"""Where a pipeline's texts come from, and how an alert quotes one."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from stream_ad import limits
from stream_ad.explanations import Explanation, Finding, Reason
from stream_ad.inputs.paths import lookup, parse_path
from stream_ad.inputs.values import as_text
from stream_ad.redaction import REDACTED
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
        self.redacts, self._redaction = bool(settings.redact), settings.redaction

    def text_of(self, document: Any) -> str:
        if self._log_message is None:
            return self._reader.text_of(document)
        # A new request id is no news, and lines that are then equal are served from the cache.
        return _ID.sub("0", self._log_message(document))

    def fields_of(self, document: Any) -> list[str]:
        return self._reader.fields_of(document)

    def quotable(self, document: Any) -> str:
        """A text's beginning on one line, without what is redacted or masked. Empty if it all is."""
        text = (self._log_message or self._reader.text_of)(document)
        if self.redacts:
            if any(map(self._redaction.hides, self.fields_of(document))):
                return ""
            text = self._redaction.scrub(text, document)
        words = text.split(maxsplit=limits.QUOTED_CHARACTERS)[: limits.QUOTED_CHARACTERS]
        return shortened(self._redaction.masked(" ".join(words)))  # a number that is cut is not recognised

    def explain(
        self, document: Any, attribute: Callable[[str, int], WordAttributions], lasting: bool, lead: str = ""
    ) -> Explanation:
        """`attribute` takes a text and a number of words. `lasting` is whether a run is the evidence.

        `lead` says what the text is, if more is known than that it is unusual.
        """
        fields = self.fields_of(document)
        text = self._redaction.masked(self._redaction.scrub(self.text_of(document), document))
        text = text.replace(REDACTED, " ")
        reasons = [
            Reason(_field_holding(word, document, fields), word, [], round(share, 2))
            for word, share in attribute(text, _MAX_WORDS)
        ]
        words = ", ".join(in_words(str(reason.value)) for reason in reasons[:3])
        run = ", after a run of unusual texts" if lasting else ""
        subject = f"{lead}," if lead and words else lead or f"{' with '.join(fields)} is unusual"
        sentence = f"{subject}{f' for {words}' if words else ''}{run}: {self.quotable(document)}"
        return Explanation([Finding(sentence, reasons, fields, headline=(lead or subject) + run)], large=True)


def describe_fields(fields: list[str]) -> list[str]:
    return [f"text: {', '.join(fields)}"] if fields else []


def _field_holding(word: str, document: Any, fields: list[str]) -> str:
    return next(
        (field for field in fields if word in as_text(lookup(document, parse_path(field)))), fields[0]
    )
