"""What /metrics shows. Only the list of open incidents has labels that come from events."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, islice, zip_longest

import numpy as np
from prometheus_client import REGISTRY, Counter, Gauge, Histogram, disable_created_metrics
from prometheus_client.core import GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from stream_ad.alerting.incidents import Group
from stream_ad.kernels import Floats, Ints
from stream_ad.service.label_names import label_value

disable_created_metrics()  # type: ignore[no-untyped-call]

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
_SCORE_BOUNDS = np.array([0.3, 0.5, 1, 1.5, 2, 3, 4, 5, 6, 8, 10, 15, 20, np.inf])

DISRUPTIONS = (
    "corrupt_snapshot",
    "history_changed",
    "input_expired",
    "model_missing",
    "offsets_reset",
    "partitions_added",
    "routing_started",
    "topic_deleted",
    "topic_replaced",
    "topology_changed",
)
# A counter that first appears at 1 shows no increase, so the usual causes start at zero.
_UNREADABLE = ("invalid_json", "not_an_object", "invalid_payload", "bad_time", "too_large")
_SKIPPED = ("skipped", "scoring_error", "fatal")


class ScoreHistogram(Collector):
    """A histogram that takes whole arrays. The client's own costs a Python call for each value."""

    def __init__(self, name: str, text: str) -> None:
        self._name, self._text = name, text
        self._seen: dict[str, tuple[Ints, float]] = {}  # replaced as a pair, since another thread reads it
        REGISTRY.register(self)

    def observe(self, pipeline: str, batches: Iterable[Floats]) -> None:
        counts, total = self._seen.get(pipeline, (np.zeros(len(_SCORE_BOUNDS), np.int64), 0.0))
        for batch in batches:
            scores = batch[~np.isnan(batch)]
            counts = counts + np.bincount(
                np.searchsorted(_SCORE_BOUNDS, scores), minlength=len(_SCORE_BOUNDS)
            )
            total += float(scores.sum())
        self._seen[pipeline] = counts, total

    def collect(self) -> Iterator[HistogramMetricFamily]:
        family = HistogramMetricFamily(self._name, self._text, labels=["pipeline"])
        for pipeline, (counts, total) in self._seen.copy().items():
            buckets = zip(map(floatToGoString, _SCORE_BOUNDS), counts.cumsum().tolist(), strict=True)
            family.add_metric([pipeline], list(buckets), total)
        yield family


class IncidentList(Collector):
    """The firing alerts of the open incidents. The strongest incidents come first, and each gets a turn."""

    _MOST_ROWS, _MOST_OF_ONE = 500, 20
    _LABELS = "incident", "pipeline", "entity", "key", "field", "severity", "type"

    def __init__(self, name: str, text: str) -> None:
        self._name, self._text = name, text
        self._rows: dict[tuple[str, ...], float] = {}  # replaced whole, since another thread reads it
        REGISTRY.register(self)

    def show(self, incidents: Sequence[Group]) -> None:
        strongest = sorted(incidents, key=Group.rank)[: self._MOST_ROWS]
        turns = zip_longest(*([(it.id, one) for one in it.firing(self._MOST_OF_ONE)] for it in strongest))
        rows: dict[tuple[str, ...], float] = {}
        for incident, member in islice(filter(None, chain.from_iterable(turns)), self._MOST_ROWS):
            alert = member.alert
            texts = member.entity, alert.key or "", alert.reasons[0].field if alert.reasons else ""
            labels = (
                incident,
                alert.pipeline,
                *map(label_value, texts),
                alert.severity,
                alert.type or "anomaly",
            )
            rows.setdefault(labels, member.time / 1000 if alert.started_at else 0)
        self._rows = rows

    def collect(self) -> Iterator[GaugeMetricFamily]:
        family = GaugeMetricFamily(self._name, self._text, labels=self._LABELS)
        for labels, began in self._rows.items():
            family.add_metric(labels, began)
        yield family


