import pytest

from stream_ad.models.version import ModelVersion
from tests.neural.conftest import one_thread  # noqa: F401
from tests.support.pictures import tiny_encoder
from tests.support.streams import Run, pipeline


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    return tiny_encoder(tmp_path_factory.mktemp("encoder"))


@pytest.fixture(scope="session")
def images(encoder):
    """Makes a pipeline; by default of `embedding` with the tiny encoder."""

    def images(model=None, embedding=None, also=(), **settings):
        detectors = [{"embedding": {"encoder": encoder, "patches": 32} | (embedding or {})}, *also]
        return pipeline(model, **{"kind": "images", "detectors": detectors} | settings)

    return images


@pytest.fixture(scope="session")
def trained(images):
    """Trains on messages, and gives the model and what `train` prints."""

    def trained(messages, **settings):
        training = images(**settings)
        partition = Run(training, training.start(training=True)).feed(messages).partition
        return ModelVersion("v0001", {}, partition.trained_files()), " ".join(partition.describe())

    return trained
