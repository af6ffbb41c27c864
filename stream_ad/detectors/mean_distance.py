"""The mean distance to the k nearest of a key's latest embeddings."""

from stream_ad.detectors.base import Detector, Queries
from stream_ad.detectors.neighbours import mean_distances
from stream_ad.kernels import Floats
from stream_ad.state.stores import Blocks
from stream_ad.stats.calibration import odds


class MeanDistance(Detector):
    """Scores (1 - s) / s, where s is the cosine similarity of unit vectors that lie that far apart.

    On text the mean ranks better than the k-th distance alone.
    """

    resolution = 0.005

    def score(self, queries: Queries, models: Blocks) -> Floats:
        distances = mean_distances(queries, self.settings.window, self.settings.k)
        return odds(distances * distances, ceiling=2)
