"""Made-up scenes of several parts, and what can go wrong in them. No two pictures lie or are lit alike."""

import io
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

SIZE, _OVERSAMPLING = (320, 240), 3
OF_THE_CAMERA = ("failed lamp", "covered lens", "out of focus")


class Part(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    colour: tuple[int, int, int]
    is_round: bool = False

    @property
    def box(self) -> tuple[float, float, float, float]:
        return (
            self.x - self.width / 2,
            self.y - self.height / 2,
            self.x + self.width / 2,
            self.y + self.height / 2,
        )


def _blister_pack(random: np.random.Generator) -> list[Part]:
    """Each pill lies loose in its pocket."""
    places = [(64 + 48 * column, 90 + 60 * row) for row in range(2) for column in range(5)]
    pockets = [Part(x, y, 40, 40, (135, 138, 145), True) for x, y in places]
    pills = [Part(*(it + random.uniform(-2, 2, 2)), 28, 28, (240, 225, 190), True) for it in np.array(places)]
    return [
        Part(160, 120, 260, 150, (170, 172, 178)),
        *pockets,
        *pills[:-1],
        pills[-1]._replace(colour=(220, 90, 80)),
    ]


def _fuse_box(random: np.random.Generator) -> list[Part]:
    colours = [(200, 40, 40), (40, 90, 210), (230, 200, 40), (200, 40, 40), (60, 170, 80), (210, 210, 210)]
    fuses = [Part(70 + 36 * at, 140, 14, 38, colour) for at, colour in enumerate(colours)]
    label = Part(random.uniform(100, 106), 70, 70, 20, (235, 235, 225))
    return [Part(160, 120, 250, 170, (45, 45, 50)), label, Part(230, 72, 36, 30, (120, 120, 125)), *fuses]


def _tray(random: np.random.Generator) -> list[Part]:
    """Not aligned: a part may lie anywhere."""
    count = random.integers(5, 9)
    return [Part(*random.uniform(30, (290, 210)), 34, 34, (215, 160, 70), True) for _ in range(count)]


SCENES = {"blister pack": _blister_pack, "fuse box": _fuse_box, "tray": _tray}


def faults_of(scene: str) -> tuple[str, ...]:
    return ("foreign", *OF_THE_CAMERA, *("missing", "misplaced", "swapped", "extra") * (scene != "tray"))


def picture(scene: str, number: int, fault: str | None = None) -> tuple[bytes, list[Part]]:
    """Its file, and the parts that are wrong."""
    random = np.random.default_rng(number)
    *parts, last = SCENES[scene](random)
    one, wrong = parts.pop(-random.integers(1, 5)), []
    moved = one._replace(y=one.y + 30)
    if fault == "missing":
        wrong, parts = [one], [*parts, last]
    elif fault == "misplaced":
        wrong, parts = [one, moved], [*parts, last, moved]
    elif fault == "swapped":
        wrong = [one._replace(colour=last.colour), last._replace(colour=one.colour)]
        parts += wrong
    else:
        wrong = {
            "extra": [moved._replace(y=one.y + 42)],
            "foreign": [Part(*random.uniform(80, 170, 2), 26, 9, (150, 40, 170))],
        }.get(fault, [])
        parts += [one, last, *wrong]
    return _photographed(parts, fault, random), wrong


def _photographed(parts: list[Part], fault: str | None, random: np.random.Generator) -> bytes:
    belt = (70, 80, 75)
    image = Image.new("RGB", tuple(_OVERSAMPLING * it for it in SIZE), belt)
    draw = ImageDraw.Draw(image)
    for part in parts * (fault != "covered lens"):
        (draw.ellipse if part.is_round else draw.rectangle)(
            [_OVERSAMPLING * it for it in part.box], part.colour
        )
    shift = tuple(_OVERSAMPLING * random.uniform(-6, 6, 2))
    image = image.rotate(random.uniform(-2, 2), Image.Resampling.BILINEAR, translate=shift, fillcolor=belt)
    image = image.reduce(_OVERSAMPLING).filter(
        ImageFilter.GaussianBlur(8 if fault == "out of focus" else 0.5)
    )
    light = random.uniform(0.85, 1.15) * (0.15 if fault == "failed lamp" else 1)
    from_one_side = 1 + random.uniform(-0.1, 0.1) * np.linspace(-1, 1, SIZE[0])[:, None]
    pixels = np.asarray(image) * light * from_one_side * random.normal(1, 0.015, 3)
    pixels += random.normal(0, 3, pixels.shape)
    file = io.BytesIO()
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file, "JPEG", quality=90)
    return file.getvalue()
