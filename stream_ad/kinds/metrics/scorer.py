"""The `series` detector over one partition."""

import math

import numpy as np

from stream_ad.alerting.reasons import REDACTED, Explanation, Reason
from stream_ad.errors import UserError
from stream_ad.inputs.events import Events
from stream_ad.inputs.messages import NO_TIME
from stream_ad.inputs.paths import format_path
from stream_ad.kernels import Flags, Floats, Ints, kernel
from stream_ad.kinds.base import Readings, Report, Scorer, Verdicts, key_fingerprint
from stream_ad.kinds.metrics import details as detail
from stream_ad.kinds.metrics.calibration import EvidenceHistory, shared_among
from stream_ad.kinds.metrics.columns import Columns, Numbers
from stream_ad.kinds.metrics.local_time import local_times
from stream_ad.kinds.metrics.roster import Roster
from stream_ad.kinds.metrics.scoring import score_readings
from stream_ad.kinds.metrics.settings import SeriesSettings
from stream_ad.kinds.metrics.step import WARM_UP
from stream_ad.kinds.metrics.wording import is_large, reason_of, sentence
from stream_ad.kinds.record_reasons import persists
from stream_ad.kinds.records import NO_FIELDS_NOTICE_AT, Causes, field_rules
from stream_ad.state.stateful import Stateful
from stream_ad.topology.schema import PipelineSettings

_UNTIMED_STEP = 60_000  # milliseconds between a key's events that have no time
_MOST_REASONS = 3


