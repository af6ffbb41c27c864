import gzip
import shutil
from math import exp, log

import numpy as np
import pytest
import safetensors.torch
import torch

from stream_ad.errors import UserError
from stream_ad.neural.cvdd import CvddModel, CvddNetwork, WordTable, annealed_alpha, loss
from tests.neural.made_text import KITCHEN, SPACE, UNSEEN, made_texts


def test_distances_are_those_of_the_attended_words_without_padding():
    network = CvddNetwork(dimensions=2, attention_width=1, contexts=2)
    network.attend[0].weight.data = torch.tensor(
        [[100.0, 0.0]]
    )  # tanh gives 1 for the first word, 0 for the second
    network.attend[2].weight.data = torch.tensor([[log(3 / 4)], [0.0]])
    network.contexts.data = torch.tensor([[1.0, 0.0], [-2.0, -2.0]])
    distances, attention = network(
        torch.tensor([[[1.0, 0], [0, 1], [9, 9]]]), torch.tensor([[True, True, False]])
    )
    assert attention[0].T.flatten().tolist() == pytest.approx([3 / 7, 4 / 7, 0, 1 / 2, 1 / 2, 0])
    assert distances[0].tolist() == pytest.approx([(1 - 3 / 5) / 2, 1])


def test_the_loss_favours_the_nearer_context_and_punishes_overlap():
    distances, overlapping = torch.tensor([[0.2, 0.6]]), torch.tensor([[1.0, 0.0], [0.6, 0.8]])
    assert loss(distances, torch.eye(2), alpha=0, orthogonality=1).item() == pytest.approx(0.4)
    fit = (0.2 * exp(-1) + 0.6 * exp(-3)) / (exp(-1) + exp(-3))
    assert loss(distances, overlapping, alpha=5, orthogonality=10).item() == pytest.approx(
        fit + 10 * 0.72 / 4
    )


def test_alpha_rises_at_each_fifth_of_training():
    alphas = [annealed_alpha(done) for done in (0, 0.19, 0.2, 0.4, 0.61, 0.99)]
    assert alphas == [0, 0, 1e-4, 1e-3, 1e-2, 1e-1]


def test_training_brings_normal_texts_nearer(train):
    before, after = (train("cvdd-glove", steps=steps, learning_rate=0.01) for steps in (1, 100))
    assert after.score(UNSEEN[:30]).mean() < before.score(UNSEEN[:30]).mean() - 0.01


def test_each_context_has_the_top_words_of_its_own_subject(train):
    model = train("cvdd-glove", made_texts(KITCHEN, 150) + made_texts(SPACE, 150))
    subjects = {(bool(set(words) & set(KITCHEN)), bool(set(words) & set(SPACE))) for words in model.top_words}
    assert subjects == {(True, False), (False, True)}
    assert CvddModel.from_files(model.to_files()).top_words == model.top_words


def test_a_model_needs_its_vectors_file_no_longer(train, glove_file, tmp_path):
    copy = shutil.copy(glove_file, tmp_path / "vectors.txt")
    model = train("cvdd-glove", vectors=str(copy))
    copy.unlink()
    assert CvddModel.from_files(model.to_files()).score(UNSEEN) == pytest.approx(
        model.score(UNSEEN), abs=0.01
    )


def test_a_model_refuses_an_encoder_whose_weights_changed(train, encoder_folder, tmp_path):
    folder = shutil.copytree(encoder_folder, tmp_path / "encoder")
    files = train("cvdd-encoder", encoder=str(folder), steps=1).to_files()
    weights = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    (folder / "model.safetensors").unlink()
    safetensors.torch.save_file(
        {name: tensor * 2 for name, tensor in weights.items()}, folder / "model.safetensors"
    )
    with pytest.raises(UserError, match="has changed"):
        CvddModel.from_files(files)


def test_a_text_with_no_known_word_is_anomalous_and_its_words_are_named(train):
    model = train("cvdd-glove")
    assert model.score(["zzz qqq"])[0] > model.score(UNSEEN[:30]).max()
    assert [odd.word for odd in model.explain("zzz qqq")] == ["zzz", "qqq"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("glove.txt", b"cat 1 2\ndog 3 -4e0\n"),
        ("fasttext.vec", b"2 2\ncat 1 2 \ndog 3 -4 \n"),
        ("windows.txt", b"\xef\xbb\xbfCat\t1\t2\r\n\r\ncat\t7\t7\r\ndog\t3\t-4"),
        ("phrases.txt", b"cat 1 2\n. . . 5 6\nat name@domain.com 5 6\ndog 3 -4\n"),
        ("packed.vec.gz", gzip.compress(b"cat 1 2\ndog 3 -4\n", mtime=0)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_vector_files_are_read_as_they_are_published(name, content, tmp_path):
    (tmp_path / name).write_bytes(content)
    table = WordTable.read(str(tmp_path / name), 10, set())
    assert table.words == ["cat", "dog"]
    assert np.array_equal(table.vectors, [[1, 2], [3, -4]])


def test_the_first_words_are_kept_and_those_that_the_data_uses(glove_file):
    assert WordTable.read(str(glove_file), 2, {"comet"}).words == ["flour", "butter", "comet"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"cat 1 2\ndog 3\n", "line 2 of"),
        (b"cat 1 2\ndog 3 4 5\n", "line 2 of"),
        (b"cat 1 nan\n", "line 1 of"),
        (b"\xba\x16O/\x0c\x00\x00", "line 1 of"),
        (b"", "no word vectors"),
        (None, "cannot read"),
    ],
)
def test_a_bad_vector_file_is_refused_with_the_cause(content, message, tmp_path):
    if content is not None:
        (tmp_path / "vectors").write_bytes(content)
    with pytest.raises(UserError, match=message):
        WordTable.read(str(tmp_path / "vectors"), 10, set())
