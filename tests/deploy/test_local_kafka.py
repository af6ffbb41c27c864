import os
import socket
import subprocess

import psutil

from tests.support.broker import START, free_port, missing_tools


def test_it_listens_only_on_loopback_and_leaves_nothing_behind(require, tmp_path):
    require(missing_tools(), "Apache Kafka")
    port, environment = free_port(), os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen([START, str(port)], env=environment, stderr=subprocess.PIPE, text=True) as script:
        try:
            assert any("Kafka Server started" in line for line in script.stderr)
            (server,) = psutil.Process(script.pid).children()
            listening = {link.laddr for link in server.net_connections() if link.status == psutil.CONN_LISTEN}
            assert list(tmp_path.iterdir())
        finally:
            script.terminate()
    assert ("127.0.0.1", port) in listening
    assert {address.ip for address in listening} == {"127.0.0.1"}
    assert not server.is_running()
    assert not list(tmp_path.iterdir())


def test_a_port_in_use_is_refused(require):
    require(missing_tools(), "Apache Kafka")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = subprocess.run([START, str(port)], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (2, f"Port {port} is in use.\n")
