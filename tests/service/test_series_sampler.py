import random
import time

import pytest

from stream_ad.alerting.alerts import Alert, Member
from stream_ad.alerting.incidents import IncidentGrouper
from stream_ad.service import metrics, remote_write, series_sampler
from stream_ad.service.series_sampler import SeriesSampler
from stream_ad.topology.remote_write import RemoteWriteSettings
from tests.support.streams import Run, pipeline


def readings(hosts, ages, value=lambda host, age: 0):
    dice, now = random.Random(0), int(time.time())
    return [
        {
            "at": now - age,
            "host": f"h{host}",
            "x": dice.gauss(50, 1) + value(host, age),
            "y": dice.gauss(5, 1),
        }
        for age in ages
        for host in range(hosts)
    ]


def sampled(sampler, **settings):
    running = Run(pipeline(**{"kind": "metrics", "key": "host", "time": "at"} | settings))
    running.partition.observers = [sampler.observer(running.pipeline, 0)]
    return running


def values(samples, field="x"):
    labelled = ((dict(it.labels), it) for it in samples if it.metric == "stream_ad_series_value")
    return {labels["key"]: it.value for labels, it in labelled if labels["field"] == field}


def test_a_fleet_past_the_limit_keeps_to_it_and_a_faulty_host_still_gets_a_place():
    running = sampled(sampler := SeriesSampler("shop", 40))
    running.feed(readings(60, range(300, 100, -1)))
    assert len(values(sampler.take())) == 18  # of two fields each, in nine tenths of the places
    running.feed(readings(60, range(100, 90, -1), lambda host, age: 400 * ((host, age) == (59, 95))))
    taken = values(sampler.take())
    assert len(taken) == 19 and taken["h59"] > 400  # the oddest of the interval, and not the last
    assert sampler.take() == []


def test_places_are_given_up_by_keys_that_have_gone(monkeypatch):
    running = sampled(sampler := SeriesSampler("shop", 10))
    running.feed(readings(9, [50]))
    monkeypatch.setattr(series_sampler, "_KEPT_SECONDS", 0)
    assert "h8" not in values(sampler.take())
    running.feed(readings(9, [40])[-1:])
    assert list(values(sampler.take())) == ["h8"]


def test_a_partition_that_has_moved_leaves_its_places_to_the_others():
    sampled(sampler := SeriesSampler("shop", 10)).feed(readings(9, [50]))
    sampler.keep_only("test", [0])
    assert not sampler.has_room(True)
    sampler.keep_only("test", [1])
    assert sampler.has_room(True) and sampler.take() == []


def test_what_prometheus_would_refuse_is_left_out():
    running = sampled(sampler := SeriesSampler("shop", 10))
    running.feed(readings(1, [7_200, -7_200]))
    assert sampler.take() == []
    running.feed(readings(1, [10]))
    assert sampler.take()
    running.feed(readings(1, [20, 10]))
    assert sampler.take() == []


@pytest.mark.parametrize("redact", ["host", "x", "at", "misspelt"])
def test_nothing_that_is_redacted_is_sent(redact):
    sampled(sampler := SeriesSampler("shop", 10), redact=[redact]).feed(readings(2, range(100, 0, -1)))
    labels = {value for it in sampler.take() for _, value in it.labels}
    assert labels & {"h1", "x", "y"} == {"host": {"x", "y"}, "x": {"h1", "y"}}.get(redact, set())


def test_the_queue_is_bounded_and_only_a_refusal_for_good_loses_samples(monkeypatch):
    writer = remote_write.RemoteWriter("shop", RemoteWriteSettings(url="http://127.0.0.1:1"))
    running, posted = sampled(writer.sampler), []

    def flush(age, status):
        monkeypatch.setattr(writer._client, "send", lambda _, body, __: posted.append(body) or status)
        posted.clear()
        running.feed(readings(1, [age]))
        writer.flush()
        return len(posted)

    assert [flush(90 - at, status) for at, status in enumerate((503, 429, 204, 400, 204))] == [1, 1, 3, 1, 1]
    monkeypatch.setattr(remote_write, "_QUEUED_BYTES", 2.5 * len(posted[0]))
    assert [flush(50 - at, status) for at, status in enumerate((503, 503, 503, 503, 204))][-1] == 2


def test_the_list_of_incidents_is_bounded_and_a_storm_crowds_no_other_out():
    grouper = IncidentGrouper()
    for at, began in enumerate([0] * 900 + list(range(1, 41))):
        alert = Alert(f"p/0/{at}", "firing", "p", 0, at, f"h{at}", "then", "warning", 1e-9, 1, "", [])
        grouper.add(Member(alert, alert.key, began * 10**7, 0, "", ""))
    metrics.INCIDENTS.show(list(grouper.groups.values()))
    (family,) = metrics.INCIDENTS.collect()
    metrics.INCIDENTS.show([])
    assert len({it.labels["incident"] for it in family.samples}) == 41 and len(family.samples) == 60


def test_long_keys_that_differ_only_at_their_end_stay_apart():
    rows = [it | {"host": "x" * 300 + it["host"]} for it in readings(2, [50])]
    sampled(sampler := SeriesSampler("shop", 10)).feed(rows)
    assert len(keys := values(sampler.take())) == 2 and max(map(len, keys)) < 250
