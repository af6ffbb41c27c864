"""The public sets of pictures. See benchmarks.images for where they come from."""

import csv
import gzip
import io
import tarfile
from pathlib import Path

import numpy as np
from PIL import Image

FASHION_FOLDER = Path("/usr/share/datasets/fashion-mnist")
FASHION_CLASSES = ("top", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "boot")


def _files(archive: Path) -> dict[str, bytes]:
    with tarfile.open(archive) as tar:
        found = {member.name: tar.extractfile(member).read() for member in tar if member.isfile()}
    return dict(sorted(found.items()))


def cifar(data: Path) -> dict[str, dict[str, list[bytes]]]:
    """The files of `train` and `test`, by class."""
    splits: dict[str, dict[str, list[bytes]]] = {"train": {}, "test": {}}
    for name, content in _files(data / "images" / "cifar10.tar.gz").items():
        if name.endswith(".jpg"):
            split, label, _ = name.split("/")[-3:]
            splits[split].setdefault(label, []).append(content)
    return splits


def elpv(data: Path) -> list[tuple[bytes, float]]:
    """Each cell's file, and the expert's probability that it has a defect."""
    files = {Path(name).name: content for name, content in _files(data / "images" / "elpv.tar.gz").items()}
    rows = csv.DictReader(io.StringIO(files["labels.csv"].decode()))
    return [(files[row["file"]], float(row["defect_probability"])) for row in rows]


def cifar_pixels(data: Path) -> dict[str, np.ndarray]:
    train, test = cifar(data).values()
    return {
        label: np.stack([Image.open(io.BytesIO(file)).convert("RGB") for file in train[label] + test[label]])
        for label in train
    }


def fashion_pixels(folder: Path) -> dict[str, np.ndarray]:
    """Both splits, padded with black to 32 by 32 as in the E³ paper."""

    def read(part: str, header: int) -> np.ndarray:
        files = (folder / f"{split}-{part}-ubyte.gz" for split in ("train", "t10k"))
        return np.frombuffer(
            b"".join(gzip.decompress(file.read_bytes())[header:] for file in files), np.uint8
        )

    labels, grey = read("labels-idx1", 8), read("images-idx3", 16).reshape(-1, 28, 28)
    pixels = np.pad(grey, ((0, 0), (2, 2), (2, 2)))[..., None].repeat(3, axis=3)
    return {name: pixels[labels == number] for number, name in enumerate(FASHION_CLASSES)}
