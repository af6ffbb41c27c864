"""What a batch gives. The field names of a score are a public contract."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_ad.alerting.alerts import Alert
from stream_ad.alerting.incidents import GroupingRecord, Incident
from stream_ad.explanations import HeatMap, Reason
from stream_ad.inputs.messages import Rejection


class Waiting(msgspec.Struct, omit_defaults=True, gc=False):
    """Why an event has no score, and about how long that will last."""

    reason: str
    events: int | None = None
    seconds: int | None = None


class Score(msgspec.Struct, omit_defaults=True, gc=False):
    id: str
    pipeline: str
    partition: int
    offset: int
    key: str | None
    time: str | None
    status: Literal["scored", "warming_up"]
    score: float | None
    p_value: float | None
    anomaly: bool
    detectors: dict[str, float | None]
    baseline: Literal["key", "pooled"] | None = None  # in a keyed pipeline, whose history was used
    model: str | None = None  # the trained model's version
    session: str | None = None  # of logs, the one that this score speaks of
    file: str | None = None  # of a picture, when its message names one
    values: dict[str, float] | None = None  # of a series, by field
    expected: dict[str, tuple[float, float]] | None = None
    until: str | None = None  # the end of a window, whose start is `time`
    waiting: Waiting | None = None
    suppressed_by: str | None = None  # the rule from feedback that kept it from being an anomaly
    heat_map: HeatMap | None = None  # of a picture
    reasons: list[Reason] | None = None  # of an anomalous picture, which may share its alert with others
    threshold: float | None = None  # the score from which an event was an anomaly just then
    held_by: str | None = None  # what kept an anomaly from alerting


@dataclass(slots=True)
class Outputs:
    """All that one batch gave. Positions refer to its MessageBatch."""

    scores: list[bytes] = field(default_factory=list)  # each Score as JSON, in input order
    score_sources: list[int] = field(default_factory=list)  # the position of each score's message
    score_keys: list[str | None] | None = None  # of windows, whose keys are not those of their messages
    alerts: list[Alert] = field(default_factory=list)
    grouping: list[GroupingRecord] = field(default_factory=list)  # for an `IncidentGrouper`
    incidents: list[Incident] = field(default_factory=list)  # left to whoever drives the engine
    dead_letters: list[Rejection] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)  # for the operator, such as a field left out
    # events, scored, warming_up, anomalies, tombstones, evicted_keys, refits
    counts: Counter[str] = field(default_factory=Counter)
    # For each event or window, also those that `only_anomalies` drops: its message, and its score or NaN.
    event_sources: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    event_scores: NDArray[np.float64] = field(default_factory=lambda: np.empty(0))
    event_templates: list[str | None] = field(default_factory=list)  # of log lines
