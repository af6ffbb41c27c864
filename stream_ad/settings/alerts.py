"""The `alerts` section of a pipeline, with its quiet periods."""

import math
import re
from contextlib import suppress
from datetime import datetime, time, timedelta, tzinfo
from typing import Annotated, Any, Literal, NamedTuple, Self, TypeVar

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    SerializerFunctionWrapHandler,
    Tag,
    model_serializer,
    model_validator,
)

from stream_ad.inputs.values import as_number
from stream_ad.settings.durations import parse_millis, parse_seconds
from stream_ad.settings.section import FieldPath, FieldPaths, Misplaced, Section, listed

_WEEK = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")


def _weekday(name: str) -> int:
    for number, day in enumerate(_WEEK):
        if len(name) >= 3 and day.startswith(name):
            return number
    raise ValueError("name days as in [sat, sun] or mon-fri")


def _weekdays(text: str) -> list[int]:
    first, _, last = (part.strip() for part in text.lower().partition("-"))
    start, end = _weekday(first), _weekday(last or first)
    return [(start + step) % 7 for step in range((end - start) % 7 + 1)]


def _moment(text: str) -> datetime | time:
    try:
        if re.fullmatch(r"\d\d?:\d\d(:\d\d)?", text):
            return time() if text == "24:00" else time.fromisoformat(re.sub(r"^\d:", r"0\g<0>", text))
        return datetime.fromisoformat(text)
    except ValueError:
        raise ValueError("write a time of day such as 02:30, or a date such as 2026-03-01 22:00") from None


_Days = Annotated[str, AfterValidator(lambda text: _weekdays(text) and text)]
_Moment = Annotated[str, BeforeValidator(str), AfterValidator(lambda text: _moment(text) and text)]


class QuietPeriod(Section):
    """Either recurring, by `days` and times of day, or one range of dates. It ends just before `to`."""

    model_config = ConfigDict(serialize_by_alias=True)

    days: Annotated[tuple[_Days, ...], BeforeValidator(listed)] = ()
    from_: _Moment | None = Field(None, alias="from")
    to: _Moment | None = None

    @model_validator(mode="after")
    def _is_a_period(self) -> Self:
        if not (self.days or self.from_ or self.to):
            raise ValueError("give `days`, or `from` and `to`, or all three")
        if (self.from_ is None) != (self.to is None):
            raise Misplaced(("to" if self.from_ else "from",), "give both `from` and `to`")
        start, end = self._ends()
        if type(start) is not type(end):
            raise Misplaced(("to",), "`from` and `to` must both be times of day, or both dates")
        if isinstance(start, datetime) and isinstance(end, datetime):
            if self.days:
                raise Misplaced(("days",), "a range of dates comes once: leave `days` out")
            if start.replace(tzinfo=start.tzinfo or end.tzinfo) >= end.replace(
                tzinfo=end.tzinfo or start.tzinfo
            ):
                raise Misplaced(("to",), "`to` must come after `from`; a date alone means its first moment")
        elif start == end and not self.days:
            raise Misplaced(("to",), "this period never ends")
        return self

    def _ends(self) -> tuple[datetime | time, datetime | time]:
        return _moment(self.from_ or "00:00"), _moment(self.to or "00:00")

    def spans(self, day: datetime, zone: tzinfo) -> list[tuple[float, float]]:
        """In seconds since 1970, all that may touch this day. A night belongs to the day that it starts."""
        start, end = self._ends()
        if isinstance(start, time) and isinstance(end, time):
            weekdays = [number for text in self.days for number in _weekdays(text)] or range(7)
            near = (day + timedelta(days=step) for step in range(-2, 2))
            ranges = [
                (datetime.combine(it, start), datetime.combine(it + timedelta(days=end <= start), end))
                for it in near
                if it.weekday() in weekdays
            ]
        else:
            assert isinstance(start, datetime) and isinstance(end, datetime)
            ranges = [(start, end)]
        return [(min(_seconds(first, zone)), max(_seconds(last, zone))) for first, last in ranges]


def _seconds(moment: datetime, zone: tzinfo) -> list[float]:
    """A change of the clocks gives a time two readings."""
    return [moment.replace(tzinfo=moment.tzinfo or zone, fold=fold).timestamp() for fold in (0, 1)]


_SWITCH = dict.fromkeys(("auto", "on", "true", "yes"), True) | dict.fromkeys(("off", "false", "no"), False)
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


