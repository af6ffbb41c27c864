"""One p-value for an event, from named statistics that are each calibrated on their own (`exceedances.py`).

detectors  each one's score
fields     each one's deviation, in each direction. So a gross fault is seen even when the detectors'
           scores are bounded, or another field has a heavy tail
breadth    the sum of those fields' surprises, for when several are odd at once
run        how long the detectors, or one field, have been odd without a break
share      how many of the latest events have been odd

They share the p-value by fixed weights, so no two p-values are ever multiplied. What that wastes, since they
overlap, is measured and given back. Events without fields, such as pictures, have no second and third.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from stream_ad.inputs.messages import NO_TIME
from stream_ad.kernels import Flags, Floats, Ints, Record, Records, Singles, kernel, record_dtype
from stream_ad.state.stateful import Fingerprint, SavedState, Stateful, stored
from stream_ad.state.stores import Rows
from stream_ad.stats import calibration_migration, exceedances, floods
from stream_ad.stats.calibrator import PEERS, sidak
from stream_ad.stats.exceedances import BLOCK_CLOCK, EXCEEDANCES, FAULT, LEAST_SIZE, Learning, judge
from stream_ad.stats.floods import FLOODS, ODD
from stream_ad.stats.pooling import PooledAndOwn, Scope

DETECTORS, FIELDS, BREADTH, RUN, SHARE = range(5)  # the kinds of evidence
_DETECTORS, _FIELDS, _BREADTH, _RUN, _SHARE = 0.6, 0.2, 0.1, 0.08, 0.02  # their weights

# The rows of a `FieldHistory`: these, and then two for each field.
_RUN_ROW, _SHARE_ROW, _BREADTH_ROW, _FIELD_ROWS = range(4)

_BURN_IN = 16  # a key's first scores only show what is typical for it
_SMALLEST_SAMPLE = 24
_MEMORY = 256  # of a key's typical score
_COMMON = math.log(100)  # a common score that is more surprising shows that a refit has moved the scores

# The overlap is measured by how many events pass this surprise.
_CHECKED, _CHECKS_ASSUMED, _CHECKS_KEPT = math.log(50), 4, 2**16

_LARGEST_GAIN = 8  # times an event's own surprise, so that a flood's events keep their order
# Events of a flood: so many count as one occasion, then it is accepted, and then it is noise.
_FLOOD_BEGUN, _ACCEPTED_AFTER, _NOISE_AFTER = 64, 1024, 4096

# What can be learned. Each rests on those before it.
_LEVELS, _SIZES, _SUMS, _OVERLAP, _RUNS = (1 << bit for bit in range(5))
_EVERYTHING = 2 * _RUNS - 1

_CHECKS = record_dtype(events="f8", passed="f8", correction="f8")


class Calibrated(NamedTuple):
    """An item for each event."""

    surprise: Floats  # -ln p, or NaN while warming up
    evidence: Ints  # which kind gave the p-value
    by_detector: Floats  # each detector's own surprise
    by_field: Singles  # each field's own surprise, plus its run when that is the evidence
    faults: Flags  # to be kept out of learning
    in_flood: Flags  # it is one of many odd events
    in_share: Flags  # and those are a large share of all in its scope


class Signals(NamedTuple):
    """What is calibrated, with a row for each event."""

    slots: Ints  # of its models
    keys: Ints  # the slot of its key, which differs if the keys share their models
    scores: Floats  # by detector. Where they are NaN, the fields alone count
    common: Flags  # the scores that are known to be common, whatever the history says
    deviations: Singles  # by field: signed, in units of its spread, and NaN where it is missing
    common_fields: Flags
    times: Ints


class _Detectors(NamedTuple):
    statistics: Records
    resolutions: Floats
    levels: Floats
    spreads: Floats
    counts: Ints
    usual_fields: Floats


class _Fields(NamedTuple):
    statistics: Records
    keys: Records
    # Just one of each, since a lone record is slow to pass to a kernel.
    clock: Records
    checks: Records


class _Mode(NamedTuple):
    learns: int
    is_clean: bool  # no event is a fault
    sequential: bool
    ready: bool
    no_peers: Records


class DetectorHistory(Stateful):
    """All keys share the statistics, since no one key has enough history. Each key's scores are first
    put on a common scale by their typical level and spread."""

    version = 2
    statistics = stored("statistics", np.zeros(0, EXCEEDANCES))
    ready = stored("ready", False)
    levels = stored("levels", Rows(np.float64, 0))
    spreads = stored("spreads", Rows(np.float64, 0))
    counts = stored("scored", Rows(np.int64))  # of the scores behind those
    usual_fields = stored("fullness", Rows(np.float64))  # how many fields the key's fuller events have

    def __init__(self, resolutions: Sequence[float], fingerprint: Fingerprint, keyed: bool) -> None:
        super().__init__(fingerprint, keyed)
        self.resolutions = np.array(resolutions, np.float64)
        self.statistics = exceedances.fresh(len(resolutions))
        self.levels.widen(len(resolutions))
        self.spreads.widen(len(resolutions))

    def migrate(self, version: int, saved: SavedState) -> None:
        tails = saved.shared.pop("tails")
        statistics = calibration_migration.of_detectors(tails)
        saved.shared |= {
            "statistics": statistics,
            "ready": calibration_migration.sample_size(tails) >= _SMALLEST_SAMPLE,
        }

    def relearn_level(self, slot: int) -> None:
        """The key's scores are about to jump, for a reason that is not in its events."""
        self.counts.data[slot] = min(self.counts.data[slot], _BURN_IN)
        self.spreads.data[slot] = np.maximum(self.spreads.data[slot], 20 * self.resolutions)

    def shorten(self) -> None:
        exceedances.shorten(self.statistics, 2 * _SMALLEST_SAMPLE)

    def arrays(self) -> _Detectors:
        per_key = self.levels.data, self.spreads.data, self.counts.data, self.usual_fields.data
        return _Detectors(self.statistics, self.resolutions, *per_key)


