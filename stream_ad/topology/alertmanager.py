"""The `alertmanager` section of a topology."""

from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from stream_ad.settings.durations import Seconds
from stream_ad.settings.section import Misplaced
from stream_ad.settings.web import Addresses, TokenSection


class AlertmanagerSettings(TokenSection):
    urls: Addresses
    # Alertmanager tells nobody of an alert that ends before its group's next turn, by default in 5 minutes.
    shortest: Seconds = Field(360, ge=0)
    longest: Seconds = Field(7 * 86_400, gt=0)
    resend: Seconds = Field(60, ge=1, le=3_600)

    @model_validator(mode="before")
    @classmethod
    def _from_short_form(cls, given: Any) -> Any:
        return {"urls": given} if isinstance(given, str | list) else given

    @field_validator("urls")
    @classmethod
    def _without_the_endpoint(cls, urls: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(url.removesuffix("/api/v2/alerts") for url in urls)

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        self._check_login("urls", "token", "token_file")
        if self.longest <= self.shortest:
            raise Misplaced(("longest",), "it must be longer than `shortest`")
        return self
