"""The settings of `kind: logs` and of its detectors."""

import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from stream_ad.inputs.access_logs import LogTextReader
from stream_ad.kinds.text.settings import NETWORKS, NgramSettings, PagingSettings
from stream_ad.settings.conditions import compiles
from stream_ad.settings.detectors import DetectorFamily
from stream_ad.settings.durations import parse_seconds
from stream_ad.settings.pipeline import PipelineSettings
from stream_ad.settings.section import Misplaced


def _seconds(given: Any) -> Any:
    return parse_seconds(given) if isinstance(given, str) else given


def _regex(text: str) -> str:
    if re.search(compiles(text), ""):
        raise ValueError("this expression matches the empty text, and so every line")
    return text


class TemplateSettings(PagingSettings):
    similarity: float = Field(0.7, gt=0, le=1)  # the share of its words that a line must have in common
    session_timeout: Annotated[float, BeforeValidator(_seconds)] = Field(600, gt=0)


_WITHOUT_A_NETWORK: DetectorFamily = {"templates": TemplateSettings, "ngram": NgramSettings}


class LogPipelineSettings(PipelineSettings):
    content = "text"
    detector_families = _WITHOUT_A_NETWORK, *NETWORKS

    session: Annotated[str, AfterValidator(_regex)] | None = None  # finds the id that groups log lines

    @model_validator(mode="after")
    def _follows_sessions(self) -> Self:
        if self.session and self.uses_a_network:
            name = self.detectors[0].name
            raise Misplaced(("session",), f"{name} scores lines one by one: sessions need `templates`")
        return self

    def text_reader(self) -> LogTextReader:
        return LogTextReader(self.format, self.fields, (*self.ignore, *self.key), self.raw_names, self.ignore)

    @property
    def uses_a_network(self) -> bool:
        return any(choice.name not in _WITHOUT_A_NETWORK for choice in self.detectors)

    @property
    def why_no_feedback(self) -> str | None:
        if self.session:
            return "its alerts are about whole sessions; to make one normal, train on logs that include it"
        return None
