"""Training CVDD, and scoring with it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch
from sklearn.cluster import kmeans_plusplus
from sklearn.preprocessing import normalize

from stream_ad.errors import UserError
from stream_ad.neural.batching import Batcher
from stream_ad.neural.cvdd.embeddings import EncoderWords, WordTable
from stream_ad.neural.cvdd.network import CvddNetwork, cosine_distance, loss, sharpness
from stream_ad.neural.devices import Array, choose_device, inferring, pad, to_array
from stream_ad.neural.encoder import Embedded
from stream_ad.neural.files import reading_files, write_files
from stream_ad.neural.settings import CvddSettings, InferenceSettings
from stream_ad.neural.text_model import TextModel
from stream_ad.neural.training import PrivateRandom, Progress, Schedule, descend, shuffled_batches
from stream_ad.neural.words import OddWord, Word, beginning, most_blamed, split_words

_TEXTS_AT_ONCE = 512  # bounds the memory that word vectors take
_UNRELATED = 0.5  # the distance at a right angle: the score of a text with no known word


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

        with PrivateRandom(seed, device).lent():
            network = CvddNetwork(embeddings.dimensions, settings.attention_width, settings.contexts).to(
                device
            )
        means = normalize(np.array([vectors.mean(0, np.float32) for _, vectors in examples]))
        network.contexts.data.copy_(torch.from_numpy(_centres(means, settings.contexts, seed)))
        optimiser = torch.optim.Adam(network.parameters(), weight_decay=5e-7)
        batches = shuffled_batches(
            np.array([len(known) for known, _ in examples]), settings.batch_size, order
        )
        for done in schedule.steps(settings.steps):
            optimiser.param_groups[0]["lr"] = settings.learning_rate * (1 if done < 0.4 else 0.1)
            padded, present = pad([examples[index][1] for index in next(batches)], device)
            distances, _ = network(padded.float(), present)
            descend(
                optimiser,
                loss(distances, network.contexts, sharpness(done), settings.orthogonality),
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
        facts: dict[str, Any] = {"top_words": self.top_words}
        tensors = self._network.state_dict()
        if isinstance(self._embeddings, WordTable):
            facts["words"] = self._embeddings.words
            tensors["word_vectors"] = torch.from_numpy(self._embeddings.vectors)
        else:
            facts["encoder_fingerprint"] = self._embeddings.fingerprint
        return write_files("cvdd", self.settings, facts, tensors)

    @classmethod
    def from_files(cls, files: Mapping[str, bytes], inference: InferenceSettings | None = None) -> Self:
        with reading_files("cvdd", files, CvddSettings, inference) as (settings, facts, tensors):
            embeddings: EncoderWords | WordTable
            if settings.vectors:
                embeddings = WordTable(facts["words"], tensors.pop("word_vectors").numpy())
            else:
                embeddings = EncoderWords(settings)
                if embeddings.fingerprint != facts["encoder_fingerprint"]:
                    raise UserError(
                        f"the encoder {settings.encoder} has changed since cvdd was trained on it"
                    )
            with PrivateRandom(0, torch.device("cpu")).lent():
                network = CvddNetwork(embeddings.dimensions, settings.attention_width, settings.contexts)
            network.load_state_dict(tensors)
            top_words = facts["top_words"]
        return cls(settings, embeddings, network.to(choose_device(settings.inference.device)), top_words)


def _words(text: str, settings: CvddSettings) -> list[Word]:
    return split_words(beginning(text, settings.max_tokens), settings.cleaning)[: settings.max_tokens]


def _embed(
    texts: Sequence[str], embeddings: EncoderWords | WordTable, settings: CvddSettings
) -> list[Embedded]:
    return embeddings.embed(texts, [_words(text, settings) for text in texts])


def _centres(means: Array, count: int, seed: int) -> Array:
    """k-means, written out because scikit-learn's sums across threads in no fixed order."""
    centres, _ = kmeans_plusplus(means, count, random_state=seed % 2**32)
    for _ in range(30):
        nearest = (means @ centres.T - np.square(centres).sum(1) / 2).argmax(1)
        for index in np.unique(nearest):
            centres[index] = means[nearest == index].mean(0)
    return np.asarray(normalize(centres))


def _run(network: CvddNetwork, items: list[Array]) -> tuple[Array, Array]:
    device = network.contexts.device
    padded, present = pad(items, device)
    with inferring(device):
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
