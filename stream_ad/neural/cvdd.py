"""CVDD (Ruff et al., 2019): a text is normal when its attended words lie near a few learned contexts.

In order: the frozen word vectors (a language model's, or those of a GloVe or fastText text file), the
network and its loss, and `CvddModel`, which trains and runs it.
"""

import gzip
from collections import Counter
from collections.abc import Callable, Container, Mapping, Sequence
from functools import lru_cache
from typing import Any, Self

import numpy as np
import torch
from sklearn.cluster import kmeans_plusplus
from sklearn.preprocessing import normalize
from torch import Tensor, nn
from torch.nn import functional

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
from stream_ad.neural.encoder import Embedded, shared_encoder
from stream_ad.neural.settings import CvddSettings, EncoderSettings, InferenceSettings
from stream_ad.neural.training import IsolatedRng, Progress, Schedule, optimiser_step, shuffled_batches
from stream_ad.neural.words import OddWord, Word, fold, most_blamed, split_words, truncated

_ANNEALING = (0.0, 1e-4, 1e-3, 1e-2, 1e-1)

_TEXTS_AT_ONCE = 512  # bounds the memory that word vectors take
_UNRELATED = 0.5  # the distance at a right angle: the score of a text with no known word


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


class CvddNetwork(nn.Module):
    def __init__(self, dimensions: int, attention_width: int, contexts: int) -> None:
        super().__init__()
        self.attend = nn.Sequential(
            nn.Linear(dimensions, attention_width, bias=False),
            nn.Tanh(),
            nn.Linear(attention_width, contexts, bias=False),
        )
        self.contexts = nn.Parameter(torch.zeros(contexts, dimensions))

    def forward(self, vectors: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        """[texts, words, width] to distances [texts, contexts] and attention [texts, words, contexts]."""
        attention = self.attend(vectors).float().masked_fill(~present[..., None], -torch.inf).softmax(1)
        attended = attention.transpose(1, 2) @ vectors
        return cosine_distance(attended.float(), self.contexts), attention


def cosine_distance(vectors: Tensor, contexts: Tensor) -> Tensor:
    return (1 - functional.cosine_similarity(vectors, contexts, dim=-1)) / 2


def annealed_alpha(done: float) -> float:
    """The paper's alpha, which rises at each fifth of the training, so that contexts begin to specialise."""
    return _ANNEALING[int(done * len(_ANNEALING))]


def loss(distances: Tensor, contexts: Tensor, alpha: float, orthogonality: float) -> Tensor:
    fit = ((-alpha * distances).softmax(1) * distances).sum(1).mean()
    overlap = contexts @ contexts.T - torch.eye(len(contexts), device=contexts.device)
    return fit + orthogonality * overlap.square().mean()


class CvddModel(TextModel[CvddSettings]):
    """The score is the mean cosine distance to the contexts, from 0 to 1. `top_words` describes each context.

    The files hold the vectors of a GloVe or fastText file. An encoder is only named, and checked on loading.
    """

    def __init__(
        self,
        settings: CvddSettings,
        embeddings: EncoderWords | WordTable,
        network: CvddNetwork,
        top_words: list[list[str]],
    ) -> None:
        self.settings = settings
        self.top_words = top_words
        self._embeddings = embeddings
        self._network = network.eval()
        self._distances = Batcher(lambda items: _run(network, items)[0], settings.inference)

    @classmethod
    @device_errors()
    def train(
        cls,
        texts: Sequence[str],
        settings: CvddSettings,
        seed: int = 0,
        time_limit: float | None = None,
        progress: Progress | None = None,
    ) -> Self:
        schedule = Schedule(time_limit, progress)
        device = choose_device(settings.inference.device)
        order = np.random.default_rng(seed % 2**63)
        chosen = [texts[index] for index in order.permutation(len(texts))[: settings.max_texts]]
        embeddings: EncoderWords | WordTable
        if settings.vectors:
            used = {word.form for text in chosen for word in _words(text, settings)}
            embeddings = WordTable.read(settings.vectors, settings.vocabulary, used)
        else:
            embeddings = EncoderWords(settings)
        examples = [
            (known, vectors.astype(np.float16))
            for some in schedule.preparing(chosen, share=0.7)
            for known, vectors in _embed(some, embeddings, settings)
            if known
        ]
        if len(examples) < settings.contexts:
            raise UserError(
                f"cvdd needs at least {settings.contexts} texts with words that it has vectors for, "
                f"and has {len(examples)}"
            )

        with IsolatedRng(seed, device).active():
            network = CvddNetwork(embeddings.dimensions, settings.attention_width, settings.contexts).to(
                device
            )
        means = normalize(np.array([vectors.mean(0, np.float32) for _, vectors in examples]))
        network.contexts.data.copy_(torch.from_numpy(_k_means(means, settings.contexts, seed)))
        optimiser = torch.optim.Adam(network.parameters(), weight_decay=5e-7)
        batches = shuffled_batches(
            np.array([len(known) for known, _ in examples]), settings.batch_size, order
        )
        for done in schedule.steps(settings.steps):
            optimiser.param_groups[0]["lr"] = settings.learning_rate * (1 if done < 0.4 else 0.1)
            padded, present = pad([examples[index][1] for index in next(batches)], device)
            distances, _ = network(padded.float(), present)
            optimiser_step(
                optimiser,
                loss(distances, network.contexts, annealed_alpha(done), settings.orthogonality),
                clip=0.5,
            )
        return cls(settings, embeddings, network, _top_words(network, examples))

    def score(self, texts: Sequence[str]) -> Array:
        scores = np.full(len(texts), _UNRELATED)
        for first in range(0, len(texts), _TEXTS_AT_ONCE):
            embedded = _embed(texts[first : first + _TEXTS_AT_ONCE], self._embeddings, self.settings)
            known = {index: vectors for index, (words, vectors) in enumerate(embedded, first) if words}
            scores[list(known)] = [distances.mean() for distances in self._distances(list(known.values()))]
        return scores

    @device_errors()
    def explain(self, text: str, count: int = 5) -> list[OddWord]:
        """A word's blame is its attention times its own distance from each context."""
        words, vectors = _embed([text], self._embeddings, self.settings)[0]
        if not words:
            unknown = _words(text, self.settings)
            return most_blamed(text, unknown, [1.0] * len(unknown), count)
        attention = _run(self._network, [vectors])[1][0]
        distances = cosine_distance(torch.from_numpy(vectors)[:, None], self._network.contexts.detach().cpu())
        return most_blamed(text, words, (attention * to_array(distances)).sum(1), count)

    def to_files(self) -> dict[str, bytes]:
        metadata: dict[str, Any] = {"top_words": self.top_words}
        tensors = self._network.state_dict()
        if isinstance(self._embeddings, WordTable):
            metadata["words"] = self._embeddings.words
            tensors["word_vectors"] = torch.from_numpy(self._embeddings.vectors)
        else:
            metadata["encoder_fingerprint"] = self._embeddings.fingerprint
        return write_files("cvdd", self.settings, metadata, tensors)

    @classmethod
    @device_errors()
    def from_files(cls, files: Mapping[str, bytes], inference: InferenceSettings | None = None) -> Self:
        with reading_files("cvdd", files, CvddSettings, inference) as (settings, metadata, tensors):
            embeddings: EncoderWords | WordTable
            if settings.vectors:
                embeddings = WordTable(metadata["words"], tensors.pop("word_vectors").numpy())
            else:
                embeddings = EncoderWords(settings)
                if embeddings.fingerprint != metadata["encoder_fingerprint"]:
                    raise UserError(
                        f"the encoder {settings.encoder} has changed since cvdd was trained on it"
                    )
            with IsolatedRng(0, torch.device("cpu")).active():
                network = CvddNetwork(embeddings.dimensions, settings.attention_width, settings.contexts)
            network.load_state_dict(tensors)
            top_words = metadata["top_words"]
        return cls(settings, embeddings, network.to(choose_device(settings.inference.device)), top_words)


def _words(text: str, settings: CvddSettings) -> list[Word]:
    return split_words(truncated(text, settings.max_tokens), settings.cleaning)[: settings.max_tokens]


def _embed(
    texts: Sequence[str], embeddings: EncoderWords | WordTable, settings: CvddSettings
) -> list[Embedded]:
    return embeddings.embed(texts, [_words(text, settings) for text in texts])


def _k_means(means: Array, count: int, seed: int) -> Array:
    """k-means, written out because scikit-learn's sums across threads in no fixed order."""
    centres, _ = kmeans_plusplus(means, count, random_state=seed % 2**32)
    for _ in range(30):
        nearest = (means @ centres.T - np.square(centres).sum(1) / 2).argmax(1)
        for index in np.unique(nearest):
            centres[index] = means[nearest == index].mean(0)
    return np.asarray(normalize(centres))


@finite
def _run(network: CvddNetwork, items: list[Array]) -> tuple[Array, Array]:
    device = network.contexts.device
    padded, present = pad(items, device)
    with inference_mode(device):
        distances, attention = network(padded.float(), present)
    return to_array(distances), to_array(attention)


def _top_words(network: CvddNetwork, examples: list[Embedded]) -> list[list[str]]:
    """For each context: the 25 commonest among the 10 most attended words of its 100 nearest texts."""
    runs = [_run(network, [vectors]) for _, vectors in examples]
    tops = []
    for context in range(len(network.contexts)):
        counts: Counter[str] = Counter()
        for index in np.argsort([distances[0, context] for distances, _ in runs], kind="stable")[:100]:
            words, attention = examples[index][0], runs[index][1][0, :, context]
            counts.update(words[position].form for position in np.argsort(-attention, kind="stable")[:10])
        tops.append([word for word, _ in counts.most_common(25)])
    return tops
