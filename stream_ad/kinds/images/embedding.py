"""`embedding`: a pretrained encoder takes the whole image, and a large one also tile by tile."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_ad.errors import UserError
from stream_ad.inputs.image_decoding import DecodedImage, resized
from stream_ad.kernels import Ints, Singles
from stream_ad.kinds.base import Diagnostics
from stream_ad.kinds.images.baseline import TrainingImage
from stream_ad.kinds.images.memory_bank import (
    MIN_IMAGES,
    ImageEnsemble,
    ImageFeatures,
    greedy_coreset,
    quantize,
)
from stream_ad.kinds.images.scorer import BUFFER_LIMITS, ImageScorer, too_few_images
from stream_ad.kinds.images.settings import ImageEmbeddingSettings, ImagePipelineSettings
from stream_ad.kinds.images.template import LARGE_SIDE, SMALL_SIDE
from stream_ad.kinds.training import TrainingBuffer, TrainingStage
from stream_ad.neural.image_encoder import ImageEncoder
from stream_ad.state.stateful import Fingerprint

_load = cache(ImageEncoder)  # pipelines and model versions share one copy, and its batches


class TiledEncoder:
    def __init__(self, settings: ImageEmbeddingSettings, size: int, with_patches: bool) -> None:
        """`size` is the longest side at which an image is encoded."""
        self._encoder = _load(settings.encoder, settings.inference, settings.precision)
        self._with_patches, self._side = with_patches, self._encoder.side
        self._size = size if with_patches else self._side
        self.fingerprint = {"encoder": self._encoder.fingerprint, "size": self._size}
        self.pixels_at_once = settings.inference.batch_size * self._side**2

    def shape(self, width: int, height: int) -> tuple[int, int]:
        """The nearest whole number of tiles."""
        tiles_a_pixel = min(1, self._size / max(width, height)) / self._side
        columns, rows = (max(1, round(length * tiles_a_pixel)) for length in (width, height))
        return columns * self._side, rows * self._side

    def encode(self, images: Sequence[DecodedImage]) -> list[ImageFeatures]:
        crops = [self._crops(image.pixels) for image in images]
        encoded = iter(self._encoder.encode([crop for some in crops for crop in some]))
        return [
            self._features(image, [next(encoded) for _ in some])
            for image, some in zip(images, crops, strict=True)
        ]

    def _crops(self, pixels: NDArray[np.uint8]) -> list[NDArray[np.uint8]]:
        """The whole image, then its tiles in reading order."""
        rows, columns = (length // self._side for length in pixels.shape[:2])
        if rows * columns == 1:
            return [pixels]
        tiles = [tile for row in np.split(pixels, rows) for tile in np.split(row, columns, axis=1)]
        return [resized(pixels, (self._side, self._side)), *tiles]

    def _features(self, image: DecodedImage, crops: list[Singles]) -> ImageFeatures:
        side = LARGE_SIDE if crops[1:] else SMALL_SIDE
        whole = ImageFeatures(
            crops[0][0].copy(), thumbnail=resized(image.pixels, (side, side)), box=image.box
        )
        if not self._with_patches:
            return whole
        patches = quantize(np.concatenate([tile[1:] for tile in crops[1:] or crops]))
        order, ranks = greedy_coreset(patches), np.full(len(patches), -1, np.int16)
        ranks[order] = range(len(order))
        across, columns = self._encoder.across, image.pixels.shape[1] // self._side
        grid = ranks.reshape(-1, columns, across, across).swapaxes(1, 2).reshape(-1, columns * across)
        return whole._replace(patches=patches[order], ranks=grid)


class PretrainedScorer(ImageScorer):
    """`stream-ad train` collects the features, and calibrates once it has them all."""

    def __init__(
        self,
        settings: ImagePipelineSettings,
        ensemble: ImageEnsemble,
        fingerprint: Fingerprint,
        learning: bool,
        training: bool,
    ) -> None:
        buffer = TrainingBuffer[ImageFeatures](BUFFER_LIMITS, fingerprint, settings.key_fingerprint)
        super().__init__(settings, ensemble, buffer, learning)
        self._training = training

    def _features(self, encoded: list[Any], slots: Ints, diagnostics: Diagnostics) -> list[ImageFeatures]:
        if not self._training:
            return encoded
        self._buffer.add(encoded, slots)
        return []

    def finish_training(
        self, keys: int, diagnostics: Diagnostics, time_limit: float | None
    ) -> Mapping[str, bytes]:
        if self._buffer.seen <= MIN_IMAGES:  # one is left out
            raise UserError(too_few_images(MIN_IMAGES + 1))
        images = [TrainingImage(slot, features, calibrates=True) for slot, features in self._buffer.take()]
        self._fit(images, TrainingStage(diagnostics.progress))
        return {}
