"""A pretrained sentence encoder."""

import sys
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import compress
from typing import Any

import numpy as np
import torch
from tokenizers import Encoding
from torch import Tensor

from stream_ad.errors import UserError
from stream_ad.neural.batching import Batcher
from stream_ad.neural.devices import Array, device_errors, finite, inference_mode, pad, to_array
from stream_ad.neural.pretrained import apply_precision, device_for, load_json, load_network, load_tokenizer
from stream_ad.neural.settings import EncoderSettings
from stream_ad.neural.words import OddWord, Word, most_blamed, split_words, truncated

Embedded = tuple[list[Word], Array]  # the words of a text that have a vector, and those vectors

_CPU_BATCH_TOKENS = 1024  # a larger batch is a quarter slower on a CPU


def _weighted(states: Tensor, weights: Tensor) -> Tensor:
    return (states * weights[..., None]).sum(1) / weights.sum(1, keepdim=True)


# From [texts, tokens, width] to [texts, width], in the order in which sentence-transformers joins them.
_POOLINGS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "cls": lambda states, present: states[:, 0],
    "max": lambda states, present: states.masked_fill(~present[..., None], -torch.inf).amax(1),
    "mean": _weighted,
    "mean_sqrt_len": lambda states, present: _weighted(states, present) * present.sum(1, keepdim=True).sqrt(),
    "weightedmean": lambda states, present: _weighted(states, present.cumsum(1) * present),
    "lasttoken": lambda states, present: states[torch.arange(len(states)), present.sum(1) - 1],
}


class SentenceEncoder:
    """Texts to unit vectors of `dimensions` numbers. Raises UserError if the model cannot be loaded.

    Vectors can be compared only while `fingerprint` is the same: it follows the weights, not the name.
    """

    @device_errors()
    def __init__(self, settings: EncoderSettings) -> None:
        name = settings.encoder
        self._device = device_for(settings.inference, settings.precision)
        self._network = load_network(name).to(self._device)
        self._tokenizer = load_tokenizer(name)
        self._poolings = _read_poolings(name)
        layout = load_json(name, "sentence_bert_config.json") or {}
        self._lowercase = bool(layout.get("do_lower_case"))
        config = self._network.config
        # RoBERTa's positions start at 2.
        longest = layout.get("max_seq_length") or getattr(config, "max_position_embeddings", 514) - 2
        self.max_tokens: int = min(settings.max_tokens, longest)
        self._tokenizer.enable_truncation(self.max_tokens)
        self._padding: int = getattr(config, "pad_token_id", None) or 0

        self.width: int = config.hidden_size
        self.dimensions = self.width * len(self._poolings)
        self.fingerprint = apply_precision(
            self._network, f"{self._poolings} {self.max_tokens}", settings.precision
        )
        batcher = partial(
            Batcher,
            # Padding changes the last bit of a sum, which rounding to integers would blow up layer by layer.
            padded=settings.precision == "full",
            max_tokens=_CPU_BATCH_TOKENS if self._device.type == "cpu" else sys.maxsize,
        )
        self._vectors = batcher(self._pool, settings.inference)
        self._states = batcher(self._token_states, settings.inference.model_copy(update={"cache_mb": 0}))

    def encode(self, texts: Sequence[str]) -> Array:
        """One float32 row for each text. Blocks, and shares batches with other threads that call it."""
        vectors = self._vectors([self._ids(self._tokenize(text)) for text in texts])
        return np.array(vectors, np.float32).reshape(len(texts), self.dimensions)

    def odd_words(self, text: str, neighbours: Array, count: int = 5) -> list[OddWord]:
        """The words that pull a text away from its nearest reference vectors (one a row), worst first.

        A word's blame is how far its tokens point along what the neighbours leave unexplained.
        """
        words = split_words(truncated(text, self.max_tokens), "standard")
        if not words or not len(neighbours):
            return []
        encoding = self._tokenize(text)
        (states,) = self._states([self._ids(encoding)])
        own = self._pooled(torch.tensor(states)[None], torch.ones(1, len(states), dtype=torch.bool))[0]
        usual = np.asarray(neighbours, np.float32).mean(0)
        unexplained = own - usual * (own @ usual) / max(usual @ usual, 1e-12)
        if unexplained @ unexplained < 1e-6:  # a repeat of its neighbours, but for rounding
            return []
        pull = states @ unexplained.reshape(-1, self.width).sum(0)
        # Context leaks into every token, so only what stands out from the text's typical token counts.
        blame = _overlaps(words, encoding) @ (pull - np.median(pull))
        return most_blamed(text, words, blame, count)

    def word_states(self, texts: Sequence[str], words: Sequence[Sequence[Word]]) -> list[Embedded]:
        """Those of each text's words that the encoder reads, and the last layer's vector for each."""
        encodings = [self._tokenize(text) for text in texts]
        all_states = self._states([self._ids(encoding) for encoding in encodings])
        embedded = []
        for candidates, encoding, states in zip(words, encodings, all_states, strict=True):
            overlaps = _overlaps(candidates, encoding)
            read = overlaps.sum(1) > 0
            vectors = overlaps[read] @ states / overlaps[read].sum(1, keepdims=True)
            embedded.append((list(compress(candidates, read)), vectors))
        return embedded

    @device_errors()
    def word_vector(self, word: str) -> Array | None:
        """The mean input embedding of a word's tokens, if it has any. It does not run the network."""
        ids = self._tokenizer.encode(f" {word}", add_special_tokens=False).ids
        table = self._network.get_input_embeddings()
        return to_array(table(torch.tensor(ids, device=self._device)).mean(0)) if ids else None

    def _tokenize(self, text: str) -> Encoding:
        # The tokenizer refuses lone surrogates.
        valid = truncated(text, self.max_tokens).encode(errors="replace").decode()
        return self._tokenizer.encode(valid.lower() if self._lowercase else valid)

    def _ids(self, encoding: Encoding) -> Array:
        return np.array(encoding.ids or [self._padding], np.int64)

    def _run(self, items: list[Array]) -> tuple[Tensor, Tensor]:
        ids, present = pad(items, self._device, self._padding)
        with inference_mode(self._device):
            return self._network(
                input_ids=ids, attention_mask=present.long()
            ).last_hidden_state.float(), present

    @finite
    def _pool(self, items: list[Array]) -> Array:
        return self._pooled(*self._run(items))

    def _pooled(self, states: Tensor, present: Tensor) -> Array:
        pooled = torch.cat([_POOLINGS[mode](states, present) for mode in self._poolings], 1)
        return to_array(torch.nn.functional.normalize(pooled))

    @finite
    def _token_states(self, items: list[Array]) -> list[Array]:
        states = to_array(self._run(items)[0])
        return [row[: len(item)] for row, item in zip(states, items, strict=True)]


