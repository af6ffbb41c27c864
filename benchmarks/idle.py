"""The CPU that a worker takes while its topic has no new messages, on Apache Kafka."""

import argparse
import time
from contextlib import ExitStack

from benchmarks import rig
from tests.support.broker import any_broker

SETTLING_SECONDS = 45  # by then each partition has taken its last snapshot
PIPELINES = {
    "records": {},
    "records with a key": {"key": "device"},
    "routed metrics": {"kind": "metrics", "key": "device", "routing": "always"},
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--partitions", type=int, default=64)
    parser.add_argument("--seconds", type=int, default=30)
    options = parser.parse_args()
    events = 100 * options.partitions
    with any_broker() as broker, ExitStack() as running:
        workers = {}
        for name, settings in PIPELINES.items():
            shop = running.enter_context(rig.deployment(broker))
            shop.create(options.partitions)
            shop.kafka.send(shop.topic, rig.readings(f"d{n % 1_000}" for n in range(events)))
            scores = rig.define(shop, **settings)
            workers[name] = shop.start(untouched=True).process.pid
            rig.wait_for_output(shop, scores, events)
        time.sleep(SETTLING_SECONDS)
        before = {name: rig.cpu_seconds(pid) for name, pid in workers.items()}
        time.sleep(options.seconds)
        for name, pid in workers.items():
            print(f"{name}: {(rig.cpu_seconds(pid) - before[name]) / options.seconds:.1%} of a core")


if __name__ == "__main__":
    main()
