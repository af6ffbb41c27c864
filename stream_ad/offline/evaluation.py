"""Reads the field that marks known anomalies, and measures a backtest's scores and alerts against it."""

import heapq
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_ad.engine.outputs import Score
from stream_ad.inputs.paths import lookup, parse_path
from stream_ad.inputs.times import to_millis
from stream_ad.inputs.values import as_truth, as_word, is_missing
from stream_ad.kernels import Floats, Ints
from stream_ad.limits import KEYS_PER_PARTITION
from stream_ad.offline.results import ScoredBatch
from stream_ad.offline.sampling import StreamSampler
from stream_ad.wording import counted

NORMAL, ANOMALOUS, UNKNOWN = 0, 1, -1
_NORMAL_WORDS = ("normal", "benign", "ok", "good", "inlier", "legit", "legitimate", "negative", "none")

KEPT_PER_CLASS = 1_000_000
HEADINGS = ("", "AUROC", "Average precision", "Alert precision", "Alert recall")

Curve = tuple[Floats, Floats]  # x and y


def read_labels(documents: list[Any], field: str) -> NDArray[np.int8]:
    path = parse_path(field)
    return np.array([_parse_label(lookup(document, path)) for document in documents], np.int8)


def _parse_label(label: object) -> int:
    if is_missing(label):
        return UNKNOWN
    return NORMAL if as_truth(label) is False or as_word(label) in _NORMAL_WORDS else ANOMALOUS


class WindowLabels:
    """A window is anomalous when any of its events is labelled so, and otherwise normal."""

    def __init__(self) -> None:
        self._waiting: dict[tuple[int, str | None], list[int]] = {}  # a heap of those events' times

    def of(self, scored: ScoredBatch, event_labels: NDArray[np.int8]) -> NDArray[np.int8]:
        for at in np.flatnonzero(event_labels == ANOMALOUS).tolist():
            times = self._waiting.setdefault((scored.partition, scored.events.keys[at]), [])
            heapq.heappush(times, int(scored.events.times[at]))
        labels = np.full(len(scored.scores), NORMAL, np.int8)
        for at, score in enumerate(scored.scores):
            if score.time is None or score.until is None:  # the time is redacted
                labels[at] = UNKNOWN
            elif times := self._waiting.pop((scored.partition, score.key), []):
                start, end = to_millis(score.time), to_millis(score.until)
                while times and times[0] < end:
                    if heapq.heappop(times) >= start:
                        labels[at] = ANOMALOUS
                if times:
                    self._waiting[scored.partition, score.key] = times
        return labels


@dataclass(frozen=True)
class Ranking:
    """How well the pipeline's or one detector's scores order the labelled events."""

    name: str
    auroc: float
    average_precision: float
    roc_curve: Curve  # false-positive rate and recall
    precision_recall_curve: Curve  # recall and precision, from the lowest threshold up
    alert_precision: float | None  # None if nothing was flagged
    alert_recall: float
    alert_false_positive_rate: float

    def cells(self) -> list[str]:
        """Under HEADINGS."""
        figures = self.auroc, self.average_precision, self.alert_precision, self.alert_recall
        return [self.name, *("-" if figure is None else f"{figure:.4f}" for figure in figures)]