def _counter(name: str, text: str, *labels: str) -> Counter:
    return Counter(f"stream_ad_{name}", text, ("pipeline", *labels))


def _histogram(name: str, text: str, buckets: Sequence[float] = _SECONDS) -> Histogram:
    return Histogram(f"stream_ad_{name}", text, ("pipeline",), buckets=buckets)


def _gauge(name: str, text: str) -> Gauge:
    return Gauge(f"stream_ad_{name}", text, ("pipeline", "partition"))


MESSAGES = _counter("messages", "Input messages whose outputs Kafka has acknowledged.")
ALERTS = _counter("alerts", "Alerts sent.", "status", "severity")
RESOLVED = _counter("resolved_incidents", "Incidents that ended.", "cause")
DEAD_LETTERS = _counter("dead_letters", "Messages sent to the dead-letter topic.", "cause")
REPLAYED = _counter("replayed_messages", "Messages read again, without output, to rebuild state.")
HISTORY = _counter("history_messages", "Messages from before the pipeline began, scored without alerts.")
PASSED_OVER = _counter("passed_over_offsets", "Offsets that lay before a new pipeline's warm-up.")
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
    "filtered": _counter("filtered_events", "Events that the pipeline's filter skipped."),
    "windowed_events": _counter("windowed_events", "Events that were counted in a closed window."),
    "skipped_windows": _counter("skipped_windows", "Windows that a jump in time passed over."),
    "refits": _counter("refits", "Detector refits."),
}
SUPPRESSED = _counter("suppressed_anomalies", "Anomalies that raised no alert of their own.", "cause")
UNWINDOWED = _counter("unwindowed_events", "Events that were left out of every window.", "cause")
_HOLDS = ("direction", "min_change", "for", "min_severity", "quiet", "mute", "warm_up", "storm", "turnover")
_ENGINE_CAUSES = {
    "suppressed": (SUPPRESSED, "feedback"),
    **{f"held_by_{cause}": (SUPPRESSED, cause) for cause in _HOLDS},
    **{f"{cause}_events": (UNWINDOWED, cause) for cause in ("late", "future", "overflow")},
}

FEEDBACK_CHANGES = _counter("feedback_changes", "Times that a partition took up other mutes or rules.")
MODEL_SWITCHES = _counter("model_switches", "Times that a partition moved to another model version.")

BATCH_SECONDS = _histogram("batch_seconds", "Time to score one batch.")
BATCH_MESSAGES = _histogram("batch_messages", "Messages in one batch.", (1, 4, 16, 64, 256, 1_024, 4_096))
LATENCY_SECONDS = _histogram("latency_seconds", "Age of a batch's first message when it was acknowledged.")
SNAPSHOT_SECONDS = _histogram("snapshot_seconds", "Time to write one snapshot.")
RESTORE_SECONDS = _histogram("restore_seconds", "Time to load one partition's state.")
SCORES = ScoreHistogram("stream_ad_score", "The events' scores, which are -log10 of their p-values.")

LAG = _gauge("lag_messages", "Offsets that wait to be scored.")
ROUTING_LAG = _gauge("routing_lag_messages", "Offsets that wait to be routed.")
HELD = _gauge("held_messages", "Routed messages that wait for the other source partitions' backlog.")
HALTED = _gauge("halted", "1 while a fault has stopped the partition.")
KEYS = _gauge("keys", "Keys that have state.")
OPEN_INCIDENTS = _gauge("open_incidents", "Incidents that are firing.")
THRESHOLD = _gauge("threshold", "The score from which an event is an anomaly.")
STATE_BYTES = _gauge("state_bytes", "Memory that the partition's state takes.")
SNAPSHOT_AGE = _gauge("snapshot_age_seconds", "Age of the oldest work that no snapshot holds.")
MODEL_VERSION = _gauge("model_version", "The number of the trained model in use, or 0 without one.")

MODEL_REFUSED = Gauge(
    "stream_ad_model_refused", "1 while the newest model version is refused.", ("pipeline",)
)

