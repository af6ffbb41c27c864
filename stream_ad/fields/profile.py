"""Infers a field's type from its name and its values."""

import math
import re
import zlib
from collections.abc import Iterable
from enum import StrEnum
from itertools import islice
from typing import Any, Self

import msgspec

from stream_ad.inputs.times import epoch_unit, looks_like_time
from stream_ad.inputs.values import as_number, as_text, is_zero_padded

MIN_VALUES = 24  # to infer a type from

_CODE_WORDS = "id|uuid|code|status|type|zip|mcc|port"
_CODE_NAME = re.compile(rf"(?i:(^|[_\-. ])({_CODE_WORDS}))$|[a-z]({_CODE_WORDS.title()}|ID)$")
# An uptime rises as a clock does, but is a duration.
_TIME_NAME = re.compile(
    r"(?i:(?<!up)(?<!run)time|stamp|date|epoch|(^|[\W_])(ts|at|t)($|[\W_]))|[a-z](Time|At$)"
)
_GAUGE_NAME = re.compile(
    r"(?i)(percent|pct|ratio|used|free|avail(able)?|rss|heap|mem(ory)?|lag|backlog|depth|size)"
    r"(_?(bytes|[kmgt]i?b))?$"
)
_COMPACT_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])")


class FieldType(StrEnum):
    """The values are stored in snapshots, and shown to users as the reason that a field is left out."""

    NUMBER = "number"
    CATEGORY = "category"
    COUNTER = "a counter, which moves only one way"
    TIME = "a time stamp"
    ID = "an id or free text, nearly always different"
    CODE = "an id or a code"  # one value cannot tell an id from a category


def has_time_name(name: str) -> bool:
    return bool(_TIME_NAME.search(name))


def has_gauge_name(name: str) -> bool:
    """Whether it says how full something is. That is no counter, however long it has only grown."""
    return bool(_GAUGE_NAME.search(name))


def type_of_first_number(name: str, number: float) -> FieldType:
    """For a series, which is scored from its first reading and so cannot wait for a profile."""
    if has_time_name(name) and epoch_unit(number):
        return FieldType.TIME
    return FieldType.CODE if _CODE_NAME.search(name) and number.is_integer() else FieldType.NUMBER


class FieldProfile(msgspec.Struct, array_like=True):
    """Statistics of one field's values, with no text of the events. Snapshots store them in this order."""

    values: int = 0
    numbers: int = 0
    times: int = 0
    rises: int = 0
    rises_in_key: int = 0
    steps_in_key: int = 0
    falls: int = 0
    integers: int = 0
    lowest: float = math.inf
    highest: float = -math.inf
    last: float | None = None
    last_in_key: dict[int, float] = {}
    digests: set[int] = set()
    was_reset: bool = False

    @classmethod
    def of(cls, values: Iterable[Any], limit: int) -> Self:
        """Of the first `limit` values that are not None, all of one key."""
        profile = cls()
        for value in islice((value for value in values if value is not None), limit):
            profile.add(value, slot=0)
        return profile

    def add(self, value: Any, slot: int) -> None:
        """`slot` stands for the event's key."""
        self.values += 1
        self.digests.add(zlib.crc32(as_text(value).encode()))
        number = as_number(value)
        if type(value) is str and (math.isnan(number) or is_zero_padded(value)):
            self.times += looks_like_time(value)
        elif type(value) is not bool:
            self.numbers += 1
            self.integers += number.is_integer()
            self.lowest, self.highest = min(self.lowest, number), max(self.highest, number)
            if self.last is not None:
                reset = not self.was_reset and 0 <= number < self.last / 2  # a counter may start again, once
                self.was_reset |= reset
                self.rises += number > self.last
                self.falls += number < self.last and not reset
            if slot in self.last_in_key:
                self.steps_in_key += 1
                self.rises_in_key += number > self.last_in_key[slot]
            self.last = self.last_in_key[slot] = number

    @property
    def moves_both_ways(self) -> bool:
        return self.rises > 0 and self.falls > 0

    def infer_type(self, name: str) -> FieldType:
        """`name` is the last part of the field's path."""
        if self.times >= 0.8 * self.values:
            return FieldType.TIME
        if self.numbers >= 0.6 * self.values:
            if self._is_numeric_time():
                return FieldType.TIME
            if self._is_counter():
                return FieldType.COUNTER
            if self.integers < self.numbers or not _CODE_NAME.search(name):
                return FieldType.NUMBER
        return FieldType.ID if len(self.digests) >= 0.9 * self.values else FieldType.CATEGORY

    def _is_counter(self) -> bool:
        monotonic = not self.moves_both_ways and max(self.rises, self.falls) >= self.numbers / 3
        return monotonic or self.rises_in_key == self.steps_in_key >= MIN_VALUES / 2

    def _is_numeric_time(self) -> bool:
        """A date such as 20260131, or epoch time that spans no more than weeks or mostly moves one way."""
        all_integers = self.integers == self.numbers
        if all_integers and all(_COMPACT_DATE.fullmatch(f"{end:.0f}") for end in (self.lowest, self.highest)):
            return self.highest - self.lowest < 10_000
        unit = epoch_unit(self.lowest)
        if not unit or unit != epoch_unit(self.highest) or (unit > 1 and not all_integers):
            return False
        fewer, more = sorted((self.rises, self.falls))
        return self.highest < 1.001 * self.lowest or more > 4 * fewer
