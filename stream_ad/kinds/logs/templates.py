"""The `templates` detector: signals from a line's template, parameters, rate, endpoint and session."""

import math

import numpy as np

from stream_ad.explanations import Cascade
from stream_ad.kernels import Floats, Records
from stream_ad.kinds.base import Diagnostics
from stream_ad.kinds.logs import migration
from stream_ad.kinds.logs.descriptions import (
    describe_burst,
    describe_endpoint,
    describe_extra_step,
    describe_missing_steps,
    describe_rare_template,
    describe_return,
    describe_silence,
    describe_value,
)
from stream_ad.kinds.logs.detector import Description, LineChunk, LogDetector, Signal, Signals
from stream_ad.kinds.logs.drain import Drain
from stream_ad.kinds.logs.endpoints import Endpoints, subject_for
from stream_ad.kinds.logs.lines import Level
from stream_ad.kinds.logs.profiles import NOVELTY_FINDINGS, MatchedLines, Profiles
from stream_ad.kinds.logs.sessions import NOTABLE, SessionAnomaly, Sessions, StepCounts
from stream_ad.kinds.logs.settings import LogPipelineSettings, TemplateSettings
from stream_ad.state.stateful import SavedState, Stateful
from stream_ad.stats.signal_calibration import SignalCalibrator, Sort

_OF_A_RETURN = Cascade(1, is_told_once=True)
# One wave has many statuses and endpoints. But one that later becomes an outage is a further fault.
_OF_A_REQUEST, _OF_AN_OUTAGE = Cascade(1), Cascade(1, within=128)
# The order is that of the calibrator's stored state. Lines from `page_from` up are severe.
_SIGNALS = {
    "rank": Signal(Sort.RANK, 0.5),
    "new message": Signal(Sort.NEWS, 0.1),
    "new value": Signal(Sort.NEWS, 0.05),
    "return": Signal(Sort.NEWS, 0.01, grave_from=Level.FATAL, cascade=_OF_A_RETURN),
    "lasting return": Signal(
        Sort.NEWS, 0.02, cascade=_OF_A_RETURN
    ),  # which stray lines of other errors do not hide
    "severe burst": Signal(Sort.RUN, 0.15, always_pages=True),
    "mild burst": Signal(Sort.RUN, 0.03, always_pages=True),
    "silence": Signal(Sort.RUN, 0.04, always_pages=True, cascade=Cascade(2, is_absence=True)),
    "failing endpoint": Signal(Sort.RUN, 0.05, always_pages=True),
    "slow endpoint": Signal(Sort.RUN, 0.05, always_pages=True),
    "extra step": Signal(Sort.SIZE, 0.5, always_pages=True),
    "missing step": Signal(Sort.SIZE, 0.5, always_pages=True),
}
_RANK, _NEW, _VALUE, _RETURN, _LASTING_RETURN, _SEVERE_BURST, _MILD_BURST, _SILENCE = range(8)
_FAILING, _SLOW, _EXTRA, _MISSING = range(8, 12)
_OUTAGE = "most requests fail"

_OWN_HISTORY_FROM = 256  # lines. Until then, a key's lines are scored against those of all keys.
_ORDINARY_VALUE, _NEW_VALUE = 2.0, 5.0  # rarities
_LEAST_MILD_RISE = 5  # times the usual rate, or it matters to nobody
_LASTING = 3  # lines of a return
_SURE_SESSIONS = 1000


