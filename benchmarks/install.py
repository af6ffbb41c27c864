"""Installs the project as a user would, outside the checkout, and runs `demo` and `replay` there.

    python -m benchmarks.install wheel git

`wheel` is built from the working tree, and `git` installs the last commit by a local URL. Each gets a new
environment with no extras, and compiles its kernels anew. `--uv PROGRAM` installs with uv in place of pip.
`here` installs nothing, and only measures the present environment.

For each kind it gives the CPU-seconds of a first `replay` and of the next. Then it precompiles as the image's
build does, and fails if a first `replay` or `demo` still compiles anything.
"""

import argparse
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.commands import payments, write_table

CHECKOUT = Path(__file__).resolve().parents[1]
_UNSET = ("PYTHONPATH", "NUMBA_CACHE_DIR", "STREAM_AD_KERNELS")
ENVIRONMENT = {name: it for name, it in os.environ.items() if name not in _UNSET}
EXAMPLES = {"records": "payments", "metrics": "hosts", "logs": "logs"}  # in topologies/
API = "import stream_ad; print(stream_ad.Stream().score([{'x': 1}]).scores[0].status, stream_ad.__file__)"


def run(folder: Path, *command: object, expect: str = "", **variables: object) -> float:
    """Returns the seconds that it took."""
    began, words = time.monotonic(), list(map(str, command))
    environment = ENVIRONMENT | {name: str(it) for name, it in variables.items()}
    done = subprocess.run(words, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode or expect not in done.stdout:
        sys.exit(f"{' '.join(words)} failed, or did not print {expect!r}:\n{done.stdout}{done.stderr}")
    return time.monotonic() - began


def cpu_seconds(folder: Path, *command: object, **variables: object) -> float:
    """User and system, with those of its children."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    run(folder, *command, **variables)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime - before.ru_utime + after.ru_stime - before.ru_stime


def first_replays(folder: Path, python: Path, **variables: object) -> None:
    program, replays = (python, "-m", "stream_ad"), {}
    for kind, example in EXAMPLES.items():
        script = CHECKOUT / "topologies" / f"{example}.py"
        lines = subprocess.run([python, script], env=ENVIRONMENT | variables, check=True, capture_output=True)
        (folder / example).write_bytes(lines.stdout)
        replays[kind] = (*program, "replay", example, "--topology", script.with_suffix(".yaml"))
        (cache := folder / f"{kind}-cache").mkdir()  # numba would pass over a path that is no folder
        first, later = (
            cpu_seconds(folder, *replays[kind], NUMBA_CACHE_DIR=cache, **variables) for _ in range(2)
        )
        print(f"{kind}: the first replay takes {first:.1f} CPU-seconds, and the next {later:.1f}", flush=True)

    built = cpu_seconds(folder, *program, "precompile", "built", **variables)
    print(f"precompile takes {built:.1f} CPU-seconds", flush=True)
    shipped, cache = (folder / "built").rename(folder / "shipped"), folder / "cache"
    for name, command in (replays | {"demo": (*program, "demo")}).items():
        seconds = cpu_seconds(folder, *command, NUMBA_CACHE_DIR=cache, STREAM_AD_KERNELS=shipped, **variables)
        if compiled := sorted(it.name for it in cache.rglob("*.nbi")):
            sys.exit(f"{name}: these were not precompiled: {', '.join(compiled)}")
        print(f"{name}: with those it compiles nothing, and takes {seconds:.1f} CPU-seconds", flush=True)


def install(source: str, folder: Path, uv: str | None) -> Path:
    python = folder / "env/bin/python"
    run(folder, sys.executable, "-m", "venv", "env")
    pip = [python, "-m", "pip"]
    wanted: object = f"git+{CHECKOUT.as_uri()}"
    if source == "wheel":
        run(
            folder,
            *([uv, "build", "--wheel", "-o"] if uv else [*pip, "wheel", "--no-deps", "-w"]),
            ".",
            CHECKOUT,
        )
        [wanted] = folder.glob("*.whl")
    run(folder, *([uv, "pip", "install", "--python", python] if uv else [*pip, "install"]), wanted)
    return python


def check(source: str, folder: Path, uv: str | None) -> None:
    python = install(source, folder, uv)
    program, [packages] = python.with_name("stream-ad"), folder.glob("env/lib/*/site-packages")
    if (packages / "torch").exists() or not (packages / "stream_ad/py.typed").exists():
        sys.exit(f"{source}: it installed torch, or no py.typed")
    write_table(folder / "payments.csv", payments())
    seconds = {"--help": statistics.median(run(folder, program, "--help", expect="replay") for _ in range(9))}
    replay = ("replay", "payments.csv", "--label", "fraud", "--report", "report.html")
    seconds["first replay"] = run(folder, program, *replay, expect="AUROC 1.0000")
    if "amount is 1,000,000,000" not in (folder / "report.html").read_text():
        sys.exit(f"{source}: the report lacks the incident")
    seconds["next replay"] = run(folder, program, *replay, expect="AUROC 1.0000")
    seconds["demo"] = run(folder, program, "demo", expect="CRITICAL")
    seconds["API"] = run(folder, python, "-c", API, expect=f"warming_up {packages}")
    print(
        f"{source}: all work. " + ", ".join(f"{name} {it:.2f} s" for name, it in seconds.items()), flush=True
    )
    first_replays(folder, python)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sources", nargs="+", choices=("wheel", "git", "here"))
    parser.add_argument("--uv", metavar="PROGRAM")
    options = parser.parse_args()
    for source in options.sources:
        with tempfile.TemporaryDirectory() as folder:
            if source == "here":
                first_replays(Path(folder), Path(sys.executable), PYTHONPATH=str(CHECKOUT))
            else:
                check(source, Path(folder).resolve(), options.uv)


if __name__ == "__main__":
    main()
