"""The `series` method over one partition: from events to their readings, and back to a p-value for each.

Each numeric field of each key is a series (`columns.py`, `counters.py`, `state.py`).
`series.py` scores one reading.
"""

import math
import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from stream_ad import blind_spots
from stream_ad.blind_spots import BlindSpot
from stream_ad.errors import UserError
from stream_ad.fields.families import NAMELESS_FIELD
from stream_ad.fields.presence import Change, TextInFields
from stream_ad.fields.rules import field_rules
from stream_ad.inputs.events import Events
from stream_ad.inputs.messages import NO_TIME
from stream_ad.inputs.paths import lookup_each, parse_path
from stream_ad.inputs.times import utc_offsets
from stream_ad.inputs.values import column as column_at
from stream_ad.kernels import Flags, Floats, Ints, Record, Records, kernel
from stream_ad.kinds.base import Diagnostics, Scored, Scorer
from stream_ad.kinds.metrics import statistics
from stream_ad.kinds.metrics.columns import Columns, Numbers
from stream_ad.kinds.metrics.correlation import standardise
from stream_ad.kinds.metrics.counters import COUNTER, rate_of, role_after
from stream_ad.kinds.metrics.details import NOT_SCORED, describe_newcomer
from stream_ad.kinds.metrics.expectation import Reading
from stream_ad.kinds.metrics.explanation import ScoredReadings
from stream_ad.kinds.metrics.forecast import keep_first_reading
from stream_ad.kinds.metrics.parameters import Parameters
from stream_ad.kinds.metrics.peers import HISTORY, Peers, learn_family, unlike_family
from stream_ad.kinds.metrics.series import WARM_UP, Method, Others, score_reading
from stream_ad.kinds.metrics.settings import SeriesSettings
from stream_ad.kinds.metrics.state import FIRST_READINGS, LEARNED_FROM, STATISTICS
from stream_ad.kinds.metrics.store import SeriesStore
from stream_ad.kinds.records.scorer import NO_FIELDS_AFTER
from stream_ad.settings.pipeline import PipelineSettings
from stream_ad.state.stateful import Stateful
from stream_ad.state.stores import Blocks
from stream_ad.stats.calendar import MINUTE, SECOND, local_times
from stream_ad.stats.calibrator import Calibrator, sidak

_NAMELESS = re.compile(NAMELESS_FIELD)
_LEARNS_UNTIL = 512  # when learning is frozen, a younger series still learns
_LARGEST = 1e30
OVERDUE = 4 * WARM_UP  # windows, by when a key should be judged
_FULL_FOR = 4  # maintenances, by when the fields of one wide message have given their columns up
_UNTIMED_STEP = MINUTE  # between a key's events that have no time
_CLOCK_CHANGE = 60  # minutes. Offsets that differ by more are those of other places


class _SeriesState(NamedTuple):
    peers: Records  # a row for each column
    spikes: Records
    is_nameless: Flags  # for each column
    family_spikes: Records
    families: Records
    keys: int
    role_votes: Ints
    roles: Ints  # of each column, as declared
    learning: bool


class _ReadingChunk(NamedTuple):
    first_event: int  # its number among all of the partition's
    # For each event.
    slots: Ints
    times: Ints
    local_times: Ints
    utc_offsets: Ints
    starts: Ints  # of its readings
    # For each reading.
    rows: Ints  # among its key's series
    values: Floats


