"""The distance to the k-th nearest of a key's latest events (Ramaswamy, Rastogi and Shim, 2000)."""

from pydantic import Field

from stream_ad.detectors.base import Detector, Queries, WindowSettings
from stream_ad.detectors.neighbours import kth_distances
from stream_ad.kernels import Floats
from stream_ad.state.stores import Blocks


class KnnSettings(WindowSettings):
    k: int = Field(10, ge=1, le=256)


class NearestNeighbours(Detector):
    """Exact, over a window that slides by one with every event."""

    Settings = KnnSettings

    def score(self, queries: Queries, models: Blocks) -> Floats:
        return kth_distances(*queries, self.settings.window, self.settings.k)
