import numpy as np
import pytest
from PIL import Image, ImageFilter

from stream_ad.demo.plates import FAILED_LAMP, MISSING_HOLE, plate
from stream_ad.kinds.images.location import Heat
from stream_ad.kinds.images.patch_levels import PatchLevels
from stream_ad.kinds.images.registration import register
from stream_ad.kinds.images.template import EXPOSURE, POSITION, Template
from tests.support.pictures import in_base64, overlap, saved, stained
from tests.support.streams import Run

SIZE = 64, 64


def moving(number, flaw=None):
    return plate(number, flaw, SIZE, play=0.04)


def template_of(pictures):
    template = Template(True, {}, keyed=False)
    for picture in pictures:
        template.add(0, template.compare(0, np.asarray(picture)))
    return template


@pytest.fixture(scope="module")
def model(trained):
    return trained([moving(number).file() for number in range(60)])


@pytest.fixture(scope="module")
def template():
    return template_of(moving(number).image for number in range(30))


def test_registration_recovers_a_shift_and_a_turn_in_another_light():
    image = plate(0, size=SIZE, play=0).image.convert("L")
    moved = image.rotate(6, Image.Resampling.BICUBIC, translate=(4, -2), fillcolor=38)
    limit = np.full((2, 3), 0.3)
    pose = register(0.5 * np.asarray(moved), np.asarray(image, float), -limit, limit)
    sine = np.sin(np.radians(6))
    assert pose == pytest.approx(np.array([[0, -sine, -2 / 32], [sine, 0, 4 / 32]]), abs=0.015)


def test_gross_faults_alert_under_the_default_budget_from_a_small_reference(images, model):
    lacking, covered = moving(101, MISSING_HOLE), Image.new("RGB", SIZE, (140, 140, 140))
    faults = lacking.file(), moving(102, FAILED_LAMP).file(), saved(covered)
    stream = [
        it
        for at, fault in enumerate(faults)
        for it in (*(moving(200 + 9 * at + n).file() for n in range(9)), fault)
    ]
    run = Run(images(model[0])).feed(stream)

    assert "are aligned, so position counts" in model[1]
    assert [alert.offset for alert in run.firing] == [9, 19, 29]
    hole, lamp, lens = run.firing
    assert "unusual at the top left" in hole.summary
    assert overlap(hole.reasons[0], lacking.flaw)
    assert "too dark, with 1" in lamp.summary
    assert "blank or washed out" in lens.summary
    assert (lamp.reasons[0].value, lamp.heat_map) == (None, None)


def test_neighbours_that_share_an_alert_each_have_their_own_location(images, model):
    flawed = [moving(101, MISSING_HOLE), stained()]
    run = Run(images(model[0], alerts={"false_alarms": "0.01"}))
    *scores, sound = run.feed([it.file() for it in (*flawed, moving(103))]).messages

    for score, (_, (left, top, right, bottom)) in zip(scores, flawed, strict=True):
        x, y, far_x, far_y = map(int, score["reasons"][0]["value"].split(","))
        assert x < (left + right) / 2 < far_x and y < (top + bottom) / 2 < far_y
        assert score["heat_map"]["rows"][(top + bottom) // 4][(left + right) // 4] in "89"
    assert run.firing[0].heat_map.rows == scores[0]["heat_map"]["rows"]
    assert "reasons" not in sound
    assert max("".join(sound["heat_map"]["rows"])) < "5"


def test_a_redacted_picture_has_no_heat_map(images, model):
    run = Run(images(model[0], redact="image")).feed([{"image": in_base64(moving(1, MISSING_HOLE).file())}])
    assert run.firing
    assert "heat_map" not in repr(run.published)


def test_small_changes_of_place_and_light_do_not_count_and_a_large_move_does(template):
    image = plate(100, size=SIZE, play=0).image
    sidelit = (
        np.asarray(image.rotate(3, Image.Resampling.BICUBIC, fillcolor=(30, 40, 45)))
        * np.linspace(0.85, 1.1, 64)[:, None]
    )
    moved = image.rotate(0, translate=(14, 0), fillcolor=(30, 40, 45))
    assert template.compare(0, sidelit.astype(np.uint8)).statistics.max() < 4
    assert template.compare(0, np.asarray(moved)).statistics[POSITION] > 50


def test_a_failed_lamp_stands_out_from_a_light_that_varies_widely():
    image, lights = np.asarray(moving(0).image), np.exp(np.random.default_rng(0).laplace(-0.3, 0.15, 60))
    template = template_of((image * it).clip(0, 255).astype(np.uint8) for it in lights)
    dim, failed = (template.compare(0, (image * it).astype(np.uint8)).statistics for it in (0.4, 0.1))
    assert failed[EXPOSURE] > 1000 * dim[EXPOSURE]


def test_a_blurred_picture_is_called_so(template):
    found = template.compare(0, np.asarray(moving(100).image.filter(ImageFilter.GaussianBlur(3))))
    assert found.exposure[0] == "sharpness"
    assert found.exposure[1] < 0.5
    assert found.statistics[EXPOSURE] > 200


def test_position_does_not_count_where_parts_lie_anywhere():
    def scattered(number):
        image = Image.new("RGB", SIZE, "grey")
        for x, y in np.random.default_rng(number).integers(0, 56, (4, 2)).tolist():
            image.paste("white", (x, y, x + 8, y + 8))
        return image

    template = template_of(map(scattered, range(30)))
    assert template.alignment(0) == 0
    assert template.compare(0, np.asarray(moving(0).image)).statistics[POSITION] == 1


def test_a_large_thumbnail_finds_a_small_part_and_takes_one_of_another_size():
    def large(number):
        return plate(number, size=(128, 128)).image

    template, marked = template_of(map(large, range(10))), large(20)
    marked.paste("black", (90, 60, 94, 64))
    found = template.compare(0, np.asarray(marked))
    assert found.statistics[POSITION] > 30
    assert divmod(found.spots_in_image().argmax(), 128) == pytest.approx((61.5, 91.5), abs=2)
    assert template.compare(0, np.asarray(large(21).resize(SIZE))).statistics[POSITION] < 10


def test_a_place_that_always_matches_badly_is_marked_down():
    levels, ranks = PatchLevels(keyed=False), np.array([[0, 1], [2, -1]], np.int16)
    for earlier in range(4):  # as many as are assumed to be even
        levels.add(0, ranks, np.array([2.0, 0.5, 0.5]), earlier)
    assert levels.evened(0, ranks, np.ones(3)) == pytest.approx(1 / np.array([[1.25, 0.875], [0.875, 1]]))
    assert levels.evened(0, ranks[:1], np.ones(2)).tolist() == [[1, 1]]


def test_a_large_heat_map_is_shrunk_without_losing_its_hottest_cell():
    cells = np.full((48, 64), 0.5)
    cells[47, 3] = 9
    heat = Heat(cells, (100, 0, 740, 480))
    rows = heat.published().rows
    assert (len(rows), rows[-1], set("".join(rows[:-1]))) == (32, "09" + "0" * 30, {"0"})
    assert heat.regions() == [((130, 470, 140, 480), 1.0)]
