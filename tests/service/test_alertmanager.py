import base64
import ssl
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from msgspec.structs import replace

from stream_ad.alerting.alerts import Alert
from stream_ad.errors import UserError
from stream_ad.service.alertmanager import ActiveAlerts, alertmanager_clients
from stream_ad.topology.alertmanager import AlertmanagerSettings, with_urls

FIRING = Alert("p/0/7", "firing", "p", 0, 7, "m-1", "1999-01-01T00:00:00.000Z", "warning", 1e-9, 1, "odd", [])
RESOLVED = replace(FIRING, status="resolved", offset=50, cause="accepted", summary="the new normal")
WEEK = 7 * 86_400


def active(*alerts, live=True):
    """Each alert comes with the second at which it was sent and read."""
    active = ActiveAlerts("shop", AlertmanagerSettings(urls="http://127.0.0.1:9093"))
    active.live = live
    for alert, second in alerts:
        active.add(alert, 0, second, second)
    return active


def ends(active, now):
    return [notification.ends for notification in active.notifications(now)]


def test_times_are_the_wall_clocks_and_figures_are_no_labels():
    alert = replace(FIRING, labels={"on-call": "ada", "2nd": "x", "pipeline": "other", "severity": "page"})
    (notification,) = active((alert, 60)).notifications(120)
    payload = notification.payload(120, resend=60)

    assert (payload["startsAt"][:19], payload["endsAt"][:19]) == (
        "1970-01-01T00:01:00",
        "1970-01-01T00:06:00",
    )
    assert payload["labels"] == {
        "alertname": "StreamAdAnomaly",
        "app": "shop",
        "pipeline": "p",
        "exported_pipeline": "other",
        "partition": "0",
        "key": "m-1",
        "type": "anomaly",
        "severity": "page",
        "on_call": "ada",
        "_2nd": "x",
    }
    assert {"summary": "odd", "p_value": "1e-09", "id": "p/0/7"}.items() <= payload["annotations"].items()


def test_a_brief_incident_waits_for_alertmanager_and_then_stays_long_enough_to_be_passed_on():
    brief = active((FIRING, 0), (RESOLVED, 1))
    assert [(each.ends, each.alert.summary) for each in brief.notifications(5_000)] == [(None, "odd")]
    brief.mark_delivered(brief.notifications(5_000), 5_000)
    assert [ends(brief, now) for now in (5_359, 5_361, 9_000)] == [[None], [5_360], []]


def test_after_a_restart_only_what_is_still_open_fires():
    other = replace(FIRING, id="p/0/9", key="m-2")
    notifications = active((FIRING, 0), (other, 0), (RESOLVED, 1), live=False).notifications(5_000)
    assert [(notification.alert.key, notification.ends) for notification in notifications] == [("m-2", None)]


def test_a_workers_repeat_reopens_nothing():
    assert ends(active((FIRING, 0), (RESOLVED, 500), (FIRING, 510), live=False), 520) == [500]


def test_the_end_of_an_earlier_incident_leaves_the_keys_next_one_firing():
    later = replace(FIRING, id="p/0/99")
    assert ends(active((FIRING, 0), (later, 500), (RESOLVED, 510), live=False), 900) == [None]


def test_an_escalation_takes_the_warnings_place():
    notifications = active(
        (FIRING, 0), (replace(FIRING, severity="critical"), 500), live=False
    ).notifications(600)
    assert {dict(notification.labels)["severity"]: notification.ends for notification in notifications} == {
        "warning": 500,
        "critical": None,
    }


def test_an_incident_whose_end_never_comes_does_not_fire_for_ever():
    assert [ends(active((FIRING, 0)), now) for now in (WEEK - 1, WEEK + 1)] == [[None], [WEEK]]


@pytest.fixture
def proxy(certificates):
    """As stands before a secured Alertmanager. It wants the broker's certificate from its clients too."""
    heard = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            heard.append(self.headers["Authorization"])
            self.send_response(200 if self.path == "/am/api/v2/alerts" else 307)
            self.send_header("Location", "/am/api/v2/alerts")
            self.end_headers()

    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificates / "broker.crt")
    tls.load_cert_chain(certificates / "broker.pem")
    tls.verify_mode = ssl.CERT_REQUIRED
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        trust = {"ca_file": certificates / "broker.crt", "cert_file": certificates / "broker.pem"}
        yield trust | {"urls": f"https://127.0.0.1:{server.server_port}/am/"}, heard
        server.shutdown()


def replica(**settings):
    return alertmanager_clients(AlertmanagerSettings(**settings))[0]


def test_a_login_goes_over_mutual_tls_and_a_rotated_secret_is_picked_up(proxy, tmp_path):
    (settings, heard), token = proxy, tmp_path / "token"
    replica(**settings, username="me", password="pässword").post([])
    token.write_text("first\n")
    rotating = replica(**settings, token_file=token)
    token.write_text("second\n")
    rotating.post([])
    assert heard == [f"Basic {base64.b64encode('me:pässword'.encode()).decode()}", "Bearer second"]


def test_a_secret_goes_neither_to_an_untrusted_server_nor_after_a_redirect(proxy):
    settings, heard = proxy
    with pytest.raises(UserError, match="certificate is not trusted"):
        replica(urls=settings["urls"], token="t").post([])
    with pytest.raises(UserError, match="status 307"):
        replica(**settings | {"urls": settings["urls"] + "moved"}, token="t").post([])
    assert len(heard) == 1


def test_the_flag_replaces_the_addresses_and_keeps_the_rest():
    settings = AlertmanagerSettings(urls="http://127.0.0.1:1", resend="5s", token="t")
    changed = with_urls(settings, "http://127.0.0.1:2, http://127.0.0.1:3/api/v2/alerts")
    assert changed == settings.model_copy(update={"urls": ("http://127.0.0.1:2", "http://127.0.0.1:3")})
    with pytest.raises(UserError, match="with no login in it") as refusal:
        with_urls(None, "http://me:hunter2@127.0.0.1:9093")
    assert "hunter2" not in str(refusal.value)
