"""Serves the console: it checks each request, and makes a page of each error."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from stream_ad.console.access import COOKIE, HEADERS, Access
from stream_ad.console.rendering import Renderer
from stream_ad.console.sources import Loading, NotFound, Sources
from stream_ad.console.views import Views, local_path
from stream_ad.errors import Unavailable, UserError
from stream_ad.pages.chart import Axis, Chart
from stream_ad.service.concurrency import first_error_group
from stream_ad.service.connection import Connection
from stream_ad.topology.schema import Topology

_FILES = {
    "/static/shared.css": Path(__file__).parents[1] / "pages/templates/shared.css",
    **{f"/static/{it.name}": it for it in Path(__file__).with_name("static").iterdir()},
}
_PUBLIC = {"/login", *_FILES}
_SESSION_SECONDS = 30 * 86_400
_LARGEST_FORM = 64 * 2**10
_log = logging.getLogger(__name__)


def application(sources: Sources, access: Access) -> web.Application:
    renderer = Renderer(sources)

    @web.middleware
    async def guarded(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path == "/healthz":
            return web.Response(text="ok\n")
        if refusal := access.refusal(request):
            return web.Response(status=403, text=refusal)
        if request.path not in _PUBLIC and not access.is_signed_in(request):
            back = request.raw_path if request.method == "GET" else "/"
            return await renderer.page(request, "login.html", 401, back=back, is_wrong=False)
        try:
            return await handler(request)
        except Loading:
            return await renderer.page(request, "loading.html", 503)
        except web.HTTPNotFound:
            status, text = 404, "there is no such page"
        except UserError as error:
            status = 404 if isinstance(error, NotFound) else 503 if isinstance(error, Unavailable) else 400
            text = str(error)
        except web.HTTPException:
            raise
        except Exception as error:  # its text could quote an event
            _log.exception("a page failed")
            status, text = 500, f"this page failed ({type(error).__name__}); the console's log has the place"
        return await renderer.page(request, "error.html", status, code=status, text=text, problem=None)

    async def login(request: web.Request) -> web.Response:
        form = await request.post()
        back = local_path(form.get("back"), "/")
        if not access.is_token(str(form.get("token", ""))):
            return await renderer.page(request, "login.html", 401, back=back, is_wrong=True)
        answer = web.Response(status=303, headers={"Location": back})
        is_secure = request.headers.get("Origin", "").startswith("https:")
        # Lax, so that a link in a chat or a pager opens its page.
        options = {"httponly": True, "samesite": "Lax", "secure": is_secure, "max_age": _SESSION_SECONDS}
        answer.set_cookie(COOKIE, access.session or "", **options)  # type: ignore[arg-type]
        return answer

    async def static(request: web.Request) -> web.FileResponse:
        return web.FileResponse(_FILES[request.path], headers={"Cache-Control": "no-cache"})

    async def add_headers(_: web.Request, answer: web.StreamResponse) -> None:
        answer.headers.update(HEADERS)

    app = web.Application(middlewares=[guarded], client_max_size=_LARGEST_FORM)
    app.add_routes([*Views(sources, renderer).routes(), web.post("/login", login)])
    app.add_routes(web.get(path, static) for path in _FILES)
    app.on_response_prepare.append(add_headers)
    return app


@asynccontextmanager
async def serving(
    topology: Topology, connection: Connection, access: Access, listener: socket.socket
) -> AsyncIterator[None]:
    """It answers whether or not Kafka does."""
    sources = Sources(topology, connection)
    runner = web.AppRunner(application(sources, access), access_log=None, shutdown_timeout=1)
    # The first chart loads fonts, which nobody's page should wait for.
    warming = asyncio.to_thread(Chart("", Axis(0, 1, is_time=True), Axis(0, 1), 100, 100).svg)
    async with first_error_group() as tasks:
        following = tasks.create_task(sources.run())
        tasks.create_task(warming)
        await runner.setup()
        try:
            await web.SockSite(runner, listener).start()
            yield
        finally:
            await runner.cleanup()
            following.cancel()


def listen(host: str, port: int) -> tuple[socket.socket, str]:
    """The socket, and its address for a browser."""
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise UserError(
            f"cannot listen on {host}:{port} ({error.strerror}); choose another --port, or 0 for any"
        ) from None
    return listener, f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
