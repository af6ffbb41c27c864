"""A GPU's failures, emulated on a CPU."""

import shutil

import numpy as np
import pytest
import torch

from stream_ad.errors import DeviceError, UserError
from stream_ad.neural import devices
from stream_ad.neural.e3 import E3Model
from stream_ad.neural.encoder import SentenceEncoder
from stream_ad.neural.image_encoder import ImageEncoder
from stream_ad.neural.settings import E3Settings, EncoderSettings, InferenceSettings
from tests.neural.made_text import TRAINING
from tests.support.pictures import tiny_encoder

UNCACHED = InferenceSettings(device="cpu", cache_mb=0)
TEXTS = TRAINING[:3]
PICTURES = np.random.default_rng(0).integers(0, 256, (2, 16, 16, 3), np.uint8)
E3 = E3Settings(side=16, width=4, steps=1, batch_size=2, inference=UNCACHED)


@pytest.fixture(params=["embedding", "pictures", "e3", "e3 features", "date", "cvdd-glove"])
def network(request, train, encoder_folder, tmp_path):
    """A network, and a function that runs it."""
    if request.param == "embedding":
        model = SentenceEncoder(EncoderSettings(encoder=str(encoder_folder), inference=UNCACHED))
        return model._network, lambda: model.encode(TEXTS)
    if request.param == "pictures":
        model = ImageEncoder(tiny_encoder(tmp_path), UNCACHED, "full")
        return model._network, lambda: model.encode([np.resize(PICTURES, (model.side, model.side, 3))])
    if request.param.startswith("e3"):
        model = E3Model(E3)
        return model._network, lambda: (model.scores if request.param == "e3" else model.features)(PICTURES)
    model = train(request.param, steps=1, inference=UNCACHED)
    return model._network, lambda: model.score(TEXTS)


def layers(network):
    return [it for it in network.modules() if isinstance(it, torch.nn.Linear | torch.nn.Conv2d)]


def test_what_overflows_half_precision_is_run_again_in_full(network, monkeypatch):
    module, run = network
    precisions = []

    def by_way_of_a_large_number(layer, given, output):
        precisions.append(output.dtype)
        large = output * 2.0**40
        return large - large + output

    layers(module)[0].register_forward_hook(by_way_of_a_large_number)
    expected = run()
    monkeypatch.setattr(devices, "_HALF_PRECISION_DEVICES", ("cpu",))
    assert np.array_equal(run(), expected) and torch.float16 in precisions


def test_no_result_is_nan_and_a_failure_while_scoring_is_the_device_s(network):
    module, run = network
    layers(module)[0].register_forward_hook(lambda layer, given, output: output * torch.nan)
    with pytest.raises(UserError, match="not finite"):
        run()
    layers(module)[0].register_forward_hook(
        raising(type("AcceleratorError", (RuntimeError,), {})("unspecified launch failure\nHint"))
    )
    with pytest.raises(DeviceError, match=r"^the GPU has failed: unspecified launch failure$"):
        run()


def raising(error):
    def fail(*arguments, **keywords):
        raise error

    return fail


def test_a_failure_while_loading_or_training_is_not_blamed_on_the_model(train, encoder_folder, monkeypatch):
    models = [E3Model(E3), train("date", steps=1), train("cvdd-glove", steps=1)]
    attempts = [
        *(lambda it=it: type(it).from_files(it.to_files()) for it in models),
        lambda: SentenceEncoder(EncoderSettings(encoder=str(encoder_folder))),
        lambda: E3Model.train(PICTURES, E3),
        lambda: train("date"),
        lambda: train("cvdd-glove"),
    ]
    monkeypatch.setattr(
        torch.nn.Module, "to", raising(RuntimeError("cuDNN error: CUDNN_STATUS_NOT_INITIALIZED"))
    )
    for attempt in attempts:
        with pytest.raises(DeviceError, match="CUDNN_STATUS"):
            attempt()


def test_another_error_is_not_blamed_on_the_device():
    with pytest.raises(RuntimeError, match="size"), devices.device_errors():
        torch.ones(2) @ torch.ones(3)


@pytest.mark.parametrize(("visible", "warnings"), [("0", 1), ("", 0)])
def test_auto_says_why_it_passes_over_a_gpu_unless_that_is_hidden(monkeypatch, caplog, visible, warnings):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "init", raising(RuntimeError("The NVIDIA driver is too old")))
    assert devices._best_device.__wrapped__().type == "cpu"
    assert caplog.text.count("driver is too old") == warnings


def test_the_default_encoder_and_a_named_revision_do_not_follow_the_hub(
    encoder_folder, tmp_path, monkeypatch
):
    default, mine = "1110a243fdf4706b3f48f1d95db1a4f5529b4d41", "a" * 40
    for name, commit in (("sentence-transformers--all-MiniLM-L6-v2", default), ("me--mine", mine)):
        shutil.copytree(encoder_folder, tmp_path / f"models--{name}" / "snapshots" / commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    folder = shutil.copytree(encoder_folder, tmp_path / "mine@2")
    names = {}, {"encoder": f"me/mine@{mine}"}, {"encoder": str(folder)}
    assert len({SentenceEncoder(EncoderSettings(**it)).fingerprint for it in names}) == 1
    with pytest.raises(UserError, match="cannot load"):
        SentenceEncoder(EncoderSettings(encoder="me/mine"))
