import base64
import ssl
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from stream_ad.errors import UserError
from stream_ad.service.alertmanager import alertmanager_clients
from stream_ad.topology.addresses import with_addresses
from stream_ad.topology.alertmanager import AlertmanagerSettings
from stream_ad.topology.schema import Topology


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
    topology = Topology(app="a", alertmanager=settings, pipelines={"p": {"topic": "t"}})
    urls = "http://127.0.0.1:2, http://127.0.0.1:3/api/v2/alerts"
    changed = with_addresses(topology, urls, None, None).alertmanager
    assert changed == settings.model_copy(update={"urls": ("http://127.0.0.1:2", "http://127.0.0.1:3")})
    with pytest.raises(UserError, match="with no login in it") as refusal:
        with_addresses(topology, "http://me:hunter2@127.0.0.1:9093", None, None)
    assert "hunter2" not in str(refusal.value)
