"""Each job of the console in Chromium, on Apache Kafka and a real worker, at both widths."""

import json
import random
import re
import time
import uuid
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from tests.support.console import WIDTHS, Console, page_of, sees
from tests.support.shop import Shop
from tests.support.texts import kitchen, space
from tests.support.workers import until

MARKUP = "</svg></title><img src=x onerror=alert(1)>\"'&amp;$x^2$"
START, ROUNDS = 1_772_452_800, 400  # 2 March 2026, 12:00 UTC
SECRET = "tok-secret"


def stamp(turn):
    return datetime.fromtimestamp(START + 60 * turn, UTC).isoformat()


def readings(first, last):
    """web-3 spikes and recovers, web-2 drops, a late host is still young, and web-5 fails at the end."""
    dice = random.Random(first)
    for turn in range(first, last):
        for host in [*(f"web-{at}" for at in range(6)), MARKUP, *["young"] * (turn >= ROUNDS - 10)]:
            high = (host, turn) in {("web-3", 200), (MARKUP, 120)} or (
                host == "web-5" and 390 <= turn < ROUNDS
            )
            cpu = dice.gauss(40, 1) + 50 * high - 30 * ((host, turn) == ("web-2", 300))
            yield (
                host,
                {"at": stamp(turn), "host": host, "cpu": round(cpu, 1), "disk": round(dice.gauss(9, 1), 1)},
            )


def payments():
    dice = random.Random(0)
    for at in range(1_500):
        amount = 98_765 if at == 1_200 else round(dice.gauss(50, 5), 2)
        private = {"card": f"{SECRET}{at}", "api_token": f"{SECRET}!{at}", "internal": SECRET}
        note = f"by ann{at}@example.org with {private['card']} {MARKUP}"
        yield (
            None,
            {"at": stamp(at / 6 + 2), "amount": amount, "items": dice.randint(1, 5), "note": note} | private,
        )


def lines():
    for at in range(1_500):
        text = f"Ledger corrupted for {SECRET}{at} {MARKUP}" if at == 1_400 else f"Served order {at}"
        text += f"\n\tat Ledger.save({SECRET}{at})" * (at == 1_400)
        level = "ERROR" if at == 1_400 else "INFO"
        yield None, {"at": stamp(at / 6), "level": level, "message": text, "card": f"{SECRET}{at}"}


def tickets():
    texts = [*kitchen(700), {"text": "Zyxqv wjkfp " + space(1)[0]["text"]}, *kitchen(5)]
    return [(None, it | {"at": stamp(500 + at)}) for at, it in enumerate(texts)]


def send(shop, name, events):
    messages = [(key and key.encode(), json.dumps(event).encode()) for key, event in events]
    shop.kafka.send(f"{shop.app}.{name}-in", messages)


@pytest.fixture(scope="module")
def site(broker, tmp_path_factory):
    with Shop(tmp_path_factory.mktemp("console"), broker, f"t{uuid.uuid4().hex[:10]}") as shop:
        hosts = {"kind": "metrics", "key": "host", "alerts": {"direction": "up"}, "time_zone": "Europe/Paris"}
        pipelines = {
            "hosts": hosts,
            "sparse": hosts | {"outputs": {"only_anomalies": True}, "filter": {"host": "web-3"}},
            "payments": {"redact": ["card"], "ignore": ["internal"], "alerts": {"false_alarms": "1e-5"}},
            "logs": {"kind": "logs", "redact": ["card"], "alerts": {}},
            "tickets": {"kind": "text", "detectors": ["ngram"]},
        }
        for name, settings in pipelines.items():
            settings |= {"topic": f"{shop.app}.{name.replace('sparse', 'hosts')}-in", "time": "at"}
            settings |= {"feedback": {"topic": f"{shop.app}.{name}.labels"}}
        inputs = {"hosts": readings(0, ROUNDS), "payments": payments(), "logs": lines(), "tickets": tickets()}
        for name, events in inputs.items():
            shop.kafka.create(f"{shop.app}.{name}-in", 2 if name == "hosts" else 1)
            send(shop, name, events)
        shop.kafka.send(f"{shop.app}.payments-in", [(None, b"not JSON")] * 3)
        shop.pipelines(top={"console": "https://anomalies.example"}, **pipelines)
        shop.start()
        with Console(shop.topology) as console:
            shop.settle()
            for pipeline in pipelines:
                console.shows("/incidents/", f"/?pipeline={pipeline}")
            console.shows("web-5: cpu").shows("web-3: cpu", "/?status=resolved")
            yield SimpleNamespace(shop=shop, console=console)


@pytest.fixture(params=["desktop", pytest.param("phone", marks=pytest.mark.slow)])
def page(browser, site, request):
    with page_of(browser, site.console.url, WIDTHS[request.param]) as page:
        yield page


