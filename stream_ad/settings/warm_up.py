"""The `warm_up` key of a pipeline: what a new pipeline does with the messages that came before it."""

import math
from typing import Annotated, Any

from pydantic import AfterValidator, Field, model_validator

from stream_ad.settings.durations import parse_seconds
from stream_ad.settings.section import Section

_WORDS = {"all": math.inf, "none": 0.0}
# Someone who sends a file and then starts a worker expects its alerts.
_UNASKED_ALERTS = "1h"


def _seconds(text: str) -> float:
    return _WORDS[text] if text in _WORDS else parse_seconds(text)


def _stretch(text: str) -> str:
    try:
        _seconds(text)
    except ValueError:
        raise ValueError("write a length of time such as 12h or 7d, or `all` or `none`") from None
    return text


Stretch = Annotated[str, AfterValidator(_stretch)]


class WarmUpSettings(Section):
    """Lengths of time go back from the pipeline's first start, by Kafka's time stamps."""

    history: Stretch | None = None  # how far back to read
    messages: int | None = Field(None, ge=0)  # at most, from each partition
    alerts: Stretch | None = None  # how much of the history may still alert

    @model_validator(mode="before")
    @classmethod
    def _from_short_form(cls, given: Any) -> Any:
        if not isinstance(given, str | int):
            return given
        return {"messages": given} if str(given).isdecimal() else {"history": _stretch(str(given))}

    @property
    def history_seconds(self) -> float:
        return _seconds(self.history or "all")

    @property
    def alert_seconds(self) -> float:
        asked = self.history is not None or self.messages is not None
        return _seconds(self.alerts or ("none" if asked else _UNASKED_ALERTS))
