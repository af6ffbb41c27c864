"""The backtest against its labels: figures, and the ROC and precision-recall curves."""

from collections.abc import Callable, Sequence
from xml.etree.ElementTree import Element

import numpy as np

from stream_ad.kernels import Floats
from stream_ad.offline.evaluation import HEADINGS, Evaluation, Ranking
from stream_ad.offline.report.chart import HALF, Chart, number_axis
from stream_ad.offline.report.markup import legend, section, table, tag

_COLOURS = 8
_STEPS = 500  # of an axis: finer moves of a curve are not drawn


def label_section(evaluation: Evaluation) -> Element:
    rankings, heading = evaluation.rankings, "Against the labels"
    if not rankings:
        return section("labels", heading, evaluation.headline())
    whole = rankings[0]
    share = whole.precision_recall_curve[1][0]
    roc = _chart("false-positive rate", "recall", rankings, (0, 1), lambda it: it.roc_curve)
    precision = _chart("recall", "precision", rankings, (share, share), _precision_by_recall)
    if whole.alert_precision is not None:
        roc.dot("flagged", whole.alert_false_positive_rate, whole.alert_recall, "the pipeline's alerts")
        precision.dot("flagged", whole.alert_recall, whole.alert_precision, "the pipeline's alerts")
    return section(
        "labels",
        heading,
        evaluation.headline(),
        tag("div.pair", roc.figure("ROC"), precision.figure("Precision and recall")),
        legend(
            *((_colour(at), ranking.name) for at, ranking in enumerate(rankings)),
            *([("flagged", "the pipeline's alerts")] if whole.alert_precision is not None else []),
        ),
        table(dict.fromkeys(HEADINGS, "number") | {"": "short"}, (ranking.cells() for ranking in rankings)),
        *(tag("p.note", remark) for remark in evaluation.remarks()),
    )


def _precision_by_recall(ranking: Ranking) -> tuple[Floats, Floats]:
    """In steps, since the area under those is the average precision."""
    recalls, precisions = ranking.precision_recall_curve
    return np.repeat(recalls, 2)[1:-1], np.repeat(precisions[:-1], 2)


def _chart(
    across: str,
    upward: str,
    rankings: Sequence[Ranking],
    chance: tuple[float, float],
    curve: Callable[[Ranking], tuple[Floats, Floats]],
) -> Chart:
    chart = Chart(
        f"{upward} by {across}", number_axis(0, 1, 5, across), number_axis(0, 1, 5, upward), HALF, 360
    )
    chart.line("chance", np.array([0.0, 1.0]), np.array(chance, np.float64))
    for at, ranking in reversed(list(enumerate(rankings))):
        xs, ys = curve(ranking)
        moved = np.diff((np.stack([xs, ys]) * _STEPS).round(), prepend=-1).any(axis=0)
        chart.line(f"curve.{_colour(at)}", xs[moved], ys[moved])
    return chart


def _colour(at: int) -> str:
    return f"c{(at - 1) % _COLOURS + 1}" if at else "c0"
