"""What labels teach a text pipeline, and how DATE ranks spam, on the SMS Spam Collection.

    python -m benchmarks.text_labels sms-spam.csv

The file has the columns `text` and `spam` (0 or 1). Repeats are dropped. Half of the messages train, and the
last quarter is judged. The quarter between them guided the settings.
"""

import argparse
import csv
import random
import tempfile
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.text import vectors_from_cache
from stream_ad import Stream
from stream_ad.neural.date import DateModel
from stream_ad.neural.settings import DateSettings
from tests.support.feedback import model_with_rules
from tests.support.streams import run


def show(name: str, caught: list[bool], is_spam: np.ndarray) -> None:
    spam, others = (np.array(caught)[it] for it in (is_spam, ~is_spam))
    print(
        f"{name:<28} catches {spam.sum()} of {len(spam)}, and {others.sum()} of {len(others):,} others",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--cache", type=Path, default=Path(tempfile.gettempdir()) / "text-vectors")
    options = parser.parse_args()
    with options.file.open(encoding="utf-8", errors="replace") as lines:
        marks = {row["text"]: row["spam"] == "1" for row in csv.DictReader(lines)}
    rows = [{"text": text, "spam": spam} for text, spam in marks.items()]
    random.Random(0).shuffle(rows)
    train, test = rows[: len(rows) // 2], rows[len(rows) * 3 // 4 :]
    texts, is_spam = [row["text"] for row in test], np.array([row["spam"] for row in test])

    print(f"length alone: AUROC {100 * roc_auc_score(is_spam, list(map(len, texts))):.1f}")
    date = DateModel.train([row["text"] for row in train if not row["spam"]], DateSettings())
    print(f"date: AUROC {100 * roc_auc_score(is_spam, date.score(texts)):.1f}", flush=True)

    with vectors_from_cache(list(marks), options.cache):
        for name, choice in {
            "classifier": "classifier",
            "classifier, forest": {"classifier": {"method": "forest"}},
            "pnrule": "pnrule",
        }.items():
            scores = Stream.train(train, label="spam", kind="text", detectors=[choice]).score(test).scores
            show(name, [it.anomaly for it in scores], is_spam)
        spam = [at for at, row in enumerate(train) if row["spam"]]  # the rest of it stays unlabelled
        for count in (0, 3, 10, 30, 100):
            settings = {"kind": "text", "new_subjects": False}
            model = model_with_rules(train, dict.fromkeys(spam[:count], True), **settings)
            show(
                f"feedback, {count} true labels",
                [it["anomaly"] for it in run(test, model=model, **settings).messages],
                is_spam,
            )


if __name__ == "__main__":
    main()