@cache
def shared_encoder(settings: EncoderSettings) -> SentenceEncoder:
    """Pipelines, partitions and model versions share one copy, and its batches."""
    return SentenceEncoder(settings)


def _read_poolings(name: str) -> list[str]:
    """How a sentence-transformers model says that it pools. Any other model is pooled by the mean."""
    modes = ["mean"]
    for module in load_json(name, "modules.json") or []:
        kind = module["type"].rpartition(".")[2]
        if kind == "Pooling":
            modes = _modes(load_json(name, f"{module['path']}/config.json") or {})
        elif kind not in ("Transformer", "Normalize"):
            raise UserError(f"the encoder {name} has a {kind} layer, which is not supported: choose another")
    if not modes or not set(modes) <= set(_POOLINGS):
        raise UserError(
            f"the encoder {name} does not say how to pool, or pools in a way that is not supported"
        )
    return modes


def _modes(config: dict[str, Any]) -> list[str]:
    if named := config.get("pooling_mode"):
        return [named] if isinstance(named, str) else list(named)
    flags = (key.removeprefix("pooling_mode_") for key, on in config.items() if on is True)
    chosen = {flag.removesuffix("_tokens").removesuffix("_token") for flag in flags}
    return [mode for mode in _POOLINGS if mode in chosen]


def _overlaps(words: Sequence[Word], encoding: Encoding) -> Array:
    """[words, tokens]: 1 where the two share a character."""
    spans = np.array([word[1:] for word in words]).reshape(-1, 2)
    starts, ends = np.array(encoding.offsets or [(0, 0)]).T
    overlaps: Array = (spans[:, :1] < ends) & (starts < spans[:, 1:])
    return overlaps.astype(np.float32)
