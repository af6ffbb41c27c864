"""Scores log lines: each detector gives signals, each signal gets a p-value, and those are combined."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from stream_ad import limits
from stream_ad.errors import UserError
from stream_ad.explanations import UNNAMED, Cause, Explanation, FieldState, Finding, Reason, Symptom
from stream_ad.inputs.events import Events
from stream_ad.kernels import Flags, Floats, Ints, kernel
from stream_ad.kinds.base import Diagnostics, Scored, Scorer, p_value_of
from stream_ad.kinds.logs.detector import LineChunk, LogDetector, Signals
from stream_ad.kinds.logs.lines import Level, Line, LineReader
from stream_ad.kinds.logs.ngram import NgramDetector
from stream_ad.kinds.logs.settings import LogPipelineSettings, TemplateSettings
from stream_ad.kinds.logs.templates import TemplateDetector
from stream_ad.kinds.text.settings import NgramSettings
from stream_ad.kinds.text.tokens import tokenize
from stream_ad.state.stateful import Stateful, stored
from stream_ad.state.stores import Rows
from stream_ad.stats.calibrator import sidak
from stream_ad.stats.signal_calibration import SignalCalibrator, SignalChunk, Sort

_NOTABLE, _WORTH_PAGING, _SURE_BURST = math.log(100), math.log(1000), math.log(1e4)  # surprises
# A line's own p-value errs on the high side below ERROR, so levels keep their order when errors abound.
_BY_LEVEL = (0.25, 0.25, 0.5, 1.0, 1.0)
_MISSED_LINES = 8  # a burst is over when it has missed so many of its lines


class _SignalTable(NamedTuple):
    """The signals of all detectors, side by side."""

    weights: Floats
    ranks: Flags  # whether it is a detector's first, which ranks the ordinary lines
    pages_from: Ints  # a level
    sorts: Ints


class LogScorer(Scorer):
    def __init__(
        self, settings: LogPipelineSettings, reader: LineReader, learning: bool, training: bool
    ) -> None:
        self._training = training
        chosen = settings.detector_settings(templates=TemplateSettings())
        self.detector_names = list(chosen)
        self._reader, self._learning, self._has_sessions = reader, learning, bool(settings.session)
        self._bursts, self._redacted = (
            OngoingBursts(settings.key_fingerprint),
            RedactionLatch(settings, reader),
        )
        self._detectors: list[LogDetector] = [
            NgramDetector(one, learning)
            if isinstance(one, NgramSettings)
            else TemplateDetector(settings, one, learning)
            for one in chosen.values()
        ]
        self._calibrators = [
            SignalCalibrator(
                [signal.sort for signal in detector.signals],
                {"settings": one, "session": settings.session, "redact": settings.redact},
                detector.convert_calibration,
            )
            for detector, one in zip(self._detectors, chosen.values(), strict=True)
        ]
        # For each entry of the table, its detector's position and its own among that detector's signals.
        self._origins = [
            (source, at)
            for source, detector in enumerate(self._detectors)
            for at in range(len(detector.signals))
        ]
        self._table = self._signal_table([Level[one.page_from.upper()] for one in chosen.values()])
        self._text_fields: list[str] = []

    def _signal_table(self, page_from: list[Level]) -> _SignalTable:
        signals = [self._detectors[source].signals[at] for source, at in self._origins]
        weights = np.array([signal.weight for signal in signals])
        levels = [page_from[source] for source, _ in self._origins]
        return _SignalTable(
            weights=weights / weights.sum(),
            ranks=np.array([at == 0 for _, at in self._origins]),
            pages_from=np.where([signal.always_pages for signal in signals], Level.DEBUG, levels),
            sorts=np.array([signal.sort for signal in signals]),
        )

    def sections(self) -> dict[str, Stateful]:
        return {"secrecy": self._redacted, "holds": self._bursts} | {
            f"{name}.{part}": section
            for name, detector, calibrator in zip(
                self.detector_names, self._detectors, self._calibrators, strict=True
            )
            for part, section in {**detector.sections(), "evidence": calibrator}.items()
        }

    def score(self, events: Events, slots: Ints, diagnostics: Diagnostics) -> Scored:
        lines: list[Line] = events.encoded
        levels = np.frombuffer(bytes([line.level for line in lines]), np.uint8).astype(np.int64)
        tokens = tokenize([line.message for line in lines], levels, limits.LOG_WORDS)
        has_level = np.frombuffer(bytearray([line.has_level for line in lines]), np.bool_)
        # A line that states no level may be of any, so it pages as a warning does.
        paging_levels = np.where(has_level, levels, Level.WARN.value)
        chunk = LineChunk(lines, tokens, levels, has_level, events.keys, slots, events.times)
        results = [detector.score(chunk) for detector in self._detectors]
        surprises = [
            calibrator.surprises(_to_calibrate(chunk, detector, one), self._learning, self._training)
            for calibrator, detector, one in zip(self._calibrators, self._detectors, results, strict=True)
        ]
        surprise, causes = _combine(np.hstack(surprises), levels, paging_levels, self._table)
        if not all(calibrator.ready for calibrator in self._calibrators):
            surprise[:] = np.nan
        documents, hidden_from = events.documents, self._redacted.hidden_from(events.documents)
        self._text_fields = self._reader.texts.fields_of(documents[-1])
        gaps = np.max([one.burst_gaps for one in results], axis=0) * (self._table.sorts[causes] == Sort.RUN)
        templates = next((one.templates for one in results if one.templates), None)
        if templates:
            templates[hidden_from:] = [None] * (len(lines) - hidden_from)

        in_burst = self._bursts.ongoing(surprise, gaps, slots)
        muted = paging_levels < self._table.pages_from[causes]
        goes_on = next((one.goes_on for one in results if one.goes_on is not None), np.zeros_like(muted))

        def explain(event: int) -> Explanation:
            source, signal = self._origins[causes[event]]
            headline, detail, values, large = results[source].describe(event, signal)
            field, share = (
                self._reader.texts.fields_of(documents[event])[0],
                round(1 / max(len(values), 1), 2),
            )
            reasons = [Reason(field, value, usual, share) for value, usual in values]
            secret = event >= hidden_from
            finding = Finding(f"{headline}: {detail}", reasons, [field], headline=headline, secret=secret)
            subject = subject_of(event)
            return Explanation([finding], large, cause=Cause(subject) if subject else None)

        def subject_of(event: int) -> str:
            source, signal = self._origins[causes[event]]
            about = (one.subject_of(event, signal if at == source else 0) for at, one in enumerate(results))
            return next(filter(None, about), UNNAMED)

        def symptoms(event: int) -> list[Symptom]:
            """Its size is its level. A burst goes on between its lines, so then it cannot be told which."""
            p_value = p_value_of(surprise[event]) if surprise[event] > 0 else 1.0
            source, signal = self._origins[causes[event]]
            own = []
            if goes_on[event] or (not muted[event] and p_value < 0.5):
                cascade = results[source].cascade_of(event) or self._detectors[source].signals[signal].cascade
                figures = subject_of(event), p_value, float(levels[event]), bool(goes_on[event])
                own = [Symptom(*figures, cascade=cascade)]
            return own + [Symptom(UNNAMED, 1.0, 0.0, True)] * bool(in_burst[event])

        def field_state(event: int, subject: str) -> FieldState | None:
            accepted = any(one.is_accepted(event, subject) for one in results)
            return FieldState(None, accepted_at=1) if accepted else None

        return Scored(
            surprise,
            np.column_stack([one.scores for one in results]),
            results[0].own,
            explain,
            in_fault=in_burst | goes_on,
            muted=muted,
            symptoms=symptoms,
            field_state=field_state,
            sessions=self._sessions(lines, results, causes, hidden_from) if self._has_sessions else None,
            templates=templates,
        )

    def _sessions(
        self, lines: list[Line], results: list[Signals], causes: Ints, hidden_from: int
    ) -> list[str | None]:
        sessions = [line.session for line in lines]
        for event in np.flatnonzero(~self._table.ranks[causes]).tolist():
            source, signal = self._origins[causes[event]]
            sessions[event] = results[source].other_sessions.get((event, signal), sessions[event])
        return [one if event < hidden_from else None for event, one in enumerate(sessions)]

    def maintain(self, keys: int, diagnostics: Diagnostics) -> None:
        for detector, calibrator in zip(self._detectors, self._calibrators, strict=True):
            detector.maintain(diagnostics)
            if self._learning:
                calibrator.refresh()

    def restored(self, reset: set[str], diagnostics: Diagnostics) -> None:
        for name in self.detector_names:
            if f"{name}.evidence" in reset:
                diagnostics.notices.append(f"the settings of {name} changed: it calibrates anew")

    def finish_training(
        self, keys: int, diagnostics: Diagnostics, time_limit: float | None
    ) -> Mapping[str, bytes]:
        for detector, calibrator in zip(self._detectors, self._calibrators, strict=True):
            detector.finish_training()
            calibrator.refresh()
            if not calibrator.ready:
                raise UserError(
                    "too few lines to train on: it takes at least 128, and many thousands are better"
                )
        return {}

    def describe(self) -> list[str]:
        fields = [f"text: {', '.join(self._text_fields)}"] if self._text_fields else []
        return fields + [line for detector in self._detectors for line in detector.describe()]


def _to_calibrate(chunk: LineChunk, detector: LogDetector, found: Signals) -> SignalChunk:
    """Each level has its own news, so that deploys and ever new warnings hide no error. Errors give way to
    fatal lines. And the harmless lines that state no level are a group of their own."""
    levels = chunk.levels
    groups = np.where(chunk.has_level | (levels > Level.INFO), levels, len(Level))
    lowest_groups = np.where(levels == Level.FATAL, Level.ERROR.value, groups)
    grave = levels[:, None] >= np.array([signal.grave_from for signal in detector.signals])
    return SignalChunk(found.sizes, found.peaks, chunk.times, groups, lowest_groups, grave)


@kernel
def _combine(
    surprises: Floats, levels: Ints, paging_levels: Ints, table: _SignalTable
) -> tuple[Floats, Ints]:
    """Each line's surprise, and the signal that gave it. The signals share the p-value by fixed weights."""
    combined, causes = np.zeros(len(surprises)), np.zeros(len(surprises), np.int64)
    for line in range(len(surprises)):
        best, best_pages = -1.0, False
        for signal, ranks in enumerate(table.ranks):
            if not ranks and surprises[line, signal] <= _NOTABLE:
                continue
            by_level = ranks or table.sorts[signal] == Sort.NEWS
            weight = table.weights[signal] * (_BY_LEVEL[levels[line]] if by_level else 1.0)
            surprise = max(sidak(surprises[line, signal], weight), 0.0)
            if not ranks and surprise <= _NOTABLE:
                continue
            # Harmless novelty must not hide a signal that could page.
            pages = paging_levels[line] >= table.pages_from[signal] and surprise > _WORTH_PAGING
            if (pages and not best_pages) or (pages == best_pages and surprise > best):
                best, best_pages, causes[line] = surprise, pages, signal
        combined[line] = best
    return combined, causes


