"""The `series` detector over one partition: the way from an event to its p-value.

Each numeric field of each key is a series (`columns.py`, `counters.py`, `state.py`). A reading is compared
with its forecast (`seasons.py`, `baseline.py`), which moves the series' statistics and gives a raw score
(`statistics.py`). The highest of an event's raw scores is calibrated against those of all keys.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from stream_ad.errors import UserError
from stream_ad.fields.rules import field_rules
from stream_ad.inputs.events import Events
from stream_ad.inputs.messages import NO_TIME
from stream_ad.kernels import Flags, Floats, Ints, Record, Records, kernel
from stream_ad.kinds.base import Diagnostics, Scored, Scorer
from stream_ad.kinds.metrics import baseline, statistics
from stream_ad.kinds.metrics.columns import Columns
from stream_ad.kinds.metrics.counters import COUNTER, rate_of, role_after
from stream_ad.kinds.metrics.explanation import ScoredReadings
from stream_ad.kinds.metrics.seasons import Forecast, begin_seasons, forecast, learn_seasons, nearest_error
from stream_ad.kinds.metrics.state import FIRST_READINGS, LEARNED_FROM, SeriesStore
from stream_ad.kinds.records.scorer import NO_FIELDS_NOTICE_AT
from stream_ad.settings.pipeline import PipelineSettings
from stream_ad.state.stateful import Stateful
from stream_ad.state.stores import Blocks
from stream_ad.stats.calendar import MINUTE, SECOND, local_times
from stream_ad.stats.series_calibration import ALERTING, SeriesCalibrator

WARM_UP = 64  # readings
_GAP = 10  # cadences
_NOTABLE = 4.0  # spreads
_GROSS = 24.0  # and so many are a new fault, even just after a change was accepted
_FORESEEN = 8.0  # a move is foreseen if a season had it to within one part in so many
_AFTER_A_FAULT = ALERTING - 4  # the highest raw score just after a fault
_RANGE = 3.75  # mean deviations, which is three standard ones
_LEARNS_UNTIL = 512  # when learning is frozen, a younger series still learns
_LARGEST = 1e30
_UNTIMED_STEP = MINUTE  # between a key's events that have no time
_FIELD_COST = 1.5  # more than Bonferroni's, since a raw score rises faster than rarity in a heavy tail

# What scoring says of one reading.
_DETAILS = np.dtype(
    [
        ("score", "f8"),  # the raw one
        ("value", "f8"),  # as scored: of a counter, its rate
        ("low", "f8"),  # the expected range
        ("high", "f8"),
        ("usual", "f8"),  # the forecast
        ("spread", "f8"),  # around it
        ("mean", "f8"),  # of the latest readings
        ("partner", "i8"),  # the column of the field that it correlates with, or -1
        ("statistic", "i8"),  # that gave the score
        ("waiting", "i8"),  # readings until it is scored
        ("accepted_at", "f8"),  # when the change in force was accepted, or zero
        ("is_rate", "?"),
        ("seasonal", "?"),  # whether the forecast depends on the time
        ("in_fault", "?"),
    ],
    align=True,
)
_NOT_SCORED = np.zeros(1, _DETAILS)
_NOT_SCORED[["score", "value", "low", "high", "usual", "spread", "mean"]] = np.nan
_NOT_SCORED["partner"] = -1


class _SeriesState(NamedTuple):
    series: Blocks
    seasons: Blocks
    role_votes: Ints


class _ReadingChunk(NamedTuple):
    first_event: int  # its number among all of the partition's
    # For each event.
    slots: Ints
    times: Ints
    local_times: Ints
    starts: Ints  # of its readings
    # For each reading.
    rows: Ints  # among its key's series
    values: Floats
    roles: Ints  # as declared in `types`


class _SeriesParams(NamedTuple):
    learning: bool
    accept_after: float


class _Reading(NamedTuple):
    value: float
    time: float  # local
    gap: float  # since the series' last
    learns: bool


class SeriesScorer(Scorer):
    warm_up_events = WARM_UP

    def __init__(self, settings: PipelineSettings, accept_after: float, learning: bool) -> None:
        """`accept_after` is in seconds."""
        self.detector_names = ["series"]
        self._zone, self._params = settings.time_zone, _SeriesParams(learning, float(accept_after * SECOND))
        window = settings.window and settings.window.fingerprint
        fingerprint = settings.key_fingerprint | {"time_zone": settings.time_zone, "window": window}
        self._columns = Columns(field_rules(settings), fingerprint)
        self._store, self._calibrator = SeriesStore(fingerprint), SeriesCalibrator(fingerprint)

    def sections(self) -> dict[str, Stateful]:
        return {
            "series.columns": self._columns,
            "series.roster": self._store,
            "series.history": self._calibrator,
        }

    def score(self, events: Events, slots: Ints, diagnostics: Diagnostics) -> Scored:
        numbers = self._columns.read(events.documents)
        diagnostics.notices += self._columns.notices
        self._columns.notices.clear()
        first_event = self._store.events + 1
        rows, places = self._store.admit(slots, numbers.starts, numbers.columns)
        times = np.where(events.times == NO_TIME, places * _UNTIMED_STEP, events.times)
        roles = np.array(self._columns.roles, np.int64)[numbers.columns]
        local = local_times(times, self._zone)
        chunk = _ReadingChunk(first_event, slots, times, local, numbers.starts, rows, numbers.values, roles)
        details = np.repeat(_NOT_SCORED, len(rows))
        state = _SeriesState(self._store.series, self._store.seasons, self._store.role_votes)
        score_readings(state, chunk, self._params, details)
        scores, in_fault, waiting = _by_event(details, numbers.starts)
        surprise = self._calibrator.surprises(scores, in_fault, slots, self._params.learning)
        # Nothing in it to score, such as a counter's reset.
        surprise[np.isnan(scores) & (waiting == 0) & (places >= WARM_UP) & bool(self._columns.paths)] = 0
        scored = ScoredReadings(self._columns, numbers, details)
        return Scored(
            surprise,
            scores[:, None] / math.log(10),
            own=np.ones(len(slots), np.bool_),
            explain=scored.explain,
            in_fault=in_fault,
            field_state=scored.field_state,
            readings=scored.published(),
            waiting=np.where(waiting > 0, waiting, np.maximum(WARM_UP - places, 1)),
        )

    def maintain(self, keys: int, diagnostics: Diagnostics) -> None:
        self._calibrator.refresh()
        if not self._columns.paths and self._store.events == NO_FIELDS_NOTICE_AT:
            diagnostics.notices.append(
                "nothing is scored, since no field holds a number: see `fields` and `ignore`"
            )

    def restored(self, reset: set[str], diagnostics: Diagnostics) -> None:
        self._columns.index()
        if "series.roster" in reset:
            diagnostics.notices.append(
                "the key, time zone, window or detectors changed: each series is learned afresh"
            )

    def finish_training(
        self, keys: int, diagnostics: Diagnostics, time_limit: float | None
    ) -> Mapping[str, bytes]:
        self._calibrator.refresh()
        if not self._calibrator.events:
            raise UserError(f"too few readings to train on: a key needs over {WARM_UP}, and weeks are better")
        return {}

    def describe(self) -> list[str]:
        return self._columns.describe()


@kernel
def score_readings(
    state: _SeriesState, chunk: _ReadingChunk, params: _SeriesParams, details: Records
) -> None:
    """The loop over events: each reading goes to its series, which fills in its details."""
    rows, starts = chunk.rows, chunk.starts
    for event in range(len(chunk.slots)):
        slot, time, first, last = chunk.slots[event], chunk.times[event], starts[event], starts[event + 1]
        fields, seasons, number = state.series[slot], state.seasons[slot], chunk.first_event + event
        for at in range(first, last):
            series = fields[rows[at]]
            was_counter = series.role == COUNTER
            value = _measure(series, chunk.values[at], time, chunk.roles[at], state.role_votes)
            if was_counter != (series.role == COUNTER):
                fields[rows[at] : rows[at] + 1].view(np.uint8)[LEARNED_FROM:] = 0
            details[at].is_rate, details[at].in_fault = series.role == COUNTER, series.fault_length > 0
            details[at].value, details[at].waiting = value, max(WARM_UP - series.count, 0)
            if series.count >= FIRST_READINGS and not math.isnan(value):
                baseline.standardise(series, value, number)
        for at in range(first, last):
            row, value, local = rows[at], details[at].value, float(chunk.local_times[event])
            if math.isnan(value):
                continue
            series = fields[row]
            learns = params.learning or series.count < _LEARNS_UNTIL
            gap = float(abs(time - series.time)) if series.count else 0.0
            series.fractional |= value != math.floor(value)
            if series.count < FIRST_READINGS:
                series.first[series.count], series.first_gaps[series.count] = value, gap
                if series.count == FIRST_READINGS - 1:
                    baseline.initialise_normal(series)
                    begin_seasons(seasons[row], local, series.cadence)
            else:
                statistics.update_correlation(fields, row, number, learns and last - first > 1)
                if series.partner:
                    details[at].partner = fields[series.partner - 1].column
                reading = _Reading(value, local, gap, learns)
                _score_reading(series, seasons[row], reading, params.accept_after, details[at])
            series.time, series.count = time, series.count + learns


@kernel
def _measure(series: Record, value: float, time: int, declared_role: int, votes: Ints) -> float:
    """What is scored of a reading: a gauge's value or a counter's rate. NaN if there is none."""
    value = min(max(value, -_LARGEST), _LARGEST)
    series.role = declared_role or role_after(series, value, time, votes)
    rate = rate_of(series, value, time)
    return rate if series.role == COUNTER else value


@kernel
def _score_reading(
    series: Record, seasons: Record, reading: _Reading, accept_after: float, details: Record
) -> None:
    """Scores one reading against the forecast, and then learns it unless it is part of a fault."""
    value, time, gap, learns = reading.value - series.normal.origin, reading.time, reading.gap, reading.learns
    if series.resolution:  # the first change of all is no measure of itself
        baseline.refine_resolution(series, abs(value - series.last))
    floor, after_gap = baseline.floor_of(series), gap > _GAP * series.cadence
    if gap:  # towards the median gap
        series.cadence *= 1.01 if gap > 1.1 * series.cadence else 0.99 if gap < 0.9 * series.cadence else 1
    gap = min(gap, _GAP * series.cadence)
    expected = forecast(series, seasons, time)
    residual, spread = value - expected.value, max(series.normal.spread * expected.shape, floor)
    series.recent_residual += (residual - series.recent_residual) / 16

    standardised, foreseen = _standardised_residual(series, seasons, expected, value, spread)
    noise_ratio = baseline.noise_ratio_at(series, min(value, series.last))
    seen = statistics.Observation(value, standardised, noise_ratio, after_gap, foreseen)
    statistics.update_statistics(series, seen, floor)
    score, statistic, exceeds = statistics.raw_score(series, foreseen, floor)
    exceeds = exceeds or (series.fault_length > 0 and abs(series.residual_ewma) > 3)
    scored = series.count >= WARM_UP
    if scored:
        _note_details(series, expected, statistic, exceeds, spread, details)

    # In the warm-up only a wild value is kept out of learning.
    faulty = score > (ALERTING if scored else 5 * ALERTING)
    if abs(standardised) > _GROSS:
        series.grace = 0
    if series.grace or (
        faulty
        and not series.fault_length
        and baseline.restore_former_normal(series, seasons, residual, expected.shape, time)
    ):
        series.grace -= 1
        score, faulty, expected = min(score, _AFTER_A_FAULT), False, forecast(series, seasons, time)
        residual = value - expected.value
    if baseline.track_fault(series, faulty, exceeds, statistic, value, residual, gap):
        score = min(score, _AFTER_A_FAULT)
    if scored:
        details.score, details.in_fault = score, series.fault_length > 0 and series.calm_readings == 0

    if not (series.fault_length and exceeds):
        baseline.follow_level(series, value, after_gap, floor)
        if learns:
            cycle = expected.value - expected.calendar
            baseline.learn_scales(series, value, cycle, residual / expected.shape, floor)
    if learns:
        statistics.learn_peaks(series, gap)
        if learn_seasons(series, seasons, expected, value, time, gap, floor):
            statistics.forget_residuals(series)
    baseline.refine_resolution(series, abs(value - series.last))
    series.last, series.lowest, series.highest = value, min(series.lowest, value), max(series.highest, value)
    if learns and baseline.has_lasted(series, accept_after):
        baseline.accept_change(series, seasons, expected.shape, floor, time)


@kernel(allocates=False)
def _standardised_residual(
    series: Record, seasons: Record, expected: Forecast, value: float, spread: float
) -> tuple[float, bool]:
    """The residual in spreads, made ordinary if a season explains it, and whether the move was foreseen."""
    normal, residual = series.normal, value - expected.value
    standardised, moved = residual / spread, max(abs(value - normal.level), abs(value - series.last))
    if max(abs(standardised), abs(series.z_score)) <= _NOTABLE and moved <= _NOTABLE * normal.local_spread:
        return standardised, False
    if nearest_error(seasons, expected, value, 0.0) < abs(residual) / 3:
        standardised = min(max(standardised, -1.0), 1.0)
    move = max(moved, abs(value - normal.centre))
    return standardised, nearest_error(seasons, expected, value, 4.0) < move / _FORESEEN


@kernel(allocates=False)
def _note_details(
    series: Record, expected: Forecast, statistic: int, exceeds: bool, spread: float, details: Record
) -> None:
    normal, origin = series.normal, series.normal.origin
    seasonal = expected.seasonal or expected.value != expected.calendar
    usual, reach, local = expected.value, _RANGE * spread, max(normal.local_spread, baseline.floor_of(series))
    sudden = exceeds and statistics.JUMP <= statistic <= statistics.STEP_DOWN
    if not seasonal and local < spread / 2 and (sudden or not exceeds):
        usual, reach = normal.level, _RANGE * local  # a random walk is expected where it just was
    # No further than it has ever been, so that a count is not expected below zero.
    low = origin + min(max(usual - reach, series.lowest), series.highest)
    high = origin + max(min(usual + reach, series.highest), series.lowest)
    if not series.fractional and np.ceil(low) <= high:
        low, high = np.ceil(low) + 0.0, np.floor(high)
    details.low, details.high = low, high
    if statistic == statistics.LESS_VOLATILE and series.statistics[statistics.STUCK] > 4:
        statistic = statistics.STUCK
    details.statistic, details.spread, details.seasonal = statistic, spread, seasonal
    details.usual = origin + expected.value
    details.mean = origin + expected.value + series.recent_residual
    details.accepted_at = series.accepted_at if series.accepted else 0.0


@kernel
def _by_event(details: Records, starts: Ints) -> tuple[Floats, Flags, Ints]:
    """For each event: its raw score, whether a fault goes on, and the readings until any field is scored."""
    events = len(starts) - 1
    scores, in_fault = np.full(events, np.nan), np.zeros(events, np.bool_)
    waiting = np.zeros(events, np.int64)
    for event in range(events):
        strongest, fields, soonest = -math.inf, 0, WARM_UP
        for at in range(starts[event], starts[event + 1]):
            soonest = min(soonest, details[at].waiting)
            in_fault[event] |= details[at].in_fault
            if not math.isnan(details[at].score):
                strongest, fields = max(strongest, details[at].score), fields + 1
        if fields:
            scores[event] = strongest - _FIELD_COST * math.log(fields)
        elif starts[event] < starts[event + 1]:
            waiting[event] = soonest
    return scores, in_fault, waiting
