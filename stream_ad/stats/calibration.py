"""One p-value for an event, from four kinds of evidence that are each calibrated on their own.

- The ensemble: the mean surprise of the detectors' scores. It orders ordinary events.
- The fields: each one's deviation, in each direction. It is unbounded, so a gross fault is seen even when
  the detectors' scores are bounded or another field has a heavy tail.
- The breadth: the sum of those fields' surprises, for when several are odd at once.
- Persistence: how long a run of surprising values has lasted.

The four share the p-value by fixed weights, so no two p-values are ever multiplied. Events without fields,
such as texts and images, have only the first and the last.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from stream_ad.kernels import Flags, Floats, Ints, Record, Records, Singles, kernel
from stream_ad.state.migrations import as_records
from stream_ad.state.stateful import Fingerprint, SavedState, Stateful, stored
from stream_ad.state.stores import Rows
from stream_ad.stats import tails
from stream_ad.stats.calibrator import sidak
from stream_ad.stats.pooling import PooledAndOwn, Scope
from stream_ad.stats.tails import FAULT_ODDS, TAIL, learn, learn_ordinary, sample_size, surprise_of

ENSEMBLE, FIELDS, BREADTH, PERSISTENCE = range(4)  # the kinds of evidence
_WEIGHTS = np.array([0.5, 0.15, 0.3, 0.05])

_BURN_IN = 16  # a key's first scores only show what is typical for it
_SMALLEST_SAMPLE = 24
_MEMORY = 256  # of a key's typical score
_ORDINARY_DEVIATION = 2.0
_TAIL_BEGINS = math.log(100)  # events commoner than this are ordered by the ensemble alone
_ACCEPTED_AFTER = 1024  # a fault that lasts this many of a key's events is learned as its new normal

# A run is a CUSUM of surprises.
_NOTABLE = 3.0  # a surprise of about 1 in 20
_LARGEST_STEP = 7.0  # no one event adds more, so a run takes many
# Less than this would hardly ever alert, and would only shuffle the order of a stretch of odd events.
_DECISIVE = math.log(200_000)
_LONG_RUN, _MANY_RUNS = 64.0, 16  # so many runs this long are normal for the stream

# The highest that any of the key's runs has reached, and the run of the detectors' surprises.
_RUN = np.dtype([("peak", np.float32), ("ensemble", np.float32)])


class Calibrated(NamedTuple):
    """An item for each event."""

    surprise: Floats  # -ln p, or NaN while warming up
    evidence: Ints  # which kind gave the p-value
    by_field: Singles  # each field's own surprise, plus its run when the evidence is persistence
    faults: Flags  # to be kept out of learning


class Signals(NamedTuple):
    """What is calibrated, with a row for each event."""

    slots: Ints
    scores: Floats  # by detector. Where they are NaN, the fields alone count
    common: Flags  # the scores that are known to be common, whatever the history says
    deviations: Singles  # by field: signed, in units of its spread, and NaN where it is missing


class _Ensemble(NamedTuple):
    detector_tails: Records
    mean_tail: Records  # just one, since a lone record is slow to pass to a kernel
    resolutions: Floats
    levels: Floats
    spreads: Floats
    counts: Ints
    usual_fields: Floats


class _Fields(NamedTuple):
    run_tail: Records  # just one
    breadth_tail: Records  # just one
    field_tails: Records  # by field: its rises, then its drops
    runs: Records
    field_runs: Singles
    faulty_for: Ints


class _Mode(NamedTuple):
    learning: bool
    sequential: bool


class EnsembleHistory(Stateful):
    """Tails are shared by all keys, since no one key has enough history. Each key's scores are first
    put on a common scale by their typical level and spread."""

    version = 2
    tails = stored("tails", np.zeros(0, TAIL))  # of each detector, then of their mean
    levels = stored("levels", Rows(np.float64, 0))
    spreads = stored("spreads", Rows(np.float64, 0))
    counts = stored("scored", Rows(np.int64))  # of the scores behind those
    usual_fields = stored("fullness", Rows(np.float64))  # how many fields the key's fuller events have

    def __init__(self, resolutions: Sequence[float], fingerprint: Fingerprint, keyed: bool) -> None:
        super().__init__(fingerprint, keyed)
        self.resolutions = np.array(resolutions, np.float64)
        self.tails = tails.new_tails(len(resolutions) + 1)
        self.levels.widen(len(resolutions))
        self.spreads.widen(len(resolutions))

    def migrate(self, version: int, saved: SavedState) -> None:
        saved.shared["tails"] = as_records(saved.shared["tails"], TAIL)

    def relearn_level(self, slot: int) -> None:
        """The key's scores are about to jump, for a reason that is not in its events."""
        self.counts.data[slot] = min(self.counts.data[slot], _BURN_IN)
        self.spreads.data[slot] = np.maximum(self.spreads.data[slot], 20 * self.resolutions)

    def shorten(self) -> None:
        tails.shorten_history(self.tails, 4 * _SMALLEST_SAMPLE)

    def arrays(self) -> _Ensemble:
        per_key = self.levels.data, self.spreads.data, self.counts.data, self.usual_fields.data
        return _Ensemble(self.tails[:-1], self.tails[-1:], self.resolutions, *per_key)


