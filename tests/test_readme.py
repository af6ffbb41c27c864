import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]


def test_the_readme_leads_from_a_file_to_alerts_on_kafka(broker, unique, tmp_path):
    [block] = re.findall(r"```sh\n([^`]*stream-ad init[^`]*)```", (ROOT / "README.md").read_text())
    # The broker is shared, so the file, and with it the topic and the app, get a name of their own.
    *steps, worker, follower = (
        re.sub(r"payments(?!\.py)", unique, line.partition("#")[0]) for line in block.splitlines()
    )
    (tmp_path / "topologies").symlink_to(ROOT / "topologies")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    shell = {"shell": True, "cwd": tmp_path, "env": os.environ | {"PATH": path, "KAFKA_BROKERS": broker}}
    for step in steps:
        subprocess.run(step, check=True, **shell)
    assert "amount is" in (tmp_path / "report.html").read_text()

    with ExitStack() as running:
        for command in (f"{worker} --port 0", follower):
            process = running.enter_context(
                subprocess.Popen(f"exec {command}", stdout=subprocess.PIPE, **shell)
            )
            running.callback(process.terminate)
        assert any(b"amount is" in line for line in process.stdout)
