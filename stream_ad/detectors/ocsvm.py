"""One-class SVM with an RBF kernel (Schölkopf et al., 2001). Under that kernel its dual is SVDD's."""

from pydantic import Field

from stream_ad.detectors.base import Detector, Queries, WindowSettings
from stream_ad.detectors.support_vectors import Kernel, enclose, margins
from stream_ad.kernels import Floats, Singles
from stream_ad.state.stores import Blocks


class OneClassSvmSettings(WindowSettings):
    window: int = Field(2048, ge=32, le=16_384)
    nu: float = Field(0.1, gt=0, lt=1)
    gamma: float | None = Field(None, gt=0)  # by default 1 / fields


class OneClassSvm(Detector):
    """The score is rho - sum(alpha * kernel), with the alphas summing to 1: positive outside the boundary."""

    Settings = OneClassSvmSettings
    resolution = 0.001

    def fit(self, window: Singles, seed: int) -> Singles:
        return enclose(window, self.settings.nu, Kernel(self.settings.gamma or 1 / len(window), 0.0, 0))

    def score(self, queries: Queries, models: Blocks) -> Floats:
        return margins(queries, models, 0.0, 0, self.settings.window)
