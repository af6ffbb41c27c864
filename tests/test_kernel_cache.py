"""Precompiled kernels are used wherever they can run, and nowhere else."""

import os
import platform
import shutil
import subprocess
import sys

import pytest

from stream_ad.kernel_cache import portable_cpus, portable_cpus_here

HASWELL = (
    "+avx,+avx2,+bmi,+bmi2,+cx16,+f16c,+fma,+lzcnt,+movbe,+popcnt,+sahf,+sse3,+sse4.1,+sse4.2,+ssse3,+xsave"
)
AVX512 = "+avx512bw,+avx512cd,+avx512dq,+avx512f,+avx512vl"
SCRIPT = """
import sys
from pathlib import Path
import numpy as np
from stream_ad import kernels

@kernels.kernel
def twos(count):
    return np.full(count, 2)

@kernels.kernel
def total(count):
    return twos(count).sum()

print(kernels.is_cache_empty(), total(3), kernels.is_compiling())
for folder in sys.argv[1:]:
    kernels.export_compiled(Path(folder))
"""


@pytest.mark.parametrize(
    ("machine", "features", "cpus"),
    [
        ("x86_64", f"{HASWELL},{AVX512}", ["x86-64-v4", "x86-64-v3"]),
        ("x86_64", f"{HASWELL},{AVX512.replace('+avx512vl', '-avx512vl')}", ["x86-64-v3"]),
        ("x86_64", HASWELL.replace("+fma", "-fma"), []),
        ("aarch64", "+fp-armv8,+neon", ["generic"]),
        ("ppc64le", "", []),
    ],
)
def test_a_cpu_runs_the_levels_whose_features_it_has(machine, features, cpus):
    assert portable_cpus(machine, features) == cpus


def run(folder, script, *arguments, **variables):
    """Whether the cache was empty, the result, and whether it compiled. The local cache starts empty."""
    folder.mkdir()
    (folder / "script.py").write_text(script)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(folder), "STREAM_AD_KERNELS": ""} | variables
    command = [sys.executable, folder / "script.py", *arguments]
    return subprocess.check_output(command, env=environment, text=True).split()


@pytest.mark.skipif(not portable_cpus_here(), reason="no portable code runs on this CPU")
def test_precompiled_kernels_outlast_a_move_but_not_another_cpu_or_an_edit(tmp_path):
    cpu = portable_cpus_here()[-1]
    run(tmp_path / "build", SCRIPT, tmp_path / "built" / cpu, NUMBA_CPU_NAME=cpu, NUMBA_CPU_FEATURES="")
    shipped = {"STREAM_AD_KERNELS": str(shutil.move(tmp_path / "built", tmp_path / "shipped"))}

    assert run(tmp_path / "moved", SCRIPT, **shipped) == ["False", "6", "False"]
    edited = SCRIPT.replace("count, 2", "count, 5")
    assert run(tmp_path / "edited", edited, **shipped) == ["False", "15", "True"]
    if platform.machine() == "x86_64":
        old = {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": "+sse2"}
        assert run(tmp_path / "old", SCRIPT, **shipped, **old) == ["True", "6", "True"]
