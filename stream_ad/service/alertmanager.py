"""Keeps every Alertmanager replica up to date with the incidents. Scoring never waits for it."""

import asyncio
import base64
import logging
import math
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import Any
from urllib.parse import urlsplit

import msgspec

from stream_ad.errors import Unavailable, UserError
from stream_ad.service import metrics
from stream_ad.service.concurrency import first_error_group
from stream_ad.service.notifications import ActiveAlerts, Labels, Notification
from stream_ad.settings.web import secret_of
from stream_ad.tls import allow_older_certificates
from stream_ad.topology.alertmanager import AlertmanagerSettings
from stream_ad.topology.schema import Topology

_HTTP_SECONDS = 10
_POLL_SECONDS = 0.5
_RETRY_SECONDS = 2
_ALERTS_AT_ONCE = 500
_log = logging.getLogger(__name__)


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
    allow_older_certificates(context)
    if settings.cert_file:
        try:
            context.load_cert_chain(settings.cert_file, settings.key_file, "")  # no password would prompt
        except OSError:
            raise UserError(
                f"alertmanager: cannot load {settings.cert_file}: it needs its key, unencrypted, both as PEM"
            ) from None
    return context


class Notifier:
    def __init__(self, topology: Topology) -> None:
        """Raises a UserError as `AlertmanagerClient` does."""
        self._topology, self._replicas = topology, alertmanager_clients(topology.alertmanager)
        self.active = self.new_alerts()

    def new_alerts(self) -> ActiveAlerts:
        """To be filled, and then to take the place of `active`."""
        return ActiveAlerts(self._topology.app, self._topology.alertmanager)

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
            notifications = active.notifications(time.time())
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
