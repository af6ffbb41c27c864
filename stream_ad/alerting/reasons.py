"""Why an event is unusual, as data and in words."""

import msgspec


class Reason(msgspec.Struct):
    field: str
    value: float | str | None
    expected: list[float | str]  # a range of numbers, or the usual categories
    share: float  # of the blame
