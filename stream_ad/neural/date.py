"""DATE (Manolache, Brad and Burceanu, 2021): a transformer learns to spot corruptions of normal text.

In order: the tokenizers and windows, the loss and scores, the network, and `DateModel`, which trains and
runs it.
"""

import zlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Self, cast

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn import functional
from transformers import ElectraConfig, ElectraModel

from stream_ad.errors import UserError
from stream_ad.neural.base import TextModel, reading_files, write_files
from stream_ad.neural.batching import Batcher
from stream_ad.neural.devices import (
    Array,
    choose_device,
    device_errors,
    finite,
    inference_mode,
    pad,
    to_array,
)
from stream_ad.neural.pretrained import load_tokenizer
from stream_ad.neural.settings import DateSettings, InferenceSettings
from stream_ad.neural.training import IsolatedRng, Progress, Schedule, optimiser_step, shuffled_batches
from stream_ad.neural.words import OddWord, cleaned_words, id_mask, most_blamed, split_words

PAD, CLS, MASK, EMPTY = range(4)
RESERVED = 4

_STRIDE_SHARE = 104 / 128

_GENERATOR_WIDTH = 16

_COMMON_MASK = 0.05  # of the training texts
_PRIOR_TOKENS = 32  # what the usual normality counts for, beside a text's own tokens
_FULL_LENGTH, _MEASURED_WINDOWS = 0.9, 512  # a quantile of the training windows' lengths


