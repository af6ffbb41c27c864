"""The `remote_write` section of a topology."""

from typing import Any, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from stream_ad.settings.durations import Seconds
from stream_ad.settings.web import Address, TokenSection


class RemoteWriteSettings(TokenSection):
    url: Address
    interval: Seconds = Field(15, ge=0.1, le=600)
    max_series: int = Field(10_000, ge=10, le=1_000_000)  # for each worker

    @model_validator(mode="before")
    @classmethod
    def _from_short_form(cls, given: Any) -> Any:
        return {"url": given} if isinstance(given, str) else given

    @field_validator("url")
    @classmethod
    def _with_an_endpoint(cls, url: str) -> str:
        return url if urlsplit(url).path else f"{url}/api/v1/write"

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        self._check_login("url", "token", "token_file")
        return self
