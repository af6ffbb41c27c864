import json
from math import log

import pytest
import torch

from stream_ad.neural.date import (
    CLS,
    PAD,
    RESERVED,
    DateModel,
    DateNetwork,
    TrainedTokenizer,
    cut_windows,
    draw_patterns,
    joint_loss,
    rmd_normality,
    rtd_normality,
    window_starts,
)
from stream_ad.neural.settings import DateSettings
from tests.neural.made_text import KITCHEN, SPACE, TRAINING, UNSEEN, auroc, made_texts


@pytest.mark.parametrize(
    ("score", "expected"), [("pl", 0.55), ("mp", 0.85), ("ne", -(0.32508 + 0.50040) / 2)]
)
def test_rtd_scores_average_over_tokens_but_not_padding(score, expected):
    original, present = torch.tensor([[0.9, 0.2, 0.5]]), torch.tensor([[True, True, False]])
    assert rtd_normality(original, present, score).item() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(("score", "expected"), [("pl", 0.625), ("mp", 0.875), ("ne", -0.56234 / 2)])
def test_rmd_scores_average_over_the_masks_applied(score, expected):
    guesses = torch.tensor([[[1.0, 0.0], [0.75, 0.25]]])
    assert rmd_normality(guesses, score).item() == pytest.approx(expected, abs=1e-5)


def test_the_joint_loss_weighs_both_heads():
    rmd_logits = torch.tensor([[log(2), 0, 0]])  # the right mask gets 1/4
    rtd_logits = torch.tensor([log(3), log(3)])  # 3/4 for a replaced token, and so 1/4 for an original one
    loss = joint_loss(rmd_logits, torch.tensor([1]), rtd_logits, torch.tensor([True, False]), 100, 50)
    assert loss.item() == pytest.approx(100 * log(4) + 50 * (log(4 / 3) + log(4)) / 2)


def test_masks_differ_and_cover_their_share_and_the_first_token_but_never_cls():
    patterns = draw_patterns(DateSettings(window=8, masks=35))  # every one that there is
    assert len(patterns.unique(dim=0)) == 35
    assert (patterns.sum(1) == 4).all()
    assert patterns[:, 1].all()
    assert not patterns[:, 0].any()


@pytest.mark.parametrize("generator", ["random", "mlm"])
def test_a_generator_puts_ordinary_tokens_under_the_mask_and_nowhere_else(generator):
    network = DateNetwork(DateSettings(window=8, masks=4, generator=generator), vocabulary=100)
    ids = torch.tensor([[CLS, 50, 50, 50, 50, 50, PAD, PAD]] * 2)
    noise = torch.tensor([[0.0], [0.99999]]).expand(ids.shape)
    corrupted, loss = network.corrupt(ids, ids != PAD, torch.tensor([0, 3]), noise)
    masked = network.patterns[[0, 3], :8] & (ids != PAD)
    assert torch.equal(corrupted, torch.where(masked, torch.tensor([[RESERVED], [RESERVED + 99]]), ids))
    assert loss.item() == pytest.approx(log(104) if generator == "mlm" else 0, abs=0.4)


def test_the_mlm_generator_trains_the_discriminators_embeddings():
    network = DateNetwork(DateSettings(generator="mlm"), vocabulary=100)
    ids = torch.tensor([[CLS, 7, 8, 9]])
    network.corrupt(ids, ids != PAD, torch.tensor([0]), torch.rand(ids.shape))[1].backward()
    assert network.body.embeddings.word_embeddings.weight.grad[7].any()


def test_windows_overlap_and_the_last_ends_with_the_text():
    assert window_starts(128, 128) == [0]
    assert window_starts(300, 128) == [0, 104, 172]
    assert [window.tolist() for window in cut_windows(range(9), 8)] == [
        [CLS, *range(4, 12)],
        [CLS, *range(5, 13)],
    ]


def test_unknown_words_share_no_id_with_known_ones_and_seldom_with_each_other():
    tokenizer = TrainedTokenizer.train([["b", "a", "c", "a"], ["b", "c", "c", "once"]], 4096, masks_ids=True)
    assert tokenizer.encode(["c", "a", "b"])[0] == [0, 1, 2]
    unknown = tokenizer.encode(["once", *SPACE])[0]
    assert len(set(unknown)) == len(unknown)
    assert all(3 <= token < 4096 for token in unknown)


