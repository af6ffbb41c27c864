"""What one place of a template usually holds: its commonest values, and the size of its numbers."""

import math

import numpy as np

from stream_ad.kernels import Floats, kernel
from stream_ad.kinds.text.tokens import FIRST_HASH

_KEPT = 4
_SEEN, _MISSES, _NUMBERS, _FAR_OUT, _CENTRE, _SPREAD, _CODES = range(7)
_COUNTS = _CODES + _KEPT
PLACE_WIDTH = _COUNTS + _KEPT

_HALVE_AT = 2**16
_FEWEST_NUMBERS, _NUMBER_MEMORY = 24, 512
_LEAST_SPREAD = 0.2  # of a number's logarithm
_ORDINARY = 4.0  # spreads


@kernel
def start_place(place: Floats, former_word: float, seen: float) -> None:
    """For a place that held one word in all `seen` messages so far."""
    if place[_SEEN] == 0 and former_word >= 0:
        place[_SEEN], place[_CODES], place[_COUNTS] = seen, former_word, seen


@kernel
def rarity_as_word(place: Floats, code: float) -> float:
    """-ln of the share of values that were this one or unfamiliar. So an id, always unfamiliar, gets 0."""
    count = 0.0
    for kept in range(_KEPT):
        if place[_CODES + kept] == code:
            count += place[_COUNTS + kept]
    return max(math.log((place[_SEEN] + 1) / (count + place[_MISSES] + 1)), 0.0)


@kernel
def rarity_as_number(place: Floats, code: float) -> float:
    if code >= FIRST_HASH or place[_NUMBERS] < _FEWEST_NUMBERS:
        return 0.0
    distance = _distance(place, code)
    if distance <= _ORDINARY:
        return 0.0
    as_often_seen = math.log(place[_NUMBERS] / (place[_FAR_OUT] + 1))
    return min(4 * math.log(2 * distance / _ORDINARY), as_often_seen)


@kernel
def _distance(place: Floats, number: float) -> float:
    return abs(math.asinh(number) - float(place[_CENTRE])) / max(float(place[_SPREAD]), _LEAST_SPREAD)


@kernel
def usual_range(place: Floats) -> tuple[float, float]:
    return math.sinh(place[_CENTRE] - 2 * place[_SPREAD]), math.sinh(place[_CENTRE] + 2 * place[_SPREAD])


@kernel
def commonest(place: Floats) -> float:
    return float(place[_CODES + np.argmax(place[_COUNTS:PLACE_WIDTH])])


@kernel
def learn_value(place: Floats, code: float) -> None:
    home = 0
    for kept in range(_KEPT):
        if place[_CODES + kept] == code and place[_COUNTS + kept] > 0:
            home = kept
            break
        if place[_COUNTS + kept] < place[_COUNTS + home]:
            home = kept
    else:
        place[_MISSES] += place[_SEEN] > 0
        place[_CODES + home], place[_COUNTS + home] = code, 0
    place[_COUNTS + home] += 1
    place[_SEEN] += 1
    if place[_SEEN] >= _HALVE_AT:
        place[_SEEN:_CENTRE] /= 2
        place[_COUNTS:PLACE_WIDTH] /= 2
    if code < FIRST_HASH:
        place[_NUMBERS] += 1
        gap = math.asinh(code) - place[_CENTRE]
        if place[_NUMBERS] > _FEWEST_NUMBERS:  # one wild value must not spoil the scale
            place[_FAR_OUT] += _distance(place, code) > _ORDINARY - 1
            widest = 2 * _ORDINARY * max(place[_SPREAD], _LEAST_SPREAD)
            gap = min(max(gap, -widest), widest)
        rate = 1 / min(place[_NUMBERS], _NUMBER_MEMORY)
        place[_CENTRE] += rate * gap
        place[_SPREAD] = math.sqrt((1 - rate) * (place[_SPREAD] ** 2 + rate * gap**2))