class FieldHistory(Stateful):
    """The tails of all evidence but the ensemble, and each key's runs."""

    version = 2
    tails = stored("tails", np.zeros(0, TAIL))  # of the runs, of the breadth, then two for each field
    runs = stored("runs", Rows(_RUN))
    field_runs = stored("field_runs", Rows(np.float32, 0))
    faulty_for = stored("faulty_for", Rows(np.int64))

    def __init__(self, fingerprint: Fingerprint, keyed: bool) -> None:
        super().__init__(fingerprint, keyed)
        self.tails = tails.new_tails(2)

    def migrate(self, version: int, saved: SavedState) -> None:
        saved.shared["tails"] = as_records(saved.shared["tails"], TAIL)
        runs = saved.per_key["runs"]
        saved.per_key |= {"runs": as_records(runs[:, :2], _RUN), "field_runs": runs[:, 2:]}

    @property
    def width(self) -> int:
        return len(self.tails) // 2 - 1

    def widen(self, fields: int) -> None:
        self.tails = np.concatenate([self.tails, tails.new_tails(2 * (fields - self.width))])
        self.field_runs.widen(fields)

    def refresh(self) -> None:
        # Runs have their own allowance of faults, which a few lasting changes would otherwise use up.
        tails.refresh(self.tails[:1], independent=False)
        tails.refresh(self.tails[1:], independent=True)

    def is_new(self, field: int) -> bool:
        return sample_size(self.arrays().field_tails[field, 0]) < _ACCEPTED_AFTER

    def arrays(self) -> _Fields:
        per_key = self.runs.data, self.field_runs.data, self.faulty_for.data
        return _Fields(self.tails[:1], self.tails[1:2], self.tails[2:].reshape(-1, 2), *per_key)


class Calibrator:
    """Turns scores and deviations into p-values, for the events of one scope."""

    def __init__(
        self, resolutions: Sequence[float], scope: Scope, detectors: Fingerprint | None = None
    ) -> None:
        """There is a resolution for each detector. A change to `detectors` resets only their history."""
        self.ensemble = EnsembleHistory(resolutions, {**scope.fingerprint, **(detectors or {})}, scope.keyed)
        self.fields = FieldHistory(scope.fingerprint, scope.keyed)
        self._sequential = scope.sequential

    @property
    def ready(self) -> bool:
        return sample_size(self.ensemble.tails[-1]) >= _SMALLEST_SAMPLE

    def calibrate_signals(self, signals: Signals, learning: bool) -> Calibrated:
        events = len(signals.slots)
        out = Calibrated(
            surprise=np.empty(events),
            evidence=np.zeros(events, np.int64),
            by_field=np.zeros_like(signals.deviations),
            faults=np.zeros(events, np.bool_),
        )
        _calibrate(
            self.ensemble.arrays(), self.fields.arrays(), signals, _Mode(learning, self._sequential), out
        )
        return out

    def refresh(self) -> None:
        """P-values change only here."""
        tails.refresh(self.ensemble.tails, independent=False)
        self.fields.refresh()


class ScoreCalibrator(Calibrator):
    """For events that have scores and no fields."""

    def sections(self, prefix: str) -> dict[str, Stateful]:
        return {f"{prefix}.scores": self.ensemble, f"{prefix}.runs": self.fields}

    def calibrate(self, scores: Floats, slots: Ints, learning: bool) -> Calibrated:
        """`scores` has a column for each resolution."""
        no_fields = np.zeros((len(scores), 0), np.float32)
        return self.calibrate_signals(
            Signals(slots, scores, np.zeros(scores.shape, np.bool_), no_fields), learning
        )

    def fit(self, scores: Floats, slots: Ints) -> None:
        """Learns from a small sample without wasting any of it on the burn-in.

        Each layer rests on the one before, so each has its own pass: the levels, the detectors' tails, their
        mean's tail, and the runs. A pass keeps only its own layer, so that no event counts twice.
        """
        ensemble, fields, detectors = self.ensemble, self.fields, scores.shape[1]
        for finished in (0, 0, detectors, detectors + 1):
            ensemble.tails[finished:] = tails.new_tails(detectors + 1 - finished)
            fields.tails[:] = tails.new_tails(len(fields.tails))
            kept = ensemble.tails[:finished].copy()
            self.calibrate(scores, slots, learning=True)
            self.refresh()
            ensemble.tails[:finished] = kept
            fields.runs.data[:], fields.faulty_for.data[:] = 0, 0