def alert_of(site, pipeline, key=None):
    alerts = [json.loads(it.value()) for it in site.shop.output("alerts", pipeline)]
    return next(it for it in alerts if it["key"] == key)


def box(locator):
    return locator.locator("visible=true").first.evaluate("it => it.getBoundingClientRect().toJSON()")


def test_the_list_is_rendered_on_the_server_with_the_open_incidents_first(browser, site):
    with page_of(browser, site.console.url, java_script_enabled=False) as page:
        page.goto("/")
        assert "web-5: cpu" in page.inner_text("#open") and "web-3: cpu" in page.inner_text("#resolved")
        page.fill("[name=q]", "ledger")
        page.get_by_role("button", name="Search").click()
        assert "Ledger" in page.inner_text("#list") and "web-" not in page.inner_text("#list")


def test_search_and_filters_narrow_the_list_as_one_types(page):
    page.goto("/")
    page.fill("[name=q]", "CPU web-3")
    page.get_by_text("web-5: cpu").wait_for(state="detached")
    sees(page, "web-3: cpu")
    page.select_option("[name=pipeline]", "tickets")
    sees(page, "No incident matches")
    page.reload()
    assert page.input_value("[name=q]") == "CPU web-3"
    page.goto("/?status=open&pipeline=hosts")
    assert page.locator("#resolved").count() == 0 and page.locator("#open li").count() == 1


def test_an_alert_links_to_its_series_with_the_band_the_threshold_and_what_else_was_unusual(site, page):
    alert = alert_of(site, "hosts", "web-3")
    assert alert["url"] == f"https://anomalies.example/alerts/{alert['id']}"
    page.goto(alert["url"].removeprefix("https://anomalies.example"))
    incidents = [json.loads(it.value()) for it in site.shop.kafka.read(f"{site.shop.app}.incidents")]
    assert page.url.split("?")[0].replace(site.console.url, "https://anomalies.example") in {
        it["url"] for it in incidents
    }
    sees(page, "began 2 Mar 2026 16:20:00 CET")

    series, scores = page.locator("#charts figure").all()
    value, band, spike, opened = (
        box(series.locator(it)) for it in (".value", ".expected", ".flagged", ".alert")
    )
    assert (
        spike["x"]
        == pytest.approx(value["x"] + value["width"] / 2, abs=8)
        == pytest.approx(opened["x"], abs=12)
    )
    assert spike["y"] < band["y"] and band["width"] == pytest.approx(value["width"], abs=4)
    assert box(scores.locator(".flagged"))["y"] < box(scores.locator(".threshold"))["y"]

    sees(page, "scores nearest to it", "#others")
    assert "98,765" in page.inner_text("#others")
    assert "web-5" not in page.inner_text("#others")
    page.get_by_role("link", name="disk").click()
    sees(page, "disk", "#charts figcaption")


def test_a_point_of_a_chart_is_read_out_and_leads_to_its_verdict(site, page):
    page.goto(f"/alerts/{alert_of(site, 'hosts', 'web-3')['id']}")
    drawing = page.locator("#charts .value").locator("visible=true").first
    drawing.scroll_into_view_if_needed()
    value = box(drawing)
    page.mouse.move(*(first := (value["x"] - 3, value["y"] + 20)))
    assert re.fullmatch(r"14:21:00 · [\d.]+, expected [\d.]+ to [\d.]+", page.inner_text("#charts output"))
    page.mouse.click(*first)
    sees(page, "2 Mar 2026 14:21:00 CET", "#verdict")


def test_a_record_shows_its_fields_and_nothing_private(site, page):
    page.goto("/alerts/payments/0/1200")
    rows = dict(it.split("\t", 1) for it in page.locator("#event tbody tr").all_inner_texts())
    assert re.match(r"98,765\s+usually [\d.]+ to [\d.]+; \d+% of the blame", rows["amount"])
    assert rows["note"].strip() == f"by [redacted] with [redacted] {MARKUP}"
    assert rows["card"].strip() == rows["api_token"].strip() == "[redacted]" and "internal" not in rows
    assert SECRET not in page.content()


def test_a_log_line_and_a_text_stand_among_their_neighbours_with_the_words_to_blame(page):
    page.goto("/alerts/logs/0/1400")
    own = page.locator(".quotes [aria-current]")
    assert f"Ledger corrupted for [redacted] {MARKUP}" in own.inner_text() and "ERROR" in own.inner_text()
    assert "Ledger" in own.locator("mark").all_inner_texts()
    sees(page, "at Ledger.save([redacted])", ".frame")
    sees(page, "Served order 1399")
    assert SECRET not in page.content()
    page.goto("/alerts/tickets/0/700")
    sees(page, "Zyxqv", ".quotes [aria-current]")
    assert page.locator(".quotes mark").count() > 0


