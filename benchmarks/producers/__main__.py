"""From a real producer through Apache Kafka and `init` to the alert of a planted fault.

    python -m benchmarks.producers collectd rsyslog rsyslog-json debezium

A worker runs on the topology that `init` writes. The exit status is 1 if a fault gives no alert.
Each producer's module says what it needs.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from subprocess import check_output

from benchmarks.producers.collectd import Collectd
from benchmarks.producers.debezium import Debezium
from benchmarks.producers.rsyslog import Rsyslog, RsyslogJson
from tests.support import kafka_data
from tests.support.broker import LocalBroker
from tests.support.workers import Worker, until

PRODUCERS = {"collectd": Collectd, "rsyslog": Rsyslog, "rsyslog-json": RsyslogJson, "debezium": Debezium}
HISTORY_SECONDS, QUIET_SECONDS, FAULT_SECONDS = 15, 45, 15


def finds_the_fault(producer, folder, broker):
    topic, topology = producer.topic, folder / "topology.yaml"
    kafka_data.make_topic(broker, topic)
    producer.start()
    until(lambda: kafka_data.read(broker, topic), "the producer's first message")
    producer.work(HISTORY_SECONDS)
    topology.write_bytes(check_output([sys.executable, "-m", "stream_ad", "init", topic, "--broker", broker]))
    print(topology.read_text())

    worker = Worker(topology, folder / "worker", [], untouched=True)
    try:
        while worker.get("/readyz")[0] != 200:
            producer.work(1)
        producer.work(QUIET_SECONDS)
        planted = time.time()
        producer.plant_fault()
        producer.work(FAULT_SECONDS)
        events, letters = worker.metric("events_total"), worker.metric("dead_letters_total")
    finally:
        worker.stop()

    delays, others = [], 0
    [alerts] = (it for it in kafka_data.topic_names(broker) if it.endswith(".alerts"))
    for message in kafka_data.read(broker, alerts):
        alert, delay = json.loads(message.value()), message.timestamp()[1] / 1000 - planted
        if alert["status"] == "firing":
            print(f"{delay:+6.1f} s  {alert['severity']}  {alert['key'] or '-'}  {alert['summary']}")
            if delay > 0 and producer.fault in alert["summary"]:
                delays.append(delay)
            else:
                others += 1
    outcome = f"alerted after {min(delays):.1f} s" if delays else "was missed"
    print(f"{events:,.0f} events, {letters:.0f} dead letters, {others} other alerts. The fault {outcome}.\n")
    return bool(delays)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("producers", nargs="+", choices=PRODUCERS)
    os.environ.pop("KAFKA_BROKERS", None)  # it would override the broker that `init` writes
    missed = []
    for name in parser.parse_args().producers:
        with (
            tempfile.TemporaryDirectory() as folder,
            LocalBroker() as broker,
            closing(PRODUCERS[name](Path(folder), broker.address)) as producer,
        ):
            if not finds_the_fault(producer, Path(folder), broker.address):
                missed.append(name)
    sys.exit(f"no alert came for {', '.join(missed)}" if missed else None)


if __name__ == "__main__":
    main()