class FieldHistory(Stateful):
    """All that lasts when the detectors change."""

    version = 2
    statistics = stored("statistics", np.zeros(0, EXCEEDANCES))
    clock = stored("clock", np.zeros(1, BLOCK_CLOCK))
    checks = stored("checks", np.zeros(1, _CHECKS))
    keys = stored("keys", Rows(FLOODS))

    def __init__(self, scope: Scope) -> None:
        super().__init__({**scope.fingerprint, **(scope.key or {})}, scope.keyed or bool(scope.key))
        # The peaks of a CUSUM have a light tail, but not over many keys, whose models each err differently.
        self._heaviest = 0.6 if scope.keyed else 0.15
        self.statistics = self.fresh(0)

    def fresh(self, fields: int) -> Records:
        lasting = exceedances.fresh(2, least_scale=1.5, heaviest=self._heaviest)
        return exceedances.joined(
            lasting, exceedances.fresh(1, least_scale=1.0), exceedances.fresh(2 * fields)
        )

    def migrate(self, version: int, saved: SavedState) -> None:
        old, keys = saved.per_key["runs"], np.zeros(len(saved.per_key["runs"]), FLOODS)
        keys["run_peak"], keys["detectors_run"] = old[:, 0], old[:, 1]
        runs, keys["run_flood"] = np.c_[old[:, 2:], np.zeros(len(old))], saved.per_key["faulty_for"]
        keys["field_run"], keys["field"] = runs.max(axis=1), runs.argmax(axis=1)
        statistics, saved.per_key = self.fresh(old.shape[1] - 2), {"keys": keys}
        calibration_migration.fill_fields(statistics, saved.shared["tails"])
        saved.shared = {"statistics": statistics, "clock": self.clock.copy(), "checks": self.checks.copy()}

    @property
    def width(self) -> int:
        return (len(self.statistics) - _FIELD_ROWS) // 2

    def widen(self, fields: int) -> None:
        self.statistics = exceedances.joined(self.statistics, exceedances.fresh(2 * (fields - self.width)))

    def rescale(self, field: int, divisor: float) -> None:
        exceedances.rescale(self.statistics[_FIELD_ROWS + 2 * field :][:2], divisor)

    def is_new(self, field: int) -> bool:
        return bool(self.statistics["events"][_FIELD_ROWS + 2 * field] < _ACCEPTED_AFTER)

    def arrays(self) -> _Fields:
        return _Fields(self.statistics, self.keys.data, self.clock, self.checks)


