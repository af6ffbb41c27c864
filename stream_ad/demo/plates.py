"""Made-up pictures of drilled metal plates, as a camera over a conveyor belt would take them."""

import io
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

FLAWS = ("scratch", "stain", "crack")  # of any size
MISSING_HOLE, FAILED_LAMP = "missing hole", "failed lamp"
_HOLES = ((0.25, 0.25), (0.75, 0.25), (0.25, 0.75), (0.75, 0.75))


class Plate(NamedTuple):
    image: Image.Image
    flaw: tuple[int, int, int, int] | None  # its box

    def file(self, format: str = "JPEG") -> bytes:
        content = io.BytesIO()
        self.image.save(content, format, quality=92)
        return content.getvalue()


def plate(
    number: int,
    flaw: str | None = None,
    size: tuple[int, int] = (224, 224),
    flaw_pixels: int = 24,
    play: float = 0.015,
) -> Plate:
    """No two are alike: the grain, the light and the position, by up to `play` of the size, vary."""
    random, height = np.random.default_rng(number), size[1]
    grain = random.normal(random.uniform(165, 185), 5, (min(height, 448), 12)).astype(np.uint8)
    metal = Image.fromarray(grain).resize(size, Image.Resampling.BICUBIC).convert("RGB")
    shift = random.uniform(-play, play, 2)

    def box(x: float, y: float, reach: float, shape: tuple[int, int]) -> list[float]:
        centre, half = (shift + np.array([x, y])) * size, reach * np.array(shape)
        return [*(centre - half), *(centre + half)]

    draw = ImageDraw.Draw(metal)
    for x, y in _HOLES[flaw == MISSING_HOLE :]:
        draw.ellipse(box(x, y, 0.06, (height, height)), (30, 40, 45), (120, 120, 125), height // 100)
    belt = Image.new("L", size, 255)
    ImageDraw.Draw(belt).rounded_rectangle(box(0.5, 0.5, 0.42, size), height // 20, 0)
    metal.paste((30, 40, 45), mask=belt)
    if flaw is None:
        return Plate(metal, None)
    if flaw == FAILED_LAMP:
        return Plate(metal.point(lambda level: level // 6), (0, 0, *size))
    if flaw == MISSING_HOLE:
        left, top, right, bottom = map(round, box(*_HOLES[0], 0.06, (height, height)))
        return Plate(metal, (left, top, right, bottom))

    along, across = random.uniform(0.2, 0.8), random.uniform(0.45, 0.55)  # between the holes
    centre = np.array(random.permutation([along, across])) * size
    left, top = (centre - flaw_pixels / 2).astype(int).tolist()
    spot, thickness = (left, top, left + flaw_pixels, top + flaw_pixels), max(2, flaw_pixels // 10)
    if flaw == "stain":
        draw.ellipse(spot, (150, 90, 40))
    elif flaw == "scratch":
        draw.line(spot, (250, 250, 250), thickness)
    else:
        zigzag = zip(np.linspace(left, spot[2], 6), random.uniform(top, spot[3], 6), strict=True)
        draw.line(list(zigzag), (40, 40, 40), thickness)
    return Plate(metal, spot)
