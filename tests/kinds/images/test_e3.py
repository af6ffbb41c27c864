import pytest

from stream_ad.errors import UserError
from tests.support.pictures import SMALL_E3, shape
from tests.support.streams import Run

USUAL = [shape(number) for number in range(200)]
MIXED = [shape(number, odd=number % 2) for number in range(500, 520)]


def e3(*others, **changes):
    return {"detectors": [{"e3": SMALL_E3 | changes}, *others]}


def separates(scores):
    return scores[1::2].min() > scores[::2].max()


def test_it_trains_on_its_first_pictures(images):
    whole = Run(images(**e3(), alerts={"false_alarms": "0.01"})).feed(USUAL[:160] + MIXED)

    assert whole.gathered("notices") == ["the network is trained on the first 160 pictures"]
    assert whole.count("warming_up") == 160
    assert separates(whole.scores[160:])
    assert [(alert.offset, alert.summary) for alert in whole.firing] == [
        (161, "the picture is unusual as a whole")
    ]


def test_one_in_ten_training_pictures_may_be_outliers(images, trained):
    model, said = trained([shape(at, odd=at % 10 == 3) for at in range(200)], **e3(score="pl"))
    run = Run(images(model, **e3(score="pl"))).feed(MIXED)

    assert separates(run.scores)
    assert "Calibrated on 40 pictures" in said


def test_its_features_serve_any_vector_detector(images, trained):
    settings = e3("iforest", "knn", score="none")
    run = Run(images(trained(USUAL, **settings)[0], **settings)).feed(MIXED)

    assert list(run.messages[0]["detectors"]) == ["iforest", "knn"]
    assert separates(run.scores)


def test_settings_that_cannot_work_are_refused(images, trained):
    with pytest.raises(UserError, match="needs a detector for its features"):
        images(**e3(score="none"))
    with pytest.raises(ValueError, match="e3 cannot share a pipeline with knn and embedding"):
        images(detectors=["knn", "embedding", "e3"])
    with pytest.raises(UserError, match="too few pictures"):
        trained(USUAL[:100], **e3())
    with pytest.raises(UserError, match="holds no e3 network"):
        images(trained(USUAL[:40])[0], **e3()).start()
