"""The golden template: the mean and the variance of a key's thumbnails, and of their exposure.

It sees what a pretrained encoder is made to overlook: where things are, and how well they are lit.

position  how far the worst spot is from the template, once the thumbnail is registered and its light evened
exposure  how far the brightness, the contrast or the sharpness is from its usual value

Both are squared deviations. Neither is below 1, so that a change too small to matter is never rare.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from stream_ad.kernels import Floats
from stream_ad.kinds.images.registration import POSE_SHAPE, least_squares, plane, register, warped
from stream_ad.state.stateful import Fingerprint, Stateful, stored
from stream_ad.state.stores import Blocks, Rows

POSITION, EXPOSURE = range(2)  # the statistics
_EXPOSURE_NAMES = "brightness", "contrast", "sharpness"
SMALL_SIDE, LARGE_SIDE = 64, 128  # of a thumbnail

_FEWEST_IMAGES, _MEMORY = 8, 256
# In pixels, by the thumbnail's side. The wider blur evens out a part's own detail, such as a screw's slot.
_BLURS = {SMALL_SIDE: (1.2,), LARGE_SIDE: (2.4, 1.2)}
# What is tolerated however steady the pictures have been: as a share of a pixel's brightness, as a share of
# an exposure, and as a share of half the side.
_PIXEL_TOLERANCE, _EXPOSURE_TOLERANCE, _POSE_TOLERANCE = 0.05, 0.1, 0.03
_POSE_DEVIATIONS = 4  # a larger move is not undone, so the part is found misplaced
# Sound images stay below this, in the square of a spot's or an exposure's ratio to the usual. Beyond it a
# statistic grows much faster, so that a gross fault outweighs the doubt of a short or a varied history.
_GROSS = 8
_UNALIGNED, _ALIGNED = 0.6, 0.8  # the share of the pixels' variance that the template explains

# An image's measures: its pose, and the logarithms of its exposures and of its worst spot in each blur.
_POSE, _EXPOSURES, _WORST, _MEASURES = slice(0, 6), slice(6, 9), slice(9, 11), 11


class Comparison(NamedTuple):
    """Of one thumbnail with the template."""

    statistics: Floats  # NaN until the template has enough images
    exposure: tuple[str, float] | None  # if one is odder than any spot: its name, and its ratio to the usual
    spots: Floats  # each pixel's deviation, as a multiple of a usual image's worst
    pixels: Floats  # by blur and colour, and NaN where the image does not reach
    measures: Floats

    def spots_in_image(self) -> Floats:
        """`spots` and `pixels` themselves are in the template's frame."""
        return np.nan_to_num(warped(self.spots, self.measures[_POSE].reshape(POSE_SHAPE), inverse=True))