class TemplateDetector(LogDetector):
    def __init__(self, pipeline: LogPipelineSettings, settings: TemplateSettings, learning: bool) -> None:
        self._severe = severe = int(Level[settings.page_from.upper()])
        # A template holds text, so it must not outlive a change to what is redacted.
        mining = {"similarity": settings.similarity, "redact": pipeline.redact}
        counting = mining | {"page_from": severe}
        self._drain = Drain(settings.similarity, mining, learning)
        self._own = Profiles(counting | pipeline.key_fingerprint, severe, keyed=True, learning=learning)
        self._pooled = Profiles(counting, severe, keyed=False, learning=learning) if pipeline.key else None
        self._endpoints = Endpoints({"redact": pipeline.redact} | pipeline.key_fingerprint, learning)
        self._steps = StepCounts(mining | {"session": pipeline.session}, learning)
        self._sessions = None
        if pipeline.session:
            self._sessions = Sessions(settings.session_timeout, self._steps, self._steps.fingerprint)
        self.signals = list(_SIGNALS.values())[: None if pipeline.session else _EXTRA]

    def sections(self) -> dict[str, Stateful]:
        sections: dict[str, Stateful] = {"drain": self._drain, "own": self._own, "endpoints": self._endpoints}
        if self._pooled:
            sections["pooled"] = self._pooled
        if self._sessions is not None:
            sections |= {"steps": self._steps, "sessions": self._sessions}
        return sections

    def score(self, chunk: LineChunk) -> Signals:
        layouts, known = self._drain.match(chunk.tokens, chunk.levels), self._drain.templates
        ids = layouts["template"].tolist()
        requests, tokens = [line.request for line in chunk.lines], chunk.tokens
        is_request = np.frombuffer(bytearray(map(bool, requests)), np.bool_)
        matched = MatchedLines(
            layouts, tokens.first, tokens.codes, chunk.slots, chunk.times, chunk.has_level, is_request
        )
        found = pooled = self._own.score(matched, known)
        own = found["among"] >= _OWN_HISTORY_FROM
        if self._pooled:
            pooled = self._pooled.score(matched._replace(slots=0 * chunk.slots), known)
            by_pool = ~own | (pooled["lines"] == 0)
            for name in NOVELTY_FINDINGS:
                np.copyto(found[name], pooled[name], where=by_pool)

        novelty = found["rarity"] + np.maximum(found["value_rarity"] - _ORDINARY_VALUE, 0)
        served, routes = self._endpoints.score(requests, chunk.keys, found["time"])
        sizes, peaks = self._sizes_and_peaks(found, pooled, served, novelty, chunk)
        sizes[is_request, _NEW:_SEVERE_BURST] = 0  # one request is no news, whatever its status
        # Each wording would be news until enough have come. An error is worth that.
        sizes[(layouts["may_be_free"] > 0) & (chunk.levels < Level.ERROR), _NEW] = 0
        anomalies = {} if self._sessions is None else _session_anomalies(self._sessions, chunk, ids)
        for place, anomaly in anomalies.items():
            confidence = min(math.log1p(anomaly.similar) / math.log(_SURE_SESSIONS), 1) ** 2
            sizes[place] = 2 * math.expm1(max(anomaly.rarity * confidence - NOTABLE, 0))
        gaps = np.where(found["burst"] == 0, 0, found["burst_among"] / np.maximum(found["burst_lines"], 1))

        def describe(at: int, signal: int) -> Description:
            line, template, one = chunk.lines[at], known[ids[at]], found[at]
            if signal == _EXTRA:
                return describe_extra_step(anomalies[at, signal], known)
            if signal == _MISSING:
                return describe_missing_steps(anomalies[at, signal], known)
            if signal in (_FAILING, _SLOW):
                return describe_endpoint(served[at], signal - _FAILING, routes[at], line)
            if signal == _SILENCE:
                return describe_silence(one, known)
            if signal in (_RETURN, _LASTING_RETURN):
                return describe_return(pooled[at], template, line)
            if signal in (_SEVERE_BURST, _MILD_BURST) or (signal == _RANK and one["burst"] > one["rarity"]):
                return describe_burst(one, template, line)
            if signal == _VALUE or one["value_rarity"] > max(one["rarity"] / 2, _ORDINARY_VALUE):
                word = chunk.tokens.word(chunk.tokens.first[at] + one["position"])
                return describe_value(one, template, line, word)
            return describe_rare_template(one, template, line, known)

        def text_of(number: int) -> str | None:
            return known[number].text if number in known else None

        def subject_of(at: int, signal: int) -> str | None:
            if signal == _SILENCE:
                return text_of(found["silent_template"][at])
            if served["is_outage"][at]:
                return _OUTAGE
            if signal in (_FAILING, _SLOW):
                return subject_for(routes[at], signal - _FAILING)
            return text_of(ids[at])

        def is_accepted(at: int, subject: str) -> bool:
            accepted = np.flatnonzero(served["is_accepted"][at]).tolist()
            return subject == text_of(found["accepted"][at]) or any(
                subject.startswith(subject_for("", which)) for which in accepted
            )

        trained = self._drain.last_trained_id
        return Signals(
            sizes,
            peaks,
            novelty,
            own & (chunk.slots > 0),
            np.maximum(gaps, served["gap"]),
            describe,
            templates=[known[number].text if number > trained else None for number in ids],
            subject_of=subject_of,
            is_accepted=is_accepted,
            cascade_of=lambda at: (
                requests[at] and (_OF_AN_OUTAGE if served["is_outage"][at] else _OF_A_REQUEST)
            ),
            goes_on=pooled["since_return"] > 1,
            other_sessions={place: anomaly.session for place, anomaly in anomalies.items()},
        )

    def _sizes_and_peaks(
        self, found: Records, pooled: Records, served: Records, novelty: Floats, chunk: LineChunk
    ) -> tuple[Floats, Floats]:
        """Of all signals but those of sessions."""
        sizes, peaks = np.zeros((2, len(found), len(self.signals)))
        unusual, severe = np.maximum(novelty, 4 * np.log1p(found["burst"] / 6)), chunk.levels >= self._severe
        sizes[:, _RANK] = chunk.levels + unusual / (unusual + 6)
        sizes[:, _NEW], sizes[:, _VALUE] = pooled["lines"] == 0, found["value_rarity"] > _NEW_VALUE
        was_gone = (pooled["quiet_spell"] > 0) & (found["is_always_there"] == 0)
        sizes[:, _RETURN] = was_gone * pooled["is_back"]
        sizes[:, _LASTING_RETURN] = was_gone * (pooled["since_return"] == _LASTING) * _LASTING
        sizes[np.arange(len(found)), np.where(severe, _SEVERE_BURST, _MILD_BURST)] = found["burst"]
        sizes[found["burst_lines"] < _LEAST_MILD_RISE * found["burst_usual"], _MILD_BURST] = 0
        sizes[:, _SILENCE], peaks[:, _SILENCE] = found["silence"], found["silence_ended"]
        peaks[:, _SEVERE_BURST] = found["severe_burst_ended"]
        peaks[:, _MILD_BURST] = found["mild_burst_ended"]
        sizes[:, _FAILING:_EXTRA], peaks[:, _FAILING:_EXTRA] = served["size"], served["ended"]
        return sizes, peaks

    def convert_calibration(self, saved: SavedState, into: SignalCalibrator) -> None:
        migration.of_template_calibration(saved, into, list(_SIGNALS))

    def maintain(self, diagnostics: Diagnostics) -> None:
        diagnostics.counts["evicted_templates"] += self._drain.maintain()
        self._endpoints.maintain()
        if self._sessions is not None:
            diagnostics.counts["evicted_sessions"] += self._sessions.evicted
            self._sessions.evicted = 0

    def finish_training(self) -> None:
        self._drain.last_trained_id = self._drain.last_id
        if self._sessions is not None:
            self._sessions.forget_all()

    def describe(self) -> list[str]:
        sessions = [] if self._sessions is None else [f"sessions: {len(self._sessions):,}"]
        served = [f"endpoints: {count:,}"] if (count := len(self._endpoints)) else []
        return [f"templates: {len(self._drain.templates):,}", *served, *sessions]


def _session_anomalies(
    sessions: Sessions, chunk: LineChunk, ids: list[int]
) -> dict[tuple[int, int], SessionAnomaly]:
    """By line and signal."""
    anomalies = {}
    for at, (line, key, time) in enumerate(zip(chunk.lines, chunk.keys, chunk.times.tolist(), strict=True)):
        extra, missing = sessions.observe(line.session, ids[at], key or "", time)
        if anomaly := extra or missing:
            anomalies[at, _EXTRA if extra else _MISSING] = anomaly
    return anomalies