class OngoingBursts(Stateful):
    """Keeps an incident open between the lines of a sparse burst, where the key's other lines are normal."""

    lines_left = stored("lines_left", Rows(np.float64))

    def ongoing(self, surprise: Floats, gaps: Floats, slots: Ints) -> Flags:
        return _count_down(self.lines_left.data, np.where(surprise > _SURE_BURST, gaps, 0.0), slots)


@kernel
def _count_down(lines_left: Floats, gaps: Floats, slots: Ints) -> Flags:
    ongoing = np.zeros(len(slots), np.bool_)
    for line, slot in enumerate(slots):
        lines_left[slot] = max(lines_left[slot] - 1, _MISSED_LINES * gaps[line])
        ongoing[line] = lines_left[slot] > 0
    return ongoing


class RedactionLatch(Stateful):
    """Once a redacted text has been learned, any alert might quote it, by way of a template or a session."""

    latched = stored("begun", False)

    def __init__(self, settings: LogPipelineSettings, reader: LineReader) -> None:
        super().__init__({"redact": settings.redact})
        self._redacts, self._reader = bool(settings.redact), reader

    def hidden_from(self, documents: Sequence[Any]) -> int:
        """The position from which nothing may be quoted."""
        if self.latched or not self._redacts:
            return 0 if self.latched else len(documents)
        first = next((at for at, one in enumerate(documents) if self._reader.hides(one)), len(documents))
        self.latched = first < len(documents)
        return first
