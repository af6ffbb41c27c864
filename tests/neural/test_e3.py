import math
from itertools import permutations, product

import numpy as np
import pytest
import torch
from scipy.ndimage import affine_transform

from stream_ad.errors import CorruptState
from stream_ad.neural.e3 import COUNT, E3Model, E3Network, Transformations, anomaly_scores
from stream_ad.neural.settings import E3Settings

PICTURE = np.random.default_rng(0).uniform(-1, 1, (32, 32)).astype(np.float32)


def plain_transformations(picture):
    for flip, right, down, turns in product((False, True), (0, -8, 8), (0, -8, 8), range(4)):
        padded = np.pad(np.fliplr(picture) if flip else picture, 8, mode="symmetric")
        yield np.rot90(padded[8 - down : 40 - down, 8 - right : 40 - right], turns)
    for flip, degrees in product((False, True), (30, 60, 120, 150, 210, 240, 300, 330)):
        cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        matrix = np.array([[cos, sin], [-sin, cos]]) / (abs(cos) + abs(sin))
        offset = 15.5 - matrix @ [15.5, 15.5]
        yield affine_transform(
            np.fliplr(picture) if flip else picture, matrix, offset, order=1, mode="nearest"
        )
    quarters = picture[:16, :16], picture[:16, 16:], picture[16:, :16], picture[16:, 16:]
    for a, b, c, d in list(permutations(quarters))[1:]:
        yield np.block([[a, b], [c, d]])


@pytest.fixture(scope="module")
def transformed():
    copies = torch.tensor(PICTURE).expand(COUNT, 1, 32, 32)
    return Transformations(32, torch.device("cpu"))(copies, torch.arange(COUNT))[:, 0].numpy()


def test_the_transformations_match_a_plain_reference(transformed):
    np.testing.assert_allclose(transformed, np.stack(list(plain_transformations(PICTURE))), atol=1e-4)
    np.testing.assert_array_equal(transformed[0], PICTURE)


def test_all_111_differ_from_each_other(transformed):
    gaps = np.abs(transformed[:, None] - transformed).mean(axis=(2, 3))
    assert len(transformed) == 111
    assert (gaps + np.eye(111)).min() > 0.1


def test_pl_mp_and_ne_are_those_worked_out_by_hand():
    chances = torch.tensor([[[0.5, 0.25, 0.25], [1, 0, 0], [0.5, 0.25, 0.25]]])
    pl, mp, ne = (0.5 + 0 + 0.25) / 3, (0.5 + 1 + 0.5) / 3, -(1.5 + 0 + 1.5) * math.log(2) / 3
    assert anomaly_scores(chances.log())[0].tolist() == pytest.approx([1 - pl, 1 - mp, -ne])


def test_the_paper_preset_is_a_wide_resnet_10_4():
    network = E3Network(E3Settings(preset="paper"))
    assert network.width == 256
    assert sum(isinstance(layer, torch.nn.Conv2d) for layer in network.modules()) == 10
    assert sum(weights.numel() for weights in network.parameters()) == pytest.approx(1.22e6, rel=0.01)


@pytest.mark.parametrize("network", ["wide_resnet", "resnet", "densenet"])
def test_each_network_learns_and_survives_its_files(network):
    usual = np.random.default_rng(1).integers(0, 256, (4, 4, 3), np.uint8).repeat(4, 0).repeat(4, 1)
    blank = np.zeros_like(usual)
    model = E3Model.train(
        usual[None], E3Settings(network=network, side=16, width=8, epochs=25, learning_rate=0.02)
    )
    files, scores = model.to_files(), model.scores([usual, blank])

    assert scores[0, 0] < 0.95 < scores[1, 0]
    assert scores[1, 0] == pytest.approx(1 - 1 / 111)  # every transformation of it looks the same
    np.testing.assert_array_equal(E3Model.from_files(files).scores([usual, blank]), scores)
    with pytest.raises(CorruptState):
        E3Model.from_files(files | {"e3.safetensors": files["e3.safetensors"][:-9]})


def test_a_time_limit_ends_training():
    shares = []
    settings = E3Settings(preset="paper", side=16, width=4, batch_size=8)
    E3Model.train(np.zeros((1_000, 16, 16, 3), np.uint8), settings, time_limit=0.1, progress=shares.append)
    assert shares[-1] == 1
    assert len(shares) < 1_000
