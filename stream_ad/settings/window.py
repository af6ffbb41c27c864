"""The `window` section of a pipeline."""

import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from stream_ad.settings.conditions import Conditions
from stream_ad.settings.durations import parse_millis
from stream_ad.settings.section import FieldPaths, Misplaced, Section

_SECOND, _MINUTE, _LONGEST = 1000, 60_000, 31 * 86_400_000


def _length(text: str) -> str:
    if parse_millis(text) > _LONGEST:
        raise ValueError("must be at most 31 days")
    return text


WindowLength = Annotated[str, AfterValidator(_length)]


class TumblingWindowSettings(Section):
    every: WindowLength
    count: bool = False  # true when nothing else is asked for
    sum: FieldPaths = ()
    mean: FieldPaths = ()
    share: dict[str, Annotated[Conditions, Field(min_length=1)]] = Field(default_factory=dict)
    min_events: int = Field(20, ge=1)  # a mean or a share of fewer waits for the key's next window
    lateness: WindowLength | None = None

    @model_validator(mode="before")
    @classmethod
    def _counts_by_default(cls, given: Any) -> Any:
        given = {"every": given} if isinstance(given, str) else given
        if isinstance(given, dict) and not any(given.get(name) for name in ("sum", "mean", "share")):
            return given if given.get("count") is not None else given | {"count": True}
        return given

    @model_validator(mode="after")
    def _gives_series(self) -> Self:
        if self.millis < _SECOND:
            raise Misplaced(("every",), "a window lasts at least 1s")
        if not (names := self.names):
            raise Misplaced(("count",), "ask for a `count`, a `sum`, a `mean` or a `share`")
        for name in self.share:
            if not re.fullmatch(r"[\w-]+", name):
                raise Misplaced(("share", name), "name a share with letters, digits, dashes and underscores")
        for name in names:
            if names.count(name) > 1:
                raise ValueError(f"two of the window's series would be called {name}")
        return self

    @property
    def millis(self) -> int:
        return parse_millis(self.every)

    @property
    def lateness_millis(self) -> int:
        return min(self.millis, _MINUTE) if self.lateness is None else parse_millis(self.lateness)

    @property
    def names(self) -> list[str]:
        """Of the series: the count, the sums, the means, then the shares."""
        return [name for name, _ in self.series]

    @property
    def series(self) -> list[tuple[str, list[str]]]:
        """Each name, with the fields that it is made of."""
        series: list[tuple[str, list[str]]] = [("count", [])] if self.count else []
        for prefix, fields in (("sum", self.sum), ("mean", self.mean)):
            series += [(re.sub(r"[^\w-]+", "_", f"{prefix}_{it}").rstrip("_"), [it]) for it in fields]
        return series + [(name, list(conditions)) for name, conditions in self.share.items()]

    @property
    def fingerprint(self) -> dict[str, Any]:
        """Differs when the series no longer mean the same."""
        measures = self.model_dump(mode="json", include={"count", "sum", "mean", "share"})
        return measures | {"every": self.millis, "share": list(measures["share"].items())}
