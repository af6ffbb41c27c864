"""Tells from a field's values whether it is a number, a category, or nothing worth scoring."""

import math
import re
import zlib
from typing import Any

import msgspec

from stream_ad.inputs.times import looks_like_time
from stream_ad.inputs.values import as_number, as_text

ENOUGH = 24

_CODE = re.compile(r"0\d+")  # such as a postal code
_ID_NAME = re.compile(r"(?i:^id|[_\-. ]id|^uuid)$|[a-z]Id$|[a-z]ID$")


class Survey(msgspec.Struct, array_like=True):
    """What has been seen of one field. It holds no text of the events."""

    values: int = 0
    numbers: int = 0
    times: int = 0
    rises: int = 0
    steps: int = 0
    rises_in_key: int = 0
    steps_in_key: int = 0
    falls: int = 0
    reviewed: int = 0  # `values` at the last review
    last: float | None = None
    last_in_key: dict[int, float] = {}
    digests: set[int] = set()

    def note(self, value: Any, slot: int) -> None:
        self.values += 1
        self.digests.add(zlib.crc32(as_text(value).encode()))
        number = as_number(value)
        if type(value) is str and (math.isnan(number) or _CODE.fullmatch(value)):
            self.times += looks_like_time(value)
        elif type(value) is not bool:
            self.numbers += 1
            if self.last is not None:
                self.steps += 1
                self.rises += number > self.last
                self.falls += number < self.last
            if slot in self.last_in_key:
                self.steps_in_key += 1
                self.rises_in_key += number > self.last_in_key[slot]
            self.last = self.last_in_key[slot] = number

    def verdict(self, name: str) -> str:
        """ "number", "category", or what the field is when it is to be left out."""
        unique = len(self.digests) >= 0.9 * self.values
        if self.times >= 0.8 * self.values:
            return "a time stamp"
        if self.numbers >= 0.7 * self.values:
            if self._is_clock():
                return "a time stamp"
            if self.rises >= 0.95 * self.steps > 0 or self.rises_in_key == self.steps_in_key >= ENOUGH / 2:
                return "a counter that only rises"
            if not _ID_NAME.search(name):
                return "number"
        return "an id or free text, nearly always different" if unique else "category"

    def _is_clock(self) -> bool:
        """Epoch time that moves forward, if not with every event."""
        since_2001 = any(1e9 <= (self.last or 0) / unit < 4.2e9 for unit in (1, 1e3, 1e6, 1e9))
        return since_2001 and self.rises > 4 * self.falls