class SeriesScorer(Scorer):
    warm_up_events = WARM_UP

    def __init__(
        self,
        settings: PipelineSettings,
        chosen: SeriesSettings,
        learning: bool,
        tuned: Parameters = Parameters(),  # noqa: B008 (immutable)
    ) -> None:
        self.detector_names = ["series"]
        self._zone, self._learning = settings.time_zone, learning
        self._stamp = parse_path(settings.time) if settings.time and settings.time_zone == "UTC" else None
        weights = np.array([getattr(tuned, it) for it in STATISTICS])
        found = np.zeros(len(STATISTICS), statistics.STATISTIC)
        found["span"], found["share"] = statistics.SPANS, np.log(np.maximum(weights / weights.sum(), 1e-300))
        self._method = Method(
            tuned.as_records(),
            tuned.tail_prior,
            float(chosen.accept_after * SECOND),
            chosen.tolerance_percent / 100,
            found,
        )
        self._window_series = settings.window.names if settings.window else []
        window = settings.window and settings.window.fingerprint
        fingerprint = settings.key_fingerprint | {"time_zone": settings.time_zone, "window": window}
        self._columns, self._store = Columns(field_rules(settings), fingerprint), SeriesStore(fingerprint)
        self._calibrator, self._peers = Calibrator(len(STATISTICS), fingerprint), Peers(fingerprint)
        self._texts = TextInFields(fingerprint)

    def sections(self) -> dict[str, Stateful]:
        return {
            "series.columns": self._columns,
            "series.roster": self._store,
            "series.noise": self._calibrator,
            "series.peers": self._peers,
            "series.texts": self._texts,
        }

    def score(self, events: Events, slots: Ints, diagnostics: Diagnostics) -> Scored:
        numbers = self._columns.read(events.documents)
        diagnostics.notices += self._columns.notices
        self._columns.notices.clear()
        offsets = np.zeros(len(slots), np.int64)
        if self._stamp:
            offsets[:] = utc_offsets(lookup_each(events.documents, self._stamp))
        return self.score_numbers(numbers, slots, events.times, offsets, events)

    def _lost_fields(
        self, events: Events, slots: Ints, numbers: Numbers, gaps: list[Change]
    ) -> list[BlindSpot]:
        changes, spots = [(*it, int(slots[it[0]])) for it in gaps], []
        for column in sorted({*numbers.texts, *self._texts.levels}):
            having = np.searchsorted(numbers.starts, np.flatnonzero(numbers.columns == column), "right") - 1
            found = self._texts.observe(column, numbers.texts.get(column, ()), having)
            changes += [(*it, blind_spots.MOST_KEYS) for it in found]
        for event, column, is_lost, slot in sorted(changes):
            if not self._columns.is_wanted(path := tuple(self._columns.paths[column])):
                continue
            [value] = column_at([events.documents[event]], path)
            name, key = self._columns.names[column], events.keys[event] if slot > 0 else None
            spots.append(blind_spots.of_field(event, name, is_lost, value, slot, key))
        return spots

    def score_numbers(
        self, numbers: Numbers, slots: Ints, times: Ints, offsets: Ints, events: Events | None = None
    ) -> Scored:
        """`offsets` are the minutes by which each event's clocks are ahead of UTC."""
        first_event, store, peers = self._store.events + 1, self._store, self._peers

        def family(event: int, column: int) -> int:
            return peers.place_of(events.keys[event], column) if events else 0

        rows, places = store.admit(slots, numbers.starts, numbers.columns, family)
        lost = []
        if events and not self._window_series:  # a window lacks a mean whenever it has few events
            gaps = store.lost_fields(slots, numbers.starts, rows, places, times)
            lost = self._lost_fields(events, slots, numbers, gaps)
        peers.reserve(len(self._columns.paths))
        self._calibrator.reserve(len(self._columns.paths))
        times = np.where(times == NO_TIME, places * _UNTIMED_STEP, times)
        local, roles = local_times(times, self._zone), np.array(self._columns.roles, np.int64)
        chunk = _ReadingChunk(first_event, slots, times, local, offsets, numbers.starts, rows, numbers.values)
        state = _SeriesState(
            self._calibrator.peers,
            peers.spikes,
            np.array([bool(_NAMELESS.fullmatch(it)) for it in self._columns.names], np.bool_),
            peers.family_spikes,
            peers.families,
            peers.keys,
            store.role_votes,
            roles,
            self._learning,
        )
        details = np.repeat(NOT_SCORED, len(rows))
        _score_readings(store.series, state, chunk, self._method, details)
        strongest, surprise, in_fault, waiting = _by_event(details, numbers.starts)
        scored = ScoredReadings(self._columns, numbers, details)
        return Scored(
            surprise,
            strongest[:, None] / math.log(10),
            own=np.ones(len(slots), np.bool_),
            explain=scored.explain,
            in_fault=in_fault,
            blind_spots=lost,
            field_state=scored.field_state,
            symptoms=scored.symptoms,
            explain_fields=scored.explain,
            readings=scored.published(),
            waiting=np.where(waiting > 0, waiting, WARM_UP - places),
        )

    def maintain(self, keys: int, diagnostics: Diagnostics) -> None:
        self._refit_peers(keys)
        columns = self._columns
        if freed := columns.make_room(keys):
            self._store.remove(np.array(freed))
            self._peers.clear(freed)
            self._texts.clear(freed)
            self._calibrator.peers[freed] = 0
            diagnostics.touched_all_keys = True
        is_empty = not (columns.paths or self._window_series) and self._store.events >= NO_FIELDS_AFTER
        empty = blind_spots.no_fields("no field holds a number") if is_empty else None
        full = blind_spots.too_many_fields() if columns.full_for > _FULL_FOR else None
        diagnostics.blind_spots += [
            BlindSpot(0, blind_spots.NO_FIELDS, empty),
            BlindSpot(0, blind_spots.TOO_MANY_FIELDS, full),
        ]

    def sparse_series(self, slots: Ints) -> dict[str, int]:
        overdue, sparse = slots[self._store.sent.data[slots] >= OVERDUE], {}
        for name in self._window_series:
            column = self._columns.column_of((name,))
            sparse[name] = (
                len(overdue) if column is None else self._store.with_fewer(WARM_UP, column, overdue)
            )
        return sparse

    def _refit_peers(self, keys: int) -> None:
        self._peers.keys = keys
        if keys > 1:  # or its peers would only be its own past
            self._calibrator.refit(self._method.prior)

    def restored(self, reset: set[str], diagnostics: Diagnostics) -> None:
        self._columns.index()
        if "series.roster" in reset:
            diagnostics.notices.append(
                "the key, time zone, window or detectors changed: each series is learned afresh"
            )

    def finish_training(
        self, keys: int, diagnostics: Diagnostics, time_limit: float | None
    ) -> Mapping[str, bytes]:
        self._refit_peers(keys)
        series = self._store.series
        if not any(series[slot]["count"].max() > WARM_UP for slot in series.slots()):
            raise UserError(f"too few readings to train on: a key needs over {WARM_UP}, and weeks are better")
        return {}

    def describe(self) -> list[str]:
        return self._columns.describe()


