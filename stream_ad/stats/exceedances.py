"""The p-value of a statistic of events that is often zero, such as how far a field lies above its centre.

It is the share of events in which the statistic is above zero, times the calibrator's tail chance of its
size. Faults are left out of that fit, so they keep alerting, unless they are frequent. The stream is cut
into blocks, and a size that half of the blocks reach is no rarer than that, whatever the fit says.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_ad.inputs.messages import NO_TIME
from stream_ad.kernels import Floats, Record, Records, kernel, record_dtype
from stream_ad.stats import calibrator
from stream_ad.stats.calendar import DAY
from stream_ad.stats.calibrator import NOISE, PEERS, TailPrior

# A surprise. It does not follow the budget, so that no score does. A lower one would cut off the tail.
FAULT = math.log(100_000)
LEAST_SIZE = 0.05  # a smaller one is a tie, or rounding

# The share of sizes above the fit's upper quantile. With no faults among them, more can be believed.
_UPPER_SHARE, _CLEAN_UPPER_SHARE = 0.005, 0.001
_LIGHTEST, _PRIOR_WEIGHT, _DOUBT, _SCALE_DOUBT = 0.05, 100.0, 3.0, 2.0  # see `TailPrior`
_DEGREES_UNFITTED = 2.0
_YOUNG = 256  # sizes
_GROSS, _LARGEST = 8.0, 1e30
_NOISE_SIZES = "unit", "scale", "own_scale", "bulk", "median"
_RARE = 0.001  # of the events. Faults count towards a share only beyond this
_MEMORY = 2.0**17  # events, of the share

# Blocks grow with the history until together they span so long. Events with no time keep the first length.
_BLOCKS, _FEWEST_BLOCKS, _SPAN = 24, 4, 3 * DAY
_FIRST_LENGTH, SHORTEST_BLOCK = 512, 128  # events
_REFUTED = 1.5  # a surprise, by which the fit must be wrong about the frequent size
_DEGREES_BEYOND = 3  # of the tail beyond that size

EXCEEDANCES = record_dtype(
    noise=NOISE,
    least_scale="f4",
    heaviest="f4",  # tail index
    events="f8",
    above_zero="f8",  # faults aside
    faults="f8",
    was_gross="?",  # the latest size
    rarity="f4",  # the surprise of being above zero, as of the last refresh
    frequent="f4",  # the size that half of the blocks reach, if the fit takes it for much rarer
    frequent_surprise="f4",
    largest="f4",  # in the present block
    maxima=("f4", _BLOCKS),  # of the earlier ones, oldest first
)
BLOCK_CLOCK = record_dtype(
    events="i8", doublings="i8", blocks="i8", mean_length="f8", began_at="i8", ends=("i8", _BLOCKS)
)


class Learning(NamedTuple):
    fits: bool  # whether a size goes into the fit
    notes: bool  # and into its block's maximum
    is_clean: bool  # no size is a fault
    no_peers: Records  # one record, for the calibrator


def fresh(count: int, least_scale: float = 0.5, heaviest: float = 0.6) -> Records:
    statistics = np.zeros(count, EXCEEDANCES)
    statistics["least_scale"], statistics["heaviest"] = least_scale, heaviest
    return statistics


def joined(*parts: Records) -> Records:
    # Into zeros, or the records' padding would be random, and so would a snapshot's bytes.
    return np.concatenate(parts, out=np.zeros(sum(map(len, parts)), EXCEEDANCES))


@kernel(allocates=False)
def judge(statistic: Record, size: float, learning: Learning) -> float:
    """Returns the surprise of a size, and learns it."""
    surprise = surprise_of(statistic, size)
    if learning.fits:
        is_fault = surprise > FAULT or is_early_fault(statistic, size)
        learn(statistic, size, is_fault and not learning.is_clean, learning.no_peers[0])
    if learning.notes:
        statistic.largest = max(statistic.largest, min(size, _LARGEST))
    return surprise


@kernel(allocates=False)
def is_early_fault(statistic: Record, size: float) -> bool:
    """A young fit cannot tell a fault by its surprise. But gross sizes in a row are one, whatever it says."""
    return bool(size > _GROSS and statistic.was_gross and statistic.noise.total < _YOUNG)


@kernel(allocates=False)
def surprise_of(statistic: Record, size: float) -> float:
    if size <= LEAST_SIZE:
        return 0.0
    surprise = _fitted_surprise(statistic, size)
    if statistic.frequent and surprise > statistic.frequent_surprise:
        beyond = _DEGREES_BEYOND * math.log(max(size / statistic.frequent, 1.0))
        return float(min(surprise, statistic.frequent_surprise + beyond))
    return surprise


@kernel(allocates=False)
def _fitted_surprise(statistic: Record, size: float) -> float:
    least_scale = np.float64(statistic.least_scale)
    if statistic.noise.total:
        return float(statistic.rarity + calibrator.surprise_of(statistic.noise, size, least_scale))
    # With no fit, little says what is large. Then it counts by how rare any size is.
    most = statistic.rarity / (1 if _times_above_zero(statistic) < 1 else 2)
    surprise = calibrator.surprise_of_t(size / (2 * least_scale), _DEGREES_UNFITTED)
    return float(statistic.rarity + min(surprise, most))


@kernel(allocates=False)
def _times_above_zero(statistic: Record) -> float:
    times = statistic.above_zero + statistic.faults
    return float(times if times > _RARE * statistic.events else statistic.above_zero)


@kernel(allocates=False)
def learn(statistic: Record, size: float, is_fault: bool, no_peers: Record) -> None:
    if size <= LEAST_SIZE:
        learn_zero(statistic)
        return
    statistic.events += 1
    statistic.above_zero, statistic.faults = (
        statistic.above_zero + (not is_fault),
        statistic.faults + is_fault,
    )
    statistic.was_gross = size > _GROSS
    if not is_fault and calibrator.observe(statistic.noise, size):
        _fit(statistic, _UPPER_SHARE, no_peers)


@kernel(allocates=False)
def _fit(statistic: Record, upper_share: float, no_peers: Record) -> None:
    prior = TailPrior(
        upper_share, _LIGHTEST, _PRIOR_WEIGHT, _DOUBT, _SCALE_DOUBT, np.float64(statistic.heaviest)
    )
    calibrator.fit(statistic.noise, no_peers, np.float64(statistic.least_scale), 0.0, 1.0, prior)


@kernel(allocates=False)
def learn_zero(statistic: Record) -> None:
    statistic.events += 1
    statistic.noise.in_excursion, statistic.was_gross = 0, False


@kernel
def refresh(statistics: Records, is_clean: bool) -> None:
    """If they have had all of a clean reference, they are fitted to that."""
    no_peers = np.zeros(1, PEERS)[0]
    for statistic in statistics:
        if statistic.events > _MEMORY:
            statistic.events, statistic.above_zero = statistic.events / 2, statistic.above_zero / 2
            statistic.faults /= 2
        statistic.rarity = math.log((statistic.events + 2) / (_times_above_zero(statistic) + 1))
        if is_clean and statistic.noise.total:
            _fit(statistic, _CLEAN_UPPER_SHARE, no_peers)


def shorten(statistics: Records, to: int) -> None:
    """For when their meaning has changed: they keep their shape, with the weight of so many sizes."""
    noise = statistics["noise"]
    noise["counts"] = np.ceil(noise["counts"] * np.minimum(to / np.maximum(noise["total"], 1), 1)[:, None])
    noise["total"] = noise["counts"].sum(axis=1)


def rescale(statistics: Records, divisor: float) -> None:
    """For when their sizes are about to be divided by that."""
    for table, names in (statistics["noise"], _NOISE_SIZES), (statistics, ("frequent", "largest", "maxima")):
        for name in names:
            table[name] = np.minimum(table[name] / np.float64(divisor), _LARGEST)


def assume(statistics: Records, sizes: Floats, counts: Floats, events: Floats) -> None:
    """Fills fresh ones from histograms: a row of `counts` for each, with a column for each of the sizes."""
    no_peers = np.zeros(1, PEERS)[0]
    for at, statistic in enumerate(statistics):
        running = np.cumsum(counts[at] * (sizes > LEAST_SIZE))
        drawn = min(int(running[-1]), 2**14)
        order = np.argsort(np.arange(drawn) * 0.618034 % 1)  # so that each fit on the way has a fair sample
        for size in sizes[np.searchsorted(running, (order + 0.5) / max(drawn, 1) * running[-1])].tolist():
            learn(statistic, size, False, no_peers)
            learn_zero(statistic)
        statistic["events"], statistic["above_zero"] = events[at], running[-1]
    refresh(statistics, False)


@kernel(allocates=False)
def is_block_over(clock: Record, time: int, shortest: int) -> bool:
    """Counts an event. However slow the stream, a block has the `shortest` number of them."""
    if not clock.events:
        clock.began_at = time
    clock.events += 1
    is_late = time != NO_TIME and clock.began_at != NO_TIME and abs(time - clock.began_at) > _SPAN / _BLOCKS
    return bool(clock.events >= (shortest if is_late else _FIRST_LENGTH << clock.doublings))


def end_block(clock: Record, time: int, tables: list[Records]) -> None:
    """Each table has statistics that go by this clock."""
    ends, count = clock["ends"], int(clock["blocks"])
    maxima = [statistics["maxima"] for statistics in tables]
    if count == _BLOCKS and NO_TIME not in (time, ends[0]) and abs(time - int(ends[0])) < 2 * _SPAN / 3:
        count, clock["doublings"], clock["mean_length"] = (
            count // 2,
            clock["doublings"] + 1,
            2 * clock["mean_length"],
        )
        for table in (*maxima, ends[None]):
            table[:, :count] = np.maximum(table[:, ::2], table[:, 1::2])
    elif count == _BLOCKS:
        count -= 1
        for table in (*maxima, ends[None]):
            table[:, :-1] = table[:, 1:]
    clock["mean_length"] += (clock["events"] - clock["mean_length"]) / (count + 1)
    ends[count], clock["blocks"], clock["events"] = time, count + 1, 0
    for statistics in tables:
        statistics["maxima"][:, count], statistics["largest"] = statistics["largest"], 0
        if count + 1 >= _FEWEST_BLOCKS:
            medians = np.sort(statistics["maxima"][:, : count + 1], axis=1)[:, count // 2].astype(np.float64)
            _set_frequent(statistics, medians, math.log(clock["mean_length"] / math.log(2)))


@kernel(allocates=False)
def _set_frequent(statistics: Records, sizes: Floats, surprise: float) -> None:
    for at, statistic in enumerate(statistics):
        is_refuted = _fitted_surprise(statistic, sizes[at]) > surprise + _REFUTED
        statistic.frequent, statistic.frequent_surprise = sizes[at] * is_refuted, surprise
