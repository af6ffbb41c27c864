"""What /metrics shows. Labels hold only names from the topology, numbers and fixed words."""

from collections.abc import Mapping
from contextlib import suppress

from prometheus_client import Counter, Gauge, Histogram, disable_created_metrics

disable_created_metrics()  # type: ignore[no-untyped-call]

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)

DISRUPTIONS = (
    "corrupt_snapshot",
    "history_changed",
    "input_expired",
    "model_missing",
    "offsets_reset",
    "partitions_added",
    "routing_started",
    "topic_replaced",
    "topology_changed",
)


def _counter(name: str, text: str, *labels: str) -> Counter:
    return Counter(f"stream_ad_{name}", text, ("pipeline", *labels))


def _histogram(name: str, text: str) -> Histogram:
    return Histogram(f"stream_ad_{name}", text, ("pipeline",), buckets=_SECONDS)


def _gauge(name: str, text: str) -> Gauge:
    return Gauge(f"stream_ad_{name}", text, ("pipeline", "partition"))


MESSAGES = _counter("messages", "Input messages whose outputs Kafka has acknowledged.")
ALERTS = _counter("alerts", "Alerts sent.", "status", "severity")
DEAD_LETTERS = _counter("dead_letters", "Messages sent to the dead-letter topic.", "cause")
REPLAYED = _counter("replayed_messages", "Messages read again, without output, to rebuild state.")
ROUTED = _counter("routed_messages", "Messages passed on to the partition of their key.")
REPEATS = _counter("dropped_repeats", "Routed messages dropped because they had come before.")
EXPIRED = _counter("expired_offsets", "Offsets that Kafka deleted before they were scored.")
DISRUPTED = _counter("disruptions", "Changes and damage that a partition recovered from.", "kind")
SNAPSHOT_BYTES = _counter("snapshot_bytes", "Bytes of state written.")
ENGINE_COUNTS = {
    "events": _counter("events", "Events read."),
    "scored": _counter("scored_events", "Events that got a score."),
    "warming_up": _counter("warming_up_events", "Events that came while their model was warming up."),
    "anomalies": _counter("anomalies", "Events that were marked as anomalies."),
    "tombstones": _counter("tombstones", "Messages without a value, which are skipped."),
    "empty_messages": _counter("empty_messages", "Messages that hold no event, which are skipped."),
    "non_numeric_values": _counter("non_numeric_values", "Texts in numeric fields, scored as missing."),
    "evicted_keys": _counter("evicted_keys", "Keys whose state was dropped."),
    "evicted_templates": _counter("evicted_templates", "Log templates whose state was dropped."),
    "evicted_sessions": _counter("evicted_sessions", "Log sessions whose state was dropped."),
    "refits": _counter("refits", "Detector refits."),
}

MODEL_SWITCHES = _counter("model_switches", "Times that a partition moved to another model version.")

BATCH_SECONDS = _histogram("batch_seconds", "Time to score one batch.")
LATENCY_SECONDS = _histogram("latency_seconds", "Age of a batch's first message when it was acknowledged.")
SNAPSHOT_SECONDS = _histogram("snapshot_seconds", "Time to write one snapshot.")
RESTORE_SECONDS = _histogram("restore_seconds", "Time to load one partition's state.")

LAG = _gauge("lag_messages", "Offsets that wait to be scored.")
ROUTING_LAG = _gauge("routing_lag_messages", "Offsets that wait to be routed.")
HALTED = _gauge("halted", "1 while a fault has stopped the partition.")
KEYS = _gauge("keys", "Keys that have state.")
OPEN_INCIDENTS = _gauge("open_incidents", "Incidents that are firing.")
STATE_BYTES = _gauge("state_bytes", "Memory that the partition's state takes.")

MODEL_REFUSED = Gauge(
    "stream_ad_model_refused", "1 while the newest model version is refused.", ("pipeline",)
)

REBALANCES = Counter("stream_ad_rebalances", "Times that the group gave this worker its partitions.")
KAFKA_ERRORS = Counter("stream_ad_kafka_errors", "Kafka requests that failed and were tried again.")


def start_at_zero(pipeline: str) -> None:
    plain = (MESSAGES, REPLAYED, ROUTED, REPEATS, EXPIRED, SNAPSHOT_BYTES, *ENGINE_COUNTS.values())
    for metric in (
        *plain,
        MODEL_SWITCHES,
        MODEL_REFUSED,
        BATCH_SECONDS,
        LATENCY_SECONDS,
        SNAPSHOT_SECONDS,
        RESTORE_SECONDS,
    ):
        metric.labels(pipeline)
    for status in ("firing", "resolved"):
        for severity in ("warning", "critical"):
            ALERTS.labels(pipeline, status, severity)
    for cause in ("skipped", "too_large"):
        DEAD_LETTERS.labels(pipeline, cause)
    for kind in DISRUPTIONS:
        DISRUPTED.labels(pipeline, kind)


def count_events(pipeline: str, counts: Mapping[str, int]) -> None:
    for name, counter in ENGINE_COUNTS.items():
        counter.labels(pipeline).inc(counts.get(name, 0))


def forget_partition(pipeline: str, partition: int) -> None:
    """Its next owner reports it, and sums over workers must not count it twice."""
    for gauge in (LAG, ROUTING_LAG, HALTED, KEYS, OPEN_INCIDENTS, STATE_BYTES):
        with suppress(KeyError):
            gauge.remove(pipeline, partition)
