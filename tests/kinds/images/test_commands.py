import json

import numpy as np
import pytest
from PIL import Image

from tests.support.commands import json_lines, stream_ad
from tests.support.kafka_data import make_topic, read
from tests.support.pictures import SMALL_E3, saved, shape, sound_plates, stained, write_folder
from tests.support.shop import Shop

pytestmark = pytest.mark.slow


@pytest.fixture
def flags(encoder):
    return "--detector", "embedding", "--set", f"detectors.embedding.encoder={encoder}"


def test_train_on_one_folder_and_replay_another_labelled_by_its_subfolders(tmp_path, flags):
    good, tried = write_folder(tmp_path / "good", sound_plates(60)), tmp_path / "tried"
    write_folder(tried / "good", sound_plates(5, 100))
    write_folder(tried / "stained", [stained().file(), b"<html>"], ".JPEG")
    (tried / "good/0004.jpg").rename(tmp_path / "elsewhere.jpg")
    (tried / "good/0004.jpg").symlink_to(tmp_path / "elsewhere.jpg")
    for stray in ("labels.csv", ".DS_Store", "good/._0000.jpg"):
        (tried / stray).write_text("x")

    training = stream_ad("train", good, "--out", tmp_path / "model", *flags)
    result = stream_ad("replay", tried, "--model", tmp_path / "model", "--label", "folder", "--scores", "-")

    assert "1 in 30" in training.out
    assert [score["file"] for score in json_lines(result.out)][4:] == ["good/0004.jpg", "stained/0000.JPEG"]
    for said in ("AUROC 1.0000", "1 dead letter, not_an_image", "picture: 1, such as labels.csv"):
        assert said in result.err
    assert not any(str(good).encode() in file.read_bytes() for file in tmp_path.glob("model/*/*"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--kind", "records"], "a folder is read as `kind: images`"),
        (["--set", "images.crop=[5,5,1,1]"], "images.crop: write [left, top, right, bottom]"),
        (["--detector", "date"], "unknown detector 'date'"),
    ],
)
def test_a_mistake_gets_one_line(tmp_path, arguments, cause):
    result = stream_ad("replay", write_folder(tmp_path, sound_plates(1)), *arguments)
    assert (result.status, result.err.count("\n")) == (2, 1)
    assert cause in result.err


def test_a_worker_trains_e3_on_a_produced_folder_and_resumes_as_a_replay_would(tmp_path, broker, unique):
    first = write_folder(tmp_path / "first", [shape(number) for number in range(170)], ".png")
    with Shop(tmp_path, broker, unique) as shop:
        settings = {"kind": "images", "detectors": [{"e3": SMALL_E3}], "alerts": {"false_alarms": "0.01"}}
        shop.pipelines(p=settings)
        assert stream_ad("produce", first, "--topic", shop.topic, "--broker", broker).status == 0
        shop.work()
        shop.send_values(shape(200), shape(201)[:60], b"GIF89a", shape(202, odd=True))
        shop.work()

    scores, alerts = (
        [json.loads(message.value()) for message in read(broker, f"{unique}.p.{role}")]
        for role in ("scores", "alerts")
    )
    letters = [dict(message.headers()) for message in read(broker, f"{unique}.p.dead_letters")]
    replayed = stream_ad("replay", shop.topic, "--topology", shop.path, "--scores", "-")
    assert [score["status"] for score in scores] == ["warming_up"] * 160 + ["scored"] * 12
    assert scores[0]["file"] == "0000.png"
    assert [alert["offset"] for alert in alerts] == [173]
    causes = [letter["__connect.errors.exception.class.name"] for letter in letters]
    assert causes == [b"damaged_image", b"not_an_image"]
    expected = [score["score"] for score in json_lines(replayed.out)]
    assert [score["score"] for score in scores] == pytest.approx(expected, abs=0.3)


def test_a_camera_file_needs_a_larger_limit_and_check_compares_the_limits(tmp_path, broker, unique, encoder):
    noise = np.random.default_rng(0).integers(0, 256, (900, 900, 3), np.uint8)
    folder = write_folder(tmp_path / "large", [saved(Image.fromarray(noise), "TIFF")], ".tif")
    with Shop(tmp_path, broker, unique) as shop:
        detectors = [{"embedding": {"encoder": encoder}}]
        large = {"kind": "images", "detectors": detectors, "images": {"size": 64}}
        shop.pipelines(p=large | {"key": "file"}, small=large | {"topic": f"{unique}.small"})
    make_topic(broker, shop.topic, max_message_bytes=10_000_000)
    for topic in ("small", "p.dead_letters", "p.routed"):
        make_topic(broker, f"{unique}.{topic}")

    refused = stream_ad("produce", folder, "--topic", f"{unique}.small", "--broker", broker)
    assert "is over its max.message.bytes" in refused.err
    assert stream_ad("produce", folder, "--topic", shop.topic, "--broker", broker).status == 0
    result = stream_ad("check", shop.path)
    roomy, cramped = result.out.split("small: images")
    assert "takes up to 10,000,000 bytes" in roomy
    assert "the largest in the sample has 3,2" in roomy
    assert "a larger dead letter only points" in roomy
    assert "raise the topic's max.message.bytes" in cramped
    assert f"{unique}.p.routed takes only" in result.err
