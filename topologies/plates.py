"""Writes made-up pictures of drilled plates to a folder, for plates.yaml. Three have a flaw."""

import sys
from pathlib import Path

from stream_ad.service.tools.demo.images_story import FLAWED, PLATES
from stream_ad.service.tools.demo.made_plates import FLAWS, plate

folder, flaws = Path(sys.argv[1] if sys.argv[1:] else "plates"), dict(zip(FLAWED, FLAWS, strict=True))
folder.mkdir(parents=True, exist_ok=True)
for number in range(PLATES):
    (folder / f"{number:04}-{flaws.get(number, 'sound')}.jpg").write_bytes(
        plate(number, flaws.get(number)).file()
    )