class TrainedTokenizer:
    """An id for each word that recurs in the training texts. Other words are hashed over the remaining ids.

    One id for all unknown words would be common in training, and would make novelty look normal.
    Long numbers and ids are masked only where such are common. Elsewhere, a phone number is news.
    """

    def __init__(self, words: Sequence[str], size: int, masks: Iterable[str] = ()) -> None:
        self.size, self._masks = size, frozenset(masks)
        self._ids = {word: index for index, word in enumerate(words)}

    @classmethod
    def train(cls, texts: Sequence[Sequence[str]], size: int, masks_ids: bool) -> Self:
        with_mask = Counter(it for words in texts for it in {id_mask(w) for w in words if id_mask(w) != w})
        masks = {it for it, count in with_mask.items() if masks_ids and count >= _COMMON_MASK * len(texts)}
        counts = Counter(id_mask(w) if id_mask(w) in masks else w for words in texts for w in words)
        recurring = sorted((word for word in counts if counts[word] > 1), key=lambda w: (-counts[w], w))
        return cls(recurring[: size * 3 // 4], size, masks)

    def encode(self, words: Sequence[str]) -> tuple[list[int], list[int]]:
        """The token ids, and for each the index of its word."""
        known, spare = len(self._ids), self.size - len(self._ids)
        words = [id_mask(w) if id_mask(w) in self._masks else w for w in words]
        ids = [self._ids[w] if w in self._ids else known + zlib.crc32(w.encode()) % spare for w in words]
        return ids, list(range(len(words)))

    def to_json(self) -> dict[str, Any]:
        return {"words": list(self._ids), "size": self.size, "masks": sorted(self._masks)}


class PretrainedTokenizer:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self.size: int = tokenizer.get_vocab_size()
        self._tokenizer = tokenizer
        tokenizer.encode_special_tokens = True  # not kept in its JSON

    def encode(self, words: Sequence[str]) -> tuple[list[int], list[int]]:
        # The space makes byte-level tokenizers see the start of a word.
        spaced = [f" {word}" for word in words]
        encoding = self._tokenizer.encode(spaced, is_pretokenized=True, add_special_tokens=False)
        return encoding.ids, cast(list[int], encoding.word_ids)  # only special tokens have no word

    def to_json(self) -> dict[str, Any]:
        return {"pretrained": self._tokenizer.to_str()}


WordTokenizer = TrainedTokenizer | PretrainedTokenizer


def tokenizer_from_json(saved: Mapping[str, Any]) -> WordTokenizer:
    if "words" in saved:
        return TrainedTokenizer(saved["words"], saved["size"], saved["masks"])
    try:
        return PretrainedTokenizer(Tokenizer.from_str(saved["pretrained"]))
    except Exception as error:  # the library raises nothing narrower
        raise ValueError("unreadable tokenizer") from error


def window_starts(tokens: int, window: int) -> list[int]:
    """Overlapping windows. The last one ends with the text, so that no stub weighs as much as a full one."""
    last = max(tokens - window, 0)
    return [*range(0, last, round(window * _STRIDE_SHARE)), last]


def cut_windows(ids: Sequence[int], window: int) -> list[Array]:
    """The network's inputs, each led by CLS. An empty text is a token, normal only if training held some."""
    shifted = [token + RESERVED for token in ids] or [EMPTY]
    return [
        np.array([CLS, *shifted[start : start + window]], np.int64)
        for start in window_starts(len(ids), window)
    ]


def joint_loss(
    rmd_logits: Tensor,
    pattern: Tensor,
    rtd_logits: Tensor,
    replaced: Tensor,
    rmd_weight: float,
    rtd_weight: float,
) -> Tensor:
    """Which mask was applied (RMD), and which tokens were replaced (RTD). Padding must be left out."""
    rmd = functional.cross_entropy(rmd_logits, pattern)
    rtd = functional.binary_cross_entropy_with_logits(rtd_logits, replaced.float())
    return rmd_weight * rmd + rtd_weight * rtd


def _normality(probabilities: Tensor, of_truth: Tensor, score: str) -> Tensor:
    """The paper's PL, MP or NE of each distribution along the last axis: higher is more normal.

    `of_truth` is the probability of the right answer.
    """
    if score == "pl":
        return of_truth
    if score == "mp":
        return probabilities.amax(-1)
    return torch.xlogy(probabilities, probabilities).sum(-1)


def rtd_normality(original: Tensor, present: Tensor, score: str) -> Tensor:
    """From each token's probability of being original, [windows, tokens], to one value for each window."""
    tokens = _normality(torch.stack([original, 1 - original], -1), original, score)
    return (tokens * present).sum(-1) / present.sum(-1)


def rmd_normality(probabilities: Tensor, score: str) -> Tensor:
    """From [windows, mask applied, mask guessed] to one value for each window."""
    return _normality(probabilities, probabilities.diagonal(dim1=-2, dim2=-1), score).mean(-1)


def draw_patterns(settings: DateSettings) -> Tensor:
    """Different masks over CLS and a window. Each spares CLS and covers the first token, so none is empty."""
    drawn: dict[tuple[int, ...], None] = {}
    while len(drawn) < settings.masks:
        others = torch.randperm(settings.window - 1)[: settings.masked_tokens - 1] + 2
        drawn[(1, *sorted(others.tolist()))] = None
    patterns = torch.zeros(settings.masks, settings.window + 1, dtype=torch.bool)
    return patterns.scatter(1, torch.tensor(list(drawn)), True)


def _electra(settings: DateSettings, vocabulary: int, layers: int, width: int, heads: int) -> ElectraModel:
    sizes = {
        "vocab_size": RESERVED + vocabulary,
        "embedding_size": settings.embedding_width,
        "hidden_size": width,
        "intermediate_size": 4 * width,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "hidden_dropout_prob": settings.dropout,
        "attention_probs_dropout_prob": settings.dropout,
        "max_position_embeddings": settings.window + 1,
        "type_vocab_size": 1,
        "pad_token_id": PAD,
        "use_cache": False,
    }
    return ElectraModel(ElectraConfig.from_dict(sizes))  # type: ignore[no-untyped-call]


def _head(width: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Linear(width, outputs))


class RandomGenerator(nn.Module):
    """Any token, with equal chance."""

    def __init__(self, vocabulary: int) -> None:
        super().__init__()
        self.vocabulary = vocabulary

    def forward(self, ids: Tensor, present: Tensor, masked: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """A token for each masked position, chosen by its uniform `noise`, and the generator's own loss."""
        return RESERVED + (noise * self.vocabulary).long().clamp(max=self.vocabulary - 1), noise.new_zeros(())


class MlmGenerator(nn.Module):
    """Tokens sampled from a small masked language model that shares the discriminator's embeddings."""

    def __init__(self, settings: DateSettings, vocabulary: int, embeddings: nn.Module) -> None:
        super().__init__()
        self.body = _electra(settings, vocabulary, layers=1, width=_GENERATOR_WIDTH, heads=1)
        self.body.embeddings = embeddings  # type: ignore[assignment]
        width = settings.embedding_width
        self.project = nn.Sequential(nn.Linear(_GENERATOR_WIDTH, width), nn.GELU(), nn.LayerNorm(width))

    def forward(self, ids: Tensor, present: Tensor, masked: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        states = self.body(ids.masked_fill(masked, MASK), present).last_hidden_state[masked]
        logits = functional.linear(self.project(states), self.body.embeddings.word_embeddings.weight)
        log_chances = logits.float().log_softmax(-1)
        bounds = log_chances.detach()[:, RESERVED:].exp().cumsum_(-1)
        drawn = torch.searchsorted(bounds, noise[:, None] * bounds[:, -1:]).squeeze(1)
        return RESERVED + drawn, functional.nll_loss(log_chances, ids[masked])


class DateNetwork(nn.Module):
    """Takes windows of token ids, CLS first, and a mask that is true where they are not padding."""

    patterns: Tensor
    scoring_noise: Tensor

    def __init__(self, settings: DateSettings, vocabulary: int) -> None:
        super().__init__()
        self.settings = settings
        self.body = _electra(settings, vocabulary, settings.layers, settings.width, settings.attention_heads)
        self.rmd_head = _head(settings.width, settings.masks)
        self.rtd_head = _head(settings.width, 1)
        self.generator = (
            MlmGenerator(settings, vocabulary, self.body.embeddings)
            if settings.generator == "mlm"
            else RandomGenerator(vocabulary)
        )
        self.register_buffer("patterns", draw_patterns(settings))
        # Fixed, so that an RMD score depends on the text alone.
        self.register_buffer("scoring_noise", torch.rand(self.patterns.shape))

    def forward(self, ids: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        """The logits of each mask having been applied, and of each token after CLS having been replaced."""
        states = self.body(ids, present).last_hidden_state
        return self.rmd_head(states[:, 0]).float(), self.rtd_head(states[:, 1:]).squeeze(-1).float()

    def corrupt(self, ids: Tensor, present: Tensor, pattern: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Each window with the tokens under its pattern drawn anew, and the generator's loss."""
        masked = self.patterns[pattern, : ids.shape[1]] & present
        drawn, loss = self.generator(ids, present, masked, noise[masked])
        return ids.masked_scatter(masked, drawn), loss

    def loss(self, ids: Tensor, present: Tensor) -> Tensor:
        """The joint loss. RMD has nothing to say of the windows that are left uncorrupted.

        The paper corrupts every window. A network that trains well then learns that half of the tokens are
        always false, finds that half in clean text too, and scores all texts alike.
        """
        settings = self.settings
        pattern = torch.randint(settings.masks, (len(ids),)).to(ids.device)
        corrupted, generator_loss = self.corrupt(ids, present, pattern, torch.rand(ids.shape).to(ids.device))
        clean = torch.rand(len(ids)).to(ids.device) < settings.clean_share
        clean[torch.randint(len(ids), ())] = False  # RMD needs at least one window
        corrupted[clean] = ids[clean]
        rmd_logits, rtd_logits = self(corrupted, present)
        tokens = present[:, 1:]
        replaced = (corrupted != ids)[:, 1:][tokens]  # a draw of the same token replaces nothing
        return generator_loss + joint_loss(
            rmd_logits[~clean],
            pattern[~clean],
            rtd_logits[tokens],
            replaced,
            settings.rmd_weight,
            settings.rtd_weight,
        )

    def pattern_probabilities(self, ids: Tensor, present: Tensor) -> Tensor:
        """Apply every mask in turn: probabilities as [windows, mask applied, mask guessed]."""
        guesses = []
        for index, noise in enumerate(self.scoring_noise[:, : ids.shape[1]]):
            pattern = ids.new_full((len(ids),), index)
            corrupted, _ = self.corrupt(ids, present, pattern, noise.expand(ids.shape))
            guesses.append(self(corrupted, present)[0].softmax(-1))
        return torch.stack(guesses, 1)


class Shrinkage(NamedTuple):
    """A mean over few tokens is noisy: one rare word in a greeting would outscore a whole foreign text."""

    full_length: float = 1.0  # in tokens. A shorter text is moved towards the usual
    usual: float = 0.0  # normality

    def apply(self, normality: float, tokens: int) -> float:
        weight, full_weight = (count / (count + _PRIOR_TOKENS) for count in (tokens, self.full_length))
        return self.usual + (normality - self.usual) * min(weight / full_weight, 1)


class DateModel(TextModel[DateSettings]):
    """The score is 1 - PL, 1 - MP or -NE, so never negative. The files hold everything, the tokenizer too."""

    def __init__(
        self, settings: DateSettings, tokenizer: WordTokenizer, network: DateNetwork, shrinkage: Shrinkage
    ) -> None:
        self.settings = settings
        self._tokenizer, self._shrinkage = tokenizer, shrinkage
        self._network = network.eval()
        self._batcher = Batcher(partial(_score_windows, network), settings.inference)

    @classmethod
    @device_errors()
    def train(
        cls,
        texts: Sequence[str],
        settings: DateSettings,
        seed: int = 0,
        time_limit: float | None = None,
        progress: Progress | None = None,
    ) -> Self:
        schedule = Schedule(time_limit, progress)
        device = choose_device(settings.inference.device)
        order = np.random.default_rng(seed % 2**63)
        cleaned = _clean_training_texts(
            [texts[index] for index in order.permutation(len(texts))], settings, schedule
        )
        if not any(cleaned):
            raise UserError("date has nothing to train on: there is no text, or every text is empty")
        tokenizer = (
            PretrainedTokenizer(load_tokenizer(settings.tokenizer))
            if settings.tokenizer
            else TrainedTokenizer.train(cleaned, settings.vocabulary, settings.cleaning == "standard")
        )
        windows = [w for words in cleaned for w in cut_windows(tokenizer.encode(words)[0], settings.window)]

        random = IsolatedRng(seed, device)
        with random.active():
            network = DateNetwork(settings, tokenizer.size).to(device)
        optimiser = _optimiser(network, settings)
        batches = shuffled_batches(np.array([len(window) for window in windows]), settings.batch_size, order)
        for done in schedule.steps(settings.steps):
            for group in optimiser.param_groups:
                group["lr"] = group["peak"] * (1 - done if settings.schedule == "linear" else 1)
            ids, present = pad([windows[index] for index in next(batches)], device)
            with random.active():
                loss = network.loss(ids, present)
            optimiser_step(optimiser, loss, clip=1.0)
        optimiser.zero_grad()
        return cls(settings, tokenizer, network, _fit_shrinkage(network.eval(), windows))

    def score(self, texts: Sequence[str]) -> Array:
        encoded = (self._tokenizer.encode(_forms(text, self.settings))[0] for text in texts)
        cut = [cut_windows(ids, self.settings.window) for ids in encoded]
        outputs = iter(self._batcher([window for windows in cut for window in windows]))
        means = (sum(float(next(outputs)[0]) for _ in windows) / len(windows) for windows in cut)
        normality = np.array(list(map(self._shrinkage.apply, means, (len(it[0]) - 1 for it in cut))))
        return np.asarray((0 if self.settings.score == "ne" else 1) - normality)

    def explain(self, text: str, count: int = 5) -> list[OddWord]:
        settings = self.settings
        words = split_words(text[: settings.max_characters], settings.cleaning, bool(settings.tokenizer))
        ids, word_of_token = self._tokenizer.encode([word.form for word in words])
        if not ids:
            return []
        window = settings.window
        outputs = self._batcher(cut_windows(ids, window))
        total, views = np.zeros(len(ids)), np.zeros(len(ids))
        for start, output in zip(window_starts(len(ids), window), outputs, strict=True):
            total[start : start + window] += output[1:]
            views[start : start + window] += 1
        blame = np.zeros(len(words))
        np.maximum.at(blame, word_of_token, total / views)  # a word is as odd as its oddest token
        return most_blamed(text, words, blame, count)

    def to_files(self) -> dict[str, bytes]:
        metadata = {"tokenizer": self._tokenizer.to_json(), "shrinkage": self._shrinkage._asdict()}
        return write_files("date", self.settings, metadata, self._network.state_dict())

    @classmethod
    @device_errors()
    def from_files(cls, files: Mapping[str, bytes], inference: InferenceSettings | None = None) -> Self:
        with reading_files("date", files, DateSettings, inference) as (settings, metadata, tensors):
            _migrate(metadata, settings)
            tokenizer, shrinkage = (
                tokenizer_from_json(metadata["tokenizer"]),
                Shrinkage(**metadata["shrinkage"]),
            )
            with IsolatedRng(0, torch.device("cpu")).active():
                network = DateNetwork(settings, tokenizer.size)
            network.load_state_dict(tensors)
        return cls(settings, tokenizer, network.to(choose_device(settings.inference.device)), shrinkage)


def _migrate(metadata: dict[str, Any], settings: DateSettings) -> None:
    """Release 0.2.0 trained with every id masked, and its calibration is of scores that were not shrunk."""
    if "shrinkage" not in metadata:
        words = metadata["tokenizer"].get("words", ()) if settings.cleaning == "standard" else ()
        metadata["tokenizer"]["masks"], metadata["shrinkage"] = [it for it in words if "0" in it], {}


def _fit_shrinkage(network: DateNetwork, windows: list[Array]) -> Shrinkage:
    """The windows are in random order. `rmd` takes a pass for each mask, so it measures fewer."""
    settings = network.settings
    some = windows[: _MEASURED_WINDOWS // (8 if settings.head == "rmd" else 1)]
    batches = (some[at : at + settings.batch_size] for at in range(0, len(some), settings.batch_size))
    usual = np.mean([output[0] for batch in batches for output in _score_windows(network, batch)])
    return Shrinkage(float(np.quantile([len(it) - 1 for it in windows], _FULL_LENGTH)), float(usual))


def _forms(text: str, settings: DateSettings) -> list[str]:
    """A trained tokenizer masks ids by itself."""
    return cleaned_words(text[: settings.max_characters], settings.cleaning, bool(settings.tokenizer))


def _clean_training_texts(texts: list[str], settings: DateSettings, schedule: Schedule) -> list[list[str]]:
    """The words of as many texts as training can get through: more would only cost time and memory."""
    cleaned = []
    windows = 0
    for some in schedule.preparing(texts, share=0.05):
        for text in some:
            cleaned.append(_forms(text, settings))
            windows += len(window_starts(len(cleaned[-1]), settings.window))
        if windows >= settings.steps * settings.batch_size:
            break
    return cleaned


def _optimiser(network: DateNetwork, settings: DateSettings) -> torch.optim.Optimizer:
    embeddings = network.body.embeddings.word_embeddings.weight
    groups = [
        {"params": [embeddings], "peak": settings.embedding_learning_rate},
        {"params": [p for p in network.parameters() if p is not embeddings], "peak": settings.learning_rate},
    ]
    return torch.optim.AdamW(groups, weight_decay=0.1, amsgrad=True, fused=True)


@finite
def _score_windows(network: DateNetwork, windows: list[Array]) -> list[Array]:
    """For each window: its normality in the place of CLS, then each token's probability of being replaced."""
    settings, device = network.settings, network.patterns.device
    ids, present = pad(windows, device)
    with inference_mode(device):
        rmd_logits, rtd_logits = network(ids, present)
        if settings.head == "rtd":
            normality = rtd_normality(torch.sigmoid(-rtd_logits), present[:, 1:], settings.score)
        else:
            normality = rmd_normality(network.pattern_probabilities(ids, present), settings.score)
        if settings.rtd_weight:
            replaced = torch.sigmoid(rtd_logits)
        else:  # the RTD head is untrained, so ask how likely a mask over each token seems
            replaced = rmd_logits.softmax(-1) @ network.patterns[:, 1 : ids.shape[1]].float()
        outputs = to_array(torch.cat([normality[:, None], replaced.float()], 1))
    return [output[: len(window)] for output, window in zip(outputs, windows, strict=True)]