NOTIFICATIONS = _counter(
    "notifications", "Alerts that Alertmanager has taken, resent ones too.", "alertmanager"
)
NOTIFIER_UP = Gauge(
    "stream_ad_notifier_up", "1 while this Alertmanager is kept up to date.", ("pipeline", "alertmanager")
)

FIRING_INCIDENTS = Gauge("stream_ad_firing_incidents", "Open incidents, if this worker groups the alerts.")
INCIDENTS = IncidentList("stream_ad_incident_start_time_seconds", "When an alert of an open incident began.")

REMOTE_SERIES = Gauge("stream_ad_remote_write_series", "Series that are sent to Prometheus.", ("pipeline",))
REMOTE_LEFT_OUT = _counter("remote_write_left_out_events", "Events that remote write passed over.", "cause")
REMOTE_SAMPLES = Counter("stream_ad_remote_write_samples", "Samples for Prometheus.", ("outcome",))

GPU_MEMORY = Gauge("stream_ad_gpu_memory_bytes", "GPU memory that the worker holds.")
GPU_UTILIZATION = Gauge("stream_ad_gpu_utilization_ratio", "The share of time that the worker's GPU is busy.")
READY = Gauge("stream_ad_ready", "1 while the worker scores all that it should, as /readyz says.")
TOPOLOGY_REFUSED = Gauge("stream_ad_topology_refused", "1 while the changed topology file is refused.")
TOPOLOGY_CONFLICT = Gauge("stream_ad_topology_conflict", "1 while other workers run another topology.")
REBALANCES = Counter("stream_ad_rebalances", "Times that the group gave this worker its partitions.")
KAFKA_ERRORS = Counter("stream_ad_kafka_errors", "Kafka requests that failed and were tried again.")


def start_at_zero(pipeline: str) -> None:
    plain = (MESSAGES, REPLAYED, ROUTED, REPEATS, EXPIRED, SNAPSHOT_BYTES, *ENGINE_COUNTS.values())
    for metric in (
        *plain,
        HISTORY,
        PASSED_OVER,
        FEEDBACK_CHANGES,
        MODEL_SWITCHES,
        MODEL_REFUSED,
        BATCH_SECONDS,
        BATCH_MESSAGES,
        LATENCY_SECONDS,
        SNAPSHOT_SECONDS,
        RESTORE_SECONDS,
    ):
        metric.labels(pipeline)
    SCORES.observe(pipeline, [])
    count_events(pipeline, dict.fromkeys(_ENGINE_CAUSES, 0))
    for cause in ("recovered", "accepted", "silent", "evicted", "reset"):
        RESOLVED.labels(pipeline, cause)
    for status in ("firing", "resolved"):
        for severity in ("warning", "critical"):
            ALERTS.labels(pipeline, status, severity)
    for cause in (*_UNREADABLE, *_SKIPPED):
        DEAD_LETTERS.labels(pipeline, cause)
    for kind in DISRUPTIONS:
        DISRUPTED.labels(pipeline, kind)


def count_events(pipeline: str, counts: Mapping[str, int]) -> None:
    for name, count in counts.items():
        if name in ENGINE_COUNTS:
            ENGINE_COUNTS[name].labels(pipeline).inc(count)
        elif name in _ENGINE_CAUSES:
            counter, cause = _ENGINE_CAUSES[name]
            counter.labels(pipeline, cause).inc(count)


def forget_notifier(pipeline: str, urls: Sequence[str]) -> None:
    for url in urls:
        with suppress(KeyError):
            NOTIFIER_UP.remove(pipeline, url)


def forget_partition(pipeline: str, partition: int) -> None:
    """Its next owner reports it, and sums over workers must not count it twice."""
    progress = LAG, ROUTING_LAG, HELD, HALTED
    for gauge in (*progress, KEYS, OPEN_INCIDENTS, THRESHOLD, STATE_BYTES, SNAPSHOT_AGE, MODEL_VERSION):
        with suppress(KeyError):
            gauge.remove(pipeline, partition)
