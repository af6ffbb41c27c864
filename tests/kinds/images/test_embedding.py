import numpy as np
import pytest
from PIL import Image, ImageOps

from stream_ad.errors import UserError
from stream_ad.kinds.images.memory_bank import greedy_coreset, patch_distances, quantize
from tests.support.pictures import in_base64, overlap, saved, sound, sound_plates, stained, still
from tests.support.streams import Run

BUDGET = {"false_alarms": "1e-3"}


@pytest.fixture(scope="module")
def model(trained):
    return trained(sound_plates(200))


def cameras(count):
    """Camera b sees negatives, so that each one's pictures are odd for the other."""
    negatives = (saved(ImageOps.invert(still(at).image)) for at in range(count))
    return [
        {"camera": camera, "image": in_base64(content)}
        for pair in zip(sound_plates(count), negatives, strict=True)
        for camera, content in zip("ab", pair, strict=True)
    ]


def test_a_stain_opens_an_incident_that_says_where_and_does_not_hide_the_next(images):
    flawed = stained()
    stream = [*sound_plates(200), flawed.file(), *sound_plates(40, 200), flawed.file()]
    run = Run(images(alerts=BUDGET)).feed(stream)

    assert [alert.offset for alert in run.firing] == [200, 241]
    assert overlap(run.firing[0].reasons[0], flawed.flaw)
    assert "the picture is unusual at the " in run.firing[0].summary
    assert run.count("warming_up") == 96
    assert list(run.messages[-1]["detectors"]) == ["embedding", "patches"]


def test_a_small_defect_in_twelve_megapixels_is_found_and_located(images, trained):
    settings = {"images": {"size": 448}}
    model, _ = trained([still(at, size=(448, 336)).file() for at in range(34)], **settings)
    large, stain = still(50, size=(448, 336)).image.resize((4000, 3000)), (2600, 1400, 2690, 1490)
    stream = [saved(large, "JPEG")]
    large.paste((150, 90, 40), stain)
    run = Run(images(model, alerts={"false_alarms": "0.02"}, **settings))
    run.feed([*stream, saved(large, "JPEG")])

    [alert] = run.firing
    left, top, right, bottom = map(int, alert.reasons[0].value.split(","))
    assert alert.offset == 1
    assert overlap(alert.reasons[0], stain)
    assert max(right - left, bottom - top) < 250


def test_crop_leaves_the_rest_unseen_and_boxes_stay_in_the_pictures_own_pixels(images, trained):
    def framed(image, border):
        return saved(ImageOps.expand(image, 100, border))

    settings = {"images": {"crop": [100, 100, 164, 164]}}
    model, _ = trained([framed(still(at).image, "grey") for at in range(100)], **settings)
    flawed = stained()
    stream = [framed(still(500).image, "red"), framed(flawed.image, "grey"), sound(0)]
    run = Run(images(model, alerts={"false_alarms": "0.01"}, **settings)).feed(stream)

    [alert] = run.firing
    assert alert.offset == 1
    assert overlap(alert.reasons[0], np.array(flawed.flaw) + 100)
    assert [letter.cause for letter in run.gathered("dead_letters")] == ["crop_outside"]


def test_one_picture_scores_nearly_the_same_in_any_mode_depth_format_and_rotation(images, model):
    grey = stained().image.convert("L")
    exif = Image.Exif()
    exif[0x0112] = 6
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    files = [
        *(saved(grey.convert(mode)) for mode in ("L", "RGB", "RGBA", "LA", "P")),
        *(saved(grey.convert("RGB"), format, quality=98) for format in ("JPEG", "WEBP")),
        *(saved(image, "TIFF") for image in (deep, grey.convert("F"), grey.convert("CMYK"))),
        saved(deep),
        saved(grey.transpose(Image.Transpose.ROTATE_90), "JPEG", quality=98, exif=exif),
    ]
    scores = [Run(images(model[0])).feed([file]).scores[0] for file in (*files, sound(300))]

    assert scores[:-1] == pytest.approx([scores[0]] * len(files), rel=0.05)
    assert scores[0] > 2 * scores[-1]


