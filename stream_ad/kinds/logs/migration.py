"""Converts the state of logs from format 1, in which every table was of floats."""

from collections.abc import Callable

import numpy as np

from stream_ad.kernels import Floats, Records
from stream_ad.kinds.logs import returns
from stream_ad.kinds.logs.lines import Level
from stream_ad.state.migrations import as_records
from stream_ad.state.stateful import SavedState
from stream_ad.stats import calibration_migration
from stream_ad.stats.calendar import HOUR, SECOND
from stream_ad.stats.recurrence import CHANCE_PEAK, FAULT_SIZE
from stream_ad.stats.signal_calibration import RANKS, RANKS_PER_UNIT, SignalCalibrator

_ADDED_TO_ROWS = "is_never_missed", *(field[0] for field in returns.ROW_FIELDS)


def _burst(old: Floats) -> Floats:
    return CHANCE_PEAK * np.expm1(old / 2)


def _silence(old: Floats) -> Floats:
    return 2 * np.expm1(old / 3)


def _step(old: Floats) -> Floats:
    return 2 * np.expm1(old - 3)


# The place of each signal's histogram, and the size that its values are now.
_SIZES: dict[str, tuple[int, Callable[[Floats], Floats]]] = {
    "severe burst": (9, _burst),
    "mild burst": (11, _burst),
    "silence": (13, _silence),
    "extra step": (14, _step),
    "missing step": (16, _step),
}


def of_templates(saved: SavedState, layout: np.dtype[np.void]) -> None:
    for template in saved.shared["templates"]:
        template[-2] = as_records(np.append(np.frombuffer(template[-2]), [0, 0]), layout).tobytes()


def of_profiles(saved: SavedState, key: np.dtype[np.void], row: np.dtype[np.void]) -> None:
    keys = saved.per_key["keys"] = as_records(saved.per_key["keys"], key)
    saved.per_key["tables"] = [
        None if table is None else _rows(table, row, keys["latest_stamp"][slot] * SECOND or HOUR)
        for slot, table in enumerate(saved.per_key["tables"])
    ]
    # Some lines now make other templates, as after a deploy. Those that they had must not be missed.
    for slot, rows in enumerate(saved.per_key["tables"]):
        if rows is not None and not (rows["silence"] > 0).any() and not (rows["cusum"] > FAULT_SIZE).any():
            keys["newest_template"][slot] = keys["now"][slot]


def _rows(table: Floats, dtype: np.dtype[np.void], now: float) -> Records:
    """When a template came was not kept. What had come a few times stays normal while it comes."""
    names = [name for name in dtype.names or () if name not in _ADDED_TO_ROWS]
    old = as_records(table, np.dtype([(it, "f8" if it == "bursts" else dtype[it]) for it in names]))
    rows = np.zeros(len(old), dtype)
    for name in names:
        (rows[name]["usual_peak"] if name == "bursts" else rows[name])[:] = old[name]
    rows["silence"] = np.where(old["silence"] > 0, _silence(old["silence"]), old["silence"])
    rows["bursts"]["is_expected"], rows["bursts"]["began_at"] = 1, now
    for recurrence, is_known in (
        (rows["returns"], old["lines"] > 2),
        (rows["bursts"]["recurrence"], old["bursts"] > 0),
    ):
        recurrence["latest"][is_known], recurrence["is_frequent"] = now, is_known
    return rows


def of_template_calibration(saved: SavedState, into: SignalCalibrator, signals: list[str]) -> None:
    tails, (severe, errors) = saved.shared["tails"], saved.shared["discoveries"]
    _fill_ranks(into, tails, lambda old: old + 3.9)
    for name, (at, size) in _SIZES.items():
        if at < len(tails):
            calibration_migration.fill(into.statistics[signals.index(name) :][:1], size, tails[at : at + 1])
    for name in ("new message", "new value"):
        _fill_news(into, signals.index(name), severe, [Level.WARN])
        _fill_news(into, signals.index(name), errors, [Level.ERROR, Level.FATAL])


def of_ngram_calibration(saved: SavedState, into: SignalCalibrator) -> None:
    _fill_ranks(into, saved.shared["tails"], lambda old: old / 2)
    _fill_news(into, 1, saved.shared["discoveries"][0], [Level.WARN, Level.ERROR, Level.FATAL])


def _fill_ranks(into: SignalCalibrator, tails: Floats, rank: Callable[[Floats], Floats]) -> None:
    values, counts, events = calibration_migration.histogram(tails[0])
    np.add.at(into.ranks, np.clip(rank(values) * RANKS_PER_UNIT, 0, RANKS - 1).astype(np.intp), counts)
    into.learned[0] = into.statistics["events"] = events


def _fill_news(into: SignalCalibrator, signal: int, old: Floats, levels: list[int]) -> None:
    """It held the count of lines, a slot, and the lines of the latest news."""
    latest = old[2:][: into.news["events"].shape[-1]]
    into.news["events"][signal, levels] = np.maximum(latest - old[0] + into.learned[0], 0) * (latest > 0)
