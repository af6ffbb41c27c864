"""Support vector data description (Tax and Duin, 2004): how far an event lies outside a sphere."""

from typing import Literal

from pydantic import Field

from stream_ad.detectors.base import Detector, Queries, WindowSettings
from stream_ad.detectors.support_vectors import Kernel, enclose, margins
from stream_ad.kernels import Floats, Singles
from stream_ad.state.stores import Blocks

_FURTHEST = 100.0  # spreads. Without RBF's bound, one wild event would carry the centre off


class SvddSettings(WindowSettings):
    window: int = Field(2048, ge=32, le=16_384)
    kernel: Literal["rbf", "linear", "polynomial"] = "rbf"
    nu: float = Field(0.1, gt=0, lt=1)  # the share of the window that may lie outside
    gamma: float | None = Field(None, gt=0, le=100)  # by default 1 / fields
    degree: int = Field(2, ge=2, le=4)


class Svdd(Detector):
    """The score is the squared distance from the centre less the squared radius, in the kernel's space."""

    Settings = SvddSettings
    resolution = 0.002

    def fit(self, window: Singles, seed: int) -> Singles:
        gamma = 1.0 if self.settings.kernel == "linear" else self.settings.gamma or 1 / len(window)
        if self.settings.kernel != "rbf":
            window = window.clip(-_FURTHEST, _FURTHEST)
        return enclose(window, self.settings.nu, Kernel(gamma, *self._shift_and_degree))

    def score(self, queries: Queries, models: Blocks) -> Floats:
        return 2 * margins(queries, models, *self._shift_and_degree, self.settings.window)

    @property
    def _shift_and_degree(self) -> tuple[float, int]:
        shapes = {"rbf": (0.0, 0), "linear": (0.0, 1), "polynomial": (1.0, self.settings.degree)}
        return shapes[self.settings.kernel]
