"""Runs recorded inputs through whichever stream-ad is on the path, by its documented API and commands alone.

`regression.py` runs this file once with an earlier release, and once with the present code.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import msgspec

import stream_ad


def lines_of(stream: "stream_ad.Stream", messages: list[bytes], finish: bool = True) -> list[str]:
    results = [stream.score(messages), *([stream.finish()] if finish else [])]
    return [
        f"{name} {msgspec.json.encode(item).decode()}"
        for name in ("scores", "alerts", "dead_letters", "notices")
        for result in results
        for item in getattr(result, name)
    ]


def train(case: dict, messages: list[bytes], folder: Path) -> None:
    topology = {"app": "recorded", "pipelines": {"stream": {"topic": "stream", **case["settings"]}}}
    (folder / "topology.yaml").write_text(json.dumps(topology))
    (folder / "training").write_bytes(b"\n".join(messages))
    (folder / "labels").write_text("\n".join(map(json.dumps, case["feedback"])))
    flags = [*case["train"], *(["--feedback", "labels"] if case["feedback"] else [])]
    command = ["train", "training", "--topology", "topology.yaml", "--out", "model", *flags]
    subprocess.run([sys.executable, "-m", "stream_ad", *command], cwd=folder, check=True, capture_output=True)


def run(inputs: Path, outputs: Path, stored: Path) -> None:
    """Writes what each way of running gives. It goes on from the snapshot and the model in `stored`."""
    case = json.loads((inputs / "case.json").read_text())
    messages = msgspec.msgpack.decode((inputs / "messages").read_bytes())
    before, after = messages[: case["cut"]], messages[case["cut"] :]
    shutil.rmtree(outputs, ignore_errors=True)
    outputs.mkdir(parents=True)
    found = {}
    if case["online"]:
        stream = stream_ad.Stream(**case["settings"])
        found["whole"] = lines_of(stream, before, finish=False)
        (outputs / "snapshot").write_bytes(stream.snapshot())
        found["whole"] += lines_of(stream, after)
        stream = stream_ad.Stream(**case["settings"])
        found["restored"] = stream.restore((stored / "snapshot").read_bytes()) + lines_of(stream, after)
    if case["train"] is not None:
        train(case, before, outputs)
        for name, folder in (("trained", outputs), ("stored-model", stored)):
            found[name] = lines_of(stream_ad.Stream(**case["settings"], model=folder / "model"), after)
    for name, lines in found.items():
        (outputs / f"{name}.txt").write_text("\n".join(lines))


if __name__ == "__main__":
    folder, side, *names = sys.argv[1:]
    for name in names:
        run(*(Path(folder, part, name) for part in ("inputs", side, "release")))
        print(name, flush=True)
