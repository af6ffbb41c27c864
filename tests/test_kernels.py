"""A cached kernel is compiled again when anything that went into it changes, and only then."""

import os
import subprocess
import sys

import pytest

FILES = {
    "tuning": "LIMIT = 2.3\nOTHER = 1.0\nTABLE = __import__('numpy').array([10.0])\n",
    "derived": "from tuning import LIMIT\nDOUBLE = 2 * LIMIT\n",
    "pairs": (
        "from typing import NamedTuple\n"
        "class Pair(NamedTuple):\n    first: float\n    second: float\n"
        "PAIR = Pair(first=1000.0, second=0.0)\n"
    ),
    "inner": (
        "import tuning\nfrom stream_ad.kernels import kernel\n"
        "@kernel(allocates=False)\ndef inner():\n    return 100 * tuning.OTHER\n"
    ),
    "helpers": "from inner import inner\n",
    "outer": (
        "from derived import DOUBLE\nfrom helpers import inner\nfrom pairs import PAIR\n"
        "from tuning import TABLE\nfrom stream_ad.kernels import kernel\n"
        "@kernel\ndef outer(pair):\n    return DOUBLE + TABLE[0] + inner() + pair.first\n"
        "print(outer(PAIR), len(outer.stats.cache_hits))\n"
    ),
}


def result_and_hits(folder):
    command = [sys.executable, "-B", "-c", "import outer"]
    result, hits = subprocess.run(command, cwd=folder, check=True, capture_output=True).stdout.split()
    return float(result), int(hits)


def edit(folder, module, old, new):
    path = folder / f"{module}.py"
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.slow
def test_a_kernel_follows_what_it_imports(tmp_path):
    for module, source in FILES.items():
        (tmp_path / f"{module}.py").write_text(source)
    assert result_and_hits(tmp_path) == (pytest.approx(1114.6), 0)

    edit(tmp_path, "tuning", "OTHER", "UNUSED = 5\nOTHER")
    assert result_and_hits(tmp_path) == (pytest.approx(1114.6), 1)

    for module, old, new, result in [
        ("tuning", "2.3", "99", 1308),  # a constant, by way of a module that has no kernel
        ("tuning", "10.0", "20.0", 1318),  # an array
        ("tuning", "1.0", "2.0", 1418),  # an attribute that a called kernel reads
        ("inner", "100 *", "200 *", 1618),  # that kernel's code
        ("pairs", "first: float\n    second", "second: float\n    first", 1618),  # an argument's layout
        ("pairs", "Pair", "Couple", 1618),
    ]:
        edit(tmp_path, module, old, new)
        assert result_and_hits(tmp_path) == (pytest.approx(result), 0), new

    (tmp_path / "inner.py").rename(tmp_path / "moved.py")
    edit(tmp_path, "helpers", "from inner", "from moved")
    assert result_and_hits(tmp_path) == (pytest.approx(1618), 0)


STATES = """
from stream_ad import kernels

@kernels.kernel
def double(x):
    return 2 * x

print(kernels.is_cache_empty(), kernels.is_compiling(), double(2), kernels.is_compiling())
"""


def states(folder, **environment):
    if not (script := folder / "states.py").exists():
        script.write_text(STATES)
    environment = os.environ | {"NUMBA_CACHE_DIR": "", **environment}
    command = [sys.executable, "-B", script]
    return subprocess.check_output(command, cwd=folder, env=environment, text=True).split()


def test_it_is_known_when_kernels_are_still_to_be_compiled_and_when_they_are_being(tmp_path):
    assert states(tmp_path) == ["True", "False", "4", "True"]
    assert states(tmp_path) == ["False", "False", "4", "False"]


def test_kernels_work_with_no_folder_to_cache_them_in(tmp_path):
    blocked = tmp_path / "__pycache__"
    blocked.touch()  # even root can make no folder in a file
    assert states(tmp_path, HOME=str(blocked), XDG_CACHE_HOME=str(blocked)) == ["True", "False", "4", "True"]
