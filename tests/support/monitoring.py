"""Prometheus and Alertmanager on loopback."""

import json
import shutil
import subprocess
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import yaml

from tests.support.broker import free_port
from tests.support.workers import until

DEPLOY = Path(__file__).parents[2] / "deploy"
ALERTMANAGER = "alertmanager" if shutil.which("alertmanager") else "prometheus-alertmanager"  # Debian's name
_direct = build_opener(ProxyHandler({}))


def lacking(*programs):
    return [program for program in programs if not shutil.which(program)]


@contextmanager
def webhook():
    """Its `url`, and in `heard` each notification that it has had."""
    heard = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            heard.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield SimpleNamespace(url=f"http://127.0.0.1:{server.server_port}", heard=heard)
        finally:
            server.shutdown()


class Server:
    """Its address outlives a restart."""

    def __init__(self, program, options):
        self.address = f"127.0.0.1:{free_port()}"
        self.url = f"http://{self.address}"
        options = options | {"web.listen-address": self.address, "log.level": "error"}
        self._command = [
            program,
            *(f"--{name}" + f"={it}" * (it is not None) for name, it in options.items()),
        ]

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        self.process = subprocess.Popen(self._command)
        until(lambda: self._answers() or self.process.poll() is not None, self._command[0])
        assert self.process.poll() is None

    def kill(self):
        self.process.kill()
        self.process.wait()

    def get(self, path):
        with _direct.open(self.url + path) as answer:
            return json.load(answer)

    def _answers(self):
        with suppress(OSError), _direct.open(f"{self.url}/-/ready"):
            return True
        return False


class Alertmanager(Server):
    def __init__(self, folder, config=DEPLOY / "alertmanager/alertmanager.yml"):
        super().__init__(
            ALERTMANAGER, {"config.file": config, "storage.path": folder, "cluster.listen-address": ""}
        )

    def firing(self, **labels):
        return [each for each in self.get("/api/v2/alerts") if labels.items() <= each["labels"].items()]


class Prometheus(Server):
    """With the stack's own configuration and rules, but fixed addresses in place of Compose's names."""

    def __init__(self, folder, worker, alertmanager):
        config = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())
        config["global"] = {"scrape_interval": "250ms", "evaluation_interval": "1s"}
        config["rule_files"] = [str(DEPLOY / "prometheus" / name) for name in config["rule_files"]]
        config["alerting"]["alertmanagers"][0]["static_configs"] = [{"targets": [alertmanager]}]
        del config["scrape_configs"][0]["dns_sd_configs"]
        config["scrape_configs"][0]["static_configs"] = [{"targets": [worker]}]
        (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        files = {"config.file": folder / "prometheus.yml", "storage.tsdb.path": folder / "data"}
        super().__init__("prometheus", files | {"web.enable-remote-write-receiver": None})

    def labels(self, text):
        return [
            it["metric"] for it in self.get(f"/api/v1/query?{urlencode({'query': text})}")["data"]["result"]
        ]

    def query(self, text):
        answer = self.get(f"/api/v1/query?{urlencode({'query': text})}")
        return [float(series["value"][1]) for series in answer["data"]["result"]]
