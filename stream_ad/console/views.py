"""The console's pages. With `?part=NAME` one gives only that part, which the page's script puts in place."""

import asyncio
import time
from contextlib import suppress
from typing import Any
from urllib.parse import unquote
from zoneinfo import ZoneInfo

from aiohttp import web

from stream_ad.alerting.alerts import Alert, Member
from stream_ad.alerting.incidents import Incident, IncidentMember
from stream_ad.console import evidence
from stream_ad.console.evidence import ZOOMS, View
from stream_ad.console.health import health_of
from stream_ad.console.lookup import look_up
from stream_ad.console.marks import Marks
from stream_ad.console.rendering import Renderer, lookup_path
from stream_ad.console.sources import NotFound, Sources
from stream_ad.console.tables import KEPT_INCIDENTS, KnownAlert, event_of, millis
from stream_ad.errors import UserError
from stream_ad.feedback.labels import LABEL_BY_WORD, parse_id
from stream_ad.inputs.messages import NO_TIME
from stream_ad.service.tools.cluster import kafka_errors
from stream_ad.service.tools.scores import Moment
from stream_ad.settings.durations import parse_seconds
from stream_ad.settings.time_options import parse_time_option
from stream_ad.stats.calendar import MINUTE
from stream_ad.topology.console import incident_path
from stream_ad.wording import shortened

_PAGE = 50  # incidents
_SAME_TIME = 5 * MINUTE  # for another incident to be listed
_NEIGHBOURS = 5


