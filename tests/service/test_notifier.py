"""Workers, Apache Kafka and two real Alertmanagers."""

import json
import signal

import pytest

from tests.support.monitoring import ALERTMANAGER, Alertmanager, lacking, webhook
from tests.support.workers import until
from tests.support.workloads import payments


@pytest.fixture
def pager():
    with webhook() as pager:
        yield pager


@pytest.fixture
def replicas(require, tmp_path, pager):
    """The first of them pages."""
    require(lacking(ALERTMANAGER), "The notifier")
    route = {"receiver": "pager", "group_wait": "0s", "group_interval": "1s"}
    receiver = {"name": "pager", "webhook_configs": [{"url": pager.url}]}
    (tmp_path / "paging.yml").write_text(json.dumps({"route": route, "receivers": [receiver]}))
    with (
        Alertmanager(tmp_path / "first", tmp_path / "paging.yml") as first,
        Alertmanager(tmp_path / "second") as second,
    ):
        yield first, second


def test_each_replica_follows_an_incident_through_a_crash_a_hang_and_a_loss_of_its_memory(
    shop, replicas, pager
):
    first, second = replicas
    calm = (each for each in payments() if json.loads(each[1])["amount"] < 1_000)

    def send_calm(count):
        shop.kafka.send(shop.topic, [next(calm) for _ in range(count)], partition=0)

    shop.create(partitions=2)
    alertmanager = {"urls": [each.url for each in replicas], "shortest": "0s"}
    alerts = {"false_alarms": "1e-4", "labels": {"on-call": "payments"}}
    shop.pipelines(alertmanager=alertmanager, p={"alerts": alerts})
    workers = [shop.start().ready() for _ in range(2)]

    second.process.send_signal(signal.SIGSTOP)
    send_calm(4_000)
    shop.send_values(json.dumps(json.loads(next(calm)[1]) | {"amount": 1e9}).encode(), partition=0)
    shop.settle()
    (alert,) = until(lambda: first.firing(pipeline="p", on_call="payments"), "the alert")
    assert alert["annotations"]["summary"].startswith("p: amount is")
    assert alert["annotations"]["id"] == "p/0/4000"

    (notifier,) = [worker for worker in workers if worker.metric("notifier_up", alertmanager=first.url)]
    notifier.kill()
    second.kill()
    second.start()
    (again,) = until(second.firing, "the other worker to tell the replica that knows nothing")
    assert (again["labels"], again["startsAt"]) == (alert["labels"], alert["startsAt"])

    send_calm(300)
    # An alert that merely ran out would take four minutes.
    until(lambda: not second.firing() and pager.heard[1:], "the alert to resolve")
    assert [it["status"] for it in pager.heard] == ["firing", "resolved"]
