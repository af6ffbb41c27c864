"""The interface of every detector of vectors."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import numpy as np
from pydantic import ConfigDict, Field

from stream_ad import settings
from stream_ad.kernels import Floats, Ints, Singles
from stream_ad.state.stores import Blocks


class Queries(NamedTuple):
    """Events of interleaved keys. Those before event i are `windows[slots[i]][:, :ends[i]]`."""

    rows: Singles
    slots: Ints
    ends: Ints
    windows: Blocks


class WindowSettings(settings.Settings):
    # Or a default of 5 would differ from the 5.0 that is read back with a trained model.
    model_config = ConfigDict(validate_default=True)

    window: int = Field(2048, ge=32, le=65_536)  # how many of a key's latest events are the reference


class Detector(ABC):
    """A method with no state of its own: the engine keeps each key's window and model.

    At fixed event counts the engine rescales a key's window and calls `fit`. In between, `score`
    sees that model and the window as it stood just before each event. So a detector cannot depend on
    batch boundaries, and is saved and restored, without doing anything about either.
    """

    Settings: ClassVar[type[WindowSettings]] = WindowSettings
    resolution: ClassVar[float] = 0.05  # scores closer than this are hardly different

    def __init__(self, settings: Any) -> None:
        self.settings = settings

    def fit(self, window: Singles, seed: int) -> Singles:
        """A key's model as a two-dimensional array. `window` has a column for each event, oldest first."""
        return np.zeros((0, 0), np.float32)

    @abstractmethod
    def score(self, queries: Queries, models: Blocks) -> Floats:
        """A finite score for each query, higher when more anomalous.

        `models[slot]` is a key's model. A query may have more fields than the model knows.
        """
