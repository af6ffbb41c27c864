"""The CPUs and the memory that this process may use, which in a container are less than the machine has."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_PROGRAM_BYTES, _NETWORK_BYTES = 512 * 2**20, 1536 * 2**20  # with the messages in flight; and torch
_COUNTED_SHARE = 0.85  # of the memory that state takes. The rest is the allocator's, and that of open alerts


def usable_cpus(root: Path = Path("/")) -> int:
    """The CPUs of the affinity mask, or the tightest cgroup quota if that is less. At least 1.

    A quota is rounded down: one thread too many gets all of them throttled. `root` holds /proc and /sys.
    """
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for group in _cgroups("cpu", root):
        for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # v2, v1
            match [number for name in files for number in _limits(group / name)]:
                case [quota, period]:
                    limits.append(quota // period)
    return max(1, min(limits))


def usable_memory(root: Path = Path("/")) -> int:
    """In bytes: the tightest cgroup limit, or the machine's memory if that is less."""
    limits = [_machine_memory()]
    for group in _cgroups("memory", root):
        limits += _limits(group / "memory.max") + _limits(group / "memory.limit_in_bytes")  # v2, v1
    return min(limits)


def memory_for_state(has_network: bool, root: Path = Path("/")) -> int:
    """The default of `memory`: what the program leaves of a container, or else half of the machine."""
    if (usable := usable_memory(root)) == _machine_memory():
        return usable // 2
    program = _PROGRAM_BYTES + has_network * _NETWORK_BYTES
    return max(int(_COUNTED_SHARE * (usable - program)), usable // 8)


def _machine_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def _cgroups(controller: str, root: Path) -> Iterator[Path]:
    """The folders of this process's cgroup and of its visible ancestors, whose limits bind it too."""
    paths = {}
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            paths["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in _read(root / "proc/self/mountinfo").splitlines():
        fields = line.split(" ")
        mounted, mount_point, filesystem, options = fields[3], fields[4], fields[-3], fields[-1]
        if filesystem not in paths or (filesystem == "cgroup" and controller not in options.split(",")):
            continue
        # A container may see its own group at the mount point, under the path that it has on the host.
        own = paths[filesystem]
        own = own.relative_to(mounted) if own.is_relative_to(mounted) else PurePosixPath()
        for group in (own, *own.parents):
            yield root / mount_point.lstrip("/") / group


def _limits(file: Path) -> list[int]:
    """The numbers in a cgroup file, without `max` and `-1`, which mean no limit."""
    return [int(word) for word in _read(file).split() if word.isdecimal()]


def _read(file: Path) -> str:
    try:
        return file.read_text(errors="surrogateescape")  # a mount point's name may be any bytes
    except OSError:  # not Linux, or this controller is off
        return ""
