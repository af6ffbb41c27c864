"""What the demo streams: real data that ships with River, and a pipeline for each data set."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
from river import datasets

CLEAN_HISTORY = 20_000
NORMAL_BETWEEN_ANOMALIES = 2_000
GLITCHING_SENSORS = ["f2", "f4", "f6"]


@dataclass(frozen=True)
class Chapter:
    pipeline: str
    settings: Mapping[str, Any]  # as in a topology, less the topics
    introduction: Sequence[str]
    messages: Sequence[bytes]
    anomalies: frozenset[int] | None = None  # their positions, where the data has labels


def records_story() -> list[Chapter]:
    return [_water_flow(), _shuttle()]


def _water_flow() -> Chapter:
    messages = [
        msgspec.json.encode({"time": when["Time"], "litres_a_second": flow})
        for when, flow in datasets.WaterFlow()  # type: ignore[no-untyped-call]
    ]
    return Chapter(
        "water-flow",
        {"kind": "records", "time": "time", "alerts": {"false_alarms": "1/month"}},
        [
            f"{len(messages):,} hourly readings from a water main (Tecnojest s.r.l.), "
            "with a budget of one false alarm a month.",
            "The flow drops three times, first while the model is still warming up, and has one small peak.",
        ],
        messages,
    )


def _shuttle() -> Chapter:
    """7% of the data set is anomalous. In a stream that would be the norm, so most are held back."""
    messages: list[bytes] = []
    anomalies = set()
    next_anomaly = CLEAN_HISTORY
    for readings, anomalous in datasets.Shuttle():
        if anomalous:
            if len(messages) < next_anomaly:
                continue
            anomalies.add(len(messages))
            next_anomaly = len(messages) + NORMAL_BETWEEN_ANOMALIES
        messages.append(msgspec.json.encode(readings))
    return Chapter(
        "shuttle",
        # The records have no time, so a budget for each day would go by the speed of the demo.
        {"kind": "records", "ignore": GLITCHING_SENSORS, "alerts": {"false_alarms": "1e-3"}},
        [
            f"{len(messages):,} records of nine space shuttle sensors (UCI Statlog), "
            "with a budget of one false alarm in 1,000.",
            f"The topology ignores {', '.join(GLITCHING_SENSORS)}: they glitch in records labelled normal, "
            "and would drown out the rest.",
            f"After {CLEAN_HISTORY:,} normal ones, {len(anomalies)} anomalies are let in. "
            "The worker never sees the labels.",
        ],
        messages,
        frozenset(anomalies),
    )