class SeriesScorer(Scorer):
    warm_up_events = WARM_UP

    def __init__(self, settings: PipelineSettings, series: SeriesSettings, learning: bool) -> None:
        self.detector_names = ["series"]
        self._zone, self._series, self._learning = settings.time_zone, series, learning
        window = settings.window and settings.window.fingerprint
        fingerprint = key_fingerprint(settings) | {"time_zone": settings.time_zone, "window": window}
        self._columns = Columns(field_rules(settings), fingerprint)
        self._roster, self._history = Roster(fingerprint), EvidenceHistory(fingerprint)
        self._causes = Causes(fingerprint)
        self._numbers, self._slots = self._columns.read([]), np.zeros(0, np.int64)
        self._details: Floats = np.zeros((0, detail.WIDTH))

    def sections(self) -> dict[str, Stateful]:
        parts = {
            "columns": self._columns,
            "roster": self._roster,
            "history": self._history,
            "causes": self._causes,
        }
        return {f"series.{name}": section for name, section in parts.items()}

    def score(self, events: Events, slots: Ints, report: Report) -> Verdicts:
        self._numbers = numbers = self._columns.read(events.documents)
        report.notices += self._columns.notices
        self._columns.notices.clear()
        first_event = self._roster.events + 1
        rows, places = self._roster.admit(slots, numbers)
        times = np.where(events.times == NO_TIME, places * _UNTIMED_STEP, events.times)
        self._slots, self._details = (
            slots,
            score_readings(
                (self._roster.series, self._roster.seasons),
                (slots, times, local_times(times, self._zone), numbers.starts),
                (rows, numbers.values, np.array(self._columns.roles, np.int64)[numbers.columns]),
                self._roster.verdicts,
                first_event,
                self._learning,
                self._series.accept_after * 1000.0,
            ),
        )
        evidence, held, waiting = _by_event(self._details, numbers.starts)
        surprise = self._history.judge(evidence, held, slots, self._learning)
        # Nothing in it to judge, such as a counter's reset.
        surprise[np.isnan(evidence) & (waiting == 0) & (places >= WARM_UP) & bool(self._columns.paths)] = 0
        return Verdicts(
            surprise,
            evidence[:, None] / math.log(10),
            own=np.ones(len(slots), np.bool_),
            ongoing=held,
            readings=self._readings(numbers),
            waiting=np.where(waiting > 0, waiting, np.maximum(WARM_UP - places, 1)),
        )

    def _readings(self, numbers: Numbers) -> Readings:
        shown = ~np.array(self._columns.hidden, np.bool_)[numbers.columns]
        events = np.repeat(np.arange(len(self._slots)), np.diff(numbers.starts))[shown]
        used, columns = np.unique(numbers.columns[shown], return_inverse=True)
        tables = np.full((3, len(self._slots), len(used)), np.nan)
        tables[:, events, columns] = self._details[shown][:, [detail.VALUE, detail.LOWEST, detail.HIGHEST]].T
        return Readings([self._columns.names[column] for column in used.tolist()], *tables)

    def _blamed(self, event: int) -> list[tuple[int, Floats, float]]:
        """The fields most to blame, each with its column, its details and its share."""
        span = slice(*self._numbers.starts[event : event + 2])
        details, columns = self._details[span], self._numbers.columns[span]
        weights = np.square(np.fmax(details[:, detail.EVIDENCE], 0.01)) * ~np.isnan(
            details[:, detail.EVIDENCE]
        )
        order = np.argsort(-weights, kind="stable")[:_MOST_REASONS].tolist()
        return [
            (int(columns[at]), details[at], round(float(weights[at] / weights.sum()), 2))
            for at in order
            if weights[at] > weights.max() / 2
        ]

    def explain(self, event: int) -> Explanation:
        blamed, names = self._blamed(event), self._columns.names
        facts, reasons, sentences = [], [], []
        for column, details, share in blamed:
            facts.append(reason_of(format_path(tuple(self._columns.paths[column])), details, share))
            if self._columns.hidden[column]:
                reasons.append(Reason(names[column], REDACTED, [], share))
                sentences.append(f"{names[column]} is unusual (redacted)")
            else:
                reasons.append(facts[-1])
                partner = "" if np.isnan(details[detail.PARTNER]) else names[int(details[detail.PARTNER])]
                sentences.append(sentence(facts[-1], details, partner))
        large = any(is_large(details) for _, details, _ in blamed)
        return Explanation(". ".join(sentences[:2]) or "the event is unusual", reasons, large, facts)

    def opened(self, event: int) -> None:
        self._causes.facts.data.pop(int(self._slots[event]), None)
        for column, details, _ in self._blamed(event)[:1]:
            fact, accepted_at = reason_of("", details, 1), np.nan_to_num(details[detail.ACCEPTED_AT])
            cause = [
                column,
                float(accepted_at),
                fact.value,
                [] if details[detail.SEASONAL] else fact.expected,
                bool(details[detail.RATE]),
            ]
            self._causes.facts.data[int(self._slots[event])] = cause

    def persists(self, event: int, reasons: list[Reason]) -> bool:
        if not (cause := self._causes.facts.data.get(int(self._slots[event]))):
            return False
        column, accepted_at, value, expected, of_rate = cause
        span = slice(*self._numbers.starts[event : event + 2])
        for details in self._details[span][self._numbers.columns[span] == column]:
            if bool(details[detail.RATE]) != of_rate:  # it kept growing, so it is now taken for a counter
                return not of_rate
            # A shift too slight to be held is learned by degrees.
            learned = persists({"mean": float(details[detail.MEAN])}, [Reason("mean", value, expected, 1)])
            return learned or np.nan_to_num(details[detail.ACCEPTED_AT]) not in (0, accepted_at)
        return False

    def review(self, keys: int, report: Report) -> None:
        self._history.refresh()
        if not self._columns.paths and self._roster.events == NO_FIELDS_NOTICE_AT:
            report.notices.append(
                "nothing is scored, since no field holds a number: see `fields` and `ignore`"
            )

    def restored(self, reset: set[str], report: Report) -> None:
        self._columns.index()
        if "series.roster" in reset:
            report.notices.append(
                "the key, time zone, window or detectors changed: each series is learned afresh"
            )

    def finish_training(self, keys: int) -> None:
        self._history.refresh()
        if not self._history.occasions[-1]:
            raise UserError(f"too few readings to train on: a key needs over {WARM_UP}, and weeks are better")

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