@kernel
def _score_readings(
    blocks: Blocks, state: _SeriesState, chunk: _ReadingChunk, method: Method, details: Records
) -> None:
    """The loop over events: each reading goes to its series, which fills in its details."""
    rows, starts = chunk.rows, chunk.starts
    for event in range(len(chunk.slots)):
        fields, time = blocks[chunk.slots[event]], chunk.times[event]
        for at in range(starts[event], starts[event + 1]):
            series = fields[rows[at]]
            if _measure(series, chunk.values[at], time, state, details[at]):
                fields[rows[at] : rows[at] + 1].view(np.uint8)[LEARNED_FROM:] = 0
            details[at].waiting = max(WARM_UP - series.count, 0)
            if len(fields) > 1 and series.count >= FIRST_READINGS and not math.isnan(details[at].value):
                standardise(series, details[at].value, chunk.first_event + event)
        for at in range(starts[event], starts[event + 1]):
            series, value = fields[rows[at]], details[at].value
            if math.isnan(value):
                continue
            local = float(chunk.local_times[event] + _clock_change(series, chunk.utc_offsets[event]))
            gap = float(abs(time - series.time)) if series.count else 0.0
            learns = state.learning or series.count < _LEARNS_UNTIL
            if series.count < FIRST_READINGS:
                keep_first_reading(series, value, local, gap)
            else:
                if gap:  # towards the median gap
                    series.cadence *= (
                        1.01 if gap > 1.1 * series.cadence else 0.99 if gap < 0.9 * series.cadence else 1
                    )
                if series.partner:
                    details[at].partner = fields[series.partner - 1].column
                reading = Reading(rows[at], value, local, gap, learns)
                spikes, keys = state.spikes[series.column], state.keys
                if state.is_nameless[series.column]:
                    spikes, keys = state.family_spikes[series.family], keys * (series.family > 0)
                others = Others(state.peers[series.column], spikes, keys)
                score_reading(fields, others, reading, method, details[at])
            if series.family:
                family = state.families[series.family, int(details[at].is_rate)]
                _compare_with_family(series, family, local, learns, method, details[at])
            series.time, series.count = time, series.count + learns