class Evaluation:
    """Counts are exact. Rankings rest on an even sample of any class that has too many events."""

    def __init__(self, noun: str = "event") -> None:
        self._noun = noun
        self._names: list[str] = []
        self._samples = [StreamSampler(KEPT_PER_CLASS), StreamSampler(KEPT_PER_CLASS)]  # by label
        self._tables: list[list[Floats]] = [[], []]  # the score, then each detector's
        self._counts = Counter[str]()
        self._runs: dict[tuple[int, str | None], bool] = {}  # those going on, and whether flagged

    def add(self, scored: ScoredBatch, labels: NDArray[np.int8]) -> None:
        """`labels` has one for each of the batch's scores."""
        scores = scored.outputs.event_scores
        self._counts["early"] += int((np.isnan(scores) & (labels == ANOMALOUS)).sum())
        labels = np.where(np.isnan(scores), UNKNOWN, labels)
        for label in (NORMAL, ANOMALOUS):
            events = np.flatnonzero(labels == label)
            self._keep(label, [scored.scores[at] for at in events[self._samples[label].offer(len(events))]])
        for score, label in zip(scored.scores, labels.tolist(), strict=True):
            if label == ANOMALOUS or (label == NORMAL and (score.anomaly or self._runs)):
                self._count(
                    (scored.partition, score.key), label == ANOMALOUS, score, score.id in scored.reasons
                )

    def _keep(self, label: int, scores: list[Score]) -> None:
        if not scores:
            return
        self._names = list(scores[0].detectors)
        tables = self._tables[label]
        tables.append(np.array([(it.score, *it.detectors.values()) for it in scores], np.float64))
        if (staying := self._samples[label].thin()) is not None:
            tables[:] = [np.concatenate(tables)[staying]]

    def _count(self, series: tuple[int, str | None], anomalous: bool, score: Score, opens: bool) -> None:
        counts = self._counts
        if score.anomaly:
            counts.update(flagged=1, hits=anomalous, alerts=opens, true_alerts=opens and anomalous)
        if not anomalous:
            self._runs.pop(series, None)
            return
        counts["runs"] += series not in self._runs
        found = self._runs.get(series, False)
        counts["found"] += score.anomaly and not found
        self._runs[series] = found or score.anomaly
        if len(self._runs) > KEYS_PER_PARTITION:  # keys that never come again
            self._runs.clear()

    @cached_property
    def rankings(self) -> list[Ranking]:
        """The pipeline's first. There are none unless both classes were scored."""
        if not all(sample.kept for sample in self._samples):
            return []
        table = np.concatenate([*self._tables[NORMAL], *self._tables[ANOMALOUS]])
        table[np.isnan(table)] = -np.finfo(np.float64).max
        labels = np.repeat([NORMAL, ANOMALOUS], [sample.kept for sample in self._samples])
        whole = "ensemble" if self._names[1:] else "pipeline"
        return [
            self._ranking(whole, labels, table[:, 0], self._counts["hits"]),
            *(self._ranking(name, labels, table[:, at]) for at, name in enumerate(self._names, 1)),
        ]

    def _ranking(self, name: str, labels: Ints, scores: Floats, hits: float | None = None) -> Ranking:
        """`hits` are the flagged events that are labelled anomalous; by default, among the highest scores."""
        from sklearn import metrics  # slow to import, and only labels need it

        normal, anomalous = (sample.seen for sample in self._samples)
        weights = np.array([sample.seen / sample.kept for sample in self._samples])[labels]
        false_rates, recalls, _ = metrics.roc_curve(labels, scores)
        precisions, at_recalls, _ = metrics.precision_recall_curve(
            labels, scores, sample_weight=weights, drop_intermediate=True
        )
        flagged = self._counts["flagged"]
        if hits is None:
            # Equal scores share the last places, which a straight line between thresholds expresses.
            hits = float(np.interp(flagged, false_rates * normal + recalls * anomalous, recalls * anomalous))
        return Ranking(
            name,
            auroc=metrics.auc(false_rates, recalls),
            average_precision=metrics.average_precision_score(labels, scores, sample_weight=weights),
            roc_curve=(false_rates, recalls),
            precision_recall_curve=(at_recalls, precisions),
            alert_precision=hits / flagged if flagged else None,
            alert_recall=hits / anomalous,
            alert_false_positive_rate=(flagged - hits) / normal,
        )

    def headline(self) -> str:
        normal, anomalous = (sample.seen for sample in self._samples)
        scored = counted(normal + anomalous, f"scored {self._noun}")
        if self.rankings:
            whole = self.rankings[0]
            figures = f"AUROC {whole.auroc:.4f}, average precision {whole.average_precision:.4f}"
            return f"{figures} ({anomalous:,} of {scored} are labelled anomalous)"
        if anomalous:
            cause = f"all {scored} are labelled anomalous; 0, false, no, normal, benign and ok mean normal"
        elif early := self._counts["early"]:
            cause = f"all that is labelled anomalous ({counted(early, self._noun)}) came during the warm-up"
        elif normal:
            cause = f"all {scored} are labelled normal, and {self._counts['flagged']:,} were flagged"
        else:
            cause = f"no scored {self._noun} has a label"
        return f"No AUROC, which needs both classes: {cause}"

    def remarks(self) -> Iterator[str]:
        """What the table of rankings means, and what it leaves out."""
        counts = self._counts
        if counts["flagged"]:
            yield (
                f"The pipeline flagged {counted(counts['flagged'], self._noun)}. "
                "A single detector's alerts are as many of its own highest scores."
            )
        else:
            yield f"No {self._noun} was flagged, so the alerts have no precision."
        yield (
            f"Alerts that opened on a labelled anomaly: {counts['true_alerts']:,} of "
            f"{counts['alerts']:,}. Runs of labelled anomalies with a flagged {self._noun}: "
            f"{counts['found']:,} of {counts['runs']:,}."
        )
        if counts["early"]:
            yield f"Not judged: {counted(counts['early'], 'labelled ' + self._noun)} during the warm-up."
        if any(sample.kept < sample.seen for sample in self._samples):
            kept = counted(sum(sample.kept for sample in self._samples), self._noun)
            yield f"The pipeline's alerts are counted exactly. The other figures rest on a sample of {kept}."

    def describe(self) -> Iterator[str]:
        yield self.headline()
        if not self.rankings:
            return
        rows = [HEADINGS, *(ranking.cells() for ranking in self.rankings)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for name, *figures in rows:
            yield "  ".join(["", name.ljust(widths[0]), *map(str.rjust, figures, widths[1:])])
        yield from self.remarks()
