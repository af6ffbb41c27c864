"""Pages with nothing to show yet, pages that cannot show all, and pictures."""

import json
import random
import socket
from contextlib import ExitStack

import pytest

from stream_ad.console import evidence
from stream_ad.service.transport import probe
from stream_ad.topology.schema import Topology
from tests.support import pictures
from tests.support.alerting import rounds
from tests.support.broker import free_port
from tests.support.console import WIDTHS, Console, page_of, sees

pytestmark = pytest.mark.slow


@pytest.fixture
def pages(browser):
    """Opens a console, and gives it with a page of each width."""
    with ExitStack() as opened:

        def pages(topology, **options):
            console = opened.enter_context(Console(topology, **options))
            return console, [
                opened.enter_context(page_of(browser, console.url, it)) for it in WIDTHS.values()
            ]

        yield pages


def all_see(pages, path, text, within="main"):
    for page in pages:
        if path:
            page.goto(path)
        sees(page, text, within)


def test_it_loads_while_kafka_is_silent_and_says_so_when_it_is_away(pages, monkeypatch):
    monkeypatch.setattr(probe, "CONNECT_SECONDS", 600)
    topology = Topology(app="shop", pipelines={"p": {"topic": "in"}})
    with socket.create_server(("127.0.0.1", 0)) as silent:
        _, both = pages(topology, broker=f"127.0.0.1:{silent.getsockname()[1]}")
        all_see(both, "/", "Reading the incidents from Kafka")
    console, both = pages(topology, broker=f"127.0.0.1:{free_port()}")
    console.shows("Kafka does not answer")
    all_see(both, "/", "connection refused")
    all_see(both, "/health", "connection refused", "#health")
    all_see(both, "/nowhere", "There is no such page")


def test_it_begins_empty_and_tells_what_is_not_watched_or_has_gone(pages, shop, monkeypatch):
    shop.create()
    shop.pipelines(p={"kind": "metrics", "key": "host", "time": "at", "memory": "1MiB", "alerts": {}})
    console, both = pages(shop.topology)
    console.shows("No worker")
    all_see(both, "/", "No worker has run yet")
    worker = shop.start()
    all_see(both, None, "No incidents so far")

    dice = random.Random(0)
    rows = rounds(300, 90, lambda host, turn: round(dice.gauss(100, 1), 1))
    shop.send_values(*(json.dumps(it).encode() for it in rows))
    shop.settle()
    scores = [json.loads(it.value()) for it in shop.output("scores")[-300:]]
    crowded = [it["key"] for it in scores if "no room" in it.get("waiting", {}).get("reason", "")]
    all_see(both, f"/lookup?pipeline=p&key={crowded[0]}", "Not watched", "#verdict")
    worker.stop()
    all_see(both, "/health", "Not watched, for lack of memory")
    all_see(both, None, "No worker is running")
    both[0].get_by_role("link", name="See the alert").click()
    sees(both[0], "This alert is about the pipeline")

    monkeypatch.setattr(evidence, "_QUICK_SECONDS", 0)
    assert "Searching further" in console.text("/lookup?pipeline=p&key=h1")
    all_see(both, "/lookup?pipeline=p&key=h1", "Just before and after")
    all_see(both, "/incidents/p/0/1", "There is no incident p/0/1")

    both[0].goto("/")
    console.__exit__()
    sees(both[0], "The console does not answer")


def test_nothing_is_shown_or_learned_while_a_path_in_redact_matches_nothing(pages, shop):
    shop.create()
    shop.pipelines(p={"redact": ["contry"]})
    shop.send(1_500)
    worker = shop.start()
    console, (page, _) = pages(shop.topology)
    console.shows("/incidents/")
    shop.settle()
    worker.stop()
    name = json.loads(shop.output("alerts")[0].value())["id"]
    page.goto(f"/alerts/{name}")
    sees(page, "has the field 'contry'", "#event")
    page.get_by_role("button", name="False alarm").click()
    sees(page, "Nothing was changed")
    assert "shop-" not in page.content()

    shop.kafka.expire(shop.topic, 0, 1_500)
    shop.kafka.delete(f"{shop.app}.p.scores")
    console.shows("The scores cannot be shown", page.url.removeprefix(console.url))
    page.reload()
    sees(page, "past retention", "#event")


def test_a_picture_has_its_heat_map(pages, shop, tmp_path):
    shop.create()
    encoder = {"embedding": {"encoder": str(pictures.tiny_encoder(tmp_path / "encoder"))}}
    shop.pipelines(p={"kind": "images", "detectors": [encoder], "alerts": {"false_alarms": "0.004"}})
    shop.send_values(*pictures.sound_plates(140), pictures.stained().file())
    shop.start()
    console, both = pages(shop.topology)
    console.shows("/incidents/", "/?q=p/0/140")
    all_see(both, "/alerts/p/0/140", "This alert cannot be marked")
    for page in both:
        picture, heat, blamed = (
            page.locator(f"#event {it}").first.bounding_box() for it in ("img", ".heat", ".blamed")
        )
        assert heat == pytest.approx(picture, abs=1) and 0 < blamed["width"] < picture["width"] / 2
        assert page.locator("#event img").evaluate("it => it.naturalWidth") == 64
