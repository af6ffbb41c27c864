import zlib
from functools import cache

import numpy as np
import pytest

from stream_ad.neural.encoder import SentenceEncoder
from tests.neural.conftest import encoder_folder, glove_file, one_thread, word_vectors  # noqa: F401
from tests.support.texts import ALONE, SMALL_DATE, TOPICS


@pytest.fixture(scope="session")
def detectors(encoder_folder, glove_file):  # noqa: F811
    cvdd = {"vectors": str(glove_file), "contexts": 2, "attention_width": 8, "steps": 30, "warm_up": 640}
    return {
        "embedding": {"encoder": str(encoder_folder), "inference": ALONE},
        "date": SMALL_DATE,
        "cvdd": cvdd | {"inference": ALONE},
        "ngram": {},
    }


@pytest.fixture(scope="session")
def settings_for(detectors):
    def settings_for(method, changes=None, **settings):
        return {"kind": "text", "detectors": [{method: detectors[method] | (changes or {})}], **settings}

    return settings_for


@cache
def _word_vector(word):
    """Each topic has a direction of its own, and each word strays from it."""
    vector = np.random.default_rng(zlib.crc32(word.encode())).normal(0, 0.4, 16)
    for at, topic in enumerate(TOPICS):
        vector[at] += word.startswith(topic)
    return vector


@pytest.fixture
def topical(settings_for, monkeypatch):
    """Settings under which texts are embedded as the sum of their words, for `texts.on_topics`."""

    def encode(_, texts):
        sums = np.array([sum(map(_word_vector, text.split())) for text in texts]).reshape(-1, 16)
        return (sums / np.linalg.norm(sums, axis=1, keepdims=True)).astype(np.float32)

    monkeypatch.setattr(SentenceEncoder, "encode", encode)
    return settings_for("embedding")
