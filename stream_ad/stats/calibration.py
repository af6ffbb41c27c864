"""One p-value for an event, from four kinds of evidence that are each calibrated on their own.

- The ensemble: the mean surprise of the detectors' scores. It orders ordinary events.
- The fields: each one's deviation, in each direction. It is unbounded, so a gross fault is seen even when
  the detectors' scores are bounded or another field has a heavy tail.
- The breadth: the sum of those fields' surprises, for when several are odd at once.
- Persistence: how long a run of surprising values has lasted.

The four share the p-value by fixed weights, so no two p-values are ever multiplied.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stream_ad.kernels import Flags, Floats, Ints, Singles, as_int64, kernel
from stream_ad.state.stateful import Fingerprint, Stateful, stored
from stream_ad.state.stores import Rows
from stream_ad.stats import tails
from stream_ad.stats.runs import FIELD_RUNS, NOTABLE, is_exceptional, judge_runs
from stream_ad.stats.tails import FAULT_ODDS, known, learn, learn_ordinary, surprise_of

ENSEMBLE, FIELDS, BREADTH, PERSISTENCE = range(4)
_WEIGHTS = np.array([0.5, 0.15, 0.3, 0.05])
_RUNS, _SUMS, _FIRST_FIELD = range(3)  # channels of a FieldHistory

_SETTLING = 16  # a key's first scores only show what is typical for it
_FEWEST_KNOWN = 24
_MEMORY = 256  # of a key's typical score
_ORDINARY_DEVIATION = 2.0
_TAIL_BEGINS = math.log(100)  # events commoner than this are ordered by the ensemble alone
ACCEPTED_AFTER = 1024  # a fault that lasts this many of a key's events is learned as its new normal


class Judgement(NamedTuple):
    surprise: Floats  # -ln p, or NaN while warming up
    evidence: Ints  # which kind gave the p-value
    by_field: Singles  # each field's own surprise, plus its run when the evidence is persistence
    faults: Flags  # to be kept out of learning


class EnsembleHistory(Stateful):
    """Tails are shared by all keys, since no one key has enough history. Each key's scores are first
    put on a common scale by their typical level and spread."""

    tails = stored("tails", np.zeros(0, np.float32))
    levels = stored("levels", Rows(np.float64, 0))
    spreads = stored("spreads", Rows(np.float64, 0))
    scored = stored("scored", Rows(np.int64))
    fullness = stored("fullness", Rows(np.float64))  # how many fields the key's fuller events have

    def __init__(self, resolutions: Sequence[float], fingerprint: Fingerprint, keyed: bool) -> None:
        super().__init__(fingerprint, keyed)
        self.resolutions = np.array(resolutions, np.float64)
        self.tails = tails.new_tails(len(resolutions) + 1)
        self.levels.widen(len(resolutions))
        self.spreads.widen(len(resolutions))

    @property
    def ready(self) -> bool:
        return known(self.tails, len(self.resolutions)) >= _FEWEST_KNOWN

    def unsettle(self, slot: int) -> None:
        """The key's scores are about to jump, for a reason that is not in its events."""
        self.scored.data[slot] = min(self.scored.data[slot], _SETTLING)
        self.spreads.data[slot] = np.maximum(self.spreads.data[slot], 20 * self.resolutions)

    def shorten(self) -> None:
        tails.shorten_history(self.tails, 4 * _FEWEST_KNOWN)


class FieldHistory(Stateful):
    """Each field has one channel for its rises and the next for its drops."""

    tails = stored("tails", np.zeros(0, np.float32))
    runs = stored("runs", Rows(np.float32, FIELD_RUNS))
    faulty_for = stored("faulty_for", Rows(np.int64))

    def __init__(self, fingerprint: Fingerprint, keyed: bool) -> None:
        super().__init__(fingerprint, keyed)
        self.tails = tails.new_tails(_FIRST_FIELD)

    @property
    def width(self) -> int:
        return (len(self.tails) - _FIRST_FIELD) // 2

    def widen(self, fields: int) -> None:
        self.tails = np.vstack([self.tails, tails.new_tails(_FIRST_FIELD + 2 * fields - len(self.tails))])
        self.runs.widen(FIELD_RUNS + fields)

    def refresh(self) -> None:
        # Runs have their own allowance of faults, which a few lasting changes would otherwise use up.
        tails.refresh(self.tails[:_SUMS], False)
        tails.refresh(self.tails[_SUMS:], True)

    def is_new(self, field: int) -> bool:
        return known(self.tails, _FIRST_FIELD + 2 * field) < ACCEPTED_AFTER


def judge(
    scores: Floats,
    deviations: Singles,
    slots: Ints,
    ensemble: EnsembleHistory,
    fields: FieldHistory,
    *,
    learning: bool,
    persistence: bool,
    familiar: Flags | None = None,
) -> Judgement:
    """`scores` has a column for each detector, and `deviations` one for each field: signed, in units of its
    spread, and NaN where it is missing. Persistence makes sense only when a slot is one sequence.
    `familiar` marks the scores that are known to be common, whatever the history says.
    An event whose scores are NaN is judged by its fields alone."""
    events = len(scores)
    judgement = Judgement(
        np.empty(events), np.zeros(events, np.int64), np.zeros_like(deviations), np.zeros(events, np.bool_)
    )
    _judge(
        scores,
        np.zeros(scores.shape, np.bool_) if familiar is None else familiar,
        deviations,
        slots,
        ensemble.resolutions,
        ensemble.tails,
        ensemble.levels.data,
        ensemble.spreads.data,
        ensemble.scored.data,
        ensemble.fullness.data,
        fields.tails,
        fields.runs.data,
        fields.faulty_for.data,
        learning,
        persistence,
        judgement,
    )
    return judgement


