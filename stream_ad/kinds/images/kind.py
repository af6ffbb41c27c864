"""`kind: images`. Torch and Pillow are not imported until a scorer or an encoding is asked for."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from stream_ad.detectors import registry
from stream_ad.detectors.base import Detector
from stream_ad.detectors.knn import KnnSettings
from stream_ad.detectors.mean_distance import MeanDistance
from stream_ad.errors import UserError
from stream_ad.inputs.messages import Unreadable
from stream_ad.kinds.base import Kind, Scorer
from stream_ad.kinds.images.memory_bank import ImageEnsemble, PatchMemory
from stream_ad.kinds.images.settings import ImageEmbeddingSettings, ImagePipelineSettings
from stream_ad.models.version import ModelVersion
from stream_ad.neural import require_neural

if TYPE_CHECKING:
    from stream_ad.inputs.image_decoding import DecodedImage
    from stream_ad.kinds.images.e3 import E3Method
    from stream_ad.kinds.images.embedding import TiledEncoder
    from stream_ad.neural.e3 import E3Model


class Images(Kind):
    Settings = ImagePipelineSettings
    settings: ImagePipelineSettings
    report_view = "gallery"
    batch_sizes = range(1, 65)  # a large image takes seconds, and its patches take 200 kB

    def __init__(self, settings: ImagePipelineSettings) -> None:
        super().__init__(settings)
        self._reader = settings.image_reader()
        self._chosen = settings.detector_settings(embedding=ImageEmbeddingSettings())
        self.trains_a_network = "e3" in self._chosen
        self._ensemble = _ensemble_of(self._chosen)
        self._network: E3Model | None = None

    def encode(self, documents: Sequence[Any]) -> list[Any]:
        """Each one's features, or its pixels for e3, or why it is Unreadable."""
        encoder = self._e3 if self.trains_a_network else self._pretrained
        from stream_ad.inputs.image_decoding import decode

        self._reader.require_folder()  # a lost mount must halt the stream, and not make it all dead letters
        encoded: list[Any] = [None] * len(documents)
        waiting: dict[int, DecodedImage] = {}  # only one batch of pixels is held at a time
        for at, document in enumerate(documents):
            try:
                with self._reader.open(document) as file:
                    waiting[at] = decode(file, self.settings.images.crop, encoder.shape)
            except Unreadable as fault:
                encoded[at] = Unreadable(fault.cause, fault.detail)  # its traceback would keep the pixels
            pixels = sum(image.pixels.size // 3 for image in waiting.values())
            if pixels >= encoder.pixels_at_once or at == len(documents) - 1:
                for position, result in zip(waiting, encoder.encode(list(waiting.values())), strict=True):
                    encoded[position] = result
                waiting = {}
        return encoded

    def use_model(self, model: ModelVersion) -> None:
        if self.trains_a_network and self._network is None:
            self._network = self._e3.load_version(model)

    def new_scorer(self, *, learning: bool, training: bool) -> Scorer:
        require_neural("kind: images")
        self._reader.require_folder()
        settings, ensemble = self.settings, self._ensemble
        fingerprint = {"crop": settings.images.crop, **ensemble.fingerprint}
        if self.trains_a_network:
            from stream_ad.kinds.images.e3 import E3Scorer

            fingerprint |= self._e3.fingerprint
            return E3Scorer(settings, ensemble, fingerprint, self._e3, self._network, learning, training)
        from stream_ad.kinds.images.embedding import PretrainedScorer

        return PretrainedScorer(
            settings, ensemble, fingerprint | self._pretrained.fingerprint, learning, training
        )

    @cached_property
    def _pretrained(self) -> "TiledEncoder":
        require_neural("kind: images")
        from stream_ad.kinds.images.embedding import TiledEncoder

        settings = self._chosen.get("embedding", ImageEmbeddingSettings())
        return TiledEncoder(settings, self.settings.images.size, self._ensemble.patches is not None)

    @cached_property
    def _e3(self) -> "E3Method":
        require_neural("kind: images")
        from stream_ad.kinds.images.e3 import E3Method

        return E3Method(self._chosen["e3"], with_vectors=bool(self._ensemble.detectors))


def _ensemble_of(chosen: dict[str, Any]) -> ImageEnsemble:
    network, patches, detectors = None, None, dict[str, Detector]()
    for name, settings in chosen.items():
        if name == "e3":
            network = None if settings.score == "none" else name
        elif name == "embedding":
            # Where the encoder lies and runs must not enter the state's fingerprint.
            detectors[name] = MeanDistance(KnnSettings(k=settings.k, window=settings.window))
            patches = PatchMemory(settings.patches, settings.patch_window) if settings.patches else None
        else:
            detectors[name] = registry.lookup(name)(settings)
    if not network and not detectors:
        raise UserError("e3 has `score: none`, so it needs a detector for its features, such as iforest")
    return ImageEnsemble(network, detectors, patches, has_template="e3" not in chosen)
