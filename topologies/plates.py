"""Writes made-up pictures of drilled plates to a folder, for plates.yaml. Three have a flaw."""

import sys
from pathlib import Path

from stream_ad.service.tools.demo.images_story import FLAWED, PLATES
from stream_ad.service.tools.demo.made_plates import plate

folder = Path(sys.argv[1] if sys.argv[1:] else "plates")
folder.mkdir(parents=True, exist_ok=True)
for number in range(PLATES):
    (folder / f"{number:04}-{FLAWED.get(number, 'sound')}.jpg").write_bytes(
        plate(number, FLAWED.get(number)).file()
    )