class KeyedSurprise(NamedTuple):
    surprise: Floats
    own: Flags  # whether the key's own history gave it
    lasting: Flags  # whether a run is the evidence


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
        return KeyedSurprise(found.surprise, own, found.evidence == PERSISTENCE)

    def refresh(self) -> None:
        for calibrator in self:
            calibrator.refresh()


def odds(scores: Floats, ceiling: float) -> Floats:
    """Stretches a score that cannot pass `ceiling`. Left bounded, the worst event would raise no alert."""
    return scores / np.maximum(ceiling - scores, ceiling * 0.01)


@kernel(allocates=False)
def _calibrate(ensemble: _Ensemble, fields: _Fields, signals: Signals, mode: _Mode, out: Calibrated) -> None:
    ready = sample_size(ensemble.mean_tail[0]) >= _SMALLEST_SAMPLE
    fault_surprise = math.log(FAULT_ODDS * (sample_size(ensemble.mean_tail[0]) + _SMALLEST_SAMPLE))
    faulty_for = fields.faulty_for
    for event in range(len(signals.slots)):
        slot, by_field = signals.slots[event], out.by_field[event]
        out.surprise[event] = np.nan
        # A fault's first event is learned, as a fault. The rest of it is not, until it has lasted.
        learns = mode.learning and not 0 < faulty_for[slot] < _ACCEPTED_AFTER
        # Nor may one long run fill the tails: they would stay dull long after the models had adapted.
        learns_tails = learns and not _in_rare_run(fields.runs[slot], fields.run_tail[0])
        burnt_in, together = ensemble.counts[slot] >= _BURN_IN, 0.0
        if burnt_in:
            together = _ensemble_surprise(ensemble, signals, event, learns_tails)
        _follow_levels(ensemble, signals, event, learns)
        if not burnt_in:
            continue

        strongest = _field_surprise(fields.field_tails, signals.deviations[event], learns_tails, by_field)
        broad = _breadth_surprise(fields.breadth_tail[0], by_field, learns_tails)
        lasting = _run_surprise(fields, slot, together, by_field, learns) if mode.sequential else 0.0

        best = sidak(together, _WEIGHTS[ENSEMBLE])
        for kind, surprise in ((FIELDS, strongest), (BREADTH, broad), (PERSISTENCE, lasting)):
            if surprise > best and sidak(surprise, _WEIGHTS[kind]) > max(best, _TAIL_BEGINS):
                best, out.evidence[event] = sidak(surprise, _WEIGHTS[kind]), kind
        if out.evidence[event] == PERSISTENCE:
            for field in range(len(by_field)):
                by_field[field] += fields.field_runs[slot, field]
        if ready:
            out.surprise[event] = best
        faulty_for[slot] = faulty_for[slot] + 1 if best > fault_surprise else 0
        out.faults[event] = 0 < faulty_for[slot] <= _ACCEPTED_AFTER


@kernel(allocates=False)
def _ensemble_surprise(ensemble: _Ensemble, signals: Signals, event: int, learns: bool) -> float:
    slot, scores = signals.slots[event], signals.scores[event]
    scored, mean, highest = not math.isnan(scores[0]), 0.0, 0.0
    for detector in range(len(scores) if scored else 0):
        spread = max(ensemble.spreads[slot, detector], ensemble.resolutions[detector])
        value = math.asinh((scores[detector] - ensemble.levels[slot, detector]) / spread + 1)
        surprise = surprise_of(ensemble.detector_tails[detector], value)
        if signals.common[event, detector]:
            surprise = min(surprise, _TAIL_BEGINS)
        mean, highest = mean + surprise / len(scores), max(highest, surprise)
        if learns:
            learn(ensemble.detector_tails[detector], value, surprise)
    together = surprise_of(ensemble.mean_tail[0], mean / 4)
    if learns and scored and sample_size(ensemble.detector_tails[0]) > 0:
        learn(ensemble.mean_tail[0], mean / 4, together)
    # A mean would dilute a fault that only one of the detectors can see.
    alone = highest - math.log(2 * len(scores))
    return max(together, alone) if alone > _TAIL_BEGINS else together


