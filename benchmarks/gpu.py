"""DATE and E³ at their papers' sizes on a GPU, through the engine, from a message's bytes to its score.

    python -m benchmarks.gpu --data DIR
    python -m benchmarks.gpu --data DIR --smoke      # tiny, on any device: its figures mean nothing

DATE trains on AG News's sports, and E³ on CIFAR-10's ships, each for --steps. Then every variant scores the
same messages of all classes, with no cache, once to warm up and once against the clock.

- `one at a time` and `plain fp32` use one thread, and PyTorch's defaults, which allow TF32 in convolutions.
  The latter takes 64 messages at a time. The others use a thread for each of 4 partitions, as a worker does.
- AUROC is of the detector's own score, and the difference from that of `plain fp32` follows it.
- The share of the peak is the network's arithmetic without padding, over the best rate of a large matrix
  product in the variant's precision.

The targets: DATE 50 times `one at a time` and 3 times `plain fp32`; E³ 2 times `plain fp32`; AUROC
within 0.2. DIR is as for the text and image benchmarks.
"""

import argparse
import random
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.gpu_variants import VARIANTS, Variant, applied
from benchmarks.image_sets import cifar
from benchmarks.text_networks import read_shuffled
from stream_ad.engine.pipeline import Partition, Pipeline
from stream_ad.inputs.messages import MessageBatch
from stream_ad.models.version import ModelVersion
from stream_ad.neural.devices import choose_device
from stream_ad.offline.job import rebatched
from stream_ad.offline.results import decode_scores
from tests.support.settings import settings_of

PARTITIONS = 4
DEVICE = choose_device("auto")
SMOKE = {"date": {"steps": 20}, "e3": {"steps": 20, "side": 16, "width": 4}}


@dataclass(frozen=True)
class Workload:
    detector: str
    settings: dict[str, Any]
    training: list[bytes]
    messages: list[bytes]
    labels: list[bool]

    def pipeline(self, batch: int = 64, model: ModelVersion | None = None) -> Pipeline:
        chosen = {self.detector: self.settings | {"inference": {"batch_size": batch, "cache_mb": 0}}}
        kind = "text" if self.detector == "date" else "images"
        return Pipeline("gpu", settings_of(topic="gpu", kind=kind, detectors=[chosen]), model)


def workload(detector: str, options: argparse.Namespace) -> Workload:
    if detector == "date":
        train, test = (
            [
                (msgspec.json.encode({"text": row["text"]}), row["topic"] != "sports")
                for row in read_shuffled(path)
            ]
            for path in (options.data / "text" / f"agnews_{split}.jsonl.gz" for split in ("train", "test"))
        )
    else:
        train, test = (
            [(file, label != "ship") for label, files in split.items() for file in files]
            for split in cifar(options.data).values()
        )
        random.Random(0).shuffle(test)
    training = [message for message, odd in train if not odd]
    if options.smoke:
        training, test = training[: 640 if detector == "date" else 160], test[:48]
    settings = SMOKE[detector] if options.smoke else {"preset": "paper", "steps": options.steps}
    return Workload(detector, settings, training, *map(list, zip(*test, strict=True)))


def feed(partition: Partition, messages: list[bytes], step: int) -> list[float]:
    """The detector's own scores."""
    pipeline, whole = partition.pipeline, MessageBatch.numbered(messages)
    batches = rebatched((whole[first : first + step] for first in range(0, len(whole), step)), pipeline)
    scores = (score for it in batches for score in decode_scores(partition.apply(pipeline.prepare(it))))
    return [next(iter(score.detectors.values())) for score in scores]


