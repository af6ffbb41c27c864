"""What `demo --kind images` streams."""

from stream_ad.neural import require_neural
from stream_ad.service.tools.demo.stories import Chapter

PLATES = 260
FLAWED = (160, 200, 240)


def images_story() -> list[Chapter]:
    require_neural("demo --kind images")
    from stream_ad.service.tools.demo.made_plates import FLAWS, plate

    flaws = dict(zip(FLAWED, FLAWS, strict=True))
    plates = [plate(number, flaws.get(number)) for number in range(PLATES)]
    return [
        Chapter(
            "plates",
            # The pictures have no time, so a budget for each day would go by the speed of the demo.
            {"kind": "images", "alerts": {"false_alarms": "1/200"}},
            [
                f"{PLATES} made-up pictures of drilled plates, with a budget of one false alarm in 200.",
                "The first run downloads DINOv2-small (88 MB). A CPU core reads about five a second.",
                *(f"Plate {at} has a {flaw} in the box {plates[at].flaw}." for at, flaw in flaws.items()),
            ],
            [one.file() for one in plates],
            frozenset(FLAWED),
        )
    ]
