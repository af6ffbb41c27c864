"""Scaled vectors: what their columns hold, and a robust centre and spread for each."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_ad.kernels import Flags, Floats, Ints, Records, Singles, kernel

# In arithmetic, negative zero is the field's centre; its sign still tells it from a real value.
MISSING = np.float32(-0.0)

# What a column of a vector holds. A category takes three: its rarity, then two that place it at random.
NUMBER, RARITY, IDENTITY = 0, 1, 2

LARGEST = 1e12  # of a scaled value: its square, summed over all fields, fits a float32
LARGEST_RAW = 1e150
_FEWEST_VALUES = 8
_FEWEST_DEPARTURES, _TOO_MANY_FAULTS, _TRUSTED_DEPARTURES = 3, 8, 32
_UNKNOWN_SCALE = 2.0**40  # a field with no known spread is stored this small, so that no distance feels it
_OUT_OF_RANGE = 2.1  # spreads
_FARTHEST_MODE = 4.0  # spreads. One that is further holds too few values to become the median

COLUMN_STATS = np.dtype(
    [
        ("rounding", np.float32),  # what rounding may have added to the stored values
        ("measured", np.float32),  # 1 if the spread was measured, and 0 if it was only guessed
        ("low", np.float32),  # the scaled values beyond which the window has hardly any
        ("high", np.float32),
        ("common_low", np.float32),  # and those beyond which it has a twentieth
        ("common_high", np.float32),
    ]
)
_RESCALING = np.dtype([("shift", np.float64), ("divisor", np.float64), ("rests", np.bool_)])

Roles = NDArray[np.int8]


class Scaling(NamedTuple):
    """`roles` is by column, and the rest by slot and column."""

    roles: Roles
    centres: Floats
    scales: Floats
    stats: Records
    usable: Flags  # whether enough values were seen to score the column


class SortedValues(NamedTuple):
    """A row for each column of a window, rising, with NaN last."""

    clean: Floats  # without the faults
    with_onsets: Floats  # and with the first event of each
    rounding: float  # their relative error


@kernel
def is_missing(value: float) -> bool:
    return value == 0 and math.copysign(1.0, value) < 0


@kernel(allocates=False)
def scale_row(scaling: Scaling, slot: int, raw: Floats, window: Singles, end: int, row: Singles) -> None:
    """Fills `row`. A category's rarity is measured against the first `end` events of the window."""
    roles, centres, scales = scaling.roles, scaling.centres[slot], scaling.scales[slot]
    for column in range(len(roles)):
        value = raw[column]
        if math.isnan(value):
            row[column] = MISSING
        elif roles[column] == NUMBER:
            value = min(max(value, -LARGEST_RAW), LARGEST_RAW)
            if scales[column] == 0:
                centres[column], scales[column] = value, max(abs(value), 1.0) * _UNKNOWN_SCALE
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
    """Relative to the commonest of a few other events' categories. So it stays near zero in a field of many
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
def missing_as_nan(window: Singles) -> Floats:
    values = np.empty(window.shape)
    for column in range(len(window)):
        for event in range(window.shape[1]):
            values[column, event] = np.nan if is_missing(window[column, event]) else window[column, event]
    return values


@kernel
def rescale(scaling: Scaling, slot: int, window: SortedValues, pooled: Floats) -> Records:
    """Updates a key's scaling from values in the old one. Returns each column's shift and divisor.

    `pooled` holds the spread over all keys, or zero.
    """
    roles, centres, scales = scaling.roles, scaling.centres[slot], scaling.scales[slot]
    changes = np.empty(len(roles), _RESCALING)
    for column in range(len(roles)):
        changes[column].shift, changes[column].divisor, changes[column].rests = 0, 1, False
        values = drop_nan(window.clean[column])
        if len(values) < _FEWEST_VALUES:
            continue
        scaling.usable[slot, column] = True
        if roles[column] != NUMBER:
            continue
        stats, middle = scaling.stats[slot, column], values[len(values) // 2]
        tolerance = stats.rounding + window.rounding * abs(middle)
        centre = centres[column] + middle * scales[column]
        spread, departures = _spread(values, tolerance)
        if departures < _TRUSTED_DEPARTURES:  # it rests, and all its departures may look like faults
            changes[column].rests, of_all = True, _spread(drop_nan(window.with_onsets[column]), tolerance)
            if of_all[1] - departures >= _TOO_MANY_FAULTS:
                spread, departures = of_all
        scale = spread * scales[column]
        if scale < 1 / LARGEST_RAW:
            scale = scales[column] if stats.measured else _guessed_spread(centre, pooled[column])
        elif stats.measured and departures < _TRUSTED_DEPARTURES:  # too few to overturn what was known
            scale = scales[column] * spread ** (departures / _TRUSTED_DEPARTURES)
        divisor, edge = scale / scales[column], len(values) // 500
        changes[column].shift, changes[column].divisor = middle, divisor
        centres[column], scales[column] = centre, scale
        stats.rounding = (tolerance - stats.rounding / 2) / divisor
        stats.measured = max(stats.measured, spread > 0)
        stats.low = _stored((values[edge] - middle) / divisor)
        stats.high = _stored((values[len(values) - 1 - edge] - middle) / divisor)
        stats.common_low = max((values[len(values) // 20] - middle) / divisor, -_FARTHEST_MODE)
        stats.common_high = min((values[-1 - len(values) // 20] - middle) / divisor, _FARTHEST_MODE)
    return changes


@kernel
def drop_nan(ordered: Floats) -> Floats:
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
    own = abs(centre) / 10
    if own < 1 / LARGEST_RAW:
        return pooled if pooled > 0 else 1.0
    return min(own, pooled) if pooled > 0 else own


@kernel
def copy_rescaled(old: Singles, kept: Ints, changes: Records, new: Singles) -> None:
    """Copies the kept events into `new`, in the new scaling. Rows past the changes are copied as they are."""
    for column in range(len(old)):
        scaled = column < len(changes)
        shift, divisor = (changes[column].shift, changes[column].divisor) if scaled else (0.0, 1.0)
        for at in range(len(kept)):
            value = old[column, kept[at]]
            new[column, at] = value if is_missing(value) else _stored((value - shift) / divisor)


@kernel
def deviations_of(scaling: Scaling, rows: Singles, slots: Ints, columns: int) -> tuple[Singles, Flags]:
    """How far each of the first columns is from its centre, or NaN where that has no meaning.

    And whether it is common in the window, whatever the history says: a median can jump between modes.
    """
    deviations, common = np.empty((len(rows), columns), np.float32), np.empty((len(rows), columns), np.bool_)
    for event in range(len(rows)):
        for column in range(columns):
            value, role, stats = (
                rows[event, column],
                scaling.roles[column],
                scaling.stats[slots[event], column],
            )
            common[event, column] = stats.common_low * 1.001 <= value <= stats.common_high * 1.001
            if is_missing(value) or role == IDENTITY:
                value = np.nan
            elif role == RARITY:
                value = math.sinh(value / 2)  # a rarity is a logarithm already, and calibration takes one
            # The short side of a skewed field is never many spreads long, so leaving the range must count.
            elif value < stats.low * 1.001 - 1e-4:
                value = min(value, -_OUT_OF_RANGE)
            elif value > stats.high * 1.001 + 1e-4:
                value = max(value, _OUT_OF_RANGE)
            deviations[event, column] = value
    return deviations, common
