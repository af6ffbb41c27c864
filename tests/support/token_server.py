"""An OIDC token endpoint on loopback. Its tokens are unsigned, as Kafka's own test validator takes them."""

import base64
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote_plus


def _part(claims):
    return base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip("=")


class TokenServer:
    def __init__(self, client, secret, seconds=300):
        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
                login = base64.b64decode(self.headers["Authorization"].removeprefix("Basic ")).decode()
                is_known = list(map(unquote_plus, login.split(":"))) == [client, secret]
                claims = {"sub": client, "scope": form["scope"], "exp": time.time() + seconds}
                grant = {"access_token": f"{_part({'alg': 'none'})}.{_part(claims)}.", "expires_in": seconds}
                self.send_response(200 if is_known and form["grant_type"] == ["client_credentials"] else 401)
                self.end_headers()
                self.wfile.write(json.dumps(grant if is_known else {}).encode())

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/token"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