@kernel(allocates=False)
def _judge(
    scores: Floats,
    familiar: Flags,
    deviations: Singles,
    slots: Ints,
    resolutions: Floats,
    score_tails: Singles,
    levels: Floats,
    spreads: Floats,
    scored: Ints,
    fullness: Floats,
    field_tails: Singles,
    runs: Singles,
    faulty_for: Ints,
    learning: bool,
    persistence: bool,
    judgement: Judgement,
) -> None:
    events, detectors = scores.shape
    surprises, evidence, by_field, faults = judgement
    ready = known(score_tails, detectors) >= _FEWEST_KNOWN
    fault_surprise = math.log(FAULT_ODDS * (known(score_tails, detectors) + _FEWEST_KNOWN))
    for event in range(events):
        slot = slots[event]
        surprises[event] = np.nan
        # A fault's first event is learned, as a fault. The rest of it is not, until it has lasted.
        learns = learning and not 0 < faulty_for[slot] < ACCEPTED_AFTER
        # Nor may one long run fill the tails: they would stay dull long after the models had adapted.
        teaches = learns and not is_exceptional(runs[slot], field_tails, as_int64(_RUNS))
        settled, mean, highest = scored[slot] >= _SETTLING, 0.0, 0.0
        # Distances shrink when fields are missing. Were that learned, their return would be an anomaly.
        present = 0
        for deviation in deviations[event]:
            present += not math.isnan(deviation)
        fullness[slot] = max(present, fullness[slot] * (1 - 1e-4))
        heard = not math.isnan(scores[event, 0])
        typical = learns and heard and (not settled or present >= 0.75 * fullness[slot])
        for detector in range(detectors if heard else 0):
            score, level = scores[event, detector], levels[slot, detector]
            spread = max(spreads[slot, detector], resolutions[detector])
            if settled:
                value = math.asinh((score - level) / spread + 1)
                surprise = surprise_of(score_tails, detector, value)
                if familiar[event, detector]:
                    surprise = min(surprise, _TAIL_BEGINS)
                mean, highest = mean + surprise / detectors, max(highest, surprise)
                if teaches:
                    learn(score_tails, detector, value, surprise)
            if typical and scored[slot] < 3:  # the least of three, since any one may be a fault
                levels[slot, detector] = min(level, score) if scored[slot] else score
            elif typical:
                rate, gap = 1 / min(scored[slot] - 1, _MEMORY), score - level
                levels[slot, detector] += rate * min(max(gap, -2 * spread), 2 * spread)
                spreads[slot, detector] += rate * (min(abs(gap), 4 * spread) - spreads[slot, detector])
        scored[slot] += typical
        if not settled:
            continue

        together = surprise_of(score_tails, detectors, mean / 4)
        if teaches and heard and known(score_tails, as_int64(0)) > 0:
            learn(score_tails, detectors, mean / 4, together)
        # A mean would dilute a fault that only one of the detectors can see.
        alone = highest - math.log(2 * detectors)
        if alone > _TAIL_BEGINS:
            together = max(together, alone)
        strongest = _judge_fields(deviations[event], field_tails, teaches, by_field[event])
        broad = _judge_breadth(by_field[event], field_tails, teaches)
        lasting = 0.0
        if persistence:
            lasting = judge_runs(runs[slot], together, by_field[event], field_tails, as_int64(_RUNS), learns)

        best = share_of(together, _WEIGHTS[ENSEMBLE])
        for kind, surprise in ((FIELDS, strongest), (BREADTH, broad), (PERSISTENCE, lasting)):
            if surprise > best and share_of(surprise, _WEIGHTS[kind]) > max(best, _TAIL_BEGINS):
                best, evidence[event] = share_of(surprise, _WEIGHTS[kind]), kind
        if evidence[event] == PERSISTENCE:
            for field in range(len(by_field[event])):
                by_field[event, field] += runs[slot, FIELD_RUNS + field]
        if ready:
            surprises[event] = best
        faulty_for[slot] = faulty_for[slot] + 1 if best > fault_surprise else 0
        faults[event] = 0 < faulty_for[slot] <= ACCEPTED_AFTER


@kernel(allocates=False)
def share_of(surprise: float, weight: float) -> float:
    """Šidák's correction for a test that gets only `weight` of the p-value."""
    if surprise > 20:
        return surprise + math.log(weight)
    return -math.log(1 - (1 - math.exp(-surprise)) ** (1 / weight))


@kernel(allocates=False)
def _judge_fields(deviations: Singles, field_tails: Singles, learns: bool, by_field: Singles) -> float:
    strongest, tests = 0.0, 0
    for field in range(len(deviations)):
        deviation = deviations[field]
        if math.isnan(deviation):
            continue
        tests += 2
        side = _FIRST_FIELD + 2 * field + (deviation < 0)
        if abs(deviation) > _ORDINARY_DEVIATION:
            value = math.asinh(abs(float(deviation)))
            surprise = surprise_of(field_tails, side, value)
            by_field[field], strongest = surprise, max(strongest, surprise)
            if learns:
                learn(field_tails, side, value, surprise)
        elif learns:
            learn_ordinary(field_tails, side)
        if learns:
            learn_ordinary(field_tails, side + 1 - 2 * (deviation < 0))
    return share_of(strongest, 1 / tests) if strongest > 0 else 0.0


@kernel(allocates=False)
def _judge_breadth(by_field: Singles, field_tails: Singles, learns: bool) -> float:
    total = 0.0
    for surprise in by_field:
        total += max(surprise - NOTABLE, 0.0)
    value = math.sqrt(total) / 2
    surprise = surprise_of(field_tails, as_int64(_SUMS), value) if total > 0 else 0.0
    if learns:
        learn(field_tails, as_int64(_SUMS), value, surprise)
    return surprise