def timed(work: Workload, model: ModelVersion, variant: Variant) -> tuple[float, float]:
    """Events a second, and AUROC."""
    pipeline, threads = work.pipeline(variant.batch, model), PARTITIONS if variant.overlapped else 1
    partitions, scores = [pipeline.start() for _ in range(threads)], np.empty(len(work.messages))

    def score_share(at: int) -> None:
        scores[at::threads] = feed(partitions[at], work.messages[at::threads], variant.step)

    with applied(variant, pipeline.kind._network, DEVICE), ThreadPoolExecutor(threads) as pool:
        list(pool.map(score_share, range(threads)))
        began = time.perf_counter()
        list(pool.map(score_share, range(threads)))  # a score is on the host, so the device has finished
        return len(scores) / (time.perf_counter() - began), 100 * roc_auc_score(work.labels, scores)


def operations_an_event(work: Workload, model: ModelVersion) -> float:
    network = work.pipeline(1, model).start().pipeline.kind._network
    with FlopCounterMode(display=False) as counter:
        if work.detector == "e3":
            scores = network.scores([np.zeros((network.settings.side,) * 2 + (3,), np.uint8)])
        else:
            scores = network.score([msgspec.json.decode(message)["text"] for message in work.messages[:256]])
    return counter.get_total_flops() / len(scores)


@cache
def peak(precision: torch.dtype) -> float:
    """Operations a second. A CPU runs every variant in fp32."""
    side, precision = (8192, precision) if DEVICE.type == "cuda" else (512, torch.float32)
    matrix, seconds = torch.randn(side, side, dtype=precision, device=DEVICE), []
    for _ in range(6):
        began = time.perf_counter()
        [matrix @ matrix for _ in range(10)][-1][0, 0].item()
        seconds.append(time.perf_counter() - began)
    return 10 * 2 * side**3 / min(seconds)


def measure(work: Workload, names: list[str]) -> None:
    partition = work.pipeline().start(training=True)
    feed(partition, work.training, 256)
    model = ModelVersion("v0001", {}, partition.trained_files())
    operations = operations_an_event(work, model)
    print(f"\n{work.detector}: {len(work.messages):,} events, each of {operations / 1e9:.3g} GFLOP")
    print(f"{'':<16}{'events/s':>10}{'x single':>10}{'x plain':>9}{'AUROC':>8}{'':>7}{'of peak':>9}")
    found = {name: timed(work, model, VARIANTS[name]) for name in ("one at a time", "plain fp32")}
    (single, _), (plain, exact) = found.values()
    for name in dict.fromkeys([*found, *names]):
        if name == "channels-first" and work.detector == "date":
            continue
        try:
            rate, auroc = found.get(name) or timed(work, model, VARIANTS[name])
        except Exception as error:  # compilers fail in many ways, and the other figures are still wanted
            print(f"{name:<16}failed: {type(error).__name__}: {str(error).strip().partition(chr(10))[0]}")
            continue
        share = rate * operations / peak(VARIANTS[name].precision)
        figures = (
            f"{rate:>10,.0f}{rate / single:>10.1f}{rate / plain:>9.2f}{auroc:>8.2f}{auroc - exact:>+7.2f}"
        )
        print(f"{name:<16}{figures}{share:>9.1%}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--detector", action="append", choices=SMOKE, help="repeatable; default: both")
    parser.add_argument("--variant", action="append", choices=VARIANTS, help="repeatable; default: all")
    parser.add_argument("--steps", type=int, default=3000, help="of training")
    parser.add_argument("--smoke", action="store_true")
    options = parser.parse_args()
    if DEVICE.type != "cuda" and not options.smoke:
        parser.error("there is no GPU here; --smoke only checks that the benchmark runs")
    name = torch.cuda.get_device_name() if DEVICE.type == "cuda" else "CPU, where all precisions are fp32"
    peaks = (f"{it} {peak(it) / 1e12:.3g}" for it in (torch.float32, torch.float16, torch.bfloat16))
    print(f"{name}. Measured peaks in TFLOP/s: {', '.join(peaks)}")
    for detector in options.detector or SMOKE:
        measure(workload(detector, options), options.variant or list(VARIANTS))


if __name__ == "__main__":
    main()
