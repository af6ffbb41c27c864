"""The interface of every detector of vectors."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import numba
import numpy as np
from numpy.typing import ArrayLike
from pydantic import ConfigDict, Field

from stream_ad import settings
from stream_ad.kernels import Floats, Ints, Singles
from stream_ad.state.stores import Blocks

_NUMBA_TYPES: dict[Any, Any] = {}


class Queries(NamedTuple):
    """Scaled events of interleaved keys. A kernel takes it whole.

    The events before event i are `windows[slots[i]][:, :ends[i]]`, with a row for each field, and perhaps
    more rows below those. A missing value is -0.0, which `stream_ad.stats.scaling.is_missing` tells from 0.0.
    """

    rows: Singles  # one for each event
    slots: Ints  # the number of each event's key
    ends: Ints
    windows: Blocks

    @classmethod
    def against(cls, rows: ArrayLike, window: ArrayLike) -> "Queries":
        """Events of one key, in slot 0, that all follow the same window."""
        rows, windows = np.ascontiguousarray(rows, np.float32), Blocks(np.float32)
        windows[0], slots = np.asarray(window, np.float32), np.zeros(len(rows), np.int64)
        return cls(rows, slots, slots + windows[0].shape[1], windows)

    @property
    def _numba_type_(self) -> Any:
        """numba would work it out at each call, which takes longer than scoring a small batch."""
        key = self.windows.dtype, *((array.dtype, array.ndim, array.flags.num) for array in self[:3])
        if key not in _NUMBA_TYPES:
            parts = tuple(map(numba.typeof, self))
            _NUMBA_TYPES[key] = numba.types.NamedTuple(parts, Queries)  # type: ignore[no-untyped-call]
        return _NUMBA_TYPES[key]


class WindowSettings(settings.Settings):
    # Or a default of 5 would differ from the 5.0 that is read back with a trained model.
    model_config = ConfigDict(validate_default=True)

    window: int = Field(2048, ge=32, le=65_536)  # how many of a key's latest events are the reference


class Detector(ABC):
    """A method with no state of its own: the engine keeps each key's window and model.

    At fixed event counts the engine rescales a key's window and calls `fit`. In between, `score`
    sees that model and the window as it stood just before each event. So a detector cannot depend on
    batch boundaries, and is saved and restored, without doing anything about either.

    >>> class FromMedian(Detector):
    ...     def fit(self, window, seed):
    ...         return np.median(window, axis=1)[None]
    ...
    ...     def score(self, queries, models):
    ...         events = zip(queries.rows, queries.slots)
    ...         return np.array([abs(row - models[slot][0]).max() for row, slot in events], float)
    >>> detector, models = FromMedian(WindowSettings()), Blocks(np.float32)
    >>> window = np.array([[1, 2, 3], [10, 20, 30]], np.float32)
    >>> models[0] = detector.fit(window, seed=0)
    >>> detector.score(Queries.against([[2, 21], [9, 20]], window), models)
    array([1., 7.])
    """

    Settings: ClassVar[type[WindowSettings]] = WindowSettings
    resolution: ClassVar[float] = 0.05  # scores closer than this are hardly different

    def __init__(self, settings: Any) -> None:
        self.settings = settings

    def fit(self, window: Singles, seed: int) -> Singles:
        """A key's model as a two-dimensional array. `window` has a column for each event, oldest first."""
        return np.zeros((0, 0), np.float32)

    def fit_clean(self, reference: Singles, seed: int) -> Singles:
        """For `stream-ad train`, whose events are all normal. They are in no order."""
        return self.fit(reference, seed)

    @property
    def clean_window(self) -> int:
        """The most events that `fit_clean` is given."""
        return int(self.settings.window)

    @abstractmethod
    def score(self, queries: Queries, models: Blocks) -> Floats:
        """A finite score for each query, higher when more anomalous.

        `models[slot]` is a key's model, in Python and in a kernel.
        A query may have more fields than the model knows.
        """