class Views:
    def __init__(self, sources: Sources, renderer: Renderer) -> None:
        self._sources, self._page, self._marks = sources, renderer.page, Marks(sources)

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/", self.incidents),
            web.get("/incidents/{id:.+}", self.incident),
            web.get("/alerts/{id:.+}", self.alert),
            web.get("/lookup", self.lookup),
            web.get("/feedback", self.feedback),
            web.get("/health", self.health),
            web.post("/label", self.label),
            web.post("/mute", self.mute),
        ]

    async def incidents(self, request: web.Request) -> web.Response:
        sources, query = self._sources, request.query
        words, severity, pipeline = (query.get(name, "") for name in ("q", "severity", "pipeline"))
        found = sources.incidents.search(
            words, severity, pipeline, sources.alerts.headlines() if words else {}
        )
        firing = sorted(
            (it for it in found if it.status == "firing"), key=lambda it: it.severity != "critical"
        )
        return await self._page(
            request,
            "incidents.html",
            firing=firing,
            resolved=[it for it in found if it.status == "resolved"],
            most=_number(request, "most", _PAGE, KEPT_INCIDENTS),
            has_any=bool(sources.incidents.by_id),
            has_run=bool(sources.shared("incidents")),
            muted=sources.feedback.muted(time.time()),
        )

    async def alert(self, request: web.Request) -> web.Response:
        name = request.match_info["id"].removesuffix("/storm")
        incidents, known = self._sources.incidents, self._sources.alerts.by_id.get(name)
        if incident := incidents.by_id.get((known and known.incident) or "") or incidents.of_alert(name):
            chosen = "" if name == incident.members[0].id else f"?alert={name}"
            raise web.HTTPFound(incident_path(incident.id) + chosen)
        if known is None:
            raise NotFound(f"there is no alert {shortened(name)} here. It may be very new, or past retention")
        return await self._alert_page(request, None, known)

    async def incident(self, request: web.Request) -> web.Response:
        name = request.match_info["id"]
        if (incident := self._sources.incidents.by_id.get(name)) is None:
            raise NotFound(
                f"there is no incident {shortened(name)} here. It may be very new, or past retention"
            )
        chosen = request.query.get("alert", "")
        if (known := self._sources.alerts.by_id.get(chosen)) and known.incident == name:
            return await self._alert_page(request, incident, known)
        listed = next((it for it in incident.members if it.id == chosen), incident.members[0])
        known = self._sources.alerts.by_id.get(listed.id)
        if known is None or known.member.alert.started_at != listed.started_at:
            known = KnownAlert(_as_member(listed), None)
        return await self._alert_page(request, incident, known)

    async def _alert_page(
        self, request: web.Request, incident: Incident | None, known: KnownAlert
    ) -> web.Response:
        sources, member, part = self._sources, known.member, request.query.get("part")
        alert, pipeline = member.alert, sources.pipeline(member.alert.pipeline)
        values: dict[str, Any] = {"incident": incident, "member": member, "pipeline": pipeline, "part": part}
        if part in (None, "status"):
            event = event_of(alert) if alert.type is None and not pipeline.settings.why_no_feedback else None
            values["mark"] = event and self._marks.of(event)
            values["muted_until"] = self._muted_until(member.entity)
            values["latest"] = (
                {it.id: sources.alerts.by_id.get(it.id) for it in incident.members} if incident else {}
            )
        if part in (None, "charts") and alert.type != "blind":
            view, time_then = _view(request), member.time if member.time != NO_TIME else None
            # A key's last score before its silence was written long before the alert.
            is_silence = alert.type == "silence"
            event = None if is_silence else event_of(alert)
            moment = Moment(time_then, None if is_silence else known.written, event)
            charts, values["event"] = await asyncio.gather(
                evidence.find_scores(sources, pipeline, alert.key, moment, view),
                evidence.event_view(sources, pipeline, str(event), time_then, alert.reasons, alert.heat_map)
                if event and part is None
                else asyncio.sleep(0),
            )
            fields = [view.field] if view.field else [it.field for it in alert.reasons]
            alerts = sources.alerts.of_key(pipeline.name, alert.key) or [member]
            await evidence.add_readings(sources, pipeline, charts, str(event))
            evidence.draw(charts, pipeline, fields, alerts, None)
            values |= {"charts": charts, "view": view}
        if part == "others":
            values |= await self._others(incident, member)
        return await self._page(request, "incident.html", **values)

    async def _others(self, incident: Incident | None, member: Member) -> dict[str, Any]:
        if not member.alert.started_at:
            return {"incidents": [], "scores": [], "searched": 0}
        during = self._sources.incidents.during(member.time - _SAME_TIME, member.time + _SAME_TIME)
        others = [it for it in during if not (incident and it.id == incident.id)]
        others.sort(key=lambda it: abs((millis(it.started_at) or 0) - member.time))
        own = {(it.pipeline, it.key) for it in (member.alert, *(incident.members if incident else ()))}
        scores, searched = await evidence.other_scores(self._sources, member.time, own)
        return {"incidents": others[:_NEIGHBOURS], "scores": scores, "searched": searched}

    def _muted_until(self, entity: str) -> int | None:
        until = self._sources.feedback.mutes.get(entity, 0)
        return until if until > 1000 * time.time() else None

    async def lookup(self, request: web.Request) -> web.Response:
        query, view = request.query, _view(request)
        if "pipeline" not in query:
            return await self._page(request, "lookup.html", found=None, mistake=None)
        try:
            pipeline = self._sources.pipeline(query["pipeline"])
            event = parse_id(query["id"]) if query.get("id") else None
            typed = query.get("at", "").strip() or (None if event else "now")
            at = parse_time_option("the time", typed, ZoneInfo(pipeline.settings.time_zone))
        except UserError as error:
            return await self._page(request, "lookup.html", 400, found=None, mistake=str(error))
        key = query.get("key", "") if pipeline.settings.key else None
        found = await look_up(self._sources, pipeline, key, Moment(at, event=event), view)
        if len(found.similar) == 1 and found.similar[0] != key:
            raise web.HTTPFound(lookup_path(pipeline.name, found.similar[0], query.get("at")))
        can_mark = found.score and not pipeline.settings.why_no_feedback
        mark = self._marks.of(parse_id(found.score.id)) if found.score and can_mark else None
        values = {"pipeline": pipeline, "key": key, "at": at, "view": view, "found": found, "mark": mark}
        return await self._page(request, "lookup.html", 200, mistake=None, **values)

    async def feedback(self, request: web.Request) -> web.Response:
        sources, marks = self._sources, self._marks
        pipelines = list(map(sources.pipeline, sources.topology.pipelines))
        return await self._page(
            request,
            "feedback.html",
            mutes={it: sources.feedback.mutes[it] for it in sources.feedback.muted(time.time())},
            learned=[(it, marks.rules(it), marks.rule_set(it).examples) for it in pipelines],
            unsettled=marks.unsettled(),
        )

    async def health(self, request: web.Request) -> web.Response:
        sources, values = self._sources, dict[str, Any](part=request.query.get("part"))
        if values["part"]:
            pipelines = map(sources.pipeline, sources.topology.pipelines)
            with kafka_errors(sources.connection):
                values["workers"] = await sources.cluster.admin.group_size(sources.topology.app)
            values["pipelines"] = await asyncio.gather(*(health_of(sources, it) for it in pipelines))
            members = (it.member.alert for it in sources.alerts.by_id.values())
            values["blind"] = [it for it in members if it.type == "blind" and it.status == "firing"]
        return await self._page(request, "health.html", **values)

    async def label(self, request: web.Request) -> web.Response:
        form = await request.post()
        if (verdict := str(form.get("label"))) not in LABEL_BY_WORD:
            raise UserError("a label is true, false or forget")
        self._marks.mark(
            parse_id(str(form.get("id", ""))), LABEL_BY_WORD[verdict], millis(str(form.get("time")))
        )
        raise web.HTTPSeeOther(local_path(form.get("back"), "/feedback"))

    async def mute(self, request: web.Request) -> web.Response:
        form = await request.post()
        try:
            seconds = parse_seconds(str(form.get("for", "")))
        except ValueError as error:
            raise UserError(str(error)) from None
        entity = str(form.get("entity", ""))
        # A page spells out control codes, so its forms hold a name in URL encoding.
        await self._marks.mute(unquote(entity) if "encoded" in form else entity.strip(), seconds)
        raise web.HTTPSeeOther(local_path(form.get("back"), "/feedback"))


def local_path(given: object, default: str) -> str:
    """Never an address at another site."""
    is_plain = isinstance(given, str) and given.isascii() and given.isprintable() and "\\" not in given
    return str(given) if is_plain and str(given)[:1] == "/" and str(given)[:2] != "//" else default


def _number(request: web.Request, name: str, least: int, most: int) -> int:
    with suppress(ValueError):
        return min(max(int(request.query.get(name, "")), least), most)
    return least


def _view(request: web.Request) -> View:
    query = request.query
    return View(_number(request, "zoom", ZOOMS[0], ZOOMS[-1]), query.get("field", ""), "patient" in query)


def _as_member(listed: IncidentMember) -> Member:
    """For an alert of which only its incident's message is left."""
    where = listed.id, listed.status, listed.pipeline, 0, 0, listed.key, listed.started_at
    alert = Alert(*where, listed.severity, 1.0, 0, listed.summary, [], listed.labels)
    alert.type = listed.type  # type: ignore[assignment]
    began = millis(listed.started_at) or NO_TIME
    return Member(alert, listed.entity, began, began, listed.summary, "")
