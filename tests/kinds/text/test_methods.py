"""What every method for text must do."""

import json
from functools import cache

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from stream_ad.models.version import ModelVersion
from tests.neural.made_text import SPACE
from tests.support.streams import Run, pipeline, run
from tests.support.texts import kitchen, space

HISTORY = [text | {"shop": f"shop-{at % 2}"} for at, text in enumerate(kitchen(760))]
ODD = space(20, shop="shop-0")
KEYED = {"key": "shop", "alerts": {"false_alarms": 2e-3}}


@pytest.fixture(scope="module", params=["embedding", "date", "cvdd", "ngram"])
def method(request):
    return request.param


@pytest.fixture(scope="module")
def whole(method, settings_for):
    return Run(pipeline(**settings_for(method, **KEYED))).feed(HISTORY + ODD)


@pytest.fixture(scope="module")
def frozen(settings_for):
    @cache
    def trained(method):
        training = pipeline(**settings_for(method, **KEYED))
        run = Run(training, training.start(training=True)).feed(HISTORY)
        return ModelVersion("v0001", {}, run.partition.trained_files())

    return lambda method, **changes: Run(pipeline(trained(method), **settings_for(method, **KEYED | changes)))


def test_another_subject_opens_an_incident_that_names_its_words(whole):
    alert = next(it for it in whole.firing if it.offset >= len(HISTORY))
    assert alert.key == "shop-0"
    assert alert.reasons[0].field == "text" and alert.reasons[0].value in SPACE
    assert alert.summary.startswith(f'text is unusual for "{alert.reasons[0].value}"')
    assert whole.messages[-1]["baseline"] == "key"


def test_a_trained_model_separates_the_subjects_and_stays_frozen(method, frozen):
    texts = kitchen(100, seed=1, shop="shop-0") + ODD
    run = frozen(method).feed(texts).restart().feed(texts)
    assert {(score["status"], score["model"]) for score in run.messages} == {("scored", "v0001")}
    assert roc_auc_score([0] * 100 + [1] * 20, run.scores[:120]) > 0.95
    own_scores = [score["detectors"][method] for score in run.messages]
    assert own_scores[:120] == own_scores[120:]


def test_p_values_hold_on_texts_that_training_never_saw(method, frozen):
    run = frozen(method).feed(kitchen(300, seed=2, shop="a new shop"))
    assert {score["baseline"] for score in run.messages} == {"pooled"}
    # One in ten, as far as the few held-out texts of a small training can tell.
    assert np.mean(run.scores > 1) < 0.2 and np.mean(run.scores > 0.5) > 0.03


def test_a_redacted_text_is_scored_and_never_quoted(method, frozen):
    run = frozen(method, redact="text").feed(ODD)
    published = json.dumps([run.messages, run.published[1].decode(), run.partition.describe()])
    assert run.firing and not any(word in published for word in SPACE)


def test_every_message_ends_as_a_score_or_as_a_dead_letter_with_its_cause(method, frozen):
    scored = ["?!", "数据库连接失败", "flour " * 400_000, "x" * 200_000]
    refused = [b"", b" \n", {"text": ""}, b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", {"price": 1}, b"a" * (2**24 + 1)]
    run = frozen(method).feed([text.encode() for text in scored] + refused).feed([b""])
    assert len(run.scores) == len(scored) and np.isfinite(run.scores).all()
    causes = [letter.cause for letter in run.gathered("dead_letters")]
    assert causes == ["empty_text"] * 3 + ["binary", "no_text", "too_large", "empty_text"]


def test_ngram_blames_no_word_of_a_redacted_value():
    texts = [{"text": "the parcel has not come yet", "name": "Ann"}] * 3000
    odd = {"text": "mail Zorblat Quux today", "name": "Zorblat Quux"}
    [alert] = run([*texts, odd], kind="text", detectors=["ngram"], redact="name").firing
    assert {it.value for it in alert.reasons} == {"mail", "today"}
