"""Gathers what a backtest shows as it runs, and renders the page from the templates."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib.metadata import version
from typing import Any

import numpy as np

from stream_ad.kernels import Floats
from stream_ad.kinds.base import ReportView
from stream_ad.kinds.registry import kind_named
from stream_ad.offline.budget_table import BudgetTable
from stream_ad.offline.evaluation import HEADINGS, Curve, Ranking
from stream_ad.offline.job import Job
from stream_ad.offline.report.alerts import LISTED, AlertTracker
from stream_ad.offline.report.gallery import ImageView
from stream_ad.offline.report.records import RecordView
from stream_ad.offline.report.series import SeriesView
from stream_ad.offline.report.texts import LogView, TextView
from stream_ad.offline.report.timeline import Timeline
from stream_ad.offline.report.view import KindView
from stream_ad.offline.results import ScoredBatch
from stream_ad.pages.chart import HALF, Axis, Chart
from stream_ad.pages.environment import environment
from stream_ad.settings.alerts import AlertSettings

_VIEWS: dict[ReportView, Callable[[Any, Timeline], KindView]] = {
    "projection": RecordView,
    "series": SeriesView,
    "lines": LogView,
    "texts": TextView,
    "gallery": ImageView,
}
_COLOURS = 8  # of the detectors' curves, in the style sheet
_CURVE_STEPS = 500  # of an axis: finer moves of a curve are not drawn


class HtmlReport:
    def __init__(self, job: Job) -> None:
        self._job, self._timeline = job, Timeline()
        self._alerts = AlertTracker(self._timeline.place_of, job.evaluation.is_true)
        view = kind_named(job.config.settings.kind).report_view
        self._view = _VIEWS[view](job.config.settings, self._timeline) if view else None
        self._detectors: list[str] = []

    def observe(self, scored: ScoredBatch) -> None:
        places = self._timeline.observe(scored)
        if self._view:
            self._view.observe(scored, places)
        self._alerts.observe(scored)
        self._detectors = self._detectors or [name for it in scored.scores[:1] for name in it.detectors]

    def html(self, facts: Iterable[str]) -> bytes:
        """`facts` say how the input was understood."""
        job, title = self._job, self._job.source.name
        if job.source.path and job.source.path.name not in ("", "-"):
            title = job.source.path.name  # the folders above it are nobody else's business
        config, alerts = job.config, self._alerts.listed()
        view = None if all(it.withholds for it in job.partitions.values()) else self._view
        scored = bool(job.stats.counts["scored"])
        page = (
            environment("stream_ad.offline.report")
            .get_template(view.template if view else "page.html")
            .render(
                title=title,
                about=[
                    config.from_topology and f"pipeline {config.name}",
                    config.settings.kind,
                    self._timeline.span,
                ],
                settings=config.settings,
                counts=job.stats.counts,
                figures=self._figures(),
                timeline=self._timeline,
                scores=self._timeline.plot(alerts),
                alerts=alerts,
                strongest=LISTED,
                budgets=BudgetTable(job) if scored else None,
                quotes_words=config.settings.content == "text",
                view=view.context(alerts) if view and scored else None,
                evaluation=job.evaluation if config.label else None,
                curves=_curves(job.evaluation.rankings) if job.evaluation.rankings else None,
                facts=[*self._settings(), *facts],
                version=version("stream-ad"),
            )
        )
        return page.encode()

    def _figures(self) -> Iterator[tuple[str, str]]:
        job, counts = self._job, self._job.stats.counts
        yield f"{job.noun}s", f"{counts['events']:,}"
        if job.config.settings.key:
            yield "keys", f"{job.keys:,}"
        yield "flagged", f"{counts['anomalies']:,}"
        yield "alerts", f"{counts['alerts']:,}"
        if counts["alerts"]:
            yield "still open", f"{job.open_incidents:,}"
        if unreadable := job.stats.dead_letters.total():
            yield "dead letters", f"{unreadable:,}"
        for whole in job.evaluation.rankings[:1]:
            yield "AUROC", f"{whole.auroc:.3f}"

    def _settings(self) -> Iterator[str]:
        settings = self._job.config.settings
        yield f"detectors: {', '.join(self._detectors)}"
        yield f"alerts: {_budget(settings.alerts)}"
        named = {"key": settings.key, "time": [settings.time], "label": [self._job.config.label]}
        for name, fields in (named | {"redacted": settings.redact}).items():
            if text := ", ".join(filter(None, fields)):
                yield f"{name}: {text}"


def _budget(alerts: AlertSettings) -> str:
    if alerts.top_percent is not None:
        return f"the top {alerts.top_percent:g}% of the scores"
    rate, share = alerts.false_alarms.per_second, alerts.false_alarms.per_event
    limits = [rate and f"{rate * 86_400:.3g} a day", share and f"1 in {1 / share:,.0f} events"]
    return f"false alarms at most {' and '.join(map(str, filter(None, limits)))}"


def _curves(rankings: Sequence[Ranking]) -> dict[str, Any]:
    """The ROC and precision-recall curves. The pipeline's are on top, with a point for its alerts."""
    whole, recall = rankings[0], Axis(0, 1, "recall")
    roc = Chart("recall by false-positive rate", Axis(0, 1, "false-positive rate"), recall, HALF, 360)
    precision = Chart("precision by recall", recall, Axis(0, 1, "precision"), HALF, 360)
    ends, prevalence = np.array([0.0, 1.0]), whole.precision_recall_curve[1][0]
    roc.line("chance", ends, ends)
    precision.line("chance", ends, np.full(2, prevalence))
    colours = ["c0", *(f"c{at % _COLOURS + 1}" for at in range(len(rankings) - 1))]
    for colour, ranking in zip(colours[::-1], rankings[::-1], strict=True):
        recalls, precisions = ranking.precision_recall_curve
        roc.line(f"curve {colour}", *_thinned(*ranking.roc_curve))
        # In steps, since the area under those is the average precision.
        precision.line(f"curve {colour}", *_thinned(recalls.repeat(2)[1:-1], precisions[:-1].repeat(2)))
    legend = [(colour, ranking.name) for colour, ranking in zip(colours, rankings, strict=True)]
    if whole.alert_precision is not None:
        alerts = "the pipeline's alerts"
        roc.point("flagged", whole.alert_false_positive_rate, whole.alert_recall, alerts)
        precision.point("flagged", whole.alert_recall, whole.alert_precision, alerts)
        legend.append(("flagged", alerts))
    return {"roc": roc, "precision_recall": precision, "legend": legend, "headings": HEADINGS}


def _thinned(xs: Floats, ys: Floats) -> Curve:
    moved = np.diff((np.stack([xs, ys]) * _CURVE_STEPS).round(), prepend=-1).any(axis=0)
    return xs[moved], ys[moved]
