"""An image file to upright RGB pixels, whatever its size, mode and depth."""

import math
import threading
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from stream_ad import limits
from stream_ad.inputs.messages import Unreadable

Box = tuple[int, int, int, int]  # left, top, right and bottom, in pixels of the upright image
Shape = Callable[[int, int], tuple[int, int]]  # from the width and height given to those wanted

_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF")
_WHITES = (255, 4095, 65_535)  # cameras put 12 bits in 16, and files do not say so
_OVERSAMPLING = 2  # a JPEG that is decoded any smaller differs from the same image in another format
_DECODING_SLOTS = threading.BoundedSemaphore(2)  # the largest image takes some 700 MB while it is decoded

warnings.filterwarnings("ignore", module=r"PIL\.")  # odd metadata is harmless, and faults are dead letters


@dataclass(frozen=True, slots=True)
class DecodedImage:
    pixels: NDArray[np.uint8]  # [rows, columns, 3]
    box: Box  # the part of the original that they show


def decode(file: IO[bytes], crop: Box | None, shape: Shape) -> DecodedImage:
    """Of a file with several frames, the first. Raises Unreadable."""
    try:
        with _DECODING_SLOTS, Image.open(file, formats=_FORMATS) as image:
            if image.width * image.height > limits.IMAGE_PIXELS or max(image.size) > limits.IMAGE_SIDE:
                raise Image.DecompressionBombError
            return _decoded(image, crop, shape)
    except (Unreadable, MemoryError):
        raise
    except Image.DecompressionBombError:
        limit = f"{limits.IMAGE_PIXELS:,} pixels, or a side of over {limits.IMAGE_SIDE:,}"
        raise Unreadable("too_many_pixels", f"the picture has over {limit}") from None
    except UnidentifiedImageError:
        raise Unreadable("not_an_image", "it is not a readable PNG, JPEG, WebP or TIFF file") from None
    except Exception:  # Pillow's decoders share no base class
        raise Unreadable("damaged_image", "the picture is cut short or damaged") from None


def resized(pixels: NDArray[np.uint8], size: tuple[int, int]) -> NDArray[np.uint8]:
    return np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BICUBIC))


def _decoded(image: Image.Image, crop: Box | None, shape: Shape) -> DecodedImage:
    stored = image.size
    left, top, right, bottom = crop or (0, 0, *stored)
    # Which way is up is not known yet, so the side that needs more pixels decides.
    width, height = shape(right - left, bottom - top)
    share = _OVERSAMPLING * max(width / (right - left), height / (bottom - top))
    drafted = image.draft(None, (math.ceil(stored[0] * share), math.ceil(stored[1] * share)))
    scale = drafted[1][2] / stored[0] if drafted else 1
    image.load()
    loaded = image.size
    ImageOps.exif_transpose(image, in_place=True)
    width, height = stored if image.size == loaded else stored[::-1]

    box = left, top, right, bottom = crop or (0, 0, width, height)
    if right > width or bottom > height:
        raise Unreadable("crop_outside", f"`crop` reaches outside a picture of {width} by {height} pixels")
    if crop:
        near, far = (
            (int(left * scale), int(top * scale)),
            (math.ceil(right * scale), math.ceil(bottom * scale)),
        )
        image = image.crop((*near, *far))
    small = _in_eight_bits(image).resize(shape(right - left, bottom - top), Image.Resampling.BICUBIC, None, 3)
    return DecodedImage(np.asarray(small.convert("RGB")), box)


def _in_eight_bits(image: Image.Image) -> Image.Image:
    if image.mode == "F" or image.mode.startswith("I"):
        values = np.nan_to_num(np.array(image, np.float32), copy=False, posinf=0, neginf=0)
        highest = float(values.max())
        whites = (1, *_WHITES) if image.mode == "F" else _WHITES
        values *= 255 / next((white for white in whites if highest <= white), highest)
        return Image.fromarray(values.round(out=values).clip(0, 255, out=values).astype(np.uint8))
    if image.has_transparency_data:
        translucent = image if image.mode == "RGBA" else image.convert("RGBA")
        image = Image.new("RGB", image.size, "white")
        image.paste(translucent, mask=translucent)
    return image if image.mode in ("RGB", "L") else image.convert("RGB")
