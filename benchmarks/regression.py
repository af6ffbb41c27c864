"""Whether each kind still gives the scores and alerts of an earlier release, byte for byte.

Each case is run from its start, from the release's snapshot of its middle, and with models that the release
and the present code have trained.
"""

import argparse
import json
import os
import subprocess
import sys
from collections import Counter
from itertools import zip_longest
from pathlib import Path

import msgspec

_HERE = Path(__file__).parent


def run_recorder(code: Path, folder: Path, side: str, names: list[str]) -> None:
    command = [sys.executable, "-P", str(_HERE / "recorder.py"), str(folder), side, *names]
    subprocess.run(command, check=True, env=os.environ | {"PYTHONPATH": str(code), "OMP_NUM_THREADS": "1"})


def record(release: Path, folder: Path, data: Path | None, only: list[str]) -> None:
    from benchmarks.regression_cases import cases

    names = []
    for case in cases(folder, data):
        if not only or case.name.startswith(tuple(only)):
            (inputs := folder / "inputs" / case.name).mkdir(parents=True, exist_ok=True)
            messages = [it if isinstance(it, bytes) else msgspec.json.encode(it) for it in case.messages]
            (inputs / "messages").write_bytes(msgspec.msgpack.encode(messages))
            described = case._asdict() | {"messages": len(messages), "cut": len(messages) * 3 // 5}
            (inputs / "case.json").write_text(json.dumps(described))
            names.append(case.name)
    run_recorder(release, folder, "release", names)


def compare(folder: Path, side: str, only: list[str]) -> bool:
    names = sorted(it.name for it in (folder / "release").iterdir() if it.name.startswith(tuple(only) or ""))
    run_recorder(_HERE.parent, folder, side, names)
    totals, differing = Counter[str](), 0
    for expected in (path for name in names for path in sorted((folder / "release" / name).glob("*.txt"))):
        place = expected.relative_to(folder / "release")
        old, new = (path.read_text().split("\n") for path in (expected, folder / side / place))
        totals.update(line.partition(" ")[0] for line in old)
        if pairs := [pair for pair in zip_longest(old, new) if pair[0] != pair[1]]:
            differing += len(pairs)
            print(f"{place}: {len(pairs):,} of {len(old):,} lines differ, first:", *pairs[0], sep="\n  ")
    print(
        f"{len(names)} cases, {totals['scores']:,} scores, {totals['alerts']:,} alerts: {differing:,} differ"
    )
    return bool(names) and not differing


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of the recordings")
    parser.add_argument("cases", nargs="*", help="only those whose names begin so")
    parser.add_argument("--record", type=Path, metavar="CHECKOUT", help="record what this code gives")
    parser.add_argument("--data", type=Path, help="with --record, add cases from the public data sets here")
    parser.add_argument("--into", default="present", help="the subfolder for the present code's outputs")
    arguments = parser.parse_args()
    folder = arguments.folder.absolute()
    if arguments.record:
        record(arguments.record.absolute(), folder, arguments.data, arguments.cases)
    else:
        sys.exit(not compare(folder, arguments.into, arguments.cases))


if __name__ == "__main__":
    main()