@kernel(allocates=False)
def _measure(series: Record, value: float, time: int, state: _SeriesState, details: Record) -> bool:
    """Notes what is scored of a reading: a gauge's value, a counter's rate, or NaN.

    Returns whether the series has just become a counter, or stopped being one.
    """
    value, was_counter = min(max(value, -_LARGEST), _LARGEST), series.role == COUNTER
    series.role = role_after(series, value, time, state.roles[series.column], state.role_votes)
    details.is_rate, details.in_fault = series.role == COUNTER, series.odd_readings > 0
    details.fall = series.total - value if details.is_rate else 0.0
    rate = rate_of(series, value, time)
    details.value = rate if details.is_rate else value
    return bool(was_counter != details.is_rate)


@kernel(allocates=False)
def _compare_with_family(
    series: Record, family: Record, time: float, learns: bool, method: Method, details: Record
) -> None:
    value, is_new = details.value, series.count < HISTORY
    if not series.count:
        series.is_newcomer = family.members > 0
    if series.is_newcomer and not is_new:
        series.accepted_at = time if series.unlike_readings else series.accepted_at
        series.is_newcomer = series.unlike_readings = 0
    if series.is_newcomer and not details.in_fault:
        surprise = unlike_family(series, family, value, method.tolerance)
        if surprise > 0 and not surprise <= details.surprise:
            describe_newcomer(family, surprise, details)
    if learns and not (details.in_fault or series.unlike_readings):
        learn_family(family, value, series.count == HISTORY)


@kernel(allocates=False)
def _clock_change(series: Record, utc_offset: int) -> int:
    """By how much the series' own clocks have been put forward since its first reading."""
    if not series.has_utc_offset:
        series.has_utc_offset, series.first_utc_offset = True, utc_offset
    minutes = utc_offset - series.first_utc_offset
    return int(minutes * MINUTE) if abs(minutes) <= _CLOCK_CHANGE else 0


@kernel
def _by_event(details: Records, starts: Ints) -> tuple[Floats, Floats, Flags, Ints]:
    """For each event: its fields' highest surprise, its own, whether a fault goes on, and its wait."""
    events = len(starts) - 1
    strongest, surprise = np.full(events, np.nan), np.full(events, np.nan)
    in_fault, waiting = np.zeros(events, np.bool_), np.zeros(events, np.int64)
    for event in range(events):
        highest, fields, soonest = 0.0, 0, WARM_UP
        for at in range(starts[event], starts[event + 1]):
            soonest = min(soonest, details[at].waiting)
            in_fault[event] |= details[at].in_fault
            if not math.isnan(details[at].surprise):
                highest, fields = max(highest, details[at].surprise), fields + 1
        if fields:
            strongest[event], surprise[event] = highest, sidak(highest, 1 / fields) if highest else 0.0
        elif starts[event] < starts[event + 1]:
            waiting[event] = soonest
    return strongest, surprise, in_fault, waiting