class EventCalibrator:
    """Turns scores and deviations into p-values, for the events of one scope."""

    def __init__(
        self, resolutions: Sequence[float], scope: Scope, detectors: Fingerprint | None = None
    ) -> None:
        """There is a resolution for each detector. A change to `detectors` resets only their history."""
        self.detectors = DetectorHistory(resolutions, {**scope.fingerprint, **(detectors or {})}, scope.keyed)
        self.fields = FieldHistory(scope)
        self._sequential, self._no_peers = scope.sequential, np.zeros(1, PEERS)

    @property
    def ready(self) -> bool:
        return self.detectors.ready

    def calibrate_signals(self, signals: Signals, learning: bool) -> Calibrated:
        return self._calibrate(signals, _EVERYTHING * learning, is_clean=False)

    def _calibrate(self, signals: Signals, learns: int, is_clean: bool) -> Calibrated:
        events, done = len(signals.slots), 0
        flags = np.zeros((3, events), np.bool_)
        parts = np.zeros(signals.scores.shape), np.zeros_like(signals.deviations)
        out = Calibrated(np.empty(events), np.zeros(events, np.int64), *parts, *flags)
        mode = _Mode(learns, is_clean, self._sequential, self.ready, self._no_peers)
        while (
            done := _calibrate(self.detectors.arrays(), self.fields.arrays(), signals, done, mode, out)
        ) > 0:
            tables = [self.detectors.statistics, self.fields.statistics]
            exceedances.end_block(self.fields.clock[0], int(signals.times[done - 1]), tables)
        return out

    def refresh(self, is_clean: bool = False) -> None:
        for history in (self.detectors, self.fields):
            exceedances.refresh(history.statistics, is_clean)
        self.detectors.ready |= bool(self.detectors.statistics["events"][0] >= _SMALLEST_SAMPLE)
        checks = self.fields.checks[0]
        if checks["events"] > _CHECKS_KEPT:
            checks["events"], checks["passed"] = checks["events"] / 2, checks["passed"] / 2
        spent = (checks["passed"] + _CHECKS_ASSUMED) / (
            checks["events"] / math.exp(_CHECKED) + _CHECKS_ASSUMED
        )
        checks["correction"] = -math.log(min(max(spent, 1 / 4), 2))

    def fit_signals(self, signals: Signals) -> None:
        """Starts afresh from clean events, none of which its reference held. None is lost to the burn-in."""
        detectors, fields = self.detectors, self.fields
        detectors.statistics = exceedances.fresh(len(detectors.statistics))
        fields.statistics, fields.clock[:], fields.checks[:] = fields.fresh(fields.width), 0, 0
        detectors.counts.data[signals.slots] = 0
        for learns in (_LEVELS, _LEVELS, _SIZES, _SUMS, _OVERLAP, _RUNS):
            self._calibrate(signals, learns, is_clean=True)
            self.refresh(is_clean=True)
            fields.keys.data[:] = 0


class ScoreCalibrator(EventCalibrator):
    """For events that have scores and no fields. `scores` have a column for each resolution."""

    def sections(self, prefix: str) -> dict[str, Stateful]:
        return {f"{prefix}.scores": self.detectors, f"{prefix}.runs": self.fields}

    def calibrate(self, scores: Floats, slots: Ints, learning: bool) -> Calibrated:
        return self.calibrate_signals(_only_scores(scores, slots), learning)

    def fit(self, scores: Floats, slots: Ints) -> None:
        self.fit_signals(_only_scores(scores, slots))


def _only_scores(scores: Floats, slots: Ints) -> Signals:
    no_fields, no_times = np.zeros((len(scores), 0), np.float32), np.full(len(scores), NO_TIME)
    return Signals(slots, slots, scores, np.zeros(scores.shape, np.bool_), no_fields, no_fields > 0, no_times)


class KeyedSurprise(NamedTuple):
    surprise: Floats
    own: Flags  # whether the key's own history gave it
    lasting: Flags  # whether a run or a share is the evidence


class KeyedCalibrator(PooledAndOwn[ScoreCalibrator]):
    """For one score an event, between 0 and about 1. The pooled history learns every event."""

    def __init__(self, fingerprint: Fingerprint, key: Fingerprint | None) -> None:
        super().__init__(partial(ScoreCalibrator, [1e-3]), fingerprint, key)

    def calibrate(self, scores: Floats, slots: Ints, learning: bool) -> KeyedSurprise:
        column, own = scores[:, None].copy(), np.zeros(len(scores), np.bool_)
        found = self.pooled.calibrate(column, np.zeros_like(slots), learning)
        if self.own:
            keyed = slots.nonzero()[0]
            by_key = self.own.calibrate(column[keyed], slots[keyed], learning)
            own[keyed] = ready = ~np.isnan(by_key.surprise)
            found.surprise[own], found.evidence[own] = by_key.surprise[ready], by_key.evidence[ready]
        return KeyedSurprise(found.surprise, own, found.evidence >= RUN)

    def refresh(self) -> None:
        for one in self:
            one.refresh()


