import os
import subprocess
import sys

import pytest

from stream_ad.threads import configure_threads


def environment_after(monkeypatch, usable, **given):
    monkeypatch.setattr(os, "environ", given)
    monkeypatch.setattr(os, "cpu_count", lambda: 16)
    monkeypatch.setattr("stream_ad.threads.usable_cpus", lambda: usable)
    configure_threads()
    monkeypatch.undo()
    return given


def test_a_limit_sets_the_number_of_threads(monkeypatch):
    assert environment_after(monkeypatch, 3) == {"OMP_NUM_THREADS": "3", "OMP_WAIT_POLICY": "PASSIVE"}


def test_without_a_limit_the_libraries_choose_the_number(monkeypatch):
    assert environment_after(monkeypatch, 16) == {"OMP_WAIT_POLICY": "PASSIVE"}


def test_the_users_own_values_win(monkeypatch):
    own = {"OMP_NUM_THREADS": "8", "OMP_WAIT_POLICY": "ACTIVE"}
    assert environment_after(monkeypatch, 3, **own) == own


def under_a_quota_of_one_cpu(program):
    """What a fresh interpreter prints, with none of the variables that tests and users set."""
    if os.cpu_count() == 1:
        pytest.skip("a quota limits nothing on one CPU")
    quota = "import stream_ad.resources\nstream_ad.resources.usable_cpus = lambda: 1\n"
    clean = {name: value for name, value in os.environ.items() if not name.endswith(("_THREADS", "_POLICY"))}
    command = [sys.executable, "-c", quota + program]
    return subprocess.run(command, env=clean, stdout=subprocess.PIPE, text=True, check=True).stdout


def test_a_command_keeps_blas_within_the_quota():
    printed = under_a_quota_of_one_cpu("""
import contextlib, threadpoolctl
from stream_ad.cli.main import main
with contextlib.suppress(SystemExit):
    main(["--help"])
import numpy
print({pool["num_threads"] for pool in threadpoolctl.threadpool_info()})
""")
    assert printed.splitlines()[-1] in ("{1}", "set()")  # Apple's BLAS has no pool to see


@pytest.mark.slow
def test_the_library_keeps_torch_within_the_quota_and_its_idle_threads_asleep():
    printed = under_a_quota_of_one_cpu("""
import time
from stream_ad import Stream
Stream(kind="text", detectors="date")
import torch
print(torch.get_num_threads())
torch.set_num_threads(2)
numbers, before = torch.ones(100_000), time.process_time() - time.thread_time()
for _ in range(200):
    numbers.add_(1)
    time.sleep(0.002)
print(time.process_time() - time.thread_time() - before)
""")
    threads, seconds_of_the_other_thread = printed.split()
    assert threads == "1"
    assert float(seconds_of_the_other_thread) < 0.1  # of the 0.4 for which it would spin
