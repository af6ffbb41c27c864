"""Converts the series of 0.2.0, which were stored as bare bytes, to `SERIES` records.

Counters, levels, seasons, open faults and accepted changes carry over. That method kept peaks in place of
histograms, so each statistic's noise starts as the t that has its old scale and its old fourth highest peak.
"""

from typing import Any

import numpy as np

from stream_ad.kernels import Floats, Records
from stream_ad.kinds.metrics import state
from stream_ad.kinds.metrics.state import (
    DAILY,
    FIRST_BIN,
    FIRST_READINGS,
    FLAT,
    MOST_BINS,
    OTHER,
    SERIES,
    WEEKLY,
)
from stream_ad.stats import calibrator
from stream_ad.stats.calendar import local_times

_DEVIATIONS = 1.25  # standard ones, in a mean absolute one
_WEIGHT = 512  # the most readings that an old noise counts as


def _layout(size: int, **fields: tuple[Any, int]) -> np.dtype[np.void]:
    """Only the fields that are read, each with its type and its offset."""
    formats, offsets = zip(*fields.values(), strict=True)
    return np.dtype({"names": list(fields), "formats": formats, "offsets": offsets, "itemsize": size})


_SAME = {
    "column": ("i4", 0),
    "role": ("i4", 4),
    "total": ("f8", 8),
    "total_time": ("i8", 16),
    "highest_total": ("f8", 24),
    "usual_rise": ("f8", 32),
    "has_total": ("i4", 40),
    "fractional_totals": ("i4", 44),
    "repeated": ("i4", 48),
    "rises": ("i4", 52),
    "falls": ("i4", 56),
    "resets": ("i4", 60),
    "count": ("i8", 64),
    "time": ("i8", 88),
    "cadence": ("f8", 96),
    "last": ("f8", 104),
    "origin": ("f8", 152),
    "resolution": ("f8", 312),
    "fractional": ("i4", 336),
}
_OLD_SERIES = _layout(
    1888,
    **_SAME,
    centre=("f8", 160),
    scale=("f8", 168),
    level=("f8", 176),
    local_spread=("f8", 184),
    spread=("f8", 200),
    mean_change=("f8", 208),
    residual_change=("f8", 216),
    usual_shift=("f8", 240),
    accepted_shift=("f8", 256),
    lowest=("f8", 272),
    highest=("f8", 280),
    fault_length=("i4", 344),
    fault_duration=("f8", 352),
    fault_mean=("f8", 376),
    fault_mean_change=("f8", 392),
    accepted=("i8", 400),
    accepted_at=("f8", 408),
    stuck_threshold=("f4", 508),
    residual_thresholds=("2f4", 516),
    former_accepted_shift=("f8", 912),
    first=("16f8", 1696),
    first_gaps=("16f4", 1824),
)
_OLD_SEASONS = _layout(
    7584,
    calendar=("i4", 0),
    uses_other=("i4", 4),
    period=("3f8", 16),
    anchor=("3f8", 40),
    bins=("3i4", 64),
    offset=("3f8", 184),
    period_margin=("f8", 328),
    means=("688f4", 1392),
    seen=("688u1", 6896),
)
_OLD_FIRST_BIN = {DAILY: 0, WEEKLY: 288, OTHER: 624}


def from_version_1(series: list[Any], seasons: list[Any], zone: str) -> list[Records | None]:
    """Each takes a block for each slot, or None. A young key had no seasons."""
    converted: list[Records | None] = []
    for first in range(0, len(series), 1024):  # so many keys at once, to bound the memory
        blocks = series[first : first + 1024]
        ends = np.cumsum([0 if block is None else len(block) for block in blocks])
        old, old_seasons = np.zeros((ends[-1], 1888), np.uint8), np.zeros((ends[-1], 7584), np.uint8)
        for end, block, profiles in zip(ends, blocks, seasons[first : first + 1024], strict=True):
            if block is not None:
                old[end - len(block) : end] = block.view(np.uint8)
            if profiles is not None:
                old_seasons[end - len(block) :][: len(profiles)] = profiles.view(np.uint8)
        new = _convert(old.view(_OLD_SERIES)[:, 0], old_seasons.view(_OLD_SEASONS)[:, 0], zone)
        converted += [part.copy() if len(part) else None for part in np.split(new, ends[:-1])]
    return converted


def _convert(old: Records, old_seasons: Records, zone: str) -> Records:
    new, now = np.zeros(len(old), SERIES), local_times(old["time"], zone).astype(np.float64)
    for name in _SAME:
        new[name] = old[name]
    new["first_at"] = now - old["count"] * old["cadence"]
    for at in np.flatnonzero((old["count"] > 0) & (old["count"] < FIRST_READINGS)):
        _convert_first_readings(old[at], new[at])
    begun = old["count"] >= FIRST_READINGS
    old, old_seasons, now, series = old[begun], old_seasons[begun], now[begun], new[begun]
    series["lowest"], series["highest"] = old["origin"] + old["lowest"], old["origin"] + old["highest"]
    series["learned_at"] = series["ordinary_at"] = series["search"]["start"] = now
    series["search"]["width"], series["search"]["margin"] = old["cadence"], old_seasons["period_margin"]
    _convert_seasons(old, old_seasons, series["seasons"])
    _convert_forecast(old, series)
    _convert_faults(old, series, now)
    _convert_noise(old, series)
    new[begun] = series
    return new


