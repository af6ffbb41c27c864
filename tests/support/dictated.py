"""A kind whose scores the events dictate, so that the alert policy is tested apart from any detector."""

import math

import numpy as np

from stream_ad.explanations import Cause, Explanation, FieldState, Finding, Reason
from stream_ad.kinds.base import Kind, Readings, Scored, Scorer

NOT_SCORED = ("at", "host", "team", "learned")


class DictatedScorer(Scorer):
    """A field is usually 90 to 110, and each unit beyond that divides the p-value by ten.

    An event that says `learned` is ordinary wherever it is.
    """

    detector_names = ["told"]  # noqa: RUF012

    def sections(self):
        return {}

    def finish_training(self, keys, diagnostics, time_limit):
        return {}

    def score(self, events, slots, diagnostics):
        numbers = [
            {name: value for name, value in document.items() if name not in NOT_SCORED}
            for document in events.documents
        ]
        learned = np.array([document.get("learned", False) for document in events.documents])
        beyond = [max((abs(it - 100) - 10 for it in row.values()), default=0) for row in numbers]
        surprise = np.maximum(beyond, 0) * math.log(10) * ~learned
        names = sorted({name for row in numbers for name in row})
        values = np.array([[row.get(name, np.nan) for name in names] for row in numbers], float)

        def explain(event):
            odd = sorted(numbers[event].items(), key=lambda pair: -abs(pair[1] - 100))
            reasons = [Reason(name, value, [90, 110], 1 / len(odd)) for name, value in odd]
            finding = Finding(f"{odd[0][0]} is {odd[0][1]}", reasons, quotes=())
            return Explanation([finding], abs(odd[0][1] - 100) > 50, cause=Cause(odd[0][0]))

        return Scored(
            surprise,
            surprise[:, None],
            slots > 0,
            explain,
            field_state=lambda event, field: FieldState(None, accepted_at=float(learned[event])),
            readings=readings_around_100(names, values),
        )


def readings_around_100(names, table):
    """`table` has a row for each event."""
    starts, values = np.arange(len(table) + 1) * len(names), table.flatten()
    return Readings(
        starts, np.tile(np.array(names, object), len(table)), values, values * 0 + 90, values * 0 + 110
    )


class Dictated(Kind):
    def new_scorer(self, *, learning, training):
        return DictatedScorer()
