"""The detectors that logs and text can name. Imports no torch."""

from pydantic import Field

from stream_ad.detectors import registry
from stream_ad.detectors.base import WindowSettings
from stream_ad.kinds.logs import settings as logs
from stream_ad.neural.settings import CvddSettings, DateSettings, EncoderSettings
from stream_ad.settings import Settings


class EmbeddingSettings(EncoderSettings, WindowSettings):
    k: int = Field(10, ge=1, le=256)


class WarmUpSettings(Settings):
    warm_up: int = Field(2000, ge=640, le=100_000)  # with no `model`, a partition trains on this many events


class Date(DateSettings, WarmUpSettings):
    pass


class Cvdd(CvddSettings, WarmUpSettings):
    pass


TRAINED: dict[str, type[Settings]] = {"date": Date, "cvdd": Cvdd}


def families(kind: str) -> list[list[str]]:
    """The kind's detectors, in the groups that can work together. The first group needs no network."""
    plain = list(logs.DETECTORS) if kind == "logs" else ["ngram"]
    return [plain, ["embedding", *registry.names()], *([name] for name in TRAINED)]


def settings_of(name: str) -> type[Settings]:
    own: dict[str, type[Settings]] = {"embedding": EmbeddingSettings, **TRAINED, **logs.DETECTORS}
    return own.get(name) or registry.lookup(name).Settings
