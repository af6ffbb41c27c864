"""The frozen word vectors under CVDD: a language model's, or those of a GloVe or fastText text file."""

import gzip
from collections.abc import Callable, Container, Sequence
from functools import lru_cache
from typing import Self

import numpy as np

from stream_ad.errors import UserError
from stream_ad.neural.devices import Array
from stream_ad.neural.encoder import Embedded, shared_encoder
from stream_ad.neural.settings import CvddSettings, EncoderSettings
from stream_ad.neural.words import Word, fold


class EncoderWords:
    def __init__(self, settings: CvddSettings) -> None:
        self._contextual = settings.contextual
        self._encoder = shared_encoder(
            EncoderSettings(
                encoder=settings.encoder, max_tokens=settings.max_tokens, inference=settings.inference
            )
        )
        self._vector = lru_cache(maxsize=32_768)(self._encoder.word_vector)
        self.fingerprint = self._encoder.fingerprint
        any_word = self._vector("a")
        self.dimensions = self._encoder.width if self._contextual or any_word is None else len(any_word)

    def embed(self, texts: Sequence[str], words: Sequence[Sequence[Word]]) -> list[Embedded]:
        if self._contextual:
            return self._encoder.word_states(texts, words)
        return [_look_up(each, self._vector, self.dimensions) for each in words]


class WordTable:
    def __init__(self, words: Sequence[str], vectors: Array) -> None:
        self.words = list(words)
        self.vectors = vectors.astype(np.float16)
        self.dimensions: int = vectors.shape[1]
        self._rows = dict(zip(words, self.vectors, strict=True))

    @classmethod
    def read(cls, path: str, first: int, also: Container[str]) -> Self:
        """Keep the file's `first` words, which are its commonest, and those in `also`."""
        rows: dict[str, Array] = {}
        dimensions = number = 0
        opener = gzip.open if path.endswith(".gz") else open
        try:
            with opener(path, "rt", encoding="utf-8-sig", errors="replace") as lines:
                for number, line in enumerate(lines, 1):
                    word, _, rest = line.rstrip().replace("\t", " ").partition(" ")
                    word = fold(word)
                    is_header = number == 1 and word.isdigit() and rest.isdigit()  # fastText's
                    if (
                        not line.strip()
                        or is_header
                        or word in rows
                        or (len(rows) >= first and word not in also)
                    ):
                        continue
                    values = rest.split()
                    dimensions = dimensions or len(values)
                    if len(values) <= dimensions or not _is_phrase(values[0]):
                        rows[word] = _vector(values, dimensions)
        except (OSError, EOFError) as error:
            raise UserError(f"cannot read the word vectors in {path}: {error}") from error
        except ValueError as error:
            raise UserError(
                f"line {number} of {path} is not a word and its vector, as in a GloVe or fastText text file"
            ) from error
        if not rows:
            raise UserError(f"{path} holds no word vectors")
        return cls(list(rows), np.array(list(rows.values())))

    def embed(self, texts: Sequence[str], words: Sequence[Sequence[Word]]) -> list[Embedded]:
        return [_look_up(each, self._rows.get, self.dimensions) for each in words]


def _is_phrase(second_field: str) -> bool:
    """GloVe's largest files hold a few entries with spaces, such as `. . .`, which no word can match."""
    return not second_field.lstrip("-")[:1].isdigit()


def _vector(values: list[str], dimensions: int) -> Array:
    vector = np.array(values, np.float64)
    if not 0 < len(vector) == dimensions or not (np.abs(vector) <= np.finfo(np.float16).max).all():
        raise ValueError("wrong length, or out of range")
    return vector.astype(np.float16)


def _look_up(words: Sequence[Word], vector_of: Callable[[str], Array | None], dimensions: int) -> Embedded:
    known = {word: vector for word in words if (vector := vector_of(word.form)) is not None}
    return list(known), np.array(list(known.values()), np.float32).reshape(len(known), dimensions)
