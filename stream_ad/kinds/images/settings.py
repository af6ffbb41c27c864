"""The detectors that images can name. Imports no torch."""

from typing import Literal

from pydantic import Field

from stream_ad.detectors import registry
from stream_ad.detectors.base import WindowSettings
from stream_ad.neural.settings import E3Settings, HubNameOrFolder, PretrainedSettings
from stream_ad.settings import Settings

FEWEST_FOR_E3 = 160  # a fifth of them calibrate


class Embedding(PretrainedSettings, WindowSettings):
    encoder: HubNameOrFolder = "facebook/dinov2-small"
    k: int = Field(5, ge=1, le=32)
    patches: int = Field(64, ge=0, le=512)  # kept of each picture; 0 looks only at the whole
    patch_window: int = Field(256, ge=32, le=4096)  # pictures whose patches are kept


class E3(E3Settings):
    score: Literal["pl", "mp", "ne", "none"] = "ne"  # `none` leaves scoring to the other detectors
    warm_up: int = Field(1000, ge=FEWEST_FOR_E3, le=50_000)  # with no `model`, a partition trains on these


def families(kind: str) -> list[list[str]]:
    """The vector detectors take their vectors from the network that they are listed with."""
    return [["embedding", *registry.names()], ["e3", *registry.names()]]


def settings_of(name: str) -> type[Settings]:
    own: dict[str, type[Settings]] = {"embedding": Embedding, "e3": E3}
    return own.get(name) or registry.lookup(name).Settings
