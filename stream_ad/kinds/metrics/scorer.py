"""The `series` detector over one partition."""

import math
from collections.abc import Mapping

import numpy as np

from stream_ad.errors import UserError
from stream_ad.fields.rules import field_rules
from stream_ad.inputs.events import Events
from stream_ad.inputs.messages import NO_TIME
from stream_ad.kernels import Flags, Floats, Ints, kernel
from stream_ad.kinds.base import Diagnostics, Scored, Scorer
from stream_ad.kinds.metrics import details as detail
from stream_ad.kinds.metrics.calibration import EvidenceHistory, shared_among
from stream_ad.kinds.metrics.columns import Columns
from stream_ad.kinds.metrics.explanation import ScoredReadings
from stream_ad.kinds.metrics.roster import Roster
from stream_ad.kinds.metrics.scoring import score_readings
from stream_ad.kinds.metrics.settings import SeriesSettings
from stream_ad.kinds.metrics.step import WARM_UP
from stream_ad.kinds.records.scorer import NO_FIELDS_NOTICE_AT
from stream_ad.settings.pipeline import PipelineSettings
from stream_ad.state.stateful import Stateful
from stream_ad.stats.calendar import local_times

_UNTIMED_STEP = 60_000  # milliseconds between a key's events that have no time


class SeriesScorer(Scorer):
    warm_up_events = WARM_UP

    def __init__(self, settings: PipelineSettings, series: SeriesSettings, learning: bool) -> None:
        self.detector_names = ["series"]
        self._zone, self._series, self._learning = settings.time_zone, series, learning
        window = settings.window and settings.window.fingerprint
        fingerprint = settings.key_fingerprint | {"time_zone": settings.time_zone, "window": window}
        self._columns = Columns(field_rules(settings), fingerprint)
        self._roster, self._history = Roster(fingerprint), EvidenceHistory(fingerprint)

    def sections(self) -> dict[str, Stateful]:
        return {
            "series.columns": self._columns,
            "series.roster": self._roster,
            "series.history": self._history,
        }

    def score(self, events: Events, slots: Ints, diagnostics: Diagnostics) -> Scored:
        numbers = self._columns.read(events.documents)
        diagnostics.notices += self._columns.notices
        self._columns.notices.clear()
        first_event = self._roster.events + 1
        rows, places = self._roster.admit(slots, numbers)
        times = np.where(events.times == NO_TIME, places * _UNTIMED_STEP, events.times)
        details = score_readings(
            (self._roster.series, self._roster.seasons),
            (slots, times, local_times(times, self._zone), numbers.starts),
            (rows, numbers.values, np.array(self._columns.roles, np.int64)[numbers.columns]),
            self._roster.verdicts,
            first_event,
            self._learning,
            self._series.accept_after * 1000.0,
        )
        evidence, held, waiting = _by_event(details, numbers.starts)
        surprise = self._history.judge(evidence, held, slots, self._learning)
        # Nothing in it to judge, such as a counter's reset.
        surprise[np.isnan(evidence) & (waiting == 0) & (places >= WARM_UP) & bool(self._columns.paths)] = 0
        scored = ScoredReadings(self._columns, numbers, details)
        return Scored(
            surprise,
            evidence[:, None] / math.log(10),
            own=np.ones(len(slots), np.bool_),
            explain=scored.explain,
            in_fault=held,
            field_state=scored.field_state,
            readings=scored.published(),
            waiting=np.where(waiting > 0, waiting, np.maximum(WARM_UP - places, 1)),
        )

    def maintain(self, keys: int, diagnostics: Diagnostics) -> None:
        self._history.refresh()
        if not self._columns.paths and self._roster.events == NO_FIELDS_NOTICE_AT:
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
        self._history.refresh()
        if not self._history.occasions[-1]:
            raise UserError(f"too few readings to train on: a key needs over {WARM_UP}, and weeks are better")
        return {}

    def describe(self) -> list[str]:
        return self._columns.describe()


@kernel
def _by_event(details: Floats, starts: Ints) -> tuple[Floats, Flags, Ints]:
    """The strongest evidence, whether a fault goes on, and the readings until any field is scored."""
    events = len(starts) - 1
    evidence, held, waiting = np.full(events, np.nan), np.zeros(events, np.bool_), np.zeros(events, np.int64)
    for event in range(events):
        strongest, fields, soonest = -math.inf, 0, WARM_UP
        for at in range(starts[event], starts[event + 1]):
            soonest = min(soonest, int(details[at, detail.WAITING]))
            held[event] |= details[at, detail.HELD] > 0
            if not math.isnan(details[at, detail.EVIDENCE]):
                strongest, fields = max(strongest, details[at, detail.EVIDENCE]), fields + 1
        if fields:
            evidence[event] = shared_among(strongest, fields)
        elif starts[event] < starts[event + 1]:
            waiting[event] = soonest
    return evidence, held, waiting
