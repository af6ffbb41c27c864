"""What the service's benchmarks share: a broker, traffic, and a process's use of CPU and memory."""

import re
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

import msgspec
import numpy as np
import psutil

from tests.support.shop import Shop

FIELDS = [f"x{number}" for number in range(16)]


@contextmanager
def deployment(broker):
    with (
        tempfile.TemporaryDirectory() as folder,
        Shop(folder, broker, f"bench{uuid.uuid4().hex[:8]}") as shop,
    ):
        try:
            yield shop
        except BaseException:
            print(shop.logs())
            raise


def readings(keys, seed=0):
    """A message of 16 numeric fields for each of `keys`, with that key unless it is None."""
    chance = np.random.default_rng(seed)
    for key in keys:
        record = dict(zip(FIELDS, chance.normal(50, 10, len(FIELDS)).round(3).tolist(), strict=True))
        yield key and key.encode(), msgspec.json.encode(record | {"device": key} if key else record)


def cpu_seconds(pid):
    used = psutil.Process(pid).cpu_times()
    return used.user + used.system


def megabytes(pid):
    return psutil.Process(pid).memory_info().rss / 1e6


def peak_megabytes(pid):
    """Linux only."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024 / 1e6
