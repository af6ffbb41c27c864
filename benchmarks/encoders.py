"""The pretrained encoders on one CPU core, beside plain fp32 transformers: speed, and one-class AUROC.

    python -m benchmarks.encoders --data DIR agnews 20news cifar10

Plain transformers get batches of 32 in arrival order, cut to the same 128 tokens or scaled to the same 224
pixels. All three take turns on each step of 256 items, with no cache. AUROC is that of the mean distance to
the five nearest items of one class, averaged over the classes. DIR is as for the text and image benchmarks.
"""

import argparse
import io
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from sklearn.metrics import roc_auc_score
from transformers import AutoModel, AutoTokenizer

from benchmarks.image_sets import cifar
from benchmarks.text_networks import read_shuffled
from stream_ad.kinds.images.settings import ImageEmbeddingSettings
from stream_ad.neural.encoder import SentenceEncoder
from stream_ad.neural.image_encoder import ImageEncoder
from stream_ad.neural.settings import DEFAULT_ENCODER, EncoderSettings, InferenceSettings

INFERENCE = InferenceSettings(device="cpu", cache_mb=0)
PRECISIONS = ("full", "int8")
SIZES = {"agnews": 128, "20news": 64, "cifar10": 15}  # of each class, to train on and again to judge
STEP, PLAIN_BATCH, NEIGHBOURS = 256, 32, 5

Encoders = dict[str, Callable[[list], np.ndarray]]


def plainly(encode: Callable[[list], torch.Tensor]) -> Callable[[list], np.ndarray]:
    @torch.inference_mode()
    def in_batches(items: list) -> np.ndarray:
        batches = (items[first : first + PLAIN_BATCH] for first in range(0, len(items), PLAIN_BATCH))
        return torch.nn.functional.normalize(torch.cat(list(map(encode, batches)))).numpy()

    return in_batches


def text_encoders() -> Encoders:
    tokenizer, network = (it.from_pretrained(DEFAULT_ENCODER) for it in (AutoTokenizer, AutoModel))

    def plain(texts: list[str]) -> torch.Tensor:
        tokens = tokenizer(texts, padding=True, truncation=True, max_length=128, return_tensors="pt")
        return (network(**tokens).last_hidden_state * tokens["attention_mask"][..., None]).sum(1)

    ours = {
        it: SentenceEncoder(EncoderSettings(inference=INFERENCE, precision=it)).encode for it in PRECISIONS
    }
    return {"plain": plainly(plain), **ours}


def image_encoders() -> Encoders:
    network = AutoModel.from_pretrained(ImageEmbeddingSettings().encoder)
    mean, spread = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])

    def plain(tiles: list[np.ndarray]) -> torch.Tensor:
        pixels = (torch.from_numpy(np.stack(tiles)) / 255 - mean) / spread
        return network(pixel_values=pixels.permute(0, 3, 1, 2)).last_hidden_state[:, 0]

    def ours(precision: str) -> Callable[[list], np.ndarray]:
        encoder = ImageEncoder(ImageEmbeddingSettings().encoder, INFERENCE, precision)
        return lambda tiles: np.array([rows[0] for rows in encoder.encode(tiles)])

    return {"plain": plainly(plain), **{precision: ours(precision) for precision in PRECISIONS}}


def by_class(data: Path, name: str, size: int) -> dict[str, list]:
    """Of each class, `size` items to train on and then `size` to judge."""
    if name == "cifar10":
        train, test = cifar(data).values()
        return {label: list(map(tile, train[label][:size] + test[label][:size])) for label in train}
    splits = [read_shuffled(data / "text" / f"{name}_{split}.jsonl.gz") for split in ("train", "test")]
    return {
        topic: [
            text for rows in splits for text in [it["text"] for it in rows if it["topic"] == topic][:size]
        ]
        for topic in sorted({row["topic"] for row in splits[0]})
    }


def tile(file: bytes) -> np.ndarray:
    return np.asarray(Image.open(io.BytesIO(file)).convert("RGB").resize((224, 224)))


def auroc(vectors: np.ndarray) -> float:
    """`vectors` is [class, split, item, dimension]."""
    classes, _, size, width = vectors.shape
    judged, labels = vectors[:, 1].reshape(-1, width), np.repeat(np.arange(classes), size)
    nearest = [np.sort(2 - 2 * judged @ known.T).clip(0)[:, :NEIGHBOURS] ** 0.5 for known in vectors[:, 0]]
    return 100 * np.mean([roc_auc_score(labels != at, one.mean(1)) for at, one in enumerate(nearest)])


def measure(data: Path, name: str, size: int) -> None:
    encoders, classes = image_encoders() if name == "cifar10" else text_encoders(), by_class(data, name, size)
    items = [item for some in classes.values() for item in some]
    order = np.random.default_rng(0).permutation(len(items))
    vectors = {
        variant: np.empty((len(items), encode(items[:2]).shape[1])) for variant, encode in encoders.items()
    }
    seconds = dict.fromkeys(encoders, 0.0)
    for step in np.split(order, range(STEP, len(order), STEP)):
        for variant, encode in encoders.items():
            began = time.process_time()
            vectors[variant][step] = encode([items[at] for at in step])
            seconds[variant] += time.process_time() - began
    for variant, found in vectors.items():
        speed = (
            f"{len(items) / seconds[variant]:6.1f} a CPU-second, {seconds['plain'] / seconds[variant]:.2f} x"
        )
        quality = auroc(found.reshape(len(classes), 2, size, -1))
        print(f"{name:<8} {variant:<6} {speed}, AUROC {quality:.2f} ({len(items):,} items)", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sets", nargs="+", choices=SIZES)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--size", type=int, help=f"items of each class in each split; default: {SIZES}")
    options = parser.parse_args()
    torch.set_num_threads(1)
    for name in options.sets:
        measure(options.data, name, options.size or SIZES[name])


if __name__ == "__main__":
    main()