class Span(NamedTuple):
    """A number of events or a length of time. The other is zero."""

    events: int
    millis: int


def parse_span(text: str | None) -> Span:
    if count := re.fullmatch(r"([0-9]{1,9})( events?)?", text or "0"):
        return Span(int(count[1]), 0)
    try:
        return Span(0, min(parse_millis(text or ""), 2**50))
    except ValueError:
        raise ValueError("write a length of time such as 5m, or a number of events such as 3") from None


def least_change(text: str) -> tuple[float, bool]:
    """The amount, and whether it is a share of the usual value."""
    relative = text.endswith("%")
    if not 0 <= (amount := as_number(text.removesuffix("%"))) < math.inf:
        raise ValueError("write an amount such as 5, or a share of the usual value such as 10%")
    return amount / 100 if relative else amount, relative


def _switched(given: Any) -> Any:
    return _SWITCH.get(str(given).lower(), given)


def _silence(given: Any) -> bool | str:
    if isinstance(given := _switched(given), bool):
        return given
    with suppress(ValueError):
        if parse_millis(str(given)) >= 1000:
            return str(given)
    raise ValueError("write auto, off, or a length of time such as 10m")


def _storm(given: Any) -> bool | int:
    if isinstance(given := _switched(given), bool):
        return given
    if not re.fullmatch(r"[0-9]{1,6}", str(given)) or int(given) < 2:
        raise ValueError("write auto, off, or how many keys make a storm: 2 or more")
    return int(given)


def _horizon(text: str) -> str:
    with suppress(ValueError):
        if 1000 <= parse_millis(text) < 2**50:
            return text
    raise ValueError("write how far to look ahead, such as 24h")


_Span = Annotated[str, BeforeValidator(str), AfterValidator(lambda text: parse_span(text) and text)]
_Change = Annotated[str, BeforeValidator(str), AfterValidator(lambda text: least_change(text) and text)]
_Direction = Literal["both", "up", "down"]
_Setting = TypeVar("_Setting")
_ByField = Annotated[
    Annotated[_Setting, Tag("[all]")] | Annotated[dict[FieldPath, _Setting], Tag("[each]")],
    Discriminator(lambda given: "[each]" if isinstance(given, dict) else "[all]"),
]


class Limit(Section):
    above: float | None = Field(None, allow_inf_nan=False)
    below: float | None = Field(None, allow_inf_nan=False)
    forecast: Annotated[str, BeforeValidator(str), AfterValidator(_horizon)] | None = None

    @model_validator(mode="after")
    def _leaves_room(self) -> Self:
        if self.above is None and self.below is None:
            raise ValueError("give `above`, `below` or both, as in {above: 90, forecast: 24h}")
        if self.above is not None and self.below is not None and self.below > self.above:
            raise Misplaced(("below",), "every value would alert: `below` must not exceed `above`")
        return self


class AlertSettings(Section):
    model_config = ConfigDict(serialize_by_alias=True)

    false_alarms: FalseAlarms = FalseAlarms(per_second=1 / 86_400, per_event=1e-4)
    top_percent: float | None = Field(None, gt=0, le=50)
    direction: _ByField[_Direction] = "both"
    min_change: _ByField[_Change] | None = None
    for_: _Span | None = Field(None, alias="for")
    resolve_after: _Span | None = None
    min_severity: Literal["warning", "critical"] = "warning"
    escalate: bool = False
    quiet: Annotated[tuple[QuietPeriod, ...], BeforeValidator(listed)] = ()
    storm: Annotated[bool | int, BeforeValidator(_storm)] = True
    silence: Annotated[bool | str, BeforeValidator(_silence)] | None = None  # by default, on for metrics
    blindness: bool = True  # whether to alert when the pipeline cannot watch something
    limits: dict[FieldPath, Limit] = Field(default_factory=dict)
    group_by: FieldPaths = ()  # the fields that name the entity. By default the format's, or else the key
    labels: dict[str, Label] = Field(default_factory=dict)
    annotations: dict[str, Label] = Field(default_factory=dict)

    @property
    def quoted_fields(self) -> list[str]:
        named = (*self.labels.values(), *self.annotations.values())
        return [label.field for label in named if isinstance(label, LabelField)]

    @property
    def ruled_fields(self) -> list[str]:
        """Those that `direction`, `min_change` and `limits` name."""
        return [
            name
            for it in (self.direction, self.min_change, self.limits)
            if isinstance(it, dict)
            for name in it
        ]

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
