"""Why an event is unusual. A scorer says it in full, and `publish` takes out what is redacted."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import msgspec

from stream_ad.inputs.paths import Path
from stream_ad.redaction import REDACTED, Redaction

UNNAMED = ""

_MOST_SENTENCES = 2
_WITHHELD = "; no value is quoted until each field in `redact` has been seen"

Value = TypeVar("Value")


class Reason(msgspec.Struct):
    field: str
    value: int | float | str | None
    expected: list[int | float | str]  # a range of numbers, or the usual categories
    share: float  # of the blame


class HeatMap(msgspec.Struct):
    """How unusual each part of a picture is."""

    box: tuple[int, int, int, int]  # what it covers: left, top, right and bottom, in the picture's pixels
    rows: list[str]  # from the top. Each has a digit for each cell, from 0 for ordinary to 9


class Finding(NamedTuple):
    """One thing that is unusual."""

    sentence: str
    reasons: list[Reason]
    quotes: Sequence[str | Path]  # the fields whose values these show. If one is redacted, they are withheld
    share: float = 1.0  # of the blame
    headline: str | None = None  # what may still be said then; by default, that those fields are unusual
    secret: bool = False  # withheld in any case, since it may quote an earlier event's redacted text


class Cause(msgspec.Struct):
    """The change that opens an alert. It is kept, to tell later whether it was accepted."""

    field: str  # in logs, a template's text
    value: int | float | str | None = None
    expected: list[int | float | str] = []
    accepted_at: float = 0.0  # as in `FieldState`
    is_rate: bool = False


class FieldState(NamedTuple):
    """Where the field of a `Cause` stands at a later event."""

    value: object
    accepted_at: float = 0.0  # differs once the scorer has taken a change for the new normal; zero for never
    is_rate: bool = False  # whether the value is a counter's rate


class Cascade(NamedTuple):
    """Of a symptom that is sporadic and seldom alone, as a log message is. Its size says how grave it is."""

    after: int  # it joins the open alerts once so many of them are recent, and at least as grave
    within: float = math.inf  # events, beyond which none is recent
    is_absence: bool = False  # so it goes on between the events that show it
    is_told_once: bool = False  # in an hour, though its alert may resolve sooner


class Symptom(NamedTuple):
    """Something that is odd in an event, and may be a fault of its own: a field, or a log message."""

    name: str  # as in `Cause.field`, or UNNAMED for the event as a whole
    p_value: float
    size: float  # its distance from what was expected, or zero
    in_fault: bool  # a fault goes on in it, whatever its p-value
    is_gross: bool = False  # several times what was expected
    cascade: Cascade | None = None
    # The rest is not for a scorer to say.
    is_anomaly: bool = False
    limit: int | None = None  # which of the pipeline's limits it is about

    @property
    def is_limit(self) -> bool:
        return self.limit is not None


class Explanation(NamedTuple):
    findings: list[Finding]  # the most to blame first
    large: bool  # whether the change is big enough to be critical, however sure we are of it
    suffix: str = ""  # ends the summary, and quotes nothing
    cause: Cause | None = None
    critical: bool | None = None  # from a kind that tells severity by itself, from size and duration
    is_collective: bool = False  # the event is an anomaly only as one of many, and may itself be innocent
    heat_map: HeatMap | None = None  # None too if the picture is redacted

    @property
    def reasons(self) -> list[Reason]:
        """Not redacted, so only for the alert policy."""
        return [reason for finding in self.findings for reason in finding.reasons]


def stated(sentence: str, large: bool = False, reasons: Sequence[Reason] = ()) -> Explanation:
    """For what quotes nothing, or nothing that is still to be redacted."""
    return Explanation([Finding(sentence, list(reasons), quotes=())], large)


def publish(
    explanation: Explanation, redaction: Redaction, withholds: bool = False, document: Any = None
) -> tuple[str, list[Reason]]:
    """An alert's summary and reasons. `withholds` says that no value at all may be quoted."""
    findings = [_masked(_redacted(it, redaction, withholds), redaction) for it in explanation.findings]
    if redaction and document:
        findings = [_scrubbed(it, redaction, document) for it in findings]
    summary = ". ".join(finding.sentence for finding in findings[:_MOST_SENTENCES]) + explanation.suffix
    why = _WITHHELD * (withholds and bool(explanation.reasons))
    return summary + why, Explanation(findings, explanation.large).reasons


def _redacted(finding: Finding, redaction: Redaction, withholds: bool) -> Finding:
    fields = finding.quotes or [reason.field for reason in finding.reasons]
    if not (finding.secret or (withholds and fields) or any(map(redaction.hides, finding.quotes))):
        return finding
    names = list(map(redaction.public_name, fields))
    headline = finding.headline or f"{' with '.join(names)} is unusual"
    return Finding(f"{headline} (redacted)", [Reason(names[0], REDACTED, [], finding.share)], ())


def _scrubbed(finding: Finding, redaction: Redaction, document: Any) -> Finding:
    """A field that is to blame may repeat the value of a redacted one."""
    sentence, reasons = finding.sentence, []
    for reason in finding.reasons:
        if isinstance(value := reason.value, str) and value != REDACTED:
            reason = Reason(
                reason.field, clean := redaction.scrub(value, document), reason.expected, reason.share
            )
            sentence = sentence.replace(f'"{value}"', f'"{clean}"')
        reasons.append(reason)
    return finding._replace(sentence=sentence, reasons=reasons)


def _masked(finding: Finding, redaction: Redaction) -> Finding:
    """The words that are blamed may be pieces of an address or a number."""
    sentence, private = redaction.masked(finding.sentence), redaction.private_in(finding.sentence)

    def shown(value: Value) -> Value | str:
        nonlocal sentence
        if not isinstance(value, str):
            return value
        if value and any(value.casefold() in it.casefold() for it in private):
            sentence = sentence.replace(f'"{value}"', f'"{REDACTED}"')
            return REDACTED
        return redaction.masked(value)

    reasons = [
        Reason(redaction.masked(it.field), shown(it.value), list(map(shown, it.expected)), it.share)
        for it in finding.reasons
    ]
    return finding._replace(sentence=sentence, reasons=reasons)
