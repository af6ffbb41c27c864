"""A robust centre and spread for each field, and the move of a window onto them."""

import math

import numpy as np
from numpy.typing import NDArray

from stream_ad.kernels import Flags, Floats, Ints, Singles, kernel

# In arithmetic, negative zero is the field's centre; its sign still tells it from a real value.
MISSING = np.float32(-0.0)

# What a column of a vector holds. A category takes three: its rarity, then two that place it at random.
NUMBER, RARITY, IDENTITY = 0, 1, 2

LARGEST = 1e12  # of a scaled value: its square, summed over all fields, fits a float32
LARGEST_RAW = 1e150
_FEWEST_VALUES = 8
_FEWEST_DEPARTURES, _TRUSTED_DEPARTURES = 3, 32
_MUTE = 2.0**40  # a field with no known spread is stored this small, so that no distance feels it

# Noted for each column: what rounding may have added to its stored values, whether its spread was measured
# or only guessed, and the scaled values beyond which the window has hardly any.
_NOISE, _MEASURED, LOW_EDGE, HIGH_EDGE, NOTES = range(5)

Roles = NDArray[np.int8]


@kernel
def is_missing(value: float) -> bool:
    return value == 0 and math.copysign(1.0, value) < 0


@kernel(allocates=False)
def scale_row(
    raw: Floats, roles: Roles, centres: Floats, scales: Floats, window: Singles, end: int, row: Singles
) -> None:
    """Fills `row`. A category's rarity is judged against the first `end` events of the window."""
    for column in range(len(roles)):
        value = raw[column]
        if math.isnan(value):
            row[column] = MISSING
        elif roles[column] == NUMBER:
            value = min(max(value, -LARGEST_RAW), LARGEST_RAW)
            if scales[column] == 0:
                centres[column], scales[column] = value, max(abs(value), 1.0) * _MUTE
            row[column] = _stored((value - centres[column]) / scales[column])
        elif roles[column] == RARITY:
            row[column] = _rarity(window[column + 1, :end], np.float32(raw[column + 1]))
        else:
            row[column] = _stored(value)


@kernel
def _stored(value: float) -> np.float32:
    return np.float32(min(max(value, -LARGEST), LARGEST)) + np.float32(0)  # never a negative zero


@kernel(allocates=False)
def _rarity(codes: Singles, code: np.float32) -> float:
    """Beside the commonest of a few other events' categories. So it stays near zero in a field of many
    equally likely values, however full the window is."""
    same = commonest = _occurrences(codes, code)
    other = code
    for probe in range(1, 8, 2):
        at = len(codes) * probe // 8
        while at < len(codes) and codes[at] == 0:
            at += 1
        if 2 * commonest < len(codes) and at < len(codes) and codes[at] != code and codes[at] != other:
            other = codes[at]
            commonest = max(commonest, _occurrences(codes, other))
    return math.log((commonest + 0.05) / (same + 0.05))


@kernel(allocates=False)
def _occurrences(codes: Singles, code: np.float32) -> int:
    count = 0
    for at in range(len(codes)):
        count += codes[at] == code
    return count


@kernel
def with_gaps_as_nan(window: Singles) -> Floats:
    values = np.empty(window.shape)
    for column in range(len(window)):
        for event in range(window.shape[1]):
            values[column, event] = np.nan if is_missing(window[column, event]) else window[column, event]
    return values


@kernel
def rescale(
    sound: Floats,
    every: Floats,
    rounding: float,
    roles: Roles,
    centres: Floats,
    scales: Floats,
    notes: Singles,
    live: Flags,
    pooled: Floats,
) -> Floats:
    """Updates a key's scaling from its values without and with faults: sorted, NaN last, in the old scaling.

    Returns each column's shift and divisor. `rounding` is the values' relative error, and `pooled` holds the
    spread over all keys, or zero.
    """
    moves = np.zeros((2, len(roles)))
    for column in range(len(roles)):
        moves[1, column] = 1
        values = without_gaps(sound[column])
        if len(values) < _FEWEST_VALUES:
            continue
        live[column] = True
        if roles[column] != NUMBER:
            continue
        note, middle = notes[NOTES * column : NOTES * (column + 1)], values[len(values) // 2]
        tolerance = note[_NOISE] + rounding * abs(middle)
        centre = centres[column] + middle * scales[column]
        spread, departures = _spread(values, tolerance)
        if spread == 0 and not note[_MEASURED]:  # in a field that rests, all departures look like faults
            spread, departures = _spread(without_gaps(every[column]), tolerance)
        scale = spread * scales[column]
        if scale < 1 / LARGEST_RAW:
            scale = scales[column] if note[_MEASURED] else _guessed_spread(centre, pooled[column])
        elif note[_MEASURED] and departures < _TRUSTED_DEPARTURES:  # too few to overturn what was known
            scale = scales[column] * spread ** (departures / _TRUSTED_DEPARTURES)
        divisor, edge = scale / scales[column], len(values) // 500
        moves[0, column], moves[1, column] = middle, divisor
        centres[column], scales[column] = centre, scale
        note[_NOISE], note[_MEASURED] = (
            (tolerance - note[_NOISE] / 2) / divisor,
            max(note[_MEASURED], spread > 0),
        )
        note[LOW_EDGE] = _stored((values[edge] - middle) / divisor)
        note[HIGH_EDGE] = _stored((values[len(values) - 1 - edge] - middle) / divisor)
    return moves


@kernel
def without_gaps(ordered: Floats) -> Floats:
    count = len(ordered)
    while count and math.isnan(ordered[count - 1]):
        count -= 1
    return ordered[:count]


@kernel
def _spread(values: Floats, tolerance: float) -> tuple[float, int]:
    """The standard deviation, were the values Gaussian, and how many of them depart from the median.
    It is zero when hardly any do."""
    count, middle = len(values), values[len(values) // 2]
    low = high = count // 2
    while low >= 0 and middle - values[low] <= tolerance:
        low -= 1
    while high < count and values[high] - middle <= tolerance:
        high += 1
    departures = low + 1 + count - high
    if departures < _FEWEST_DEPARTURES:
        return 0.0, departures
    # A field that mostly rests at one value has no ranges to go by, so its median departure counts too.
    typical = 0.0
    for _ in range((departures + 1) // 2):
        if high >= count or (low >= 0 and middle - values[low] < values[high] - middle):
            typical, low = middle - values[low], low - 1
        else:
            typical, high = values[high] - middle, high + 1
    # A mean of ranges, because one alone would jump when a second mode holds just its share of the values.
    outer, inner, ranges = max(count * 2 // 25, 1), count * 4 // 25 + 1, 0.0
    for at in range(outer, inner):
        ranges += (values[count - 1 - at] - values[at]) / (inner - outer)
    return max(ranges / 2.36, typical * max(math.sqrt(departures / count), 1 / 3)), departures


@kernel
def _guessed_spread(centre: float, pooled: float) -> float:
    own = abs(centre) / 4
    if own < 1 / LARGEST_RAW:
        return pooled if pooled > 0 else 1.0
    return min(own, pooled) if pooled > 0 else own


@kernel
def move_window(old: Singles, kept: Ints, moves: Floats, new: Singles) -> None:
    """Copies the kept events into `new`, in the new scaling. Rows past the moves are copied as they are."""
    for column in range(len(old)):
        scaled = column < moves.shape[1]
        shift, divisor = (moves[0, column], moves[1, column]) if scaled else (0.0, 1.0)
        for at in range(len(kept)):
            value = old[column, kept[at]]
            new[column, at] = value if is_missing(value) else _stored((value - shift) / divisor)