@pytest.fixture(scope="module")
def model(train):
    return train("date", steps=300)


@pytest.mark.parametrize(("head", "classes"), [("rtd", 2), ("rmd", 8)])
def test_either_head_gives_all_three_scores(model, head, classes):
    files = model.to_files()
    description = json.loads(files["date.json"])

    def scores(score):
        description["settings"] |= {"head": head, "score": score}
        description["shrinkage"] = {}  # it is towards the usual score of the head that was trained
        return DateModel.from_files(files | {"date.json": json.dumps(description).encode()}).score(UNSEEN)

    pl, mp, ne = scores("pl"), scores("mp"), scores("ne")
    assert auroc(pl) > 0.85
    assert ((mp > 0) & (mp <= pl + 1e-6)).all()  # the likeliest answer is at least as likely as the true one
    assert ((mp < ne) & (ne < log(classes))).all()  # the bounds on an entropy


def test_rmd_alone_learns_and_still_names_words(train):
    model = train("date", rtd_weight=0, head="rmd", steps=300)
    assert auroc(model.score(UNSEEN)) > 0.85
    assert len(model.explain(UNSEEN[-1], count=2)) == 2


def test_it_learns_from_contaminated_text(train):
    assert auroc(train("date", TRAINING + made_texts(SPACE, 30, seed=3)).score(UNSEEN)) > 0.9


def test_an_odd_word_deep_in_a_long_text_raises_the_score_and_is_blamed(model):
    start, end = " ".join(made_texts(KITCHEN, 20, seed=4)), made_texts(KITCHEN, 1, seed=5)[0]
    plain, odd = f"{start} onion {end}", f"{start} nebula {end}"
    assert model.score([odd]) > model.score([plain])
    assert (model.explain(odd)[0].word, model.explain(odd)[0].start) == ("nebula", len(start) + 1)


def test_log_lines_with_new_ids_are_normal_but_a_new_status_is_not(train):
    model = train("date", [f"GET /cart request={n * 7919:08x} status 200" for n in range(200)])
    lines = ["GET /cart request=0a1b2c3d status 200", "GET /cart request=0a1b2c3d status 503"]
    usual, failed = model.score(lines)
    assert failed > usual + 0.1
    assert model.explain(lines[1])[0].word == "503"


def test_ids_are_masked_only_if_training_texts_often_have_them():
    def ids(with_ids):
        texts = [["call", "0", str(70_000 + at) if at < with_ids else "me"] for at in range(100)]
        return TrainedTokenizer.train(texts, 4096, masks_ids=True).encode(["0", "08452810", "87121"])[0]

    assert len(set(ids(with_ids=30))) == 1
    assert len(set(ids(with_ids=2))) == 3


def test_one_rare_word_alone_scores_below_a_whole_text_that_is_mostly_foreign(model):
    alone, mostly = model.score(["nebula", " ".join([*SPACE[:10], *KITCHEN[:4]])])
    assert max(model.score(UNSEEN[:30])) < alone < mostly


def test_a_network_of_the_first_release_still_has_its_ids_masked_and_its_scores_whole(train):
    lines = [f"GET /cart request={n * 7919:08x} status 200" for n in range(200)]
    model = train("date", lines, steps=20)
    files = model.to_files()
    description = json.loads(files["date.json"])
    del description["shrinkage"], description["tokenizer"]["masks"]
    old = DateModel.from_files(files | {"date.json": json.dumps(description).encode()})
    line = "GET /cart request=0a1b2c3d status 200"
    assert old.score([line]) == pytest.approx(model.score([line]))
    assert old.score(["nebula"]) != pytest.approx(model.score(["nebula"]))


def test_the_paper_preset_trains(encoder_folder):
    settings = DateSettings(preset="paper", tokenizer=str(encoder_folder), steps=1)
    tensors = DateModel.train(TRAINING[:4], settings).to_files()["date.safetensors"]
    assert len(tensors) / 4 == pytest.approx(3.35e6, rel=0.02)  # four layers of 12 * 256^2, and the heads