def odds(scores: Floats, ceiling: float) -> Floats:
    """Stretches a score that cannot pass `ceiling`. Left bounded, the worst event would raise no alert."""
    return scores / np.maximum(ceiling - scores, ceiling * 0.01)


@kernel(allocates=False)
def _calibrate(
    detectors: _Detectors, fields: _Fields, signals: Signals, start: int, mode: _Mode, out: Calibrated
) -> int:
    """Goes on until a block ends, and returns where. Returns zero when all is done."""
    for event in range(start, len(signals.slots)):
        slot, by_field = signals.slots[event], out.by_field[event]
        key, scope, out.surprise[event] = fields.keys[signals.keys[event]], fields.keys[slot], np.nan
        goes_on = signals.keys[event] != slot and floods.goes_on(key, signals.times[event])
        flood = max(key.run_flood, scope.share_flood)
        # A flood would leave the statistics dull long after the models had adapted. And one key's run must
        # not outweigh the other keys.
        learns = 0 if goes_on or 0 < flood < _NOISE_AFTER else mode.learns
        notes = mode.learns >= _RUNS and not _FLOOD_BEGUN < flood < _NOISE_AFTER
        sizes = Learning(learns & _SIZES > 0, notes, mode.is_clean, mode.no_peers)
        burnt_in, together, alone = detectors.counts[slot] >= _BURN_IN, 0.0, 0.0
        if burnt_in:
            together, alone = _detectors_surprise(detectors, signals, event, sizes, out.by_detector)
        follows = mode.learns & _LEVELS > 0 and not 0 < flood < _ACCEPTED_AFTER
        _follow_levels(detectors, signals, event, follows)
        if not burnt_in:
            continue

        best = sidak(alone, _DETECTORS / len(detectors.statistics))
        strongest = _fields_surprise(fields.statistics, signals, event, sizes, out)
        sums = Learning(learns & _SUMS > 0, notes, mode.is_clean, mode.no_peers)
        broad = _breadth_surprise(fields.statistics[_BREADTH_ROW], by_field, sums)
        for kind, surprise in ((FIELDS, strongest), (BREADTH, broad)):
            if surprise > best:
                best, out.evidence[event] = surprise, kind
        is_checked = learns & _OVERLAP > 0 and not math.isnan(signals.scores[event, 0])
        lasting = 0.0
        if mode.sequential:
            lasting = _flood_surprise(
                fields.statistics, key, scope, goes_on, event, best, together, mode, out
            )
        best = max(
            _without_overlap(fields.checks[0], best, is_checked and (mode.is_clean or best <= FAULT)), lasting
        )
        if mode.ready:
            out.surprise[event] = best
        is_fault = out.faults[event] or best > FAULT or out.in_flood[event] or (goes_on and best > ODD)
        out.faults[event] = is_fault and flood <= _ACCEPTED_AFTER
        if mode.learns >= _RUNS and exceedances.is_block_over(
            fields.clock[0], signals.times[event], exceedances.SHORTEST_BLOCK
        ):
            return event + 1
    return 0


@kernel(allocates=False)
def _detectors_surprise(
    detectors: _Detectors, signals: Signals, event: int, learning: Learning, by_detector: Floats
) -> tuple[float, float]:
    """Their mean, which is steadier in a run, and the highest."""
    slot, scores, mean, highest = signals.slots[event], signals.scores[event], 0.0, 0.0
    for at in range(0 if math.isnan(scores[0]) else len(scores)):
        statistic, spread = detectors.statistics[at], detectors.spreads[slot, at]
        size = (scores[at] - detectors.levels[slot, at]) / max(spread, detectors.resolutions[at])
        surprise = judge(statistic, size, learning)
        if size <= LEAST_SIZE:  # so that the ordinary events are in order too
            surprise = min(statistic.rarity, 1.0) * math.exp(size - LEAST_SIZE)
        elif signals.common[event, at] and surprise > _COMMON:
            surprise = ODD
        by_detector[event, at] = surprise
        mean, highest = mean + surprise / len(scores), max(highest, surprise)
    return mean, highest


