"""Made-up pictures, and networks small enough to train in a test."""

import base64
import io
from functools import cache

import numpy as np
from PIL import Image

from stream_ad.demo.plates import plate

SMALL_E3 = {"side": 16, "width": 8, "steps": 60, "batch_size": 32, "warm_up": 160}


def tiny_encoder(folder):
    """A DINOv2 with random weights. It tells colours apart, which is enough to find a stain."""
    import torch
    from transformers import Dinov2Config, Dinov2Model

    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "mlp_ratio": 1}
    with torch.random.fork_rng():
        torch.manual_seed(0)
        Dinov2Model(Dinov2Config(image_size=64, patch_size=8, **sizes)).save_pretrained(folder)
    return str(folder)


def saved(image, format="PNG", **options):
    content = io.BytesIO()
    image.save(content, format, **options)
    return content.getvalue()


def still(number, size=(64, 64)):
    """Always in the same place, since random weights would find every shift unusual."""
    return plate(number, size=size, play=0)


@cache
def sound(number):
    return still(number).file()


def sound_plates(count, first=0):
    return [sound(number) for number in range(first, first + count)]


def stained(number=9_999, size=(64, 64), pixels=12):
    return plate(number, "stain", size, pixels, play=0)


@cache
def shape(number, odd=False):
    """A wedge that always points the same way, or else noise, in which no transformation shows."""
    random, (rows, columns) = np.random.default_rng(number), np.indices((16, 16))
    wedge = (columns > 2) & (rows < 13) & (columns < random.uniform(0.6, 0.8) * rows + 3)
    pixels = random.uniform(0, 255, (16, 16)) if odd else 200 * wedge + random.uniform(0, 30, (16, 16))
    return saved(Image.fromarray(pixels.astype(np.uint8)))


def in_base64(content):
    return base64.b64encode(content).decode()


def write_folder(folder, files, suffix=".jpg"):
    folder.mkdir(parents=True, exist_ok=True)
    for number, content in enumerate(files):
        (folder / f"{number:04}{suffix}").write_bytes(content)
    return folder


def overlap(reason, box):
    """Whether a reason's box meets `box`."""
    left, top, right, bottom = map(int, reason.value.split(","))
    return left < box[2] and box[0] < right and top < box[3] and box[1] < bottom
