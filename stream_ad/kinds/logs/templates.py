"""The `templates` detector: signals from a line's template, parameters, rate and session."""

import math
from collections.abc import Mapping

import numpy as np

from stream_ad.kernels import Floats, Ints, Record, Records
from stream_ad.kinds.base import Diagnostics
from stream_ad.kinds.logs.detector import Description, LineChunk, LogDetector, Signal, Signals, novelty_weight
from stream_ad.kinds.logs.drain import Drain, Template
from stream_ad.kinds.logs.lines import Level, Line
from stream_ad.kinds.logs.profiles import NOVELTY_FINDINGS, MatchedLines, Profiles
from stream_ad.kinds.logs.sessions import SessionAnomaly, Sessions, Step, StepCounts
from stream_ad.kinds.logs.settings import LogPipelineSettings, TemplateSettings
from stream_ad.kinds.text.tokens import FIRST_HASH
from stream_ad.state.stateful import Stateful
from stream_ad.stats.calendar import SECOND
from stream_ad.stats.signal_calibration import ABSENT
from stream_ad.wording import duration_in_words, expected_in_words, in_words, rounded, shortened

_Templates = Mapping[int, Template]

# Lines from `page_from` up are severe, and are calibrated apart, so that deploys do not hide them.
# So are errors, so that ever new warnings do not. The order is that of the calibrator's stored tails.
_SIGNALS = {
    "rank": Signal(0.5, always_pages=False),
    "severe novelty": Signal(0.2, always_pages=True, novelty=True),
    "new error": Signal(0.05, always_pages=True, novelty=True),
    "any novelty": Signal(0.03, always_pages=False),
    "severe burst": Signal(0.2, always_pages=True, persistent=True),
    "mild burst": Signal(0.03, always_pages=True, persistent=True),
    "silence": Signal(0.04, always_pages=True, persistent=True),
    "extra step": Signal(0.5, always_pages=True),
    "missing step": Signal(0.5, always_pages=True),
}
_RANK, _SEVERE_NOVELTY, _NEW_ERROR, _ANY_NOVELTY, _SEVERE_BURST, _MILD_BURST, _SILENCE = range(7)
_EXTRA, _MISSING = range(7, 9)

_OWN_HISTORY_FROM = 256  # lines. Until then, a key's lines are scored against those of all keys.
_LOWEST_RANK = -3.9  # with one for each level, all ranks stay below where a tail is extrapolated
_NATS = 4  # of rarity to a unit of size, which makes a tail with no history as slow as rarity's own
_UNSEEN_SIZE = 3  # what it adds never to have been seen
_ORDINARY_VALUE, _NEW_VALUE = 2.0, 4.5  # rarities
_SURE_SESSIONS = 1000
_MOST_WORDS = 5


