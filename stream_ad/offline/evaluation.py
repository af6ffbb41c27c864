"""Reads the field that marks known anomalies, and measures a backtest's scores and alerts against it."""

import heapq
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_ad.alerting.alerts import Alert
from stream_ad.engine.outputs import Score
from stream_ad.inputs.paths import lookup_each, parse_path
from stream_ad.inputs.times import to_millis
from stream_ad.inputs.values import as_truth, as_word, is_missing
from stream_ad.kernels import Floats, Ints
from stream_ad.limits import KEYS_PER_PARTITION
from stream_ad.offline.results import RecentAnomalies, ScoredBatch, is_new
from stream_ad.offline.sampling import StreamSampler
from stream_ad.wording import counted

NORMAL, ANOMALOUS, UNKNOWN = 0, 1, -1
_NORMAL_WORDS = ("normal", "benign", "ok", "good", "inlier", "legit", "legitimate", "negative", "none")

_VERDICTS = {True: "true_alerts", False: "false_alerts", None: "other_alerts"}

KEPT_PER_CLASS = 1_000_000
HEADINGS = ("", "AUROC", "Average precision", "Alert precision", "Alert recall")

Curve = tuple[Floats, Floats]  # x and y


def read_labels(documents: Sequence[Any], field: str) -> NDArray[np.int8]:
    return np.array(list(map(_parse_label, lookup_each(documents, parse_path(field)))), np.int8)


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


class Catch(NamedTuple):
    """A budget's flagged events, by their labels."""

    caught: int
    false: int
    runs: int  # of a key's consecutive labelled anomalies, those with a flagged event