def test_markup_in_a_key_stays_text_on_every_page_and_can_be_muted(site, page):
    page.goto("/")
    sees(page, f"{MARKUP}: cpu").click()
    sees(page, MARKUP, "#charts h2")
    page.get_by_role("button", name="Mute").click()
    sees(page, "Muted until")
    page.get_by_role("link", name="Feedback").click()
    sees(page, MARKUP, "#mutes")
    assert page.locator("main img").count() == 0
    page.get_by_role("button", name="Unmute").click()
    sees(page, "None.", "#mutes")


def test_with_only_anomalies_a_page_shows_those_and_says_why_not_more(site, page):
    page.goto(f"/alerts/{alert_of(site, 'sparse', 'web-3')['id']}")
    sees(page, "Kafka holds no score of an ordinary event")
    series = page.locator("#charts figure").first
    assert len(json.loads(series.get_attribute("data-readouts"))) >= ROUNDS  # from the input
    assert box(series.locator(".flagged"))["y"] == pytest.approx(box(series.locator(".value"))["y"], abs=5)
    page.goto("/lookup?pipeline=sparse&key=web-1")
    sees(page, "Kafka holds no score of an ordinary event", "#verdict")


def test_a_lookup_says_why_a_key_did_or_did_not_alert(page):
    def look_up(key, at):
        page.goto("/lookup")
        page.fill("[name=key]", key)
        page.fill("[name=at]", at)
        with page.expect_navigation():
            page.get_by_role("button", name="Look up").click()
        return page.inner_text("#result")

    assert re.search(
        r"Under the threshold\s+Its score was \d\.\d, and the threshold \d",
        look_up("web-1", "2026-03-02 16:20"),
    )
    assert re.search(r"Held by the policy.*alerts\.direction", look_up("web-2", stamp(300)), re.S)
    assert re.search(r"Warming up.*too few events.*\d+ more events", look_up("youn", stamp(395)), re.S)
    assert "Part of an open alert" in look_up("web-5", stamp(392))
    assert "Which key?" in look_up("web", stamp(100)) and page.locator("#similar a").count() == 6
    assert "No score found" in look_up("db-1", "")
    assert "takes a length such as 15m" in look_up("web-1", "teatime")
    assert "It alerted" in look_up("web-3", "2026-03-02 16:20")
    page.get_by_role("link", name="See the alert").click()
    sees(page, "web-3: cpu", "h1")


def test_health_has_the_lag_the_keys_and_the_dead_letters(page):
    page.goto("/health")
    sees(page, "1 worker")
    figures = page.locator("#pipeline-hosts dl").inner_text().split("\n")
    assert dict(zip(figures[::2], figures[1::2], strict=True)) == {
        "lag, in messages": "0",
        "keys watched": "7",
        "warming up": "1",
        "not watched": "0",
        "dead letters": "0",
    }
    assert re.search(r"3\s+invalid_json", page.inner_text("#pipeline-payments"))


def test_a_click_makes_a_rule_that_the_worker_follows_until_it_is_undone(site, page):
    shop, (worker,) = site.shop, site.shop.workers

    def clicks(name, then):
        before = worker.metric("feedback_changes_total", pipeline="payments")
        page.get_by_role("button", name=name).click()
        sees(page, then, "#status")
        until(lambda: worker.metric("feedback_changes_total", pipeline="payments") > before, "the worker")

    def score_of_another():
        *usual, odd = [it for _, it in payments()][1_150:1_201]
        send(
            shop, "payments", [(None, it | {"at": stamp(1_000 + time.time() % 1e4)}) for it in (*usual, odd)]
        )
        shop.settle()
        return json.loads(shop.output("scores", "payments")[-1].value())

    page.goto("/alerts/payments/0/1200")
    clicks("False alarm", "Marked as a false alarm")
    assert re.match(r"Do not alert when amount is [\d,]+ to [\d,]+", page.inner_text(".rule"))
    assert score_of_another()["suppressed_by"] == "console-suppress-1"
    clicks("Undo", "False alarm")
    assert score_of_another()["anomaly"]
    labels = [json.loads(it.value())["label"] for it in shop.kafka.read(f"{shop.app}.payments.labels")]
    assert labels[-2:] == [False, None]


def test_an_open_page_follows_its_incident_and_the_list_gains_new_ones(browser, site):
    with page_of(browser, site.console.url) as incident, page_of(browser, site.console.url) as listing:
        incident.goto(f"/alerts/{alert_of(site, 'hosts', 'web-5')['id']}")
        listing.goto("/")
        later = list(readings(ROUNDS, ROUNDS + 60))
        next(it for host, it in reversed(later) if host == "web-0")["cpu"] = 99
        send(site.shop, "hosts", later)
        sees(incident, "recovered", "#status")
        sees(listing, "web-0: cpu is 99", "#open")
