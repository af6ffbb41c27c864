import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from stream_ad.topology.schema import Topology
from tests.support.broker import free_port
from tests.support.commands import stream_ad
from tests.support.console import WIDTHS, Console, page_of, sees

TOKEN = "correct horse battery"
MUTE = {"entity": "web-1", "for": "soon"}  # what gets through is refused for its length, with status 400


def console_with(token):
    return Console(Topology(app="shop", pipelines={"p": {"topic": "in"}}), token, f"127.0.0.1:{free_port()}")


@pytest.mark.parametrize(
    ("token", "cause"), [("", "needs a token"), ("short", "at least 16"), (" \t", "at least 16")]
)
def test_beyond_loopback_it_does_not_start_without_a_good_token(tmp_path, monkeypatch, token, cause):
    monkeypatch.setenv("STREAM_AD_CONSOLE_TOKEN", token)
    (topology := tmp_path / "shop.yaml").write_text("{app: shop, pipelines: {p: {topic: in}}}")
    result = stream_ad("console", topology, "--host", "0.0.0.0")
    assert result.status == 2 and cause in result.err


def test_without_a_token_it_answers_only_to_the_names_of_loopback():
    with console_with(None) as console:
        statuses = [
            console.request("/lookup", Host=it)[0] for it in ("localhost:1", "[::1]", "shop.example", "[")
        ]
        assert statuses == [200, 200, 403, 403]


@pytest.mark.parametrize("width", WIDTHS.values(), ids=WIDTHS)
def test_with_a_token_a_link_leads_through_the_sign_in_to_its_page(browser, width):
    with console_with(TOKEN) as console, page_of(browser, console.url, width) as page:
        assert page.goto("/lookup?key=web-1").status == 401 and "shop" not in page.content()
        for token, text in (("wrong", "That is not the token"), (TOKEN, "Look up a key")):
            page.fill("[name=token]", token)
            page.get_by_role("button").click()
            sees(page, text)
        assert page.input_value("[name=key]") == "web-1"
        (cookie,) = page.context.cookies()
        assert cookie["httpOnly"] and TOKEN not in cookie["value"]


def test_a_token_guards_changes_and_may_come_as_a_header():
    with console_with(TOKEN) as console:
        logins = [{}, {"Authorization": "Bearer wrong"}, {"Cookie": "stream-ad-console=é"}]
        assert [console.request("/mute", MUTE, **it)[0] for it in logins] == [401] * 3
        assert console.request("/mute", MUTE, Authorization=f"Bearer {TOKEN}")[0] == 400
        assert console.request("/healthz")[0] == 200
        for back in ("//shop.example", "/\\shop.example", "https://shop.example", "/\r\nX: y"):
            assert console.request("/login", {"token": TOKEN, "back": back})[2]["Location"] == "/"


def test_another_site_can_neither_post_to_it_nor_frame_it(browser):
    class OtherSite(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            form = f'<form method=post action="{console.url}/mute"><button>Go</button></form>'
            self.wfile.write(f'<iframe src="{console.url}/lookup"></iframe>{form}'.encode())

    with console_with(None) as console, HTTPServer(("127.0.0.1", 0), OtherSite) as other:
        threading.Thread(target=other.serve_forever, args=(0.05,), daemon=True).start()
        page = browser.new_page()
        page.goto(f"http://127.0.0.1:{other.server_port}")
        assert "Look up" not in page.frames[1].content()
        with page.expect_navigation():
            page.get_by_role("button").click()
        assert "came from another site" in page.content()
        page.close()
        other.shutdown()
        # A browser sends only Origin to an address that is neither loopback nor https.
        origins = ("http://shop.example", "null", console.url)
        assert [console.request("/mute", MUTE, Origin=it)[0] for it in origins] == [403, 403, 400]
