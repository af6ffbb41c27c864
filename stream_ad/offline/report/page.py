"""Gathers what a backtest shows as it runs, and puts the page together."""

from collections.abc import Iterable, Iterator
from importlib import import_module, resources
from importlib.metadata import version
from xml.etree.ElementTree import Element, tostring

from stream_ad.offline.job import Job
from stream_ad.offline.report.curves import label_section
from stream_ad.offline.report.incidents import IncidentTracker, incident_section
from stream_ad.offline.report.markup import section, tag
from stream_ad.offline.report.timeline import Timeline
from stream_ad.offline.report.view import KindView
from stream_ad.offline.results import ScoredBatch
from stream_ad.topology.alerts import AlertSettings

# Imported when needed, since the gallery's Pillow is optional.
_VIEWS = {
    "records": "records:RecordView",
    "metrics": "series:SeriesView",
    "logs": "texts:LogView",
    "text": "texts:TextView",
    "images": "gallery:ImageView",
}
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_LONGEST_FACT = 1000  # characters


class HtmlReport:
    def __init__(self, job: Job) -> None:
        self._job, self._timeline = job, Timeline()
        self._incidents = IncidentTracker(self._timeline.place_of)
        self._view: KindView | None = None
        self._detectors: list[str] = []

    def observe(self, scored: ScoredBatch) -> None:
        settings = self._job.config.settings
        if self._view is None:  # by now the engine has refused a kind whose packages are missing
            module, name = _VIEWS[settings.kind].split(":")
            self._view = getattr(import_module(f"{__package__}.{module}"), name)(settings, self._timeline)
        self._view.observe(scored, self._timeline.observe(scored))
        self._incidents.observe(scored)
        self._detectors = self._detectors or [name for it in scored.scores[:1] for name in it.detectors]

    def html(self, facts: Iterable[str]) -> bytes:
        """`facts` say how the input was understood."""
        job, title = self._job, self._job.source.name
        if job.source.path and job.source.path.name not in ("", "-"):
            title = job.source.path.name  # the folders above it are nobody else's business
        style = Element("style")
        style.text = resources.files(__package__).joinpath("style.css").read_text()
        head = tag(
            "head",
            tag("meta", charset="utf-8"),
            tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
            tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
            tag("title", f"Anomalies in {title}"),
            style,
        )
        about = [
            f"pipeline {job.config.name}" if job.config.from_topology else None,
            job.config.settings.kind,
        ]
        lines = (
            fact[:_LONGEST_FACT] + "…" * (len(fact) > _LONGEST_FACT) for fact in (*self._settings(), *facts)
        )
        body = tag(
            "body",
            tag(
                "header",
                tag("h1", f"Anomalies in {title}"),
                tag("p.lead", " · ".join(filter(None, [*about, self._timeline.span]))),
                tag(
                    "dl", *(tag("div", tag("dt", name), tag("dd", value)) for name, value in self._figures())
                ),
            ),
            tag("main", *self._sections()),
            section("run", "How it was scored", "", tag("ul", *(tag("li", line) for line in lines))),
            tag("footer", f"A backtest by stream-ad {version('stream-ad')}"),
        )
        page = tostring(tag("html", head, body, lang="en"), "unicode", "html")
        return f"<!doctype html>\n{page}".encode()

    def _sections(self) -> Iterator[Element | None]:
        job, incidents = self._job, self._incidents.listed()
        if not job.stats.counts["scored"]:
            lead = "The input ended while the model was still warming up: it takes more events, or a model."
            yield section("warming", "Nothing was scored", lead)
            return
        assert self._view is not None
        views = list(self._view.sections(incidents))
        textual = job.config.settings.kind in ("logs", "text")
        # Pictures before tables.
        pictures = 0 if textual else 1
        yield self._timeline.section(incidents)
        yield from views[:pictures]
        yield incident_section(incidents, job.stats.counts["incidents"], self._timeline.words, textual)
        yield from views[pictures:]
        if job.config.label:
            yield label_section(job.evaluation)

    def _figures(self) -> Iterator[tuple[str, str]]:
        job, counts = self._job, self._job.stats.counts
        yield f"{job.noun}s", f"{counts['events']:,}"
        if job.config.settings.key:
            yield "keys", f"{job.keys:,}"
        yield "flagged", f"{counts['anomalies']:,}"
        yield "incidents", f"{counts['incidents']:,}"
        if counts["incidents"]:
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
