"""`embedding`: a pretrained encoder looks at the whole picture, and at a large one tile by tile."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from stream_ad.inputs.image_decoding import DecodedImage, resized
from stream_ad.kernels import Singles
from stream_ad.kinds.images.looks import Look, in_bytes, most_distinct
from stream_ad.kinds.images.settings import Embedding
from stream_ad.neural.image_encoder import ImageEncoder

_load = cache(ImageEncoder)  # pipelines and model versions share one copy, and its batches


class Viewer:
    def __init__(self, settings: Embedding, size: int, with_patches: bool) -> None:
        """`size` is the longest side at which a picture is looked at."""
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

    def see(self, pictures: Sequence[DecodedImage]) -> list[Look]:
        views = [self._views(picture.pixels) for picture in pictures]
        encoded = iter(self._encoder.encode([view for some in views for view in some]))
        return [
            self._look(picture, [next(encoded) for _ in some])
            for picture, some in zip(pictures, views, strict=True)
        ]

    def _views(self, pixels: NDArray[np.uint8]) -> list[NDArray[np.uint8]]:
        """The whole picture, then its tiles in reading order."""
        rows, columns = (length // self._side for length in pixels.shape[:2])
        if rows * columns == 1:
            return [pixels]
        tiles = [tile for row in np.split(pixels, rows) for tile in np.split(row, columns, axis=1)]
        return [resized(pixels, (self._side, self._side)), *tiles]

    def _look(self, picture: DecodedImage, views: list[Singles]) -> Look:
        whole = views[0][0].copy()
        if not self._with_patches:
            return Look(whole)
        patches = in_bytes(np.concatenate([tile[1:] for tile in views[1:] or views]))
        order = np.array(most_distinct(patches))
        across, (height, width) = self._encoder.across, picture.pixels.shape[:2]
        tile, within = divmod(order, across**2)
        (tile_row, tile_column), (row, column) = divmod(tile, width // self._side), divmod(within, across)
        corners = np.stack([tile_column * across + column, tile_row * across + row], axis=1)
        near, far = np.array(picture.box).reshape(2, 2)
        step = (far - near) / (np.array([width, height]) // self._side * across)
        boxes = np.hstack(
            [np.floor(near + corners * step), np.ceil(near + (corners + 1) * step).clip(max=far)]
        )
        return Look(whole, patches[order], boxes.astype(np.int32))