class TemplateDetector(LogDetector):
    def __init__(self, pipeline: LogPipelineSettings, settings: TemplateSettings, learning: bool) -> None:
        self._severe = severe = int(Level[settings.page_from.upper()])
        # A template holds text, so it must not outlive a change to what is redacted.
        mining = {"similarity": settings.similarity, "redact": pipeline.redact}
        counting = mining | {"page_from": severe}
        self._drain = Drain(settings.similarity, mining, learning)
        self._own = Profiles(counting | pipeline.key_fingerprint, severe, keyed=True, learning=learning)
        self._pooled = Profiles(counting, severe, keyed=False, learning=learning) if pipeline.key else None
        self._steps = StepCounts(mining | {"session": pipeline.session}, learning)
        self._sessions = None
        if pipeline.session:
            self._sessions = Sessions(settings.session_timeout, self._steps, self._steps.fingerprint)
        self.signals = list(_SIGNALS.values())[: None if pipeline.session else _EXTRA]

    def sections(self) -> dict[str, Stateful]:
        sections: dict[str, Stateful] = {"drain": self._drain, "own": self._own}
        if self._pooled:
            sections["pooled"] = self._pooled
        if self._sessions is not None:
            sections |= {"steps": self._steps, "sessions": self._sessions}
        return sections

    def score(self, chunk: LineChunk) -> Signals:
        layouts, known = self._drain.match(chunk.tokens, chunk.levels), self._drain.templates
        ids = layouts["template"].tolist()
        matched = MatchedLines(layouts, chunk.tokens.first, chunk.tokens.codes, chunk.slots, chunk.times)
        found = pooled = self._own.score(matched, known)
        own = found["among"] >= _OWN_HISTORY_FROM
        if self._pooled:
            pooled = self._pooled.score(matched._replace(slots=0 * chunk.slots), known)
            by_pool = ~own | (pooled["lines"] == 0)
            for name in NOVELTY_FINDINGS:
                np.copyto(found[name], pooled[name], where=by_pool)

        novelty = found["rarity"] + np.maximum(found["value_rarity"] - _ORDINARY_VALUE, 0)
        sizes, peaks = self._sizes_and_peaks(found, pooled, novelty, chunk.levels)
        anomalies = {} if self._sessions is None else _session_anomalies(self._sessions, chunk, ids)
        for place, anomaly in anomalies.items():
            confidence = min(math.log1p(anomaly.similar) / math.log(_SURE_SESSIONS), 1) ** 2
            sizes[place] = anomaly.rarity * confidence
        gaps = np.where(found["burst"] == 0, 0, found["burst_among"] / np.maximum(found["burst_lines"], 1))

        def describe(at: int, signal: int) -> Description:
            if signal == _EXTRA:
                return _describe_extra_step(anomalies[at, signal], known)
            if signal == _MISSING:
                return _describe_missing_steps(anomalies[at, signal], known)
            return _describe_line(chunk, at, signal, found[at], known[ids[at]], known)

        def text_of(number: int) -> str | None:
            return known[number].text if number in known else None

        trained = self._drain.last_trained_id
        return Signals(
            sizes,
            peaks,
            novelty,
            own & (chunk.slots > 0),
            gaps,
            describe,
            templates=[known[number].text if number > trained else None for number in ids],
            template_of=lambda at, signal: text_of(
                found["silent_template"][at] if signal == _SILENCE else ids[at]
            ),
            accepted_template=lambda at: text_of(found["accepted"][at]),
            other_sessions={place: anomaly.session for place, anomaly in anomalies.items()},
        )

    def _sizes_and_peaks(
        self, found: Records, pooled: Records, novelty: Floats, levels: Ints
    ) -> tuple[Floats, Floats]:
        """Of all signals but those of sessions."""
        unseen, severe, errors = pooled["lines"] == 0, levels >= self._severe, levels >= Level.ERROR
        history = pooled["among"] / np.where(errors, 1, 2)
        newness = np.where(unseen, novelty_weight(history), np.clip(found["value_rarity"] - _NEW_VALUE, 0, 1))
        unusual = np.maximum(novelty, 2 * found["burst"])

        sizes, peaks = np.full((2, len(found), len(self.signals)), ABSENT)
        sizes[:, _RANK] = _LOWEST_RANK + levels + unusual / (unusual + 6)
        sizes[:, _ANY_NOVELTY] = (
            novelty + np.maximum(levels - Level.WARN, 0)
        ) / _NATS + _UNSEEN_SIZE * newness
        sizes[severe, _SEVERE_NOVELTY] = sizes[severe, _ANY_NOVELTY]
        sizes[np.arange(len(found)), np.where(severe, _SEVERE_BURST, _MILD_BURST)] = _or_absent(
            found["burst"]
        )
        sizes[:, _SILENCE] = _or_absent(found["silence"])
        peaks[severe & (unseen | (newness > 0)), _SEVERE_NOVELTY] = 0
        for table in (sizes, peaks):
            table[errors, _NEW_ERROR] = table[errors, _SEVERE_NOVELTY]
        peaks[:, _SEVERE_BURST] = _or_absent(found["severe_burst_ended"])
        peaks[:, _MILD_BURST] = _or_absent(found["mild_burst_ended"])
        peaks[:, _SILENCE] = _or_absent(found["silence_ended"])
        return sizes, peaks

    def maintain(self, diagnostics: Diagnostics) -> None:
        diagnostics.counts["evicted_templates"] += self._drain.maintain()
        if self._sessions is not None:
            diagnostics.counts["evicted_sessions"] += self._sessions.evicted
            self._sessions.evicted = 0

    def finish_training(self) -> None:
        self._drain.last_trained_id = self._drain.last_id
        if self._sessions is not None:
            self._sessions.forget_all()

    def describe(self) -> list[str]:
        sessions = [] if self._sessions is None else [f"sessions: {len(self._sessions):,}"]
        return [f"templates: {len(self._drain.templates):,}", *sessions]


def _or_absent(sizes: Floats) -> Floats:
    return np.where(sizes > 0, sizes, ABSENT)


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


