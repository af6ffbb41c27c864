import numpy as np
import pytest
import torch
from transformers import BertConfig, BertModel, BertTokenizer

from stream_ad.neural.cvdd import CvddModel
from stream_ad.neural.date import DateModel
from stream_ad.neural.settings import CvddSettings, DateSettings
from tests.neural.made_text import KITCHEN, SHARED, SPACE, TRAINING


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    """Networks this small only lose time to threads, above all on a busy machine."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="session")
def word_vectors():
    """The words of one subject lie near each other."""
    dice = np.random.default_rng(0)
    subjects = zip((KITCHEN, SPACE, SHARED), dice.normal(size=(3, 16)), strict=True)
    return {word: centre + dice.normal(0, 0.5, 16) for words, centre in subjects for word in words}


@pytest.fixture(scope="session")
def glove_file(tmp_path_factory, word_vectors):
    path = tmp_path_factory.mktemp("glove") / "vectors.txt"
    path.write_text(
        "".join(f"{word} {' '.join(map(str, vector))}\n" for word, vector in word_vectors.items())
    )
    return path


@pytest.fixture(scope="session")
def encoder_folder(tmp_path_factory, word_vectors):
    """A tiny BERT whose input embeddings are `word_vectors`."""
    folder = tmp_path_factory.mktemp("encoder")
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "##s", *word_vectors]
    BertTokenizer(vocab={token: index for index, token in enumerate(tokens)}).save_pretrained(folder)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    with torch.random.fork_rng():
        torch.manual_seed(0)
        network = BertModel(BertConfig(vocab_size=len(tokens), max_position_embeddings=66, **sizes))
    network.get_input_embeddings().weight.data[6:] = torch.tensor(np.array(list(word_vectors.values())))
    network.save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def methods(glove_file, encoder_folder):
    date = {"vocabulary": 256, "window": 16, "masks": 8, "batch_size": 16, "steps": 80, "learning_rate": 3e-3}
    cvdd = {"contexts": 2, "attention_width": 8, "steps": 30, "batch_size": 16}
    return {
        "date": (DateModel, DateSettings, date),
        "date-mlm": (DateModel, DateSettings, date | {"generator": "mlm"}),
        "date-pretrained-tokenizer": (DateModel, DateSettings, date | {"tokenizer": str(encoder_folder)}),
        "cvdd-glove": (CvddModel, CvddSettings, cvdd | {"vectors": str(glove_file)}),
        "cvdd-encoder": (CvddModel, CvddSettings, cvdd | {"encoder": str(encoder_folder)}),
        "cvdd-static": (
            CvddModel,
            CvddSettings,
            cvdd | {"encoder": str(encoder_folder), "contextual": False},
        ),
    }


@pytest.fixture(scope="session")
def train(methods):
    """Trains a small model, on the CPU unless `inference` says otherwise."""

    def train(method, texts=TRAINING, seed=0, time_limit=None, progress=None, **changes):
        model, settings, small = methods[method]
        given = {"inference": {"device": "cpu"}} | small | changes
        return model.train(texts, settings(**given), seed, time_limit, progress)

    return train
