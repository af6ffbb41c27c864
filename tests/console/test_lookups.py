"""Streams in which a key and a time do not name one event, and marks that outlive their events."""

import html
import json
import random
import re
import uuid
from types import SimpleNamespace

import pytest

from tests.support.alerting import MONDAY, rounds
from tests.support.console import Console
from tests.support.shop import Shop
from tests.support.workers import until


def records(count, fault, seed, second=lambda at: at):
    dice = random.Random(seed)
    for at in range(count):
        row = {"at": MONDAY + second(at), "amount": round(dice.gauss(50, 5), 2), "items": dice.randint(1, 5)}
        row |= {"card": f"CARD{at}", "note": "plain", "api_token": "usual"}
        yield row | (
            {"amount": 9_999, "note": f"paid with CARD{at}", "api_token": "TOKEN9"} if at == fault else {}
        )


@pytest.fixture(scope="module")
def site(broker, tmp_path_factory):
    with Shop(tmp_path_factory.mktemp("lookups"), broker, f"t{uuid.uuid4().hex[:10]}") as shop:
        dice, series = random.Random(0), {"kind": "metrics", "key": "host"}
        pipelines = {
            "busy": {"redact": ["card"], "alerts": {"false_alarms": "1e-5"}},
            "untimed": {"redact": ["at"], "alerts": {"false_alarms": "1e-5"}},
            "fleet": series | {"alerts": {"limits": {"x": {"above": 500}}}},
            "windows": {"kind": "metrics", "window": "10m", "alerts": {}},
        }
        fleet = rounds(130, 80, lambda host, turn: round(dice.gauss(100, 1) + 60 * (turn > 75), 1))
        counts = [200 if window == 60 else dice.randint(18, 24) for window in range(64)]
        inputs = {
            "busy": [
                records(1_500, 1_200 * (it == 1) or None, it, lambda at: at // 500 * 20) for it in range(2)
            ],
            "untimed": [records(1_500, 1_000, 2)],
            "fleet": [[*fleet[:5_000], fleet[5_000] | {"host": "new", "x": 900}, *fleet[5_000:]]],
            "windows": [
                [{"at": MONDAY + 600 * at + it} for at, count in enumerate(counts) for it in range(count)]
            ],
        }
        for name, partitions in inputs.items():
            shop.kafka.create(topic := f"{shop.app}.{name}-in", len(partitions))
            pipelines[name] |= {"topic": topic, "time": "at", "feedback": {"topic": f"{topic}.labels"}}
            for partition, rows in enumerate(partitions):
                shop.kafka.send(topic, [(None, json.dumps(it).encode()) for it in rows], partition=partition)
        shop.pipelines(**pipelines)
        shop.start()
        shop.settle()
        with Console(shop.topology) as console:
            for name in pipelines:
                console.shows("/incidents/", f"/?pipeline={name}")
            yield SimpleNamespace(shop=shop, console=console.shows("130 entities"))


def words(site, path):
    status, text, headers = site.console.request(path)
    if status == 302:
        return words(site, headers["Location"])
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", text)).split())


def marked(site, event, label, **more):
    assert site.console.request("/label", {"id": event, "label": label} | more)[0] == 303
    until(lambda: "data-soon" not in site.console.text("/feedback"), "the learning")
    return words(site, "/feedback")


def test_the_odd_event_is_found_in_any_partition_among_hundreds_of_the_same_time(site):
    for query in (f"at={MONDAY}", f"at={MONDAY + 40}&id=busy/1/1200"):
        assert re.search(r"It alerted .* busy/1/1200", words(site, f"/lookup?pipeline=busy&{query}"))
    assert "Under the threshold" in words(site, f"/lookup?pipeline=busy&at={MONDAY + 40}&id=busy/0/1400")
    path = site.console.request("/alerts/busy/1/1200")[2]["Location"]
    assert "busy/1/1200" in re.search(r'data-readouts="(.*?)"', site.console.text(path))[1]


def test_a_limit_and_a_window_are_told_by_the_event_that_alerted(site):
    assert "It passed a limit" in words(site, f"/lookup?pipeline=fleet&key=new&at={MONDAY + 38 * 60}")
    assert (
        "It alerted"
        in words(site, f"/lookup?pipeline=windows&at={MONDAY + 36_000 + 590}").split("Just before")[0]
    )


def test_each_alert_of_a_large_incident_is_found_and_keys_that_fit_whole_come_first(site):
    incident = [json.loads(it.value()) for it in site.shop.kafka.read(f"{site.shop.app}.incidents")]
    listed = {it["key"] for it in max(incident, key=lambda it: it["member_count"])["members"]}
    key = max({f"h{at}" for at in range(130)} - listed)
    assert "130 entities" in words(site, f"/?q={key}:")
    alerts = (json.loads(it.value()).get("alert") for it in site.shop.kafka.read(f"{site.shop.app}.grouping"))
    page = words(site, f"/alerts/{next(it['id'] for it in alerts if it and it['key'] == key)}")
    assert f"Mute {key}" in page and "Alerts of this incident" in page
    assert "And 70 more" in words(site, "/lookup?pipeline=fleet&key=h")


def test_a_rule_and_its_links_show_nothing_that_a_record_hides(site):
    shown = marked(site, "busy/1/1200", "false")
    assert "Do not alert" in shown and not re.search("CARD|TOKEN9", shown)
    assert "CARD" not in words(site, "/alerts/busy/1/1200") + str(
        [it.value() for it in site.shop.output("alerts", "busy")]
    )
    marked(site, "untimed/0/1000", "false")
    link = html.unescape(
        re.search(r'href="(/lookup\?pipeline=untimed.*?)"', site.console.text("/feedback"))[1]
    )
    assert str(MONDAY + 1_000) not in link and "amount 9,999" in words(site, link)


def test_a_mark_is_for_the_event_that_was_seen_and_can_be_undone_after_the_input_has_expired(site):
    assert "another event has the id" in marked(site, "fleet/0/10300", "false", time="2020-01-01T00:00:00Z")
    for offset in (10_300, 10_301):
        assert f"fleet/0/{offset} of" in marked(site, f"fleet/0/{offset}", "false")
    site.shop.kafka.expire(f"{site.shop.app}.fleet-in", 0, 10_401)
    shown = marked(site, "fleet/0/10300", "forget")
    assert "fleet/0/10301 of" in shown and "fleet/0/10300" not in shown
