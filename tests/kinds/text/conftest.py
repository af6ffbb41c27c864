import pytest

from tests.neural.conftest import encoder_folder, glove_file, one_thread, word_vectors  # noqa: F401
from tests.support.texts import ALONE, SMALL_DATE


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
