import io
import random
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from stream_ad.inputs.image_decoding import decode
from stream_ad.inputs.messages import Unreadable
from tests.support.pictures import saved

pytestmark = pytest.mark.filterwarnings("ignore:::PIL.*")

RAMP = np.add.outer(np.arange(48) * 2, np.arange(80) * 2).astype(np.uint8)
GREY = Image.fromarray(RAMP)
FORMATS = ["PNG", "JPEG", "WEBP", "TIFF"]
UNDOING = [
    None,
    "FLIP_LEFT_RIGHT",
    "ROTATE_180",
    "FLIP_TOP_BOTTOM",
    "TRANSPOSE",
    "ROTATE_90",
    "TRANSVERSE",
    "ROTATE_270",
]


def decoded(content, crop=None, shape=lambda *size: size):
    return decode(io.BytesIO(content), crop, shape)


def cause_of(content):
    with pytest.raises(Unreadable) as refusal:
        decoded(content)
    return refusal.value.cause


def difference(picture, expected):
    return np.abs(picture.pixels - expected[..., None].astype(float)).mean()


@pytest.mark.parametrize(
    ("values", "format"),
    [
        (RAMP.astype("<u2") * 257, "PNG"),
        (RAMP.astype(">u2") * 257, "TIFF"),
        (RAMP.astype("<u2") * 16, "PNG"),
        (RAMP.astype("<u2"), "PNG"),
        (RAMP.astype("<i4") * 257, "TIFF"),
        (RAMP.astype("<f4") / 255, "TIFF"),
        (np.where(RAMP == 0, np.nan, RAMP).astype("<f4"), "TIFF"),
    ],
)
def test_any_depth_gives_the_same_pixels(values, format):
    assert difference(decoded(saved(Image.fromarray(values), format)), RAMP) < 1


@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGB", "RGBA", "CMYK", "YCbCr", "LAB"])
def test_any_mode_gives_the_same_pixels(mode):
    image = GREY.convert("RGB").convert(mode) if mode == "LAB" else GREY.convert(mode)
    assert difference(decoded(saved(image, "JPEG" if mode == "YCbCr" else "TIFF")), RAMP) < 1


def test_what_is_transparent_is_white_whatever_colour_it_hides():
    assert decoded(saved(Image.new("RGBA", (4, 4), (200, 0, 0, 0)))).pixels.min() == 255


@pytest.mark.parametrize("format", FORMATS)
def test_every_exif_orientation_is_undone_before_the_crop(format):
    for orientation, undoing in enumerate(UNDOING, 1):
        exif = Image.Exif()
        exif[0x0112] = orientation
        content = saved(GREY.transpose(Image.Transpose[undoing]) if undoing else GREY, format, exif=exif)
        assert decoded(content).box == (0, 0, 80, 48)
        assert difference(decoded(content, crop=(10, 4, 70, 20)), RAMP[4:20, 10:70]) < 2


def test_a_jpeg_that_is_decoded_at_a_smaller_scale_is_cropped_in_the_same_place():
    large, crop = GREY.resize((2000, 1200)), (1000, 200, 1800, 1000)
    jpeg, png = (decoded(saved(large, format), crop, lambda *_: (16, 16)) for format in ("JPEG", "PNG"))
    assert difference(jpeg, png.pixels[..., 0]) < 1


@pytest.mark.parametrize("size", [(1, 1), (1, 30_000), (5_000, 2)])
def test_any_size_is_read(size):
    assert decoded(saved(Image.new("1", size)), shape=lambda *_: (8, 8)).pixels.shape == (8, 8, 3)


@pytest.mark.parametrize("format", FORMATS)
def test_a_truncated_file_is_refused_and_a_damaged_one_raises_nothing_else(format):
    content, chance, refused = saved(GREY, format), random.Random(0), 0
    assert cause_of(content[: len(content) // 2]) in ("damaged_image", "not_an_image")
    for _ in range(100):
        damaged = bytearray(content)
        damaged[chance.randrange(40)] = chance.randrange(256)
        try:
            decoded(bytes(damaged), shape=lambda *_: (8, 8))
        except Unreadable:
            refused += 1
    assert refused > 0


@pytest.mark.parametrize("content", [b"", b"hello", *(saved(GREY, it) for it in ("GIF", "BMP", "EPS"))])
def test_only_the_stated_formats_are_read(content):
    assert cause_of(content) == "not_an_image"


@pytest.mark.parametrize("size", [(8_001, 8_000), (10_000, 10_000), (100_000, 100_000), (1, 70_000)])
def test_too_many_pixels_are_refused_from_the_header_alone(size):
    content = saved(GREY)
    header = content[12:16] + struct.pack(">II", *size) + content[24:29]
    assert (
        cause_of(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
        == "too_many_pixels"
    )