def _convert_first_readings(old: Any, new: Any) -> None:
    count, kept = old["count"], new["search"]["cells"].view(np.float64)
    new["last"] = old["first"][count - 1]
    new["first_at"] -= old["first_gaps"][:count].sum()
    kept[:count] = np.sort(old["first"][:count])
    kept[FIRST_READINGS : FIRST_READINGS + count] = np.sort(old["first_gaps"][:count])


def _convert_seasons(old: Records, old_seasons: Records, seasons: Records) -> None:
    seasons["means"][:, FLAT] = old["centre"]
    means = np.where(old_seasons["seen"] > 0, old_seasons["means"], np.nan)
    for at, (profile, first) in enumerate(_OLD_FIRST_BIN.items()):
        old_bins, most = old_seasons["bins"][:, at, None], MOST_BINS[profile]
        bins = np.minimum(old_bins, most)
        # A week had twice the bins.
        halves = [
            first
            + np.minimum(
                (np.arange(most) + half) * old_bins / np.maximum(bins, 1), np.maximum(old_bins - 1, 0)
            ).astype(np.intp)
            for half in (0.25, 0.75)
        ]
        one, other = (np.take_along_axis(means, it, axis=1) for it in halves)
        taken = (np.fmin(one, other) + np.fmax(one, other)) / 2 + old_seasons["offset"][:, at, None]
        seasons["means"][:, FIRST_BIN[profile] : FIRST_BIN[profile] + most] = taken
        seasons["visits"][:, profile] = np.take_along_axis(old_seasons["seen"], halves[0], axis=1).sum(axis=1)
        seasons["bins"][:, profile] = bins[:, 0]
    seasons["period"][:, DAILY:], seasons["anchor"][:, DAILY:] = old_seasons["period"], old_seasons["anchor"]
    calendar = seasons["calendar"] = old_seasons["calendar"] + 1
    seasons["uses_other"] = old_seasons["uses_other"]
    # Each profile in use must go on beating the simpler one.
    spread = np.where(old_seasons["uses_other"], 1.25, 1.0) * old["spread"]
    seasons["loss"] = spread[:, None] * np.where(np.arange(len(MOST_BINS)) < calendar[:, None], 1.25, 1.0)
    seasons["loss"][:, FLAT] = np.maximum(old["scale"], spread * np.where(calendar == FLAT, 1.0, 1.6))
    seasons["loss"][:, OTHER] = old["spread"]


def _convert_forecast(old: Records, series: Records) -> None:
    recent, is_seasonal = series["recent"], series["seasons"]["calendar"][:, None] != FLAT
    unseasonal = np.c_[old["mean_change"], old["mean_change"], old["local_spread"], old["scale"]]
    seasonal = np.c_[old["residual_change"], old["residual_change"], old["spread"], old["spread"]]
    recent["errors"] = np.expand_dims(np.where(is_seasonal, seasonal, unseasonal), 1)
    recent["errors"][:, FLAT] = unseasonal
    latest = np.where(old["fault_length"], old["level"], old["last"])
    levels = np.c_[latest, latest, old["level"], old["centre"]] - old["centre"][:, None]
    recent["levels"] = np.expand_dims(np.where(is_seasonal, 0, levels), 1)
    recent["levels"][:, FLAT] = levels
    recent["scale"], recent["usual_change"] = recent["errors"].min(axis=(1, 2)), old["mean_change"]
    series["spread"] = np.where(series["seasons"]["uses_other"], old["scale"], old["spread"])
    series["smoothness"] = old["scale"] > 4 * old["mean_change"]
    series["former"] = recent


def _convert_faults(old: Records, series: Records, now: Floats) -> None:
    fault, is_open = series["fault"], old["fault_length"] > 0
    fault["readings"] = series["odd_readings"] = old["fault_length"]
    fault["onset"] = fault["moved_at"] = now - old["fault_duration"]
    fault["latest"], fault["mean"], fault["change"] = now, old["fault_mean"], old["fault_mean_change"]
    fault["total"] = old["fault_mean"] * old["fault_length"]
    fault["farthest"] = fault["peak"] = np.abs(old["fault_mean"]) * is_open
    series["recent"]["levels"] += (old["fault_mean"] * is_open)[:, None, None]
    series["accepted_at"] = old["accepted_at"] * (old["accepted"] > 0)
    series["unaccepted"]["offsets"] = (old["former_accepted_shift"] - old["accepted_shift"])[:, None]


def _convert_noise(old: Records, series: Records) -> None:
    noise, spread, sizes = series["noise"], _DEVIATIONS * series["spread"], np.minimum(old["count"], _WEIGHT)
    peak = old["residual_thresholds"].max(axis=1) / _DEVIATIONS
    index = np.minimum(calibrator.tail_index_through(peak, 4 / np.clip(old["count"], 64, 8192)), 0.4)
    # Its mean over 16 readings strayed by `usual_shift` spreads, which is much in a series that wanders.
    for statistic, scale, tail_index in (
        (state.SPIKE, _DEVIATIONS, index),
        (state.RUN, 0.6, index / 2),
        (state.LEVEL, spread, index),
        (state.SHIFT, spread * np.maximum(1.5 * old["usual_shift"], 0.3), index / 2),
        (state.DRIFT, spread * np.maximum(old["usual_shift"], 0.15), index / 2),
        (state.STUCK, old["stuck_threshold"] / 4, index),
    ):
        calibrator.assume(noise[:, statistic], scale + np.zeros(len(old)), tail_index + 0.1, sizes)
