"""Writes made-up pictures of drilled plates to a folder, for plates.yaml. Five have a flaw."""

import argparse
from pathlib import Path

from stream_ad.demo.plates import plate
from stream_ad.demo.scenarios import FLAWED, PLATES

GOOD = range(1_000, 1_200)


def write(folder, numbers):
    folder.mkdir(parents=True, exist_ok=True)
    for number in numbers:
        flaw = FLAWED.get(number)
        (folder / f"{number:04}-{(flaw or 'sound').replace(' ', '-')}.jpg").write_bytes(
            plate(number, flaw).file()
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=Path("plates"))
    parser.add_argument("--good", action="store_true", help="200 other plates, all sound, to train on")
    flags = parser.parse_args()
    write(flags.folder, GOOD if flags.good else range(PLATES))
