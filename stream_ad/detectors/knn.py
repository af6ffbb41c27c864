"""The distance to the k-th nearest of a key's latest events (Ramaswamy, Rastogi and Shim, 2000)."""

from pydantic import Field

from stream_ad.detectors.base import Detector, Queries, WindowSettings
from stream_ad.detectors.neighbours import kth_distances
from stream_ad.kernels import Floats
from stream_ad.state.stores import Blocks


class KnnSettings(WindowSettings):
    k: int = Field(10, ge=1, le=256)


class NearestNeighbours(Detector):
    """Exact, over a window that slides by one with every event.

    >>> queries = Queries.against(rows=[[2.0], [9.0]], window=[[0.0, 1.0, 2.0, 3.0]])
    >>> NearestNeighbours(KnnSettings(k=2)).score(queries, models=Blocks("float32"))
    array([1., 7.])
    """

    Settings = KnnSettings

    def score(self, queries: Queries, models: Blocks) -> Floats:
        return kth_distances(queries, self.settings.window, self.settings.k)
