"""`kind: images`. Torch and Pillow are not imported until a scorer or an encoding is asked for."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

from stream_ad.detectors import registry
from stream_ad.detectors.base import Detector
from stream_ad.detectors.knn import KnnSettings
from stream_ad.detectors.mean_distance import MeanDistance
from stream_ad.errors import UserError
from stream_ad.kinds.base import Kind, Scorer
from stream_ad.kinds.images.gallery import Panel, PatchRule
from stream_ad.kinds.images.settings import Embedding, ImagePipelineSettings
from stream_ad.models.version import ModelVersion
from stream_ad.neural import require_neural

if TYPE_CHECKING:
    from stream_ad.kinds.images.e3 import Learner
    from stream_ad.kinds.images.embedding import Viewer
    from stream_ad.kinds.images.source import PictureSource
    from stream_ad.neural.e3 import E3Model


class Images(Kind):
    Settings = ImagePipelineSettings
    settings: ImagePipelineSettings
    report_view = "gallery"
    batch_sizes = range(1, 65)  # a large picture takes seconds, and its patches take 200 kB

    def __init__(self, settings: ImagePipelineSettings) -> None:
        super().__init__(settings)
        self._reader = settings.image_reader()
        self._chosen = settings.detector_settings(embedding=Embedding())
        self.trains_a_network = "e3" in self._chosen
        self._panel = _panel(self._chosen)
        self._network: E3Model | None = None

    def encode(self, documents: list[Any]) -> list[Any]:
        return self._source.encode(documents, self._learner if self.trains_a_network else self._viewer)

    def use_model(self, model: ModelVersion) -> None:
        require_neural("kind: images")
        if self.trains_a_network and self._network is None:
            if "e3.json" not in model.files:
                raise UserError(f"model {model.name} holds no e3 network: train one")
            self._network = self._learner.load(model.files)

    def new_scorer(self, *, learning: bool, training: bool) -> Scorer:
        source = self._source
        self._reader.require_folder()
        from stream_ad.kinds.images.scorer import E3Scorer, ImageScorer

        if self.trains_a_network:
            return E3Scorer(source, self._panel, self._learner, self._network, learning, training)
        return ImageScorer(source, self._panel, self._viewer.fingerprint, learning, training)

    @cached_property
    def _source(self) -> "PictureSource":
        require_neural("kind: images")
        from stream_ad.kinds.images.source import PictureSource

        return PictureSource(self.settings, self._reader)

    @cached_property
    def _viewer(self) -> "Viewer":
        from stream_ad.kinds.images.embedding import Viewer

        settings = self._chosen.get("embedding", Embedding())
        return Viewer(settings, self.settings.images.size, self._panel.patches is not None)

    @cached_property
    def _learner(self) -> "Learner":
        from stream_ad.kinds.images.e3 import Learner

        return Learner(self._chosen["e3"], with_features=bool(self._panel.detectors))


def _panel(chosen: dict[str, Any]) -> Panel:
    network, patches, detectors = None, None, dict[str, Detector]()
    for name, settings in chosen.items():
        if name == "e3":
            network = None if settings.score == "none" else name
        elif name == "embedding":
            # Where the encoder lies and runs must not enter the state's fingerprint.
            detectors[name] = MeanDistance(KnnSettings(k=settings.k, window=settings.window))
            patches = PatchRule(settings.patches, settings.patch_window) if settings.patches else None
        else:
            detectors[name] = registry.lookup(name)(settings)
    if not network and not detectors:
        raise UserError("e3 has `score: none`, so it needs a detector for its features, such as iforest")
    return Panel(network, detectors, patches)
