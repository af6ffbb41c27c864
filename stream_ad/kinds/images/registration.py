"""Image registration: the small shift, turn and stretch that lays one grey square over another.

Cross-correlation finds the shift. Lucas-Kanade steps then refine all six numbers of an affine map, coarse to
fine. No BLAS is used, so the result does not depend on the number of threads.
"""

import numpy as np
from scipy import ndimage

from stream_ad.kernels import Floats

# A pose is 2 by 3. Times (y, x, 1), where y and x run from -1 to 1, it gives how far that point has moved.
POSE_SHAPE = 2, 3

_SHRINKINGS, _STEPS = (8, 4, 2), 8
_SETTLED = 0.02  # pixels


def register(image: Floats, template: Floats, lowest: Floats, highest: Floats) -> Floats:
    """The pose of the template's content in the image, of those between two limits."""
    pose = (lowest + highest) / 2
    for factor in _SHRINKINGS:
        small, target = _shrunk(image, factor), _shrunk(template, factor)
        if factor == _SHRINKINGS[0]:
            pose[:, 2] = _best_shift(small, target, lowest[:, 2], highest[:, 2])
        pose = _refined(small, target, pose, lowest, highest)
    return pose


def warped(image: Floats, pose: Floats, inverse: bool = False) -> Floats:
    """The image in the template's frame, or the reverse. It is NaN where the image does not reach."""
    half = len(image) / 2
    matrix, centre = np.eye(3), np.full(2, half - 0.5)
    matrix[:2, :2] += pose[:, :2]
    matrix[:2, 2] = half * pose[:, 2] - (pose[:, :2] * centre).sum(axis=1)
    moved: Floats = ndimage.affine_transform(
        image, np.linalg.inv(matrix) if inverse else matrix, order=1, cval=np.nan
    )
    return moved


def plane(side: int) -> Floats:
    """The y, x and 1 of each pixel."""
    return np.concatenate([(np.indices((side, side)) + 0.5) * 2 / side - 1, np.ones((1, side, side))])


def least_squares(terms: Floats, target: Floats) -> Floats:
    """The weights by which the terms add up to the target. A term that is all zero gets none."""
    rows = terms.reshape(len(terms), -1)
    products = np.einsum("ik,jk->ij", rows, rows)
    products += np.eye(len(rows)) * (1e-6 * products.trace() + 1e-12)
    weights: Floats = np.linalg.solve(products, np.einsum("ik,k->i", rows, target.ravel()))
    return weights


def _shrunk(image: Floats, factor: int) -> Floats:
    """Also smoothed, and with a mean of 0 and a deviation of 1."""
    small: Floats = ndimage.gaussian_filter(image, factor * 0.75)[
        factor // 2 :: factor, factor // 2 :: factor
    ]
    return (small - float(small.mean())) / (float(small.std()) + 1e-6)


def _best_shift(image: Floats, template: Floats, lowest: Floats, highest: Floats) -> Floats:
    correlations = np.fft.irfft2(np.fft.rfft2(image) * np.fft.rfft2(template).conj(), image.shape)
    shifts = 2 * np.fft.fftfreq(len(image))
    # A shift that is out of bounds must not win, or a row of equal parts would slip by one.
    rows, columns = (
        np.flatnonzero(abs(shifts - shifts.clip(low, high)) <= 1 / len(image))
        for low, high in zip(lowest, highest, strict=True)
    )
    row, column = divmod(correlations[np.ix_(rows, columns)].argmax(), len(columns))
    return np.array([shifts[rows[row]], shifts[columns[column]]])


def _refined(image: Floats, template: Floats, pose: Floats, lowest: Floats, highest: Floats) -> Floats:
    half, coordinates = len(image) / 2, plane(len(image))
    slopes = [half * slope * it for slope in np.gradient(template) for it in coordinates]
    terms = np.stack([*slopes, template, *coordinates])  # the last ones take up a change of the light
    for _ in range(_STEPS):
        error = warped(image, pose) - template
        step = least_squares(terms * ~np.isnan(error), np.nan_to_num(error))[: len(slopes)]
        before, pose = pose, (pose - step.reshape(POSE_SHAPE)).clip(lowest, highest)
        if half * abs(pose - before).max() < _SETTLED:
            break
    return pose
