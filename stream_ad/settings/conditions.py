"""Conditions on an event's fields, such as `{status: DECLINED, amount: {above: 100}}`."""

import operator
import re
from collections.abc import Callable
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_serializer, model_validator

from stream_ad.inputs.paths import lookup, parse_path
from stream_ad.inputs.values import as_number, as_text
from stream_ad.limits import TEXT_CHARACTERS
from stream_ad.settings.section import FieldPath, Section, listed

_BOUNDS = {"above": operator.gt, "below": operator.lt, "at_least": operator.ge, "at_most": operator.le}
_DECIMAL = re.compile(r"-?\d+\.\d+")


def _texts(given: Any) -> list[Any]:
    return [as_text(value) if isinstance(value, int | float) else value for value in listed(given)]


def compiles(text: str) -> str:
    try:
        re.compile(text)
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"not a regular expression: {error}") from None
    return text


_Values = Annotated[tuple[str, ...], BeforeValidator(_texts), Field(min_length=1)]


class Condition(Section):
    """What one field must be. A bare value or a list stands for `is`."""

    is_: _Values | None = Field(None, alias="is")
    not_: _Values | None = Field(None, alias="not")
    above: float | None = None
    below: float | None = None
    at_least: float | None = None
    at_most: float | None = None
    matches: Annotated[str, AfterValidator(compiles)] | None = None
    exists: bool | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_values(cls, given: Any) -> Any:
        return given if isinstance(given, dict | Condition) else {"is": given}

    @model_validator(mode="after")
    def _asks_something(self) -> Self:
        if not self._as_written():
            raise ValueError(
                "give a value, a list of values, or a test such as {above: 5} or {exists: false}"
            )
        return self

    @model_serializer
    def _as_written(self) -> dict[str, Any]:
        return {name.rstrip("_"): value for name, value in self if value is not None}

    def tests(self) -> list[Callable[[Any], bool]]:
        """Of these, only `not` and `exists: false` hold for a field that is absent or null."""
        tests = [
            _bounded(test, limit)
            for name, test in _BOUNDS.items()
            if (limit := getattr(self, name)) is not None
        ]
        if self.is_:
            tests.append(_among(self.is_))
        if self.not_:
            refused = _among(self.not_)
            tests.append(lambda value: not refused(value))
        if self.matches:
            search = re.compile(self.matches).search
            tests.append(lambda value: value is not None and bool(search(as_text(value), 0, TEXT_CHARACTERS)))
        if self.exists is not None:
            tests.append(lambda value: (value is not None) == self.exists)
        return tests


Conditions = dict[FieldPath, Condition]


def matcher(conditions: Conditions) -> Callable[[Any], bool]:
    """Tells whether a document meets every condition."""
    tests = [(parse_path(field), test) for field, one in conditions.items() for test in one.tests()]

    def matches(document: Any) -> bool:
        for path, test in tests:  # noqa: SIM110 (a generator doubles the cost)
            if not test(lookup(document, path)):
                return False
        return True

    return matches


def _bounded(compare: Callable[[float, float], bool], limit: float) -> Callable[[Any], bool]:
    return lambda value: compare(as_number(value), limit)


def _among(values: tuple[str, ...]) -> Callable[[Any], bool]:
    """A topology's values are text, so 2.50 must also find the number 2.5, and True the JSON's true."""
    texts = set(values)
    others = texts | {as_text(float(value)) for value in values if _DECIMAL.fullmatch(value)}
    others |= {value.lower() for value in values if value.lower() in ("true", "false")}
    return lambda value: (
        value in texts if type(value) is str else value is not None and as_text(value) in others
    )
