"""How many threads torch and BLAS start, and how torch's threads wait."""

import os

from stream_ad.resources import usable_cpus


def configure_threads() -> None:
    """Call it before numpy or torch is imported, as they read the environment once. A user's values win."""
    # By default an OpenMP thread spins while it waits for the others. On a busy machine it so keeps the CPU
    # from the very thread that it waits for, at each of a network's many small operations.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    # Torch and OpenBLAS do not see a cgroup's quota. With no limit their own choice is better, as torch
    # leaves hyperthreads out.
    if (cpus := usable_cpus()) < (os.cpu_count() or 1):
        os.environ.setdefault("OMP_NUM_THREADS", str(cpus))
