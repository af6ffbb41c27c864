"""Keeps every Alertmanager replica up to date with the alert topics. Scoring never waits for it.

It stores nothing: whoever takes over reads the topics again and comes to the same active alerts.
"""

import asyncio
import base64
import logging
import math
import re
import ssl
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import Any
from urllib.parse import urlsplit

import msgspec
from aiokafka import ConsumerRecord, TopicPartition

from stream_ad.alerting.alerts import Alert
from stream_ad.errors import Unavailable, UserError
from stream_ad.service import metrics
from stream_ad.service.admin import TopicInfo
from stream_ad.service.concurrency import first_error_group
from stream_ad.service.connection import Connection
from stream_ad.service.tools.clients import first_offsets, reader
from stream_ad.settings.web import secret_of
from stream_ad.topology.alertmanager import AlertmanagerSettings
from stream_ad.topology.schema import Topology

Labels = tuple[tuple[str, str], ...]
AlertTopics = Mapping[str, TopicInfo]  # the alert topic of each pipeline that this worker notifies for

_HTTP_SECONDS = 10
_POLL_SECONDS = 0.5
_RETRY_SECONDS = 2
_ALERTS_AT_ONCE = 500
_RESOLVED_SECONDS = 900  # an end is repeated for this long, for a replica that missed it
_MISSED_RESENDS = 4  # before Alertmanager takes an alert for resolved
_ANNOTATED = (
    "summary",
    "id",
    "started_at",
    "ended_at",
    "cause",
    "p_value",
    "events",
    "rule",
    "keys",
    "key_count",
)
_log = logging.getLogger(__name__)


@dataclass
class _ActiveAlert:
    alert: Alert
    fired_at: float
    delivered_at: float | None  # when some replica first had it
    resolved_at: float | None = None

    def same_incident(self, alert: Alert) -> bool:
        return (self.alert.id, self.alert.started_at) == (alert.id, alert.started_at)


@dataclass(frozen=True)
class Notification:
    """An alert as it is posted to Alertmanager."""

    labels: Labels
    alert: Alert
    starts: float
    ends: float | None  # None while it fires

    def payload(self, now: float, resend: float) -> dict[str, Any]:
        fields = msgspec.to_builtins(self.alert)
        annotations = {name: _text(fields[name]) for name in _ANNOTATED if fields.get(name) is not None}
        return {
            "labels": dict(self.labels),
            "annotations": annotations | _valid_names(self.alert.annotations),
            "startsAt": _iso_time(self.starts),
            "endsAt": _iso_time(now + _MISSED_RESENDS * resend if self.ends is None else self.ends),
        }


class ActiveAlerts:
    """What Alertmanager should show, given what the alert topics hold. All times are the wall clock's.

    There is one incident for each set of labels, as in Alertmanager. The newest wins.
    """

    def __init__(self, app: str, settings: AlertmanagerSettings) -> None:
        self.live = False  # until then it reads what earlier notifiers have dealt with
        self._app, self._settings = app, settings
        self._incidents: dict[Labels, _ActiveAlert] = {}

    def add(self, alert: Alert, partition: int, sent_at: float, now: float) -> None:
        sent_at = min(sent_at, now)  # the worker's clock may be ahead
        labels = self._labels(alert, partition, alert.severity)
        milder = self._labels(alert, partition, "warning")
        if milder != labels and (earlier := self._incidents.get(milder)) and earlier.same_incident(alert):
            earlier.resolved_at = earlier.resolved_at or sent_at

        incident = self._incidents.get(labels)
        if incident is None or not incident.same_incident(alert):
            if alert.status == "firing":
                self._incidents[labels] = _ActiveAlert(alert, sent_at, None if self.live else sent_at)
        elif incident.resolved_at is None:  # or else a worker that crashed is repeating itself
            # A brief incident pages after it has ended, and the page must still say what was wrong.
            incident.alert = msgspec.structs.replace(alert, summary=incident.alert.summary)
            if alert.status == "resolved":
                incident.resolved_at = sent_at
                if self._end(incident) < now - _RESOLVED_SECONDS:
                    del self._incidents[labels]

    def notifications(self, now: float) -> list[Notification]:
        found = []
        for labels, incident in list(self._incidents.items()):
            end = self._end(incident)
            if end < now - _RESOLVED_SECONDS:
                del self._incidents[labels]
            else:
                found.append(
                    Notification(labels, incident.alert, incident.fired_at, end if end <= now else None)
                )
        return found

    def mark_delivered(self, notifications: list[Notification], now: float) -> None:
        for notification in notifications:
            if (incident := self._incidents.get(notification.labels)) and incident.delivered_at is None:
                incident.delivered_at = now

    def _end(self, incident: _ActiveAlert) -> float:
        """A brief incident waits for a replica that takes it, and then stays long enough to be passed on."""
        latest = incident.fired_at + self._settings.longest
        if incident.resolved_at is None or incident.delivered_at is None:
            return latest
        return min(max(incident.resolved_at, incident.delivered_at + self._settings.shortest), latest)

    def _labels(self, alert: Alert, partition: int, severity: str) -> Labels:
        replaceable = {"alertname": "StreamAdAnomaly", "severity": severity}
        identity = {
            "app": self._app,
            "pipeline": alert.pipeline,
            "partition": str(partition),
            "key": alert.key,
            "type": alert.type or "anomaly",
        }
        # As Prometheus does with a label whose name is taken.
        own = {
            f"exported_{it}" if it in identity else it: text
            for it, text in _valid_names(alert.labels).items()
        }
        labels = replaceable | own | identity
        return tuple(sorted((name, value) for name, value in labels.items() if value))


