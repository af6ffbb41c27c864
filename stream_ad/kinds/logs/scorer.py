"""Scores log lines: each detector gives the sizes of its signs of trouble, and those become one p-value."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from stream_ad import limits
from stream_ad.errors import UserError
from stream_ad.explanations import Cause, Explanation, FieldState, Finding, Reason
from stream_ad.inputs.events import Events
from stream_ad.kernels import Ints
from stream_ad.kinds.base import Diagnostics, Scored, Scorer
from stream_ad.kinds.logs.evidence import Evidence, combine
from stream_ad.kinds.logs.headers import Level
from stream_ad.kinds.logs.holds import Holds
from stream_ad.kinds.logs.lines import Line, LineReader
from stream_ad.kinds.logs.ngram import Ngram
from stream_ad.kinds.logs.settings import LogPipelineSettings, TemplateSettings
from stream_ad.kinds.logs.templates import Templates
from stream_ad.kinds.logs.witness import Lines, Witness
from stream_ad.kinds.text.settings import NgramSettings
from stream_ad.kinds.text.tokens import tokenize
from stream_ad.state.stateful import Stateful, stored


class Secrecy(Stateful):
    """Once a redacted text has been learned, any alert might quote it, by way of a template or a session."""

    begun = stored("begun", False)

    def __init__(self, settings: LogPipelineSettings, reader: LineReader) -> None:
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
    def __init__(self, settings: LogPipelineSettings, reader: LineReader, learning: bool) -> None:
        chosen = settings.detector_settings(templates=TemplateSettings())
        self.detector_names = list(chosen)
        self._reader, self._learning, self._holds = reader, learning, Holds(settings.key_fingerprint)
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
        self._text_fields: list[str] = []

    def sections(self) -> dict[str, Stateful]:
        return {"secrecy": self._secrecy, "holds": self._holds} | {
            f"{detector}.{name}": section
            for detector, witness, evidence in zip(
                self.detector_names, self._witnesses, self._evidence, strict=True
            )
            for name, section in {**witness.sections(), "evidence": evidence}.items()
        }

    def score(self, events: Events, slots: Ints, diagnostics: Diagnostics) -> Scored:
        lines: list[Line] = events.encoded
        levels = np.frombuffer(bytes([line.level for line in lines]), np.uint8).astype(np.int64)
        tokens = tokenize([line.message for line in lines], levels, limits.LOG_WORDS)
        run = Lines(lines, tokens, levels, events.keys, slots, events.times)
        heard = [witness.examine(run) for witness in self._witnesses]
        surprises = [
            evidence.judge(one.sizes, one.occasions, slots, self._learning)
            for evidence, one in zip(self._evidence, heard, strict=True)
        ]
        surprise, causes = combine(
            np.hstack(surprises), self._weights, self._ordering, self._pages_from, levels
        )
        if not all(evidence.ready for evidence in self._evidence):
            surprise[:] = np.nan
        documents, hidden_from = events.documents, self._secrecy.hidden_from(events.documents)
        self._text_fields = self._reader.texts.fields_of(documents[-1])
        gaps = np.max([one.gaps for one in heard], axis=0) * self._lasting[causes]
        templates = next((one.templates for one in heard if one.templates), None)
        if templates:
            templates[hidden_from:] = [None] * (len(lines) - hidden_from)

        def explain(event: int) -> Explanation:
            witness, sign = self._signs[causes[event]]
            account, field = witness.account(event, sign), self._reader.texts.fields_of(documents[event])[0]
            share = round(1 / max(len(account.odd), 1), 2)
            reasons = [Reason(field, value, usual, share) for value, usual in account.odd]
            sentence, secret = f"{account.headline}: {account.detail}", event >= hidden_from
            finding = Finding(sentence, reasons, [field], headline=account.headline, secret=secret)
            subjects = (it.subject(event, sign if it is witness else 0) for it in self._witnesses)
            return Explanation([finding], account.large, cause=next(map(Cause, filter(None, subjects)), None))

        def field_state(event: int, template: str) -> FieldState | None:
            accepted = any(witness.accepted(event) == template for witness in self._witnesses)
            return FieldState(None, accepted_at=1) if accepted else None

        return Scored(
            surprise,
            np.column_stack([one.scores for one in heard]),
            heard[0].own,
            explain,
            in_fault=self._holds.ongoing(surprise, gaps, slots),
            muted=levels < self._pages_from[causes],
            field_state=field_state,
            sessions=self._sessions(lines, causes, hidden_from) if self._has_sessions else None,
            templates=templates,
        )

    def _sessions(self, lines: list[Line], causes: Ints, hidden_from: int) -> list[str | None]:
        sessions = [line.session for line in lines]
        for event in np.flatnonzero(~self._ordering[causes]).tolist():
            witness, sign = self._signs[causes[event]]
            sessions[event] = witness.other_session(event, sign) or sessions[event]
        return [one if event < hidden_from else None for event, one in enumerate(sessions)]

    def maintain(self, keys: int, diagnostics: Diagnostics) -> None:
        for witness, evidence in zip(self._witnesses, self._evidence, strict=True):
            witness.maintain(diagnostics)
            if self._learning:
                evidence.refresh()

    def restored(self, reset: set[str], diagnostics: Diagnostics) -> None:
        for name in self.detector_names:
            if f"{name}.evidence" in reset:
                diagnostics.notices.append(f"the settings of {name} changed: it calibrates anew")

    def finish_training(
        self, keys: int, diagnostics: Diagnostics, time_limit: float | None
    ) -> Mapping[str, bytes]:
        for witness, evidence in zip(self._witnesses, self._evidence, strict=True):
            witness.finish_training()
            evidence.refresh()
            if not evidence.ready:
                raise UserError(
                    "too few lines to train on: it takes at least 128, and many thousands are better"
                )
        return {}

    def describe(self) -> list[str]:
        fields = [f"text: {', '.join(self._text_fields)}"] if self._text_fields else []
        return fields + [line for witness in self._witnesses for line in witness.describe()]
