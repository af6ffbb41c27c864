"""Words to token ids, and token ids to windows."""

import zlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self, cast

import numpy as np
from tokenizers import Tokenizer

from stream_ad.neural.devices import Array

PAD, CLS, MASK, EMPTY = range(4)
RESERVED = 4

_STRIDE_SHARE = 104 / 128


class TrainedTokenizer:
    """An id for each word that recurs in the training texts. Other words are hashed over the remaining ids.

    One id for all unknown words would be common in training, and would make novelty look normal.
    """

    def __init__(self, words: Sequence[str], size: int) -> None:
        self.size = size
        self._ids = {word: index for index, word in enumerate(words)}

    @classmethod
    def train(cls, words: Iterable[str], size: int) -> Self:
        counts = Counter(words)
        recurring = sorted((word for word in counts if counts[word] > 1), key=lambda w: (-counts[w], w))
        return cls(recurring[: size * 3 // 4], size)

    def encode(self, words: Sequence[str]) -> tuple[list[int], list[int]]:
        """The token ids, and for each the index of its word."""
        known, spare = len(self._ids), self.size - len(self._ids)
        ids = [self._ids[w] if w in self._ids else known + zlib.crc32(w.encode()) % spare for w in words]
        return ids, list(range(len(words)))

    def to_json(self) -> dict[str, Any]:
        return {"words": list(self._ids), "size": self.size}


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
        return TrainedTokenizer(saved["words"], saved["size"])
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
