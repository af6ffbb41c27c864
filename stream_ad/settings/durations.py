"""Lengths of time, such as `5m`, `12 hours` or `week`."""

import re
from typing import Annotated

from pydantic import BeforeValidator

_UNITS = {
    spelling: seconds
    for spellings, seconds in {
        "ms": 0.001,
        "s sec second seconds": 1,
        "m min minute minutes": 60,
        "h hr hour hours": 3_600,
        "d day days": 86_400,
        "w week weeks": 7 * 86_400,
        "month months": 30 * 86_400,
        "y year years": 365 * 86_400,
    }.items()
    for spelling in spellings.split()
}


def parse_seconds(text: str) -> float:
    parts = re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]{1,12})?)? ?([a-z]+)", text.strip().lower())
    if not parts or parts[2] not in _UNITS:
        raise ValueError("write a length of time such as 30s, 5m, 12h or 7d")
    return float(parts[1] or 1) * _UNITS[parts[2]]


Seconds = Annotated[float, BeforeValidator(lambda text: parse_seconds(str(text)))]


def parse_millis(text: str) -> int:
    return round(parse_seconds(text) * 1000)
