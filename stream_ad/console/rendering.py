"""Fills the console's templates."""

import asyncio
import time
from datetime import datetime
from typing import Any
from urllib.parse import urlencode
from zoneinfo import ZoneInfo

from aiohttp import web

from stream_ad.console.sources import Sources
from stream_ad.console.tables import millis
from stream_ad.pages.chart import NARROW, WIDE
from stream_ad.pages.environment import environment
from stream_ad.stats.calendar import DAY, HOUR, MINUTE, SECOND
from stream_ad.topology.console import alert_path, incident_path
from stream_ad.wording import duration_in_words, expected_in_words

_WRITABLE = range(-60_000 * DAY, 2_900_000 * DAY)  # as a date
_JUST_NOW = 10_000


class Renderer:
    def __init__(self, sources: Sources) -> None:
        self._sources, self._templates = sources, environment("stream_ad.console")
        self._templates.filters |= {
            "clock": self._clock,
            "ago": _ago,
            "millis": millis,
            "duration": duration_in_words,
            "expected": expected_in_words,
        }
        self._templates.globals |= {
            "topology": sources.topology,
            "widths": {"wide": WIDE, "narrow": NARROW},
            "incident_path": incident_path,
            "alert_path": alert_path,
            "lookup_path": lookup_path,
            "zone_of": self.zone_of,
        }

    def zone_of(self, pipeline: str | None) -> str:
        settings = self._sources.topology.pipelines.get(pipeline or "")
        return settings.time_zone if settings else "UTC"

    async def page(
        self, request: web.Request, template: str, status: int = 200, **values: Any
    ) -> web.Response:
        """In a thread, since its charts are drawn as it is filled."""

        def link(**changes: object) -> str:
            query = {
                name: it for name, it in request.query.items() if name not in ("part", "patient")
            } | changes
            return f"{request.rel_url.raw_path}?{urlencode({name: it for name, it in query.items() if it})}"

        values = {"problem": self._sources.problem, "link": link, "query": request.query} | values
        text = await asyncio.to_thread(self._templates.get_template(template).render, values)
        return web.Response(
            text=text, status=status, content_type="text/html", headers={"Cache-Control": "no-store"}
        )

    def _clock(
        self, moment: int | None, pipeline: str | None = None, form: str = "%-d %b %Y %H:%M:%S %Z"
    ) -> str:
        """In the pipeline's time zone."""
        if moment is None or moment not in _WRITABLE:
            return ""
        return datetime.fromtimestamp(moment / 1000, ZoneInfo(self.zone_of(pipeline))).strftime(form)


def lookup_path(pipeline: str, key: str | None, at: object = None, event_id: str | None = None) -> str:
    query = {"pipeline": pipeline, "key": key, "at": at, "id": event_id}
    return f"/lookup?{urlencode({name: it for name, it in query.items() if it is not None})}"


def _ago(moment: int | None) -> str:
    if moment is None:
        return ""
    age = 1000 * time.time() - moment
    unit = next((it for it in (DAY, HOUR, MINUTE) if abs(age) >= 2 * it), SECOND)
    return (
        "just now"
        if abs(age) < _JUST_NOW
        else f"{duration_in_words(abs(age) // unit * unit)} {'ago' if age > 0 else 'ahead'}"
    )
