"""A console in a thread of the test's process, and pages that hold it to its promises."""

import asyncio
import threading
import urllib.error
import urllib.request
from contextlib import contextmanager
from urllib.parse import urlencode

from stream_ad.console.access import Access
from stream_ad.console.server import listen, serving
from stream_ad.service.connection import resolve_connection
from tests.support.workers import PATIENCE, until

WIDTHS = {"desktop": 1280, "phone": 360}


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_):
        return None


_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}), _NoRedirects)


def request(url, form=None, **headers):
    """The status, the text and the headers. It follows no redirect."""
    try:
        answer = _direct.open(
            urllib.request.Request(url, form and urlencode(form).encode(), headers), timeout=PATIENCE
        )
    except urllib.error.HTTPError as refusal:
        answer = refusal
    with answer:
        return answer.status, answer.read().decode(), answer.headers


class Console:
    def __init__(self, topology, token=None, broker=None):
        self._listener, self.url = listen("127.0.0.1", 0)
        self._arguments = topology, resolve_connection(topology.kafka, broker), Access("127.0.0.1", token)
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve()))

    async def _serve(self):
        async with serving(*self._arguments, self._listener):
            while not self._stopping.is_set():
                await asyncio.sleep(0.05)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._thread.join()

    def request(self, path, form=None, **headers):
        return request(self.url + path, form, **headers)

    def text(self, path):
        return self.request(path)[1]

    def shows(self, text, path="/"):
        until(lambda: text in self.text(path), f"{path} to show {text!r}")
        return self


@contextmanager
def page_of(browser, url, width=WIDTHS["desktop"], **options):
    """Each page must load only from the console, run without an error, and fit its window."""
    context = browser.new_context(base_url=url, viewport={"width": width, "height": 800}, **options)
    page, heard = context.new_page(), []
    page.set_default_timeout(1000 * PATIENCE)
    page.on("request", lambda it: it.url.startswith((url, "data:")) or heard.append(it.url))
    page.on(
        "console", lambda it: it.type == "verbose" or "Failed to load" in it.text or heard.append(it.text)
    )
    page.on("pageerror", heard.append)
    page.on("dialog", heard.append)
    try:
        yield page
        assert not heard, heard
    finally:
        context.close()


def sees(page, text, within="main"):
    """Waits for it, and returns the innermost element that has it."""
    found = page.locator(within).get_by_text(text).locator("visible=true").first
    found.wait_for()
    # Not `evaluate`, which fails if the page reloads itself just then.
    page.wait_for_function("() => document.documentElement.scrollWidth <= innerWidth")
    return found
