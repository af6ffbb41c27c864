"""Certificates with no Authority Key Identifier, as Strimzi makes them, which Python 3.13 would refuse."""

import shutil
import socket
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from stream_ad.inputs.schema_registry import RegistryClient
from stream_ad.service.alertmanager import AlertmanagerClient
from stream_ad.service.connection import resolve_connection
from stream_ad.topology.alertmanager import AlertmanagerSettings

KEY = "-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes"
EXTENSIONS = "subjectAltName=IP:127.0.0.1\nauthorityKeyIdentifier=none\nsubjectKeyIdentifier=none\n"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"access_token": "granted", "schema": "\\"int\\""}')

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def folder(tmp_path_factory, require):
    require([] if shutil.which("openssl") else ["openssl"], "TLS")
    folder = tmp_path_factory.mktemp("older")
    (folder / "extensions").write_text(EXTENSIONS)
    for command in (
        f"req -x509 {KEY} -subj /CN=authority -keyout authority.key -out authority.crt",
        f"req -x509 {KEY} -subj /CN=stranger -keyout stranger.key -out stranger.crt",
        f"req {KEY} -subj /CN=server -keyout server.key -out request",
        "x509 -req -in request -CA authority.crt -CAkey authority.key -extfile extensions -out server.crt",
    ):
        subprocess.run(["openssl", *command.split()], cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture(scope="module")
def port(folder):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "server.crt", folder / "server.key")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server.server_port
        server.shutdown()


@pytest.fixture(autouse=True)
def as_from_python_3_13(monkeypatch):
    create = ssl.create_default_context

    def strict(*arguments, **options):
        context = create(*arguments, **options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", strict)


def shake_hands(context, port):
    with context.wrap_socket(socket.create_connection(("127.0.0.1", port)), server_hostname="127.0.0.1"):
        pass


def connection(authority, *lines):
    (file := authority.with_suffix(".properties")).write_text("\n".join(lines))
    return resolve_connection(kafka_config=file)


def kafka(port, authority):
    secured = connection(authority, "security.protocol=SSL", f"ssl.ca.location={authority}")
    shake_hands(secured.tls.context, port)


def token_server(port, authority):
    settings = {"token.endpoint.url": f"https://127.0.0.1:{port}", "client.id": "a", "client.secret": "b"}
    lines = [f"sasl.oauthbearer.{name}={value}" for name, value in settings.items()]
    lines += "security.protocol=SASL_PLAINTEXT", "sasl.mechanism=OAUTHBEARER"
    assert (
        connection(authority, *lines, f"https.ca.location={authority}").login.tokens.current()[0] == "granted"
    )


def schema_registry(port, authority):
    assert RegistryClient(f"https://127.0.0.1:{port}", None, authority, None, None).schema(1, None).schema_str


def alertmanager(port, authority):
    url = f"https://127.0.0.1:{port}"
    AlertmanagerClient(url, AlertmanagerSettings(urls=url, ca_file=authority)).post([])


def test_python_by_itself_refuses_them(folder, port):
    with pytest.raises(ssl.SSLCertVerificationError, match="Authority Key Identifier"):
        shake_hands(ssl.create_default_context(cafile=folder / "authority.crt"), port)


@pytest.mark.parametrize("connect", [kafka, token_server, schema_registry, alertmanager])
def test_they_are_taken_from_a_trusted_authority_only(folder, port, connect):
    connect(port, folder / "authority.crt")
    with pytest.raises(Exception, match="unable to get local issuer"):
        connect(port, folder / "stranger.crt")
