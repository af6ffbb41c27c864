"""Which fields of a record are to blame, and what they usually are."""

from typing import Any

import numpy as np

from stream_ad.explanations import Cause, Explanation, Finding, Reason, stated
from stream_ad.fields.schema import Field, RecordSchema, code_at
from stream_ad.inputs.paths import format_path
from stream_ad.inputs.values import as_number, as_text, column
from stream_ad.kernels import Floats, Singles
from stream_ad.kinds.vectors import VectorEvidence
from stream_ad.stats.calibration import DETECTORS, RUN, SHARE
from stream_ad.stats.exceedances import FAULT
from stream_ad.stats.scaling import LARGEST_RAW
from stream_ad.wording import expected_in_words, in_words, quotable, rounded, shortened

_NEIGHBOURS = 24
_ODD, _RARE, _ODD_BY_ITSELF = 3.0, 4.6, 6.0  # a field's own surprise: about 1 in 20, 100 and 400
_LARGE_DEVIATION = 8.0
_SUFFIXES = {RUN: ". It follows a run of unusual events", SHARE: ". Many of the latest events are unusual"}
_MOST_REASONS, _SMALLEST_SHARE = 3, 0.15


def explain_record(document: Any, found: VectorEvidence, fields: RecordSchema, has_key: bool) -> Explanation:
    scored, at = found.scored, found.at
    row, slot = scored.queries.rows[at], int(scored.queries.slots[at])
    evidence, by_field = scored.calibrated.evidence[at], scored.calibrated.by_field[at]
    reference = found.baseline.windows.reference(slot)
    present = _present(row)
    gaps = np.square((reference - row[:, None]) * present[:, None], dtype=np.float64)

    # When no field is odd by itself, the blame goes to those that differ from the most similar events.
    alone = bool(
        by_field.max() > _ODD_BY_ITSELF or (evidence not in (DETECTORS, SHARE) and by_field.max() > _ODD)
    )
    # Beyond a fault's, a surprise says more of a field's tail than of its part in the event.
    weights = np.square(by_field.clip(_ODD, FAULT) - _ODD, dtype=np.float64) * (1 + np.log1p(by_field) / 8)
    if not alone:
        weights = gaps[:, _nearest(gaps)[:5]].mean(axis=1)
        # Of two fields that have come apart, the one at a rare value has more likely moved.
        weights[np.flatnonzero(by_field > _RARE)] += 1.5 * weights.sum()
    blame = [(float(weights[_span(field)].sum()), field) for field in fields.used if present[field.column]]
    total = sum(weight for weight, _ in blame)
    blame = sorted(blame, key=lambda pair: -pair[0])[:_MOST_REASONS]
    if not total:
        return stated("the record is unusual as a whole")

    quoted: int | float | str
    findings: list[Finding] = []
    large = evidence >= RUN
    is_pooled = has_key and not found.baseline.windows.keyed
    whose = " in similar events" * (not alone) + " across all keys" * is_pooled
    for weight, field in blame:
        if findings and weight / total < _SMALLEST_SHARE:
            break
        peers = reference if alone else reference[:, _nearest(np.delete(gaps, _span(field), axis=0))]
        [value], share = column([document], field.path), round(weight / total, 2)
        if field.kind == "category":
            quoted, expected = shortened(as_text(value)), _usual(field, peers[field.column + 1])
        else:
            quoted, expected = quotable(as_number(value)), _range(field, peers[field.column], found, slot)
            large |= abs(row[field.column]) > _LARGE_DEVIATION
        reason = Reason(format_path(field.path), quoted, expected, share)
        findings.append(Finding(_sentence(reason, quoted, whose), [reason], [field.path], share))
    first = findings[0].reasons[0]
    suffix = _SUFFIXES.get(evidence, "")
    cause = Cause(first.field, first.value, first.expected)
    return Explanation(findings, bool(large), suffix, cause, is_collective=bool(evidence == SHARE))


def _present(values: Singles) -> Any:
    return (values != 0) | ~np.signbit(values)


def _span(field: Field) -> slice:
    return slice(field.column, field.column + (3 if field.kind == "category" else 1))


def _nearest(gaps: Floats) -> Any:
    return np.argsort(gaps.sum(axis=0), kind="stable")[:_NEIGHBOURS]


def _range(field: Field, values: Singles, found: VectorEvidence, slot: int) -> list[int | float | str]:
    values, windows = np.sort(values[_present(values)]), found.baseline.windows
    if not len(values):
        return []
    centre, scale = (
        float(windows.centres.data[slot, field.column]),
        float(windows.scales.data[slot, field.column]),
    )
    return _ends(values[[len(values) // 100, -1 - len(values) // 100]].tolist(), centre, scale)


def _ends(ends: list[float], centre: float, scale: float) -> list[int | float | str]:
    return [rounded(min(max(centre + end * scale, -LARGEST_RAW), LARGEST_RAW), scale) for end in ends]


def _usual(field: Field, positions: Singles) -> list[int | float | str]:
    distinct, counts = np.unique(positions[_present(positions)], return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[:3]
    codes = [code_at(float(distinct[at])) for at in commonest if counts[at] >= counts.max() / 20]
    return [name for code in codes if (name := field.names.get(code))]


def _sentence(reason: Reason, quoted: int | float | str, whose: str) -> str:
    sentence = f"{reason.field} is {in_words(quoted)}"
    if not reason.expected:
        return sentence
    low, high = reason.expected[0], reason.expected[-1]
    is_inside = not isinstance(low, str) and as_number(low) <= as_number(quoted) <= as_number(high)
    if is_inside or quoted in reason.expected:
        return f"{sentence}, which is odd only together with the other fields or events"
    return f"{sentence}; usually {expected_in_words(reason.expected)}{whose}"
