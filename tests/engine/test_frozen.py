import numpy as np
import pytest

from stream_ad.errors import UserError
from tests.support.streams import noise, pipeline, records, run, trained

STRICT = {"false_alarms": 1e-6}


@pytest.fixture(scope="module")
def model():
    return trained(records(noise(6000)))


def test_a_frozen_model_scores_from_the_first_event_and_names_its_version(model):
    [message] = run(records(noise(1, seed=1)), model=model).messages
    assert (message["status"], message["model"]) == ("scored", "v0001")


def test_a_frozen_model_flags_a_steady_share_of_anomalies_that_a_learning_one_accepts(model):
    table = noise(20_000, seed=1)
    table[::14, 2] += 40
    frozen, learning = (run(records(table), model=model, learn=learn).scores for learn in (False, True))
    assert (frozen[::14] > 6).all()
    assert (learning[14_000::14] < 4).all()


def test_the_reference_stands_for_the_whole_training_file():
    early, late = noise(6000), noise(6000, seed=1) + 30
    model = trained(records(np.vstack([early, late])))
    distances = [
        message["detectors"]["knn"] for message in run(records(noise(50, seed=2)), model=model).messages
    ]
    assert max(distances) < 0.5


def test_trained_keys_outlast_a_flood_of_new_ones_and_a_restart():
    settings = {"key": "shop", "memory": "1MiB", "alerts": STRICT}
    model = trained(records(noise(2000), shop=["known"] * 2000), **settings)
    running = run(records(noise(8000, seed=1), shop=range(8000)), model=model, **settings).restart()
    assert running.count("evicted_keys") > 0
    assert running.feed(records(noise(1), shop=["known"])).messages[-1]["baseline"] == "key"


@pytest.mark.parametrize(("change", "cause"), [({"key": "x0"}, "key"), ({"detectors": ["lof"]}, "detectors")])
def test_a_model_that_does_not_fit_the_pipeline_is_refused(model, change, cause):
    with pytest.raises(UserError, match=cause):
        pipeline(model, **change).start()


def test_too_few_events_cannot_be_trained_on():
    with pytest.raises(UserError, match="too few events"):
        trained(records(noise(100)))


def test_a_running_pipeline_can_be_frozen_and_thawed_without_a_model():
    frozen = pipeline(learn=False, alerts=STRICT)
    frozen.check()
    running = run(records(noise(3000)), alerts=STRICT).restart(frozen)
    shifted = records(noise(4000, seed=1) + 40)
    assert (running.restore_notices, running.feed(shifted).scores[-4000:].min() > 6) == ([], True)
    running.restart(pipeline(alerts=STRICT)).feed(shifted)
    assert {alert.cause for alert in running.resolved} == {"accepted"}
    assert running.partition.open_incidents == 0


def test_nothing_learned_cannot_be_frozen():
    with pytest.raises(UserError, match="already learned"):
        pipeline(learn=False).start()
    early = run(records(noise(10))).restart(pipeline(learn=False)).feed(records(noise(1)))
    assert "frozen" in early.messages[-1]["waiting"]["reason"]
