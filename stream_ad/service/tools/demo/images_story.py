"""What `demo --kind images` streams."""

from stream_ad.neural import require_neural
from stream_ad.service.tools.demo.stories import Chapter

PLATES = 260
FLAWED = {130: "scratch", 170: "crack", 245: "stain"}  # far enough apart to be three incidents


def images_story() -> list[Chapter]:
    require_neural("demo --kind images")
    from stream_ad.service.tools.demo.made_plates import plate

    plates = [plate(number, FLAWED.get(number)) for number in range(PLATES)]
    return [
        Chapter(
            "plates",
            # The pictures have no time, so a budget for each day would go by the speed of the demo.
            {"kind": "images", "alerts": {"false_alarms": "1/200"}},
            [
                f"{PLATES} made-up pictures of drilled plates, with a budget of one false alarm in 200.",
                "The first run downloads DINOv2-small (88 MB). A CPU core reads about five a second.",
                *(f"Plate {at} has a {flaw} in the box {plates[at].flaw}." for at, flaw in FLAWED.items()),
            ],
            [one.file() for one in plates],
            frozenset(FLAWED),
        )
    ]