@kernel(allocates=False)
def _follow_levels(ensemble: _Ensemble, signals: Signals, event: int, learns: bool) -> None:
    """Updates the typical level and spread of the key's scores."""
    slot, scores = signals.slots[event], signals.scores[event]
    levels, spreads, count = ensemble.levels[slot], ensemble.spreads[slot], ensemble.counts[slot]
    # Distances shrink when fields are missing. Were that learned, their return would be an anomaly.
    present = 0
    for deviation in signals.deviations[event]:
        present += not math.isnan(deviation)
    ensemble.usual_fields[slot] = max(present, ensemble.usual_fields[slot] * (1 - 1e-4))
    sparse = count >= _BURN_IN and present < 0.75 * ensemble.usual_fields[slot]
    if not learns or sparse or math.isnan(scores[0]):
        return
    for detector in range(len(scores)):
        score, level = scores[detector], levels[detector]
        if count < 3:  # the least of three, since any one may be a fault
            levels[detector] = min(level, score) if count else score
        else:
            spread = max(spreads[detector], ensemble.resolutions[detector])
            rate, gap = 1 / min(count - 1, _MEMORY), score - level
            levels[detector] += rate * min(max(gap, -2 * spread), 2 * spread)
            spreads[detector] += rate * (min(abs(gap), 4 * spread) - spreads[detector])
    ensemble.counts[slot] += 1


@kernel(allocates=False)
def _field_surprise(field_tails: Records, deviations: Singles, learns: bool, by_field: Singles) -> float:
    """Of the most surprising field. Fills `by_field`."""
    strongest, tests = 0.0, 0
    for field in range(len(deviations)):
        deviation = deviations[field]
        if math.isnan(deviation):
            continue
        tests += 2
        side = int(deviation < 0)
        if abs(deviation) > _ORDINARY_DEVIATION:
            value = math.asinh(abs(float(deviation)))
            surprise = surprise_of(field_tails[field, side], value)
            by_field[field], strongest = surprise, max(strongest, surprise)
            if learns:
                learn(field_tails[field, side], value, surprise)
        elif learns:
            learn_ordinary(field_tails[field, side])
        if learns:
            learn_ordinary(field_tails[field, 1 - side])
    return sidak(strongest, 1 / tests) if strongest > 0 else 0.0


@kernel(allocates=False)
def _breadth_surprise(tail: Record, by_field: Singles, learns: bool) -> float:
    total = 0.0
    for surprise in by_field:
        total += max(surprise - _NOTABLE, 0.0)
    value = math.sqrt(total) / 2
    surprise = surprise_of(tail, value) if total > 0 else 0.0
    if learns:
        learn(tail, value, surprise)
    return surprise


@kernel(allocates=False)
def _run_surprise(fields: _Fields, slot: int, together: float, by_field: Singles, learns: bool) -> float:
    """Extends a key's runs by one event, and returns the surprise of the longest that it is part of."""
    run, field_runs, tail = fields.runs[slot], fields.field_runs[slot], fields.run_tail[0]
    run.ensemble = _extended(run.ensemble, together)
    longest, lingering = run.ensemble if together > _NOTABLE else 0.0, np.float64(run.ensemble)
    for field in range(len(by_field)):
        field_runs[field] = _extended(field_runs[field], np.float64(by_field[field]))
        if by_field[field] > _NOTABLE:
            longest = max(longest, field_runs[field])
        lingering = max(lingering, field_runs[field])

    # Only a run's peak is learned: its other values would fill the tail with one episode.
    over = lingering < _LONG_RUN / 4 if _in_rare_run(run, tail) else longest < run.peak / 4
    if learns and over:
        value = math.sqrt(run.peak) / 2
        learn(tail, value, surprise_of(tail, value))
        run.peak = 0
    elif learns:
        learn_ordinary(tail)
    run.peak = max(run.peak, longest)
    lasting = surprise_of(tail, math.sqrt(longest) / 2) if longest > _LARGEST_STEP else 0.0
    return lasting if lasting > _DECISIVE else 0.0


@kernel(allocates=False)
def _extended(run: float, surprise: float) -> float:
    if surprise > _NOTABLE:
        return run + (min(surprise, _LARGEST_STEP) - _NOTABLE)
    return run / 2 if run > 1 else 0.0


@kernel(allocates=False)
def _in_rare_run(run: Record, tail: Record) -> bool:
    """Whether the key is in a long run, and those are rare."""
    if run.peak <= _LONG_RUN:
        return False
    return sample_size(tail) * math.exp(-surprise_of(tail, math.sqrt(_LONG_RUN) / 2)) < _MANY_RUNS
