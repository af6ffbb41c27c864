"""Joins a text's own p-value with its subject's, and tells the alerts which of the two an event is about.

A subject is a symptom of all keys together. While it goes on, ordinary events keep its alert open too, or a
lull would resolve the alert and the next text would fire it again.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from stream_ad.explanations import UNNAMED, Cause, Explanation, FieldState, Symptom
from stream_ad.kernels import Flags, Floats, kernel
from stream_ad.kinds.base import Scored, p_value_of
from stream_ad.kinds.text.subjects import SubjectScores
from stream_ad.stats.calibrator import sidak

_WEIGHT = 0.5  # a subject's share of the p-value
_ORDINARY = 1.0  # a surprise


def with_subjects(
    alone: Scored,
    subjects: SubjectScores,
    is_lasting: Callable[[int], bool],
    explain: Callable[[int], Explanation],
    keyed: bool,
) -> Scored:
    """`is_lasting` says whether a flood gave an event its own p-value. `explain` tells of its cluster."""
    assert alone.in_fault is not None
    surprise, by_subject = _combined(alone.surprise, subjects.surprise)
    in_flood, numbers, going_on = alone.in_fault, subjects.numbers.copy(), subjects.going_on
    during = np.array(list(map(bool, going_on)))
    # A subject's texts are often odd by themselves too. The flood that they make is no further fault.
    for event in np.flatnonzero(during & in_flood & (numbers == 0)).tolist():
        numbers[event] = going_on[event][-1] * is_lasting(event)
    on_subject = by_subject | [it in now for it, now in zip(numbers.tolist(), going_on, strict=True)]
    holds = on_subject | (during & (alone.surprise < _ORDINARY))

    def symptoms(event: int) -> list[Symptom]:
        p_value, now = p_value_of(surprise[event]), going_on[event]
        if on_subject[event]:
            return [Symptom(_name(numbers[event]), p_value, 0.0, numbers[event] in now)]
        if holds[event]:
            return [Symptom(_name(it), p_value, 0.0, True) for it in now]
        # The alert on a subject would take in an unnamed symptom.
        return [Symptom(f"beside {_name(now[-1])}" if now else UNNAMED, p_value, 0.0, bool(in_flood[event]))]

    def explain_either(event: int) -> Explanation:
        if on_subject[event] and event in subjects.clusters:
            return explain(event)._replace(cause=Cause(_name(numbers[event])))
        return alone.explain(event)

    return replace(
        alone,
        surprise=surprise,
        explain=explain_either,
        in_fault=in_flood | (holds & during),
        across_keys=holds if keyed else None,
        symptoms=symptoms,
        field_state=lambda _, name: FieldState(None, float(name in map(_name, subjects.accepted))),
    )


def _name(subject: int) -> str:
    return f"subject {subject}"


@kernel
def _combined(alone: Floats, of_subject: Floats) -> tuple[Floats, Flags]:
    """Each text's surprise, and whether its subject gives it."""
    surprise, by_subject = alone.copy(), np.zeros(len(alone), np.bool_)
    for event in np.flatnonzero(~np.isnan(alone)):
        surprise[event] = sidak(alone[event], 1 - _WEIGHT)
        if of_subject[event]:
            together = sidak(of_subject[event], _WEIGHT)
            surprise[event], by_subject[event] = max(surprise[event], together), together > surprise[event]
    return surprise, by_subject
