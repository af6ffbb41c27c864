"""Scores log lines: each detector gives the sizes of its signs of trouble, and those become one p-value."""

from typing import Any

import numpy as np

from stream_ad import limits
from stream_ad.alerting.reasons import REDACTED, Explanation, Reason
from stream_ad.errors import UserError
from stream_ad.inputs.events import Events
from stream_ad.kernels import Ints
from stream_ad.kinds.base import Report, Scorer, Verdicts, key_fingerprint
from stream_ad.kinds.logs.evidence import Evidence, combine
from stream_ad.kinds.logs.headers import Level
from stream_ad.kinds.logs.holds import Holds
from stream_ad.kinds.logs.lines import Line, LineReader
from stream_ad.kinds.logs.ngram import Ngram
from stream_ad.kinds.logs.settings import NgramSettings, TemplateSettings
from stream_ad.kinds.logs.templates import Templates
from stream_ad.kinds.logs.tokens import tokenize
from stream_ad.kinds.logs.witness import Lines, Witness
from stream_ad.state.stateful import Stateful, stored
from stream_ad.topology.schema import PipelineSettings


class Secrecy(Stateful):
    """Once a redacted text has been learned, any alert might quote it, by way of a template or a session."""

    begun = stored("begun", False)

    def __init__(self, settings: PipelineSettings, reader: LineReader) -> None:
        super().__init__({"redact": settings.redact})
        self._redacts, self._reader = bool(settings.redact), reader

    def hidden_from(self, documents: list[Any]) -> int:
        """The position from which nothing may be quoted."""
        if self.begun or not self._redacts:
            return 0 if self.begun else len(documents)
        first = next((at for at, one in enumerate(documents) if self._reader.hides(one)), len(documents))
        self.begun = first < len(documents)
        return first


class LogScorer(Scorer):
    def __init__(self, settings: PipelineSettings, reader: LineReader, learning: bool) -> None:
        chosen: dict[str, Any] = {choice.name: choice.settings for choice in settings.detectors}
        chosen = chosen or {"templates": TemplateSettings()}
        self.detector_names = list(chosen)
        self._reader, self._learning, self._holds = reader, learning, Holds(key_fingerprint(settings))
        self._has_sessions, self._secrecy = bool(settings.session), Secrecy(settings, reader)
        self._witnesses: list[Witness] = [
            Ngram(one, learning) if isinstance(one, NgramSettings) else Templates(settings, one, learning)
            for one in chosen.values()
        ]
        self._evidence = [
            Evidence(witness.signs, {"settings": one, "session": settings.session, "redact": settings.redact})
            for witness, one in zip(self._witnesses, chosen.values(), strict=True)
        ]
        # The signs of all detectors, side by side.
        self._signs = [(witness, at) for witness in self._witnesses for at in range(len(witness.signs))]
        weights = np.array([witness.signs[at].weight for witness, at in self._signs])
        self._weights, self._ordering = weights / weights.sum(), np.array([not at for _, at in self._signs])
        severe = dict(
            zip(self._witnesses, (Level[one.page_from.upper()] for one in chosen.values()), strict=True)
        )
        self._pages_from = np.array([0 if one.signs[at].pages else severe[one] for one, at in self._signs])
        self._lasting = np.array([one.signs[at].lasts for one, at in self._signs])
        self._documents: list[Any] = []

    def sections(self) -> dict[str, Stateful]:
        return {"secrecy": self._secrecy, "holds": self._holds} | {
            f"{detector}.{name}": section
            for detector, witness, evidence in zip(
                self.detector_names, self._witnesses, self._evidence, strict=True
            )
            for name, section in {**witness.sections(), "evidence": evidence}.items()
        }

    def score(self, events: Events, slots: Ints, report: Report) -> Verdicts:
        lines: list[Line] = events.encoded
        levels = np.frombuffer(bytes([line.level for line in lines]), np.uint8).astype(np.int64)
        tokens = tokenize([line.message for line in lines], levels, limits.LOG_WORDS)
        run = Lines(lines, tokens, levels, events.keys, slots, events.times)
        heard = [witness.examine(run) for witness in self._witnesses]
        surprises = [
            evidence.judge(one.sizes, one.occasions, slots, self._learning)
            for evidence, one in zip(self._evidence, heard, strict=True)
        ]
        surprise, self._causes = combine(
            np.hstack(surprises), self._weights, self._ordering, self._pages_from, levels
        )
        if not all(evidence.ready for evidence in self._evidence):
            surprise[:] = np.nan
        self._documents, self._hidden_from = events.documents, self._secrecy.hidden_from(events.documents)
        quiet = levels < self._pages_from[self._causes]
        scores = np.column_stack([one.scores for one in heard])
        gaps = np.max([one.gaps for one in heard], axis=0) * self._lasting[self._causes]
        ongoing = self._holds.ongoing(surprise, gaps, slots)
        templates = next((one.templates for one in heard if one.templates), None)
        if templates:
            templates[self._hidden_from :] = [None] * (len(lines) - self._hidden_from)
        sessions = self._sessions(lines)
        return Verdicts(surprise, scores, heard[0].own, quiet, sessions, ongoing, templates=templates)

    def _sessions(self, lines: list[Line]) -> list[str | None] | None:
        if not self._has_sessions:
            return None
        sessions = [line.session for line in lines]
        for event in np.flatnonzero(~self._ordering[self._causes]).tolist():
            witness, sign = self._signs[self._causes[event]]
            sessions[event] = witness.other_session(event, sign) or sessions[event]
        return [one if event < self._hidden_from else None for event, one in enumerate(sessions)]

    def explain(self, event: int) -> Explanation:
        witness, sign = self._signs[self._causes[event]]
        account, document = witness.account(event, sign), self._documents[event]
        field = self._reader.texts.fields_of(document)[0]
        if event >= self._hidden_from:
            return Explanation(
                f"{account.headline} (redacted)", [Reason(field, REDACTED, [], 1.0)], account.large
            )
        reasons = [
            Reason(field, value, usual, round(1 / len(account.odd), 2)) for value, usual in account.odd
        ]
        return Explanation(f"{account.headline}: {account.detail}", reasons, account.large)

    def persists(self, event: int, reasons: list[Reason]) -> bool:
        accepted = filter(None, (witness.accepted(event) for witness in self._witnesses))
        return any(it.value == REDACTED or str(it.value) in text for text in accepted for it in reasons)

    def review(self, keys: int, report: Report) -> None:
        for witness, evidence in zip(self._witnesses, self._evidence, strict=True):
            witness.review(report)
            if self._learning:
                evidence.refresh()

    def restored(self, reset: set[str], report: Report) -> None:
        for name in self.detector_names:
            if f"{name}.evidence" in reset:
                report.notices.append(f"the settings of {name} changed: it calibrates anew")

    def finish_training(self, keys: int) -> None:
        for witness, evidence in zip(self._witnesses, self._evidence, strict=True):
            witness.finish_training()
            evidence.refresh()
            if not evidence.ready:
                raise UserError(
                    "too few lines to train on: it takes at least 128, and many thousands are better"
                )

    def describe(self) -> list[str]:
        fields = [f"text: {', '.join(self._reader.texts.fields_of(one))}" for one in self._documents[-1:]]
        return fields + [line for witness in self._witnesses for line in witness.describe()]