class Evaluation:
    """Counts are exact. Rankings rest on an even sample of any class that has too many events."""

    def __init__(self, noun: str = "event") -> None:
        self._noun = noun
        self._names: list[str] = []
        self._samples = [StreamSampler(KEPT_PER_CLASS), StreamSampler(KEPT_PER_CLASS)]  # by label
        self._tables: list[list[Floats]] = [[], []]  # the score, then each detector's
        self._counts = Counter[str]()
        self._catches = Counter[tuple[str, int]]()  # by the field of a `Catch`, and the budget
        # The runs that are going on, each with a bit for every budget that has flagged an event of it.
        self._runs: dict[tuple[int, str | None], int] = {}
        self._recent = RecentAnomalies[int]()

    @property
    def normal(self) -> int:
        return self._samples[NORMAL].seen

    @property
    def anomalous(self) -> int:
        return self._samples[ANOMALOUS].seen

    @property
    def runs(self) -> int:
        return self._counts["runs"]

    @property
    def marks_stretches(self) -> bool:
        """Whether anomalies come in runs twice as long as by chance. One flagged event then tells each."""
        return self.anomalous * self.normal >= 2 * self.runs * (self.anomalous + self.normal) > 0

    def catch(self, budget: int = 0) -> Catch:
        """By its row in `ScoredBatch.flags`."""
        return Catch(*(self._catches[name, budget] for name in Catch._fields))

    def is_true(self, alert: Alert) -> bool | None:
        """Whether it opened on a labelled anomaly. None if it has no one event, or that has no label."""
        label = self._recent.of(alert)
        return None if label in (None, UNKNOWN) else label == ANOMALOUS

    def add(self, scored: ScoredBatch, labels: NDArray[np.int8]) -> None:
        """`labels` has one for each of the batch's scores."""
        self._recent.add(scored, lambda at: int(labels[at]))
        self._counts.update(_VERDICTS[self.is_true(it)] for it in filter(is_new, scored.outputs.alerts))
        scores = scored.outputs.event_scores
        self._counts["early"] += int((np.isnan(scores) & (labels == ANOMALOUS)).sum())
        labels = np.where(np.isnan(scores), UNKNOWN, labels)
        for label in (NORMAL, ANOMALOUS):
            events = np.flatnonzero(labels == label)
            self._keep(label, [scored.scores[at] for at in events[self._samples[label].offer(len(events))]])
            for budget, count in enumerate(scored.flags[:, events].sum(axis=1).tolist()):
                self._catches["caught" if label == ANOMALOUS else "false", budget] += count
        self._count_runs(scored, labels.tolist())

    def _keep(self, label: int, scores: list[Score]) -> None:
        if not scores:
            return
        self._names = list(scores[0].detectors)
        tables = self._tables[label]
        tables.append(np.array([(it.score, *it.detectors.values()) for it in scores], np.float64))
        if (staying := self._samples[label].thin()) is not None:
            tables[:] = [np.concatenate(tables)[staying]]

    def _count_runs(self, scored: ScoredBatch, labels: list[int]) -> None:
        budgets, runs, first_found = range(len(scored.flags)), self._runs, Counter[int]()
        bits = ((1 << np.array(budgets)) @ scored.flags).tolist()
        for score, label, flagged in zip(scored.scores, labels, bits, strict=True):
            if label == NORMAL and runs:
                runs.pop((scored.partition, score.key), None)
            elif label == ANOMALOUS:
                series = scored.partition, score.key
                self._counts["runs"] += series not in runs
                found = runs.get(series, 0)
                first_found[flagged & ~found] += 1
                runs[series] = found | flagged
                if len(runs) > KEYS_PER_PARTITION:  # keys that never come again
                    runs.clear()
        for budget in budgets:
            self._catches["runs", budget] += sum(n for it, n in first_found.items() if it >> budget & 1)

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
            self._ranking(whole, labels, table[:, 0], self.catch().caught),
            *(self._ranking(name, labels, table[:, at]) for at, name in enumerate(self._names, 1)),
        ]

    def _ranking(self, name: str, labels: Ints, scores: Floats, hits: float | None = None) -> Ranking:
        """`hits` are the flagged events that are labelled anomalous; by default, among the highest scores."""
        from sklearn import metrics  # slow to import, and only labels need it

        normal, anomalous = self.normal, self.anomalous
        weights = np.array([sample.seen / sample.kept for sample in self._samples])[labels]
        false_rates, recalls, _ = metrics.roc_curve(labels, scores)
        precisions, at_recalls, _ = metrics.precision_recall_curve(
            labels, scores, sample_weight=weights, drop_intermediate=True
        )
        flagged = self.catch().caught + self.catch().false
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

    def caught(self) -> str | None:
        """Under the budget in force. None if there was nothing to catch."""
        if not self.anomalous:
            return None
        if self.marks_stretches:
            events = f"{self.catch().caught:,} of {counted(self.anomalous, self._noun)}"
            return f"Caught {self.catch().runs:,} of {counted(self.runs, 'labelled run')} ({events})"
        noun = "labelled anomaly" if self.anomalous == 1 else "labelled anomalies"
        return f"Caught {self.catch().caught:,} of {self.anomalous:,} {noun}"

    def false(self) -> str:
        return f"and flagged {self.catch().false:,} of {counted(self.normal, 'normal ' + self._noun)}"

    def details(self) -> Iterator[str]:
        """What goes with `caught`."""
        counts = self._counts
        if judged := counts["true_alerts"] + counts["false_alerts"]:
            yield f"Alerts that opened on a labelled anomaly: {counts['true_alerts']:,} of {judged:,}."
        if counts["early"]:
            yield f"Not judged: {counted(counts['early'], 'labelled ' + self._noun)} during the warm-up."

    def headline(self) -> str:
        normal, anomalous = self.normal, self.anomalous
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
            cause = f"all {scored} are labelled normal, and {self.catch().false:,} were flagged"
        else:
            cause = f"no scored {self._noun} has a label"
        return f"No AUROC, which needs both classes: {cause}"

    def remarks(self) -> Iterator[str]:
        """What the table of rankings means, and what it leaves out."""
        catch = self.catch()
        if flagged := catch.caught + catch.false:
            yield (
                f"The pipeline flagged {counted(flagged, self._noun)}. "
                "A single detector's alerts are as many of its own highest scores."
            )
        else:
            yield f"No {self._noun} was flagged, so the alerts have no precision."
        yield f"Runs of labelled anomalies with a flagged {self._noun}: {catch.runs:,} of {self.runs:,}."
        yield from self._sampling()

    def _sampling(self) -> Iterator[str]:
        if any(sample.kept < sample.seen for sample in self._samples):
            kept = counted(sum(sample.kept for sample in self._samples), self._noun)
            yield f"Caught and false are counted exactly. The other figures rest on a sample of {kept}."

    def describe(self) -> Iterator[str]:
        yield self.headline()
        if len(detectors := self.rankings[1:]) > 1:
            yield f"AUROC of each detector: {', '.join(f'{it.name} {it.auroc:.4f}' for it in detectors)}"
        yield from self._sampling()
        if caught := self.caught():
            yield f"{caught}, {self.false()}."
            yield from self.details()
