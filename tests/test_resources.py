import os

import psutil
import pytest

from stream_ad.resources import memory_for_state, usable_cpus, usable_memory

MB = 2**20
OTHER_MOUNT = "22 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw\n"
V2_MOUNT = "30 22 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"


@pytest.fixture(autouse=True)
def eight_cpus(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)


def imitate(root, membership, mounts, files):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": membership, "proc/self/mountinfo": mounts, **files}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}".rstrip() + "\n")
    return root


def v2(root, files, own="/"):
    return imitate(root, f"0::{own}", OTHER_MOUNT + V2_MOUNT, files)


def v1(root, files, own="/", mounted="/"):
    """With an empty v2 hierarchy beside it, as systemd mounts them."""
    controllers = ["cpuset", "cpu,cpuacct", "memory"]
    membership = "".join(f"{at}:{name}:{own}\n" for at, name in enumerate(controllers, 1)) + "0::/"
    mounts = [f"31 30 0:27 {mounted} /sys/fs/cgroup/{c} rw - cgroup cgroup rw,{c}\n" for c in controllers]
    return imitate(root, membership, "".join(mounts) + V2_MOUNT.replace("fs/cgroup", "fs/cgroup/v2"), files)


def v1_limits(group, quota, memory):
    return {
        f"cpu,cpuacct/{group}/cpu.cfs_quota_us": quota,
        f"cpu,cpuacct/{group}/cpu.cfs_period_us": 100_000,
        f"memory/{group}/memory.limit_in_bytes": memory,
    }


def test_without_cgroups_the_affinity_mask_and_the_machines_memory_count(tmp_path):
    assert (usable_cpus(tmp_path), usable_memory(tmp_path)) == (8, psutil.virtual_memory().total)


def test_without_an_affinity_mask_all_cpus_count(tmp_path, monkeypatch):
    monkeypatch.delattr(os, "sched_getaffinity")
    monkeypatch.setattr(os, "cpu_count", lambda: 5)
    assert usable_cpus(tmp_path) == 5


@pytest.mark.parametrize(
    ("quota", "cpus"),
    [
        ("200000 100000", 2),
        ("190000 50000", 3),
        ("10000 100000", 1),
        ("6400000 100000", 8),
        ("max 100000", 8),
    ],
)
def test_a_quota_counts_in_whole_cpus_from_one_up_to_the_affinity_mask(tmp_path, quota, cpus):
    assert usable_cpus(v2(tmp_path, {"cpu.max": quota})) == cpus


def test_the_tightest_of_nested_v2_groups_counts_and_a_sibling_does_not(tmp_path):
    files = {
        "pods/cpu.max": "300000 100000",
        "pods/memory.max": 900 * MB,
        "pods/ours/cpu.max": "max 100000",
        "pods/ours/memory.max": "max",
        "pods/ours/app:1/cpu.max": "400000 100000",
        "pods/ours/app:1/memory.max": 500 * MB,
        "pods/theirs/cpu.max": "100000 100000",
        "pods/theirs/memory.max": 100 * MB,
    }
    root = v2(tmp_path, files, own="/pods/ours/app:1")
    assert (usable_cpus(root), usable_memory(root)) == (3, 500 * MB)


def test_the_tightest_of_nested_v1_groups_counts(tmp_path):
    files = v1_limits("pods", 600_000, 300 * MB) | v1_limits("pods/ours", 200_000, 700 * MB)
    root = v1(tmp_path, files, own="/pods/ours")
    assert (usable_cpus(root), usable_memory(root)) == (2, 300 * MB)


def test_v1_without_limits_leaves_the_machine(tmp_path):
    root = v1(tmp_path, v1_limits(".", -1, 9223372036854771712))
    assert (usable_cpus(root), usable_memory(root)) == (8, psutil.virtual_memory().total)


@pytest.mark.parametrize(
    ("own", "expected"),
    [("/docker/abc", (4, 600 * MB)), ("/docker/abc/app", (2, 200 * MB)), ("/elsewhere", (4, 600 * MB))],
)
def test_a_container_finds_its_group_at_the_mount_point(tmp_path, own, expected):
    files = v1_limits(".", 400_000, 600 * MB) | v1_limits("app", 200_000, 200 * MB)
    root = v1(tmp_path, files, own=own, mounted="/docker/abc")
    assert (usable_cpus(root), usable_memory(root)) == expected


def test_state_gets_most_of_a_container_and_half_of_a_machine(tmp_path):
    container = v2(tmp_path / "container", {"memory.max": 3_000 * MB})
    assert 2_000 * MB < memory_for_state(False, container) < 2_400 * MB
    assert 700 * MB < memory_for_state(True, container) < 1_000 * MB
    assert 0 < memory_for_state(True, v2(tmp_path / "tiny", {"memory.max": 400 * MB})) < 100 * MB
    assert memory_for_state(False, v2(tmp_path / "machine", {})) == psutil.virtual_memory().total // 2
