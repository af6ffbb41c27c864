"""The field that says which events are known anomalies. It is compared with the scores, and never scored."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_ad.inputs.paths import lookup, parse_path
from stream_ad.inputs.values import as_text, is_gap

NORMAL, ANOMALOUS, UNKNOWN = 0, 1, -1
NORMAL_WORDS = ("0", "false", "no", "n", "normal", "benign", "ok", "good", "inlier", "legit", "legitimate")


def read_labels(documents: list[Any], field: str) -> NDArray[np.int8]:
    path = parse_path(field)
    return np.array([_judge(lookup(document, path)) for document in documents], np.int8)


def _judge(label: object) -> int:
    if is_gap(label):
        return UNKNOWN
    word = as_text(label).strip().lower().removesuffix(".0").removesuffix(".")
    return NORMAL if word in NORMAL_WORDS else ANOMALOUS


class Evaluation:
    """Keeps nine bytes for each scored event that has a label."""

    def __init__(self) -> None:
        self._labels = [np.empty(0, np.int8)]
        self._scores = [np.empty(0)]

    def add(self, labels: NDArray[np.int8], scores: NDArray[np.float64]) -> None:
        usable = (labels != UNKNOWN) & ~np.isnan(scores)
        self._labels.append(labels[usable])
        self._scores.append(scores[usable])

    def describe(self) -> str:
        from sklearn.metrics import average_precision_score, roc_auc_score  # slow to import

        labels, scores = np.concatenate(self._labels), np.concatenate(self._scores)
        anomalous = int(labels.sum())
        share = f"{anomalous:,} of {len(labels):,} scored events are labelled anomalous"
        if not 0 < anomalous < len(labels):
            return f"No AUROC: {share} (0, false, no, normal, benign and ok mean normal)"
        auroc, precision = roc_auc_score(labels, scores), average_precision_score(labels, scores)
        return f"AUROC {auroc:.4f}, average precision {precision:.4f} ({share})"
