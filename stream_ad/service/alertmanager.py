"""Keeps every Alertmanager replica up to date with the incidents. Scoring never waits for it."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import msgspec

from stream_ad.errors import Unavailable, UserError
from stream_ad.service import metrics
from stream_ad.service.concurrency import first_error_group
from stream_ad.service.notifications import ActiveAlerts, Labels, Notification
from stream_ad.service.web_client import WebClient
from stream_ad.topology.alertmanager import AlertmanagerSettings
from stream_ad.topology.console import LOCAL_URL
from stream_ad.topology.schema import Topology

_POLL_SECONDS = 0.5
_RETRY_SECONDS = 2
_ALERTS_AT_ONCE = 500
_log = logging.getLogger(__name__)


class AlertmanagerClient(WebClient):
    """One replica."""

    def __init__(self, url: str, settings: AlertmanagerSettings) -> None:
        super().__init__("alertmanager", url, settings)

    def post(self, alerts: list[dict[str, Any]]) -> None:
        """Blocks. Raises a UserError unless the alerts were taken."""
        status = self.send(
            "/api/v2/alerts", msgspec.json.encode(alerts), {"Content-Type": "application/json"}
        )
        if status != 200:
            raise Unavailable(f"it answered with status {status}")


def alertmanager_clients(settings: AlertmanagerSettings | None) -> list[AlertmanagerClient]:
    return [AlertmanagerClient(url, settings) for url in dict.fromkeys(settings.urls)] if settings else []


class Notifier:
    def __init__(self, topology: Topology, muted: Callable[[], Collection[str]]) -> None:
        """Raises a UserError as `AlertmanagerClient` does."""
        self._topology, self._replicas = topology, alertmanager_clients(topology.alertmanager)
        self._muted, self.active = muted, self.new_alerts()

    def new_alerts(self) -> ActiveAlerts:
        """To be filled, and then to take the place of `active`."""
        topology = self._topology
        return ActiveAlerts(topology.app, topology.alertmanager, topology.console or LOCAL_URL)

    async def run(self) -> None:
        if not (settings := self._topology.alertmanager):
            return
        _log.info("passing the incidents on to Alertmanager")
        # Threads of its own, so that a replica that hangs holds up nothing else.
        threads = ThreadPoolExecutor(len(self._replicas), "alertmanager")
        try:
            async with first_error_group() as tasks:
                for replica in self._replicas:
                    tasks.create_task(self._keep_posting(replica, settings.resend, threads))
        finally:
            threads.shutdown(wait=False)
            self.active = self.new_alerts()
            for name in self._topology.pipelines:
                metrics.forget_notifier(name, [replica.url for replica in self._replicas])

    async def _keep_posting(
        self, replica: AlertmanagerClient, resend: float, threads: ThreadPoolExecutor
    ) -> None:
        sent: dict[Labels, Notification] = {}
        resent_at, failure = -math.inf, None
        while True:
            active, began = self.active, time.monotonic()
            notifications = active.notifications(time.time(), self._muted())
            seconds_taken = time.monotonic() - began
            if resending := began - resent_at >= resend:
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
                    alerts = [notification.payload(time.time(), resend) for notification in some]
                    await asyncio.get_running_loop().run_in_executor(threads, replica.post, alerts)
                    active.mark_delivered(some, time.time())
                    sent |= {notification.labels: notification for notification in some}
                    for notification in some:
                        metrics.NOTIFICATIONS.labels(notification.pipeline, replica.url).inc()
            except UserError as error:
                if str(error) != failure:
                    _log.warning("cannot reach Alertmanager at %s: %s; trying again", replica.url, error)
                resent_at, failure = -math.inf, str(error)
            else:
                if failure:
                    _log.info("can reach Alertmanager at %s again", replica.url)
                failure = None
            for name in self._topology.pipelines:
                metrics.NOTIFICATIONS.labels(name, replica.url)
                metrics.NOTIFIER_UP.labels(name, replica.url).set(active.live and not failure)
            # Very many open incidents must not take the event loop from scoring.
            await asyncio.sleep(max(_RETRY_SECONDS if failure else _POLL_SECONDS, 50 * seconds_taken))
