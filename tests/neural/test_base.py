"""What holds for every trainable text method."""

import json
import random
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from stream_ad.errors import CorruptState, NewerFormat, UserError
from stream_ad.neural.settings import InferenceSettings
from tests.neural.made_text import AWKWARD, UNSEEN, auroc

VARIANTS = ["date", "date-mlm", "date-pretrained-tokenizer", "cvdd-glove", "cvdd-encoder", "cvdd-static"]
METHODS = ["date", "cvdd-encoder"]
UNCACHED = InferenceSettings(device="cpu", cache_mb=0, max_wait_ms=0)


@pytest.fixture(scope="module", params=VARIANTS)
def model(request, train):
    return train(request.param)


def test_texts_on_another_subject_score_higher(model):
    assert auroc(model.score(UNSEEN)) > 0.95


def test_the_foreign_word_is_blamed_as_it_was_written(model):
    text = "Whisk the flour, butter and sugar; roast the Asteroid, onion and garlic."
    odd = model.explain(text, count=3)
    assert odd[0].word == text[odd[0].start : odd[0].end] == "Asteroid"
    assert len(odd) == 3
    assert 1 >= sum(word.share for word in odd) > odd[0].share >= odd[1].share >= odd[2].share > 0


def test_any_text_gets_a_finite_score_quickly(model):
    started = time.thread_time()
    scores = model.score(AWKWARD)
    reasons = [model.explain(text) for text in AWKWARD]
    assert time.thread_time() - started < 3
    assert scores.shape == (len(AWKWARD),)
    assert np.isfinite(scores).all()
    assert reasons[0] == []
    assert model.score([]).shape == (0,)


def test_a_saved_model_gives_each_text_the_same_score_in_any_batch(model):
    files = model.to_files()
    assert sorted(name.rpartition(".")[2] for name in files) == ["json", "safetensors"]
    loaded = type(model).from_files(files | {"other.json": b"{}"}, UNCACHED)
    assert [loaded.score([text])[0] for text in UNSEEN] == pytest.approx(model.score(UNSEEN), abs=1e-5)


def test_damaged_files_are_refused(model):
    files = model.to_files()
    described, weights = sorted(files)
    description = json.loads(files[described])
    other_size = description["settings"] | {"masks" if "date" in described else "contexts": 5}
    for damaged in (
        {weights: files[weights]},
        files | {weights: files[weights][:-9]},
        files | {described: b"[1]"},
        files | {described: json.dumps(description | {"settings": other_size}).encode()},
    ):
        with pytest.raises(CorruptState):
            type(model).from_files(damaged)
    with pytest.raises(NewerFormat):
        type(model).from_files(files | {described: json.dumps(description | {"format": 2}).encode()})


@pytest.mark.parametrize("method", METHODS)
def test_the_seed_alone_decides_the_model_even_when_trainings_overlap(method, train):
    alone = train(method, steps=10).to_files()
    torch.rand(1)
    with ThreadPoolExecutor() as pool:
        same, other = pool.map(lambda seed: train(method, seed=seed, steps=10).to_files(), [0, 1])
    assert same == alone != other


@pytest.mark.parametrize("method", METHODS)
def test_training_and_loading_leave_global_random_state_alone(method, train):
    def state():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()

    before = state()
    model = train(method, steps=2)
    type(model).from_files(model.to_files())
    assert state() == before


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("seconds", [0, 0.3])
def test_a_time_limit_ends_training_and_progress_reaches_one(method, seconds, train):
    shares = []
    started = time.thread_time()
    model = train(method, steps=10**7, time_limit=seconds, progress=shares.append)
    assert time.thread_time() - started < 2
    assert shares == sorted(shares)
    assert (shares[0], shares[-1]) == (0, 1)
    assert np.isfinite(model.score(UNSEEN)).all()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("texts", [[], ["", " "]])
def test_training_needs_some_text(method, texts, train):
    with pytest.raises(UserError, match="text"):
        train(method, texts)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("method", VARIANTS)
def test_half_precision_on_a_gpu_agrees_with_the_cpu(method, train):
    model = train(method, inference={"device": "auto"})
    scores = model.score(UNSEEN)
    assert auroc(scores) > 0.95
    assert type(model).from_files(model.to_files(), UNCACHED).score(UNSEEN) == pytest.approx(scores, abs=0.01)