@kernel(allocates=False)
def _follow_levels(detectors: _Detectors, signals: Signals, event: int, learns: bool) -> None:
    """Updates the typical level and spread of the key's scores."""
    slot, scores = signals.slots[event], signals.scores[event]
    levels, spreads, count = detectors.levels[slot], detectors.spreads[slot], detectors.counts[slot]
    # Distances shrink when fields are missing. Were that learned, their return would be an anomaly.
    present = 0
    for deviation in signals.deviations[event]:
        present += not math.isnan(deviation)
    detectors.usual_fields[slot] = max(present, detectors.usual_fields[slot] * (1 - 1e-4))
    sparse = count >= _BURN_IN and present < 0.75 * detectors.usual_fields[slot]
    if not learns or sparse or math.isnan(scores[0]):
        return
    for detector in range(len(scores)):
        score, level = scores[detector], levels[detector]
        if count < 3:  # the least of three, since any one may be a fault
            levels[detector] = min(level, score) if count else score
        else:
            spread = max(spreads[detector], detectors.resolutions[detector])
            rate, gap = 1 / min(count - 1, _MEMORY), score - level
            levels[detector] += rate * min(max(gap, -2 * spread), 2 * spread)
            spreads[detector] += rate * (min(abs(gap), 4 * spread) - spreads[detector])
    detectors.counts[slot] += 1


@kernel(allocates=False)
def _fields_surprise(
    statistics: Records, signals: Signals, event: int, learning: Learning, out: Calibrated
) -> float:
    """Of the most surprising field. Fills in each one's, and marks an early fault."""
    by_field, strongest, tests = out.by_field[event], 0.0, 0
    for field, deviation in enumerate(signals.deviations[event]):
        if not math.isnan(deviation):
            side, size, tests = _FIELD_ROWS + 2 * field + (deviation < 0), abs(float(deviation)), tests + 2
            if not signals.common_fields[event, field]:
                out.faults[event] |= exceedances.is_early_fault(statistics[side], size)
                by_field[field] = judge(statistics[side], size, learning)
                strongest = max(strongest, by_field[field])
            elif learning.fits:
                exceedances.learn(statistics[side], size, False, learning.no_peers[0])
            if learning.fits:
                exceedances.learn_zero(statistics[_FIELD_ROWS + 2 * field + (deviation >= 0)])
    return sidak(strongest, _FIELDS / tests) if strongest > ODD else 0.0


@kernel(allocates=False)
def _breadth_surprise(statistic: Record, by_field: Singles, learning: Learning) -> float:
    total = 0.0
    for surprise in by_field:
        total += max(surprise - ODD, 0.0)
    surprise = judge(statistic, total, learning)
    return sidak(surprise, _BREADTH) if surprise > ODD else 0.0


@kernel(allocates=False)
def _without_overlap(checks: Record, surprise: float, learns: bool) -> float:
    if learns:
        checks.events += 1
        checks.passed += surprise > _CHECKED
    return float(surprise + checks.correction * min(2 * surprise / _CHECKED, 1.0))


@kernel(allocates=False)
def _flood_surprise(
    statistics: Records,
    key: Record,
    scope: Record,
    goes_on: bool,
    event: int,
    surprise: float,
    together: float,
    mode: _Mode,
    out: Calibrated,
) -> float:
    """Of the key's run, or of the share in the scope of its models, if that is more than the event's own."""
    by_field, learns = out.by_field[event], mode.learns >= _RUNS
    learning = Learning(learns, learns, mode.is_clean, mode.no_peers)
    of_run, own = floods.run_surprise(statistics[_RUN_ROW], key, together, by_field, learning)
    of_share = 0.0 if goes_on else floods.share_surprise(statistics[_SHARE_ROW], scope, surprise, learning)
    out.in_share[event] = scope.share_flood > 0 and max(surprise, of_share) > ODD
    out.in_flood[event] = out.in_share[event] or (key.run_flood > 0 and of_run > 0)
    lasting = max(sidak(of_run * (of_run > FAULT), _RUN), sidak(of_share * (of_share > FAULT), _SHARE))
    lasting = min(lasting, _LARGEST_GAIN * max(own, surprise))
    if lasting <= surprise:
        return 0.0
    out.evidence[event] = RUN if of_run > FAULT else SHARE
    if of_run > FAULT and key.field_run:
        by_field[key.field] += key.field_run
    return lasting