class Template(Stateful):
    optional = True
    pixels = stored("pixels", Blocks(np.float32))  # two rows: the means and the variances
    side = stored("side", Rows(np.int64))  # that of the first thumbnail
    means = stored("means", Rows(np.float64, _MEASURES))
    variances = stored("variances", Rows(np.float64, _MEASURES))
    seen = stored("seen", Rows(np.int64))

    def __init__(self, with_position: bool, fingerprint: Fingerprint, keyed: bool) -> None:
        super().__init__(fingerprint, keyed)
        self._with_position = with_position

    def alignment(self, slot: int) -> float:
        """How much position counts: 0 if the images have little in common pixel by pixel, and at most 1."""
        if slot not in self.pixels:
            return 0.0
        means, variances = self._moments(slot)[:, 0]
        shared = means.var(axis=(1, 2)).mean()
        explained = shared / (shared + variances.mean() + 1e-12)
        return float(np.interp(explained, (_UNALIGNED, _ALIGNED), (0, 1)))

    def compare(self, slot: int, thumbnail: NDArray[np.uint8]) -> Comparison:
        side, colours = int(self.side.data[slot]) or len(thumbnail), thumbnail.transpose(2, 0, 1) + 1.0
        if (zoom := side / len(thumbnail)) != 1:
            colours = ndimage.zoom(colours, (1, zoom, zoom), order=1, mode="nearest", grid_mode=True)
        pixels = np.stack([ndimage.gaussian_filter(colours, (0, blur, blur)) for blur in _BLURS[side]])
        measures, spots = np.zeros(_MEASURES), np.zeros((side, side))
        measures[_EXPOSURES] = np.log(_exposures(colours.mean(axis=0)))
        pixels /= pixels.mean()
        usual, variances = self.means.data[slot], self.variances.data[slot]
        if slot in self.pixels:
            pixels, squares, measures[_POSE] = self._laid_over(slot, pixels)
            measures[_WORST] = np.log(squares.max(axis=(1, 2)).clip(min=1))
            spots = (squares / np.exp(usual[_WORST])[: len(squares), None, None]).max(axis=0)

        changes = (measures - usual)[_EXPOSURES]
        ratios = np.exp(abs(changes))
        deviations = (ratios - 1) ** 2 / np.maximum(variances[_EXPOSURES], _EXPOSURE_TOLERANCE**2)
        worst, oddest = self.alignment(slot) * spots.max(), deviations.argmax()
        gains = np.maximum(np.array([worst, ratios[oddest] ** 2]) / _GROSS, 1) ** 2
        statistics = np.maximum(gains * [worst, deviations[oddest]], 1)
        if self.seen.data[slot] < _FEWEST_IMAGES:
            statistics[:] = np.nan
        # A large part that is missing changes the contrast too, but less than it changes its place.
        exposure = (
            (_EXPOSURE_NAMES[oddest], math.exp(changes[oddest])) if deviations[oddest] > worst else None
        )
        return Comparison(statistics, exposure, spots**0.5, pixels, measures)

    def add(self, slot: int, found: Comparison, forgets: bool = True) -> None:
        self.seen.data[slot] += 1
        self.side.data[slot] = len(found.spots)
        rate = 1 / (min(self.seen.data[slot], _MEMORY) if forgets else self.seen.data[slot])
        _follow(self.means.data[slot], self.variances.data[slot], found.measures, rate)
        if self._with_position:
            if slot not in self.pixels:
                self.pixels[slot] = np.zeros((2, found.pixels.size), np.float32)
            _follow(self.pixels[slot][0], self.pixels[slot][1], found.pixels.ravel(), rate)

    def _moments(self, slot: int) -> Floats:
        side = self.side.data[slot]
        return self.pixels[slot].astype(np.float64).reshape(2, -1, 3, side, side)

    def _laid_over(self, slot: int, pixels: Floats) -> tuple[Floats, Floats, Floats]:
        """The pixels in the template's frame and light, their squared deviations, and the pose."""
        means, variances = self._moments(slot)
        usual, spreads = self.means.data[slot, _POSE], np.sqrt(self.variances.data[slot, _POSE])
        # The first few images say little of how far the parts may move.
        slack = _POSE_DEVIATIONS * np.maximum(spreads, _POSE_TOLERANCE) + 0.5 / self.seen.data[slot]
        limits = (it.clip(-0.5, 0.5).reshape(POSE_SHAPE) for it in (usual - slack, usual + slack))
        pose = register(pixels[-1].mean(axis=0), means[-1].mean(axis=0), *limits)
        pixels = np.array([[warped(colour, pose) for colour in blurred] for blurred in pixels])

        darker = np.fmin(means, pixels).clip(min=1)
        pooled = variances.mean(axis=(1, 2, 3), keepdims=True)
        tolerated = variances + pooled + (_PIXEL_TOLERANCE * darker) ** 2
        # The light may be brighter on one side than on the other.
        weights, slopes = ~np.isnan(pixels[0]) / np.sqrt(tolerated[0]), plane(pixels.shape[-1])
        gains = least_squares(slopes[:, None] * (means[0] * weights), np.nan_to_num(pixels[0]) * weights)
        pixels /= np.einsum("i,ijk->jk", gains, slopes).clip(min=0.25)
        return pixels, np.nan_to_num((pixels - means) ** 2 / tolerated).mean(axis=1), pose.ravel()


def _exposures(grey: Floats) -> Floats:
    """None changes with another. The small terms keep them finite in a flat picture."""
    brightness, spread = grey.mean(), grey.std() + 0.1
    edges = ndimage.laplace(grey).std() + 0.1
    return np.array([brightness, spread / brightness, edges / spread])


def _follow(means: Floats, variances: Floats, values: Floats, rate: float) -> None:
    """Welford's update, in place. A NaN changes nothing."""
    gaps, rates = np.nan_to_num(values - means), rate * ~np.isnan(values)
    means += rates * gaps
    variances += rates * ((1 - rate) * gaps**2 - variances)
