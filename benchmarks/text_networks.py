"""One-class AUROC of the text methods: train on one topic of the training file, judge on the test file.

    python -m benchmarks.text_networks --data DIR --run embedding --run date --run cvdd
    python -m benchmarks.text_networks --data DIR --set agnews --run date-mlm --run date-rmd --topic sports
    python -m benchmarks.text_networks --data DIR --run date --paper      # the paper's sizes: for a GPU

DIR holds text/{agnews,20news}_{train,test}.jsonl.gz, whose rows have `text` and `topic`.
"""

import argparse
import gzip
import hashlib
import json
import random
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

from stream_ad.neural.cvdd import CvddModel
from stream_ad.neural.date import DateModel
from stream_ad.neural.devices import Array
from stream_ad.neural.encoder import SentenceEncoder
from stream_ad.neural.settings import CvddSettings, DateSettings, EncoderSettings

SETS = ("agnews", "20news")


@dataclass(frozen=True)
class Run:
    method: str
    settings: dict[str, Any] = field(default_factory=dict)
    contamination: float = 0.0


RUNS = {
    "embedding": Run("embedding"),
    "date": Run("date"),
    "date-mlm": Run("date", {"generator": "mlm"}),
    "date-rtd": Run("date", {"rmd_weight": 0}),
    "date-rmd": Run("date", {"rtd_weight": 0, "head": "rmd"}),
    "date-contaminated": Run("date", contamination=0.1),
    "date-all-corrupted": Run("date", {"clean_share": 0}),
    "cvdd": Run("cvdd"),
    "cvdd-static": Run("cvdd", {"contextual": False}),
}


def read_shuffled(path: Path) -> list[dict[str, str]]:
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        rows = [json.loads(line) for line in lines]
    random.Random(0).shuffle(rows)
    return rows


def training_texts(rows: list[dict[str, str]], topic: str, size: int, contamination: float) -> list[str]:
    inliers = [row["text"] for row in rows if row["topic"] == topic][:size]
    outliers = round(len(inliers) * contamination / (1 - contamination))
    return inliers + [row["text"] for row in rows if row["topic"] != topic][:outliers]


def encode_once(texts: list[str], settings: EncoderSettings, cache: Path) -> Array:
    encoder = SentenceEncoder(settings)
    path = cache / f"{encoder.fingerprint}.npz"
    known = {}
    if path.exists():
        with np.load(path) as saved:
            known = dict(zip(saved["digests"].tolist(), saved["vectors"], strict=True))
    digests = [hashlib.sha256(text.encode()).hexdigest() for text in texts]
    if new := {digest: text for digest, text in zip(digests, texts, strict=True) if digest not in known}:
        known.update(zip(new, encoder.encode(list(new.values())), strict=True))
        cache.mkdir(parents=True, exist_ok=True)
        np.savez(path, digests=list(known), vectors=list(known.values()))
    return np.array([known[digest] for digest in digests])


def judge(run: Run, train: list[str], test: list[str], options: argparse.Namespace) -> tuple[Array, float]:
    """The test texts' scores, and the CPU seconds that training took."""
    given = {**run.settings, **dict(pair.split("=", 1) for pair in options.setting)}
    if run.method == "embedding":
        vectors = encode_once(train + test, EncoderSettings(**given), options.cache)
        similarities = vectors[len(train) :] @ vectors[: len(train)].T
        nearest = np.sort(similarities)[:, -options.k :]
        return np.sqrt(np.maximum(2 - 2 * nearest, 0)).mean(1), 0.0
    started = time.process_time()
    model: DateModel | CvddModel
    if run.method == "date":
        paper: dict[str, Any] = {"preset": "paper"} if options.paper else {}
        model = DateModel.train(train, DateSettings(**paper | given), options.seed)
    else:
        steps = 100 * -(-len(train) // 64)
        paper = {"steps": steps, "learning_rate": 0.01, "max_texts": len(train)} if options.paper else {}
        model = CvddModel.train(train, CvddSettings(**paper | given), options.seed)
    seconds = time.process_time() - started
    return model.score(test), seconds


def measure(name: str, data_set: str, options: argparse.Namespace) -> Iterator[str]:
    run = RUNS[name]
    rows = read_shuffled(options.data / "text" / f"{data_set}_train.jsonl.gz")
    test = read_shuffled(options.data / "text" / f"{data_set}_test.jsonl.gz")[: options.test_size]
    aurocs = []
    for topic in sorted({row["topic"] for row in rows}):
        if options.topic and topic not in options.topic:
            continue
        train = training_texts(rows, topic, options.train_size, run.contamination)
        scores, seconds = judge(run, train, [row["text"] for row in test], options)
        aurocs.append(100 * roc_auc_score([row["topic"] != topic for row in test], scores))
        cost = f", {seconds:.0f} CPU s" if seconds else ""
        yield f"{topic:<9} {aurocs[-1]:5.1f}  trained on {len(train):,}{cost}; judged on {len(test):,}"
    if aurocs:
        yield f"{'mean':<9} {np.mean(aurocs):5.1f}  of {len(aurocs)} topics"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--run", action="append", choices=RUNS, help="repeatable; default: all")
    parser.add_argument("--set", action="append", choices=SETS, help="repeatable; default: both")
    parser.add_argument("--topic", action="append", help="repeatable; default: all")
    parser.add_argument("--train-size", type=int, default=2048, help="texts of each topic, at most")
    parser.add_argument("--test-size", type=int, help="default: the whole test file")
    parser.add_argument("--setting", action="append", default=[], metavar="NAME=VALUE", help="of the method")
    parser.add_argument("--paper", action="store_true", help="the papers' network sizes and training lengths")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--k", type=int, default=10, help="neighbours whose distances `embedding` averages")
    parser.add_argument("--cache", type=Path, default=Path(tempfile.gettempdir()) / "text-vectors")
    options = parser.parse_args()
    for name in options.run or RUNS:
        for data_set in options.set or SETS:
            for line in measure(name, data_set, options):
                print(f"{name:<18} {data_set:<7} {line}", flush=True)


if __name__ == "__main__":
    main()