def _valid_names(values: dict[str, str]) -> dict[str, str]:
    """Alertmanager refuses a name such as `on-call`."""
    return {re.sub(r"^(?![A-Za-z_])|[^A-Za-z0-9_]", "_", name): value for name, value in values.items()}


def _text(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(value)
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def _iso_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")


class AlertmanagerClient:
    """One replica, over HTTP. No proxy is used and no redirect followed, so a login goes nowhere else."""

    def __init__(self, url: str, settings: AlertmanagerSettings) -> None:
        """Raises a UserError if a file that the settings name cannot be used."""
        self.url, self._settings = url, settings
        self._tls = _tls(settings) if url.startswith("https:") else None
        self._login()

    def post(self, alerts: list[dict[str, Any]]) -> None:
        """Blocks. Raises a UserError unless the alerts were taken."""
        address = urlsplit(self.url)
        if self._tls:
            http: HTTPConnection = HTTPSConnection(address.netloc, timeout=_HTTP_SECONDS, context=self._tls)
        else:
            http = HTTPConnection(address.netloc, timeout=_HTTP_SECONDS)
        headers = {"Content-Type": "application/json"} | self._login()
        try:
            with closing(http):
                http.request("POST", f"{address.path}/api/v2/alerts", msgspec.json.encode(alerts), headers)
                status = http.getresponse().status
        except ssl.SSLCertVerificationError as error:
            raise Unavailable(f"its certificate is not trusted ({error.verify_message})") from None
        except OSError as error:
            raise Unavailable((error.strerror or str(error)).lower()) from None
        except (HTTPException, UnicodeError):
            raise Unavailable("it does not answer as a web server") from None
        if status != 200:
            raise Unavailable(f"it answered with status {status}")

    def _login(self) -> dict[str, str]:
        """Files are read each time, since secrets get rotated."""
        settings = self._settings
        if settings.username:
            password = secret_of("alertmanager", settings.password, settings.password_file)
            pair = f"{settings.username}:{password}"
            return {"Authorization": f"Basic {base64.b64encode(pair.encode()).decode()}"}
        token = secret_of("alertmanager", settings.token, settings.token_file).strip()
        if not (token.isascii() and token.isprintable()):
            raise UserError("alertmanager: the token is not one line of ASCII")
        return {"Authorization": f"Bearer {token}"} if token else {}


def alertmanager_clients(settings: AlertmanagerSettings | None) -> list[AlertmanagerClient]:
    return [AlertmanagerClient(url, settings) for url in dict.fromkeys(settings.urls)] if settings else []


def _tls(settings: AlertmanagerSettings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.ca_file)
    except OSError:
        raise UserError(f"alertmanager: {settings.ca_file} cannot be read as PEM certificates") from None
    if settings.cert_file:
        try:
            context.load_cert_chain(settings.cert_file, settings.key_file, "")  # no password would prompt
        except OSError:
            raise UserError(
                f"alertmanager: cannot load {settings.cert_file}: it needs its key, unencrypted, both as PEM"
            ) from None
    return context


async def notify_while_elected(
    topology: Topology,
    connection: Connection,
    replicas: Sequence[AlertmanagerClient],
    topics: Callable[[], AlertTopics],
) -> None:
    """Runs a notifier whenever this worker is elected for some pipelines."""
    while replicas:
        current = topics()
        async with first_error_group() as tasks:
            notifier = (
                tasks.create_task(Notifier(topology, current).run(connection, replicas)) if current else None
            )
            while topics() == current:
                await asyncio.sleep(_POLL_SECONDS)
            if notifier:
                notifier.cancel()


class Notifier:
    def __init__(self, topology: Topology, topics: AlertTopics) -> None:
        assert topology.alertmanager is not None
        self._topology, self._settings, self._topics = topology, topology.alertmanager, topics
        self._active = ActiveAlerts(topology.app, self._settings)

    async def run(self, connection: Connection, replicas: Sequence[AlertmanagerClient]) -> None:
        _log.info("passing the alerts of %s on to Alertmanager", ", ".join(self._topics))
        # Threads of its own, so that a replica that hangs holds up nothing else.
        threads = ThreadPoolExecutor(len(replicas), "alertmanager")
        try:
            async with first_error_group() as tasks:
                tasks.create_task(self._keep_reading(connection))
                for replica in replicas:
                    tasks.create_task(self._keep_posting(replica, threads))
        finally:
            threads.shutdown(wait=False)
            for name in self._topics:
                metrics.forget_notifier(name, [replica.url for replica in replicas])

    async def _keep_reading(self, connection: Connection) -> None:
        logged = None
        while True:
            try:
                await self._read(connection)
            except Exception as error:  # whatever it is, scoring goes on
                if str(error) != logged:
                    _log.warning("cannot read the alerts for Alertmanager: %s; trying again", error)
                logged = str(error)
            self._active.live = False
            await asyncio.sleep(_RETRY_SECONDS)

    async def _read(self, connection: Connection) -> None:
        active = ActiveAlerts(self._topology.app, self._settings)
        partitions = [
            TopicPartition(each.name, at)
            for each in set(self._topics.values())
            for at in range(each.partitions)
        ]
        async with reader(connection, skip_expired=True) as consumer:
            consumer.assign(partitions)
            ends = await consumer.end_offsets(partitions)
            since = int(max(time.time() - self._settings.longest, 0) * 1000)
            for partition, offset in (await first_offsets(consumer, ends, since)).items():
                consumer.seek(partition, offset)
            while True:
                for records in (await consumer.getmany(timeout_ms=500, max_records=_ALERTS_AT_ONCE)).values():
                    for record in records:
                        self._add(active, record)
                # An incident that is over must not fire again just because its end has not been read yet.
                if not active.live and all([await consumer.position(at) >= end for at, end in ends.items()]):
                    self._active, active.live = active, True
                await asyncio.sleep(0)

    def _add(self, active: ActiveAlerts, record: ConsumerRecord) -> None:
        try:
            alert = msgspec.json.decode(record.value or b"", type=Alert)
        except (ValueError, RecursionError):
            _log.warning("%s/%d: offset %d is not an alert", record.topic, record.partition, record.offset)
            return
        if alert.pipeline in self._topics:
            # A routed event's partition is that of its source, which differs within one incident.
            keyed = self._topology.pipelines[alert.pipeline].key
            active.add(
                alert, record.partition if keyed else alert.partition, record.timestamp / 1000, time.time()
            )

    async def _keep_posting(self, replica: AlertmanagerClient, threads: ThreadPoolExecutor) -> None:
        sent: dict[Labels, Notification] = {}
        resent_at, failure = -math.inf, None
        while True:
            active, began = self._active, time.monotonic()
            notifications = active.notifications(time.time())
            seconds_taken = time.monotonic() - began
            if resending := began - resent_at >= self._settings.resend:
                sent, resent_at = {}, began
            due = [
                notification
                for notification in notifications
                if sent.get(notification.labels) != notification
            ]
            try:
                # With nothing to say it posts an empty list, so that a wrong address shows before it matters.
                for first in range(0, len(due) or resending, _ALERTS_AT_ONCE):
                    some = due[first : first + _ALERTS_AT_ONCE]
                    alerts = [
                        notification.payload(time.time(), self._settings.resend) for notification in some
                    ]
                    await asyncio.get_running_loop().run_in_executor(threads, replica.post, alerts)
                    active.mark_delivered(some, time.time())
                    sent |= {notification.labels: notification for notification in some}
                    for notification in some:
                        metrics.NOTIFICATIONS.labels(notification.alert.pipeline, replica.url).inc()
            except UserError as error:
                if str(error) != failure:
                    _log.warning("cannot reach Alertmanager at %s: %s; trying again", replica.url, error)
                resent_at, failure = -math.inf, str(error)
            else:
                if failure:
                    _log.info("can reach Alertmanager at %s again", replica.url)
                failure = None
            for name in self._topics:
                metrics.NOTIFICATIONS.labels(name, replica.url)
                metrics.NOTIFIER_UP.labels(name, replica.url).set(active.live and not failure)
            # Very many open incidents must not take the event loop from scoring.
            await asyncio.sleep(max(_RETRY_SECONDS if failure else _POLL_SECONDS, 50 * seconds_taken))
