import json
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch
from transformers import AutoModel, AutoTokenizer

from stream_ad.errors import UserError
from stream_ad.neural.encoder import SentenceEncoder
from stream_ad.neural.settings import EncoderSettings
from tests.neural.made_text import AWKWARD, TRAINING, UNSEEN, auroc


def load(folder, **settings):
    return SentenceEncoder(EncoderSettings(encoder=str(folder), inference={"device": "cpu"}, **settings))


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def declare_modules(folder, pooling, last="Normalize"):
    kinds = {"": "Transformer", "1_Pooling": "Pooling", "2_Last": last}
    modules = [{"path": path, "type": f"sentence_transformers.models.{kind}"} for path, kind in kinds.items()]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling" / "config.json").write_text(json.dumps(pooling))


@pytest.fixture
def folder(encoder_folder, tmp_path):
    return shutil.copytree(encoder_folder, tmp_path / "encoder")


@pytest.mark.parametrize(
    ("pooling", "by_hand"),
    [
        (None, lambda states: states.mean(0)),
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda states: states[0]),
        ({"pooling_mode_lasttoken": True, "include_prompt": True}, lambda states: states[-1]),
        ({"pooling_mode": "max"}, lambda states: states.max(0)),
        ({"pooling_mode_weightedmean_tokens": True}, lambda states: np.arange(1, 5) @ states),
        (
            {"pooling_mode_mean_sqrt_len_tokens": True, "pooling_mode_cls_token": True},
            lambda states: np.concatenate([states[0], states.sum(0) / 2]),
        ),
    ],
)
def test_a_text_is_pooled_as_the_model_says_whatever_it_is_batched_with(folder, pooling, by_hand):
    if pooling:
        declare_modules(folder, pooling)
    tokens = AutoTokenizer.from_pretrained(folder)("flour comet", return_tensors="pt")
    expected = by_hand(AutoModel.from_pretrained(folder)(**tokens).last_hidden_state[0].detach().numpy())
    vector = load(folder).encode(["flour comet", "oven oven orbit sugar today"])[0]
    assert vector == pytest.approx(expected / np.linalg.norm(expected), abs=1e-5)


def test_any_text_gets_a_unit_vector(encoder_folder):
    encoder = load(encoder_folder)
    vectors = encoder.encode(AWKWARD)
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1, abs=1e-5)
    assert encoder.encode([]).shape == (0, encoder.dimensions)
    usual = encoder.encode(TRAINING[:3])
    assert all(odd.word in text for text in AWKWARD for odd in encoder.odd_words(text, usual))


def test_only_the_first_tokens_are_read_and_the_fingerprint_says_how_many(encoder_folder, folder):
    encoder = load(encoder_folder, max_tokens=8)
    first, second = encoder.encode(["flour " * 6 + "comet", "flour " * 6 + "sugar"])
    assert np.array_equal(first, second)
    assert encoder.fingerprint == load(folder, max_tokens=8).fingerprint != load(folder).fingerprint


def test_the_default_encoder_separates_subjects_and_finds_the_odd_word(require):
    try:
        encoder = SentenceEncoder(EncoderSettings())
    except UserError:
        require(["the Hugging Face hub"], "the default encoder")
    reference = encoder.encode(TRAINING[:30])
    assert auroc(-(encoder.encode(UNSEEN) @ reference.T).max(1)) > 0.99

    text = "Whisk the flour and butter, add Plutonium, and bake the dough in the oven."
    nearest = reference[np.argsort(-reference @ encoder.encode([text])[0])[:5]]
    assert encoder.odd_words(text, nearest)[0].word == "Plutonium"
    assert encoder.odd_words(text, encoder.encode([text])) == []


def test_pickled_weights_are_refused(folder):
    torch.save(safetensors.torch.load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    with pytest.raises(UserError, match="safetensors"):
        load(folder)


def test_a_models_own_code_is_never_run(folder, tmp_path):
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    edit_json(
        folder / "config.json", model_type="own", auto_map={"AutoConfig": "own.C", "AutoModel": "own.M"}
    )
    with pytest.raises(UserError, match="custom code"):
        load(folder)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (shutil.rmtree, "no such folder"),
        (lambda folder: (folder / "tokenizer.json").unlink(), "tokenizer"),
        (
            lambda folder: edit_json(folder / "config.json", num_hidden_layers=2),
            "weights lack encoder.layer.1",
        ),
        (lambda folder: declare_modules(folder, {"pooling_mode": "mean"}, last="Dense"), "Dense layer"),
        (lambda folder: declare_modules(folder, {"pooling_mode": "median"}), "pool"),
    ],
)
def test_a_model_that_would_give_wrong_vectors_is_refused_in_one_line(folder, damage, message):
    damage(folder)
    with pytest.raises(UserError, match=message) as refusal:
        load(folder)
    assert "\n" not in str(refusal.value)


def test_a_gpu_that_is_absent_is_named(encoder_folder):
    with pytest.raises(UserError, match="cuda:99 is not available"):
        SentenceEncoder(EncoderSettings(encoder=str(encoder_folder), inference={"device": "cuda:99"}))