def _describe_line(
    chunk: LineChunk, at: int, signal: int, found: Record, template: Template, known: _Templates
) -> Description:
    line = chunk.lines[at]
    if signal == _SILENCE:
        return _describe_silence(found, known)
    if signal in (_SEVERE_BURST, _MILD_BURST) or (signal == _RANK and 2 * found["burst"] > found["rarity"]):
        return _describe_burst(found, template, line)
    if found["value_rarity"] > max(found["rarity"] / 2, _ORDINARY_VALUE):
        word = chunk.tokens.word(chunk.tokens.first[at] + found["position"])
        return _describe_value(found, template, line, word)
    return _describe_rare_template(found, template, line, known)


def _describe_rare_template(found: Record, template: Template, line: Line, known: _Templates) -> Description:
    count, among = round(found["lines"]), round(found["among"])
    headline = f"new {line.level.name} message"
    if count:
        headline = f"rare {line.level.name} message ({count:,} of the last {among:,} lines)"
    familiar = {word for one in known.values() if one.id < template.id for word in one.first_words}
    words = dict.fromkeys(word for word in template.first_words if word and word[1:] and word not in familiar)
    new = [shortened(word) for word in words if word in line.message][:_MOST_WORDS] or [template.text]
    return Description(
        headline, shortened(line.message), [(word, []) for word in new], line.level >= Level.ERROR
    )


def _describe_value(found: Record, template: Template, line: Line, word: str) -> Description:
    low, high, commonest = found[["low", "high", "commonest"]].item()
    usual: list[int | float | str] = []
    if not math.isnan(high):
        usual = [rounded(end, 10 * max(high - low, abs(high) / 10, 1e-9)) for end in (low, high)]
    elif commonest < FIRST_HASH:
        usual = [int(commonest) if commonest.is_integer() else commonest]
    elif commonest in template.codes:
        usual = [shortened(it) for it in [template.first_words[template.codes.index(commonest)]] if it]
    usually = f" (usually {expected_in_words(usual)})" if usual else ""
    detail = f"{in_words(shortened(word))}{usually} in {shortened(line.message)}"
    headline = f"unusual value in a known {line.level.name} message"
    return Description(headline, detail, [(shortened(word), usual)], line.level >= Level.ERROR)


def _describe_burst(found: Record, template: Template, line: Line) -> Description:
    lines, among, usual = found[["burst_lines", "burst_among", "burst_usual"]].item()
    usually = "under 1" if usual < 1 else f"{usual:,.0f}"
    figures = f"{lines:,.0f} of the last {among:,.0f} lines; usually {usually}"
    headline = f"burst of one {line.level.name} message ({figures})"
    return Description(headline, shortened(line.message), [(template.text, [])], line.level >= Level.ERROR)


def _describe_silence(found: Record, known: _Templates) -> Description:
    text = _text(int(found["silent_template"]), known)
    silent, gap = (
        duration_in_words(SECOND * found[name]) if found["in_seconds"] else f"{found[name]:,.0f} lines"
        for name in ("silent_for", "usual_gap")
    )
    return Description(
        f"a regular message has stopped (none for {silent}; usually every {gap})", text, [(text, [])], False
    )


def _describe_extra_step(anomaly: SessionAnomaly, known: _Templates) -> Description:
    [(number, count)] = anomaly.steps
    step = _text(number, known) + (f" ({count:,} times)" if count > 1 else "")
    return _describe_session(f"a session has an extra step ({_share(anomaly)} had it)", anomaly, [step])


def _describe_missing_steps(anomaly: SessionAnomaly, known: _Templates) -> Description:
    headline = f"a session stopped short of a step ({_share(anomaly)} did)"
    return _describe_session(headline, anomaly, [_missing(step, known) for step in anomaly.steps])


def _missing(step: Step, known: _Templates) -> str:
    return _text(step[0], known) + (f" (only {step[1] - 1} of {step[1]} or more)" if 1 < step[1] <= 8 else "")


def _describe_session(headline: str, anomaly: SessionAnomaly, steps: list[str]) -> Description:
    return Description(
        headline, f"{anomaly.session}: {'; '.join(steps)}", [(step, []) for step in steps], False
    )


def _share(anomaly: SessionAnomaly) -> str:
    return f"{anomaly.others:,.0f} of {anomaly.similar:,.0f} similar ones"


def _text(number: int, known: _Templates) -> str:
    return known[number].text if number in known else "(its template has been evicted)"