def test_two_hundred_pictures_say_what_rate_they_support_and_keep_to_it(images, model):
    version, said = model
    p_values = 10 ** -Run(images(version)).feed(sound_plates(300, 1_000)).scores

    assert "false-reject rate of 1 in 100, which is alerts.false_alarms=0.01" in said
    assert (p_values <= 0.01).sum() <= 6
    assert 0.02 < (p_values <= 0.1).mean() < 0.15


def test_too_few_pictures_are_refused(trained):
    with pytest.raises(UserError, match="too few pictures"):
        trained(sound_plates(20))


def test_a_dead_letter_leaves_the_other_pictures_their_offsets(images):
    stream = cameras(120)
    stream[200] = {"camera": "a", "image": in_base64(stained().file())}
    stream[50] = {"camera": "a", "image": in_base64(sound(0)[:400])}
    settings = {"key": "camera", "also": ["iforest"], "embedding": {"window": 40, "patch_window": 40}}
    whole = Run(images(alerts=BUDGET, **settings)).feed(stream)

    assert [message["offset"] for message in whole.messages] == [at for at in range(240) if at != 50]
    assert [alert.offset for alert in whole.firing] == [200]


def test_each_key_has_its_own_normal_and_a_new_key_is_scored_against_all(images, trained):
    stream = cameras(80)
    model, _ = trained(stream, key="camera")
    negative = stream[1]["image"]
    run = Run(images(model, key="camera")).feed([{"camera": camera, "image": negative} for camera in "bca"])

    assert [message["baseline"] for message in run.messages] == ["key", "pooled", "key"]
    assert [message["anomaly"] for message in run.messages] == [False, False, True]


def test_memory_stops_growing_once_the_windows_are_full(images):
    run = Run(images(embedding={"window": 32, "patch_window": 32})).feed(sound_plates(40))
    full = run.partition.state_bytes
    assert run.feed(sound_plates(60, 40)).partition.state_bytes == full


def test_a_changed_crop_starts_afresh_and_no_longer_fits_a_model(images, model):
    cropped = {"images": {"crop": [0, 0, 32, 32]}}
    run = Run(images()).feed(sound_plates(100)).restart(images(**cropped)).feed(sound_plates(1))

    assert "starts afresh" in run.restore_notices[0]
    assert run.messages[-1]["status"] == "warming_up"
    with pytest.raises(UserError, match="train again"):
        images(model[0], **cropped).start()


def test_a_files_name_is_in_the_output_unless_it_is_redacted(images, model):
    message = {"file": "patient-17.jpg", "image": in_base64(stained().file())}
    told, hidden = (Run(images(model[0], alerts=BUDGET, redact=it)).feed([message]) for it in ([], ["file"]))

    assert told.messages[0]["file"] == "patient-17.jpg"
    assert told.firing[0].summary.startswith("patient-17.jpg is unusual")
    assert hidden.firing
    assert "patient" not in repr(hidden.published)


def test_an_encoder_of_another_sort_is_refused(images, tmp_path):
    from transformers import ResNetConfig, ResNetModel

    ResNetModel(ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1])).save_pretrained(tmp_path)
    with pytest.raises(UserError, match="not a vision transformer"):
        images(embedding={"encoder": str(tmp_path)}).start()


def test_a_lone_patch_is_among_the_first_kept():
    patches = quantize(np.random.default_rng(0).normal(3, 0.1, (2_000, 16)))
    patches[1_234, :8] *= -1
    order = greedy_coreset(patches)
    assert (order[1], len(set(order))) == (1_234, 512)


def test_a_patchs_distance_is_to_the_pictures_that_match_it_best():
    east, north, west = [100, 0], [0, 50], [-9, 0]
    kept = np.array([[east, east], [north, west], [west, west]], np.int8)
    assert patch_distances(np.array([east, west], np.int8), kept, k=2).tolist() == [0.5, 0]
