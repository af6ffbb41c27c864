"""The `alerts` section of a pipeline."""

import re
from typing import Annotated, Any, Self

from pydantic import (
    Discriminator,
    Field,
    SerializerFunctionWrapHandler,
    Tag,
    model_serializer,
    model_validator,
)

from stream_ad.topology.durations import parse_seconds
from stream_ad.topology.section import FieldPath, Misplaced, Section

_BUDGET_FORMS = "write a rate such as 1/week or 5/day, or a share of events below 1 such as 1e-4"


class FalseAlarms(Section):
    """The budget. Where both are given, the stricter holds."""

    per_second: float | None = Field(None, gt=0)
    per_event: float | None = Field(None, gt=0, lt=1)

    @model_validator(mode="before")
    @classmethod
    def _from_short_form(cls, given: Any) -> Any:
        if isinstance(given, dict | cls):
            return given
        amount, *period = re.split(r"/| per ", str(given), maxsplit=1)
        try:
            count = float(amount)
            if period and not period[0].strip().isdecimal():
                unit, rate, most = "per_second", count / parse_seconds(period[0]), 1e9
            else:
                unit, rate, most = "per_event", count / int(period[0] if period else 1), 1
        except (ValueError, ArithmeticError):
            raise ValueError(_BUDGET_FORMS) from None
        if not 0 < rate < most:
            raise ValueError(_BUDGET_FORMS)
        return {unit: rate}

    @model_validator(mode="after")
    def _sets_a_limit(self) -> Self:
        if self.per_second is None and self.per_event is None:
            raise ValueError(_BUDGET_FORMS)
        return self


class LabelField(Section):
    field: FieldPath


Label = Annotated[
    Annotated[str, Tag("[text]")] | Annotated[LabelField, Tag("[field]")],
    Discriminator(lambda label: "[field]" if isinstance(label, dict | LabelField) else "[text]"),
]


class AlertSettings(Section):
    false_alarms: FalseAlarms = FalseAlarms(per_second=1 / 86_400, per_event=1e-4)
    top_percent: float | None = Field(None, gt=0, le=50)
    labels: dict[str, Label] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _has_one_policy(self) -> Self:
        if self.top_percent is not None and "false_alarms" in self.model_fields_set:
            raise Misplaced(("top_percent",), "give either top_percent or false_alarms, not both")
        return self

    @model_serializer(mode="wrap")
    def _without_unused_budget(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        written: dict[str, Any] = serialize(self)
        if self.top_percent is not None:
            written.pop("false_alarms", None)
        return written
