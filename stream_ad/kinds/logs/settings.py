"""The settings of the detectors for logs."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from stream_ad.settings import Settings
from stream_ad.topology.durations import parse_seconds


def _seconds(given: Any) -> Any:
    return parse_seconds(given) if isinstance(given, str) else given


class PagingSettings(Settings):
    # A new or rare line below this level is scored, but opens no incident.
    page_from: Literal["debug", "info", "warn", "error", "fatal"] = "warn"


class TemplateSettings(PagingSettings):
    similarity: float = Field(0.7, gt=0, le=1)  # the share of its words that a line must have in common
    session_timeout: Annotated[float, BeforeValidator(_seconds)] = Field(600, gt=0)


class NgramSettings(PagingSettings):
    order: int = Field(2, ge=1, le=4)  # a token is predicted from the `order - 1` before it


DETECTORS: dict[str, type[Settings]] = {"templates": TemplateSettings, "ngram": NgramSettings}
