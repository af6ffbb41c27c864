"""A series' mean and spread at each phase of a day, a week and one other period, and which of them to use."""

import math

from stream_ad.kernels import kernel
from stream_ad.kinds.metrics.layout import DAY, FIRST_BIN, MOST_BINS, OTHER, WEEK, Seasons

ONE_DAY = 86_400_000.0
_VISITS_REMEMBERED = 8
_FEWEST_JUDGED = 12
_ADOPTED, _DROPPED = 0.75, 0.95  # a profile's squared error, over its rival's


@kernel(allocates=False)
def begin(seasons: Seasons, layer: int, period: float, time: float, cadence: float) -> None:
    bins = int(min(max(period / cadence + 0.5, 1), MOST_BINS[layer]))
    seasons.period[layer], seasons.bins[layer] = period, bins
    # Regular readings fall in the middle of a bin, so that jitter does not move them to the next.
    width = period / bins
    seasons.anchor[layer] = time - width / 2 if cadence > width / 2 else time - time % width - cadence / 2
    seasons.visit_count[layer] = seasons.visits[layer] = 0
    seasons.visit_sum[layer] = seasons.visit_miss[layer] = seasons.offset[layer] = 0
    seasons.judged[layer] = seasons.judged_for[layer] = seasons.typical_miss[layer] = 0
    for at in range(MOST_BINS[layer]):
        seasons.seen[FIRST_BIN[layer] + at] = 0


@kernel(allocates=False)
def place_of(seasons: Seasons, layer: int, time: float) -> float:
    """In bins from the start of the period."""
    cycles = (time - seasons.anchor[layer]) / seasons.period[layer]
    return float(min(cycles - math.floor(cycles), 0.999999) * seasons.bins[layer])


@kernel(allocates=False)
def mean_at(seasons: Seasons, layer: int, bin_: int) -> float:
    bins = seasons.bins[layer]
    at = FIRST_BIN[layer] + (bin_ + bins if bin_ < 0 else bin_ - bins if bin_ >= bins else bin_)
    return float(seasons.means[at]) if seasons.seen[at] else math.nan


@kernel(allocates=False)
def expected_at(seasons: Seasons, layer: int, place: float) -> float:
    """NaN at a phase never seen. It follows a ramp through the bin, and keeps a step sharp."""
    bin_ = int(place)
    here = mean_at(seasons, layer, bin_)
    before, after = here - mean_at(seasons, layer, bin_ - 1), mean_at(seasons, layer, bin_ + 1) - here
    if before * after > 0:
        return here + (place - bin_ - 0.5) * (before if abs(before) < abs(after) else after)
    return here


@kernel(allocates=False)
def shape_at(seasons: Seasons, layer: int, place: float, guess: float) -> float:
    """The spread at this phase, as a multiple of the typical one. The guess gives way to visits."""
    at, typical = FIRST_BIN[layer] + int(place), seasons.typical_miss[layer]
    earlier = min(seasons.seen[at] - 1, 2 * _VISITS_REMEMBERED)
    if earlier <= 0 or typical <= 0:
        return guess
    weight = 0.75 * earlier / (earlier + 3)
    return float(weight * seasons.misses[at] / typical + (1 - weight) * guess)


@kernel(allocates=False)
def learn(
    seasons: Seasons, layer: int, place: float, value: float, expected: float, floor: float, held: bool
) -> None:
    """A bin changes only when its visit ends, so no reading is expected because of the ones just before."""
    if seasons.visit_count[layer] and seasons.bin[layer] != int(place):
        _end_visit(seasons, layer, floor)
    seasons.bin[layer] = int(place)
    if held and seasons.seen[FIRST_BIN[layer] + int(place)] > 1:
        return
    seasons.visit_count[layer] += 1
    seasons.visit_sum[layer] += value
    if not math.isnan(expected):
        seasons.visit_miss[layer] += abs(value - expected)


@kernel(allocates=False)
def _end_visit(seasons: Seasons, layer: int, floor: float) -> None:
    at, count = FIRST_BIN[layer] + seasons.bin[layer], seasons.visit_count[layer]
    mean, miss, seen = seasons.visit_sum[layer] / count, seasons.visit_miss[layer] / count, seasons.seen[at]
    seasons.visit_count[layer], seasons.visit_sum[layer], seasons.visit_miss[layer] = 0, 0, 0
    seasons.seen[at] = min(seen + 1, 255)
    if not seen:
        seasons.means[at], seasons.misses[at] = mean, 0
        return
    typical, change = seasons.typical_miss[layer], mean - seasons.means[at]
    limit = max(2 * (typical + (seasons.misses[at] if seen > 1 else 2 * typical)), 4 * floor)
    if abs(mean - seasons.mean) > abs(seasons.means[at] - seasons.mean) or seen > 1:
        change = min(max(change, -limit), limit)
    miss = min(miss, limit)
    seasons.means[at] += change / min(seen + 1, _VISITS_REMEMBERED)
    seasons.misses[at] += (miss - seasons.misses[at]) / min(seen, 2 * _VISITS_REMEMBERED)
    seasons.visits[layer] = min(seasons.visits[layer] + 1, 4 * seasons.bins[layer] + 64)
    seasons.typical_miss[layer] += (miss - typical) / seasons.visits[layer]


@kernel(allocates=False)
def compare(seasons: Seasons, layer: int, miss: float, rival_miss: float, limit: float, gap: float) -> None:
    seasons.judged[layer] += 1
    seasons.judged_for[layer] += gap
    rate = max(1 / seasons.judged[layer], min(1 / 512, gap / (2 * seasons.period[layer])))
    seasons.loss[layer] += rate * (min(abs(miss), limit) ** 2 - seasons.loss[layer])
    seasons.rival_loss[layer] += rate * (min(abs(rival_miss), limit) ** 2 - seasons.rival_loss[layer])


@kernel(allocates=False)
def _is_better(seasons: Seasons, layer: int, in_use: bool) -> bool:
    cycles = seasons.judged_for[layer] / seasons.period[layer]
    if seasons.judged[layer] < _FEWEST_JUDGED or cycles < (2 if layer == OTHER else 0.5):
        return False
    return bool(seasons.loss[layer] < (_DROPPED if in_use else _ADOPTED) * seasons.rival_loss[layer])


@kernel(allocates=False)
def choose(seasons: Seasons) -> bool:
    """Takes up the profiles that have predicted better than their rivals. Returns whether that is news."""
    before = seasons.calendar, seasons.cycling
    if _is_better(seasons, WEEK, seasons.calendar == WEEK):
        seasons.calendar = WEEK
    else:
        seasons.calendar = DAY if _is_better(seasons, DAY, seasons.calendar >= 0) else -1
    seasons.cycling = seasons.period[OTHER] > 0 and _is_better(seasons, OTHER, seasons.cycling > 0)
    return bool(before[0] != seasons.calendar or before[1] != seasons.cycling)
