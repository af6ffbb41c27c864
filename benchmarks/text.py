"""The default for text through the engine: `train` on one topic, then the AUROC of `score` on all topics.

    python -m benchmarks.text --data DIR
    python -m benchmarks.text --data DIR --set agnews --train-size 1000 --test-size 2000

The second figure is for the detector's own score. The two differ because `score` also rises in a long run of
unusual texts, and most of a test file is unusual.

DIR is as for benchmarks.text_networks. Each text is encoded once, and its vector is kept in --cache.
"""

import argparse
import tempfile
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import msgspec
import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.text_networks import SETS, encode_once, read_shuffled, training_texts
from stream_ad.engine.outputs import Outputs
from stream_ad.engine.pipeline import Partition, Pipeline
from stream_ad.inputs.messages import MessageBatch
from stream_ad.kinds.text.embedding import encoder_for
from stream_ad.models.version import ModelVersion
from stream_ad.neural.settings import EncoderSettings
from tests.support.settings import settings_of

SETTINGS = settings_of(topic="benchmark", kind="text")


def vectors_from_cache(texts: list[str], cache: Path) -> AbstractContextManager[Any]:
    """Meanwhile the default encoder looks these texts up."""
    encoder, read = encoder_for(SETTINGS), SETTINGS.text_reader().text_of  # which drops padding, as it does
    vectors, encode = encode_once(texts, EncoderSettings(), cache), encoder.encode
    known = {read({"text": text}): vector for text, vector in zip(texts, vectors, strict=True)}

    def cached(texts: list[str]) -> np.ndarray:
        return (
            np.array([known[it] for it in texts]) if texts and known.keys() >= set(texts) else encode(texts)
        )

    return patch.object(encoder, "encode", cached)


def feed(pipeline: Pipeline, partition: Partition, texts: list[str]) -> Outputs:
    batch = MessageBatch.numbered([msgspec.json.encode({"text": text}) for text in texts])
    return partition.apply(pipeline.prepare(batch))


def scores_of(train: list[str], test: list[str]) -> np.ndarray:
    """A row of each text's `score`, and one of the detector's own. A dead letter counts as 0."""
    pipeline = Pipeline("benchmark", SETTINGS)
    partition = pipeline.start(training=True)
    feed(pipeline, partition, train)
    model = ModelVersion("v0001", SETTINGS.model_dump(mode="json"), partition.trained_files())
    frozen = Pipeline("benchmark", SETTINGS, model)
    outputs, scores = feed(frozen, frozen.start(), test), np.zeros((2, len(test)))
    own = [msgspec.json.decode(score)["detectors"]["embedding"] for score in outputs.scores]
    scores[:, outputs.event_sources] = outputs.event_scores, own
    return scores


def measure(data_set: str, options: argparse.Namespace) -> None:
    rows = read_shuffled(options.data / "text" / f"{data_set}_train.jsonl.gz")
    test = read_shuffled(options.data / "text" / f"{data_set}_test.jsonl.gz")[: options.test_size]
    topics = sorted({row["topic"] for row in rows})
    training = {topic: training_texts(rows, topic, options.train_size, 0) for topic in topics}
    judged = [row["text"] for row in test]
    texts = [*judged, *(text for some in training.values() for text in some)]

    aurocs = []
    with vectors_from_cache(texts, options.cache):
        for topic, train in training.items():
            labels = [row["topic"] != topic for row in test]
            aurocs.append([100 * roc_auc_score(labels, scores) for scores in scores_of(train, judged)])
            sizes = f"trained on {len(train):,}; judged on {len(test):,}"
            print(f"{data_set:<7} {topic:<9} {aurocs[-1][0]:5.1f} {aurocs[-1][1]:5.1f}  {sizes}", flush=True)
    published, own = np.mean(aurocs, axis=0)
    print(f"{data_set:<7} {'mean':<9} {published:5.1f} {own:5.1f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--set", action="append", choices=SETS, help="repeatable; default: both")
    parser.add_argument("--train-size", type=int, default=2048, help="texts of each topic, at most")
    parser.add_argument("--test-size", type=int, help="default: the whole test file")
    parser.add_argument("--cache", type=Path, default=Path(tempfile.gettempdir()) / "text-vectors")
    options = parser.parse_args()
    for data_set in options.set or SETS:
        measure(data_set, options)


if __name__ == "__main__":
    main()
