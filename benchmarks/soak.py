"""One worker under steady traffic in which every other message has a new key. Its memory must level off."""

import argparse
import itertools
import time

from benchmarks import rig
from tests.support.broker import any_broker


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=20)
    parser.add_argument("--rate", type=int, default=1_000, help="messages a second")
    parser.add_argument("--memory", default="200MB", help="the worker's budget")
    options = parser.parse_args()

    keys = (f"new-{number}" if number % 2 else f"old-{number % 200}" for number in itertools.count())
    messages = rig.readings(keys)
    with any_broker() as broker, rig.deployment(broker) as shop:
        shop.create()
        shop.define(
            {"p": {"topic": shop.topic, "key": "device"}},
            top={"memory": options.memory},
            session_timeout="10s",
        )
        worker, producer = shop.start(untouched=True).ready(), shop.kafka.producer()
        began, pid = time.monotonic(), worker.process.pid
        print("minute     events     keys    evicted  state MB  mean MB  peak MB  snapshots  their seconds")
        for minute in range(1, options.minutes + 1):
            samples = []
            for second in range(60 * minute - 59, 60 * minute + 1):
                for key, value in itertools.islice(messages, options.rate):
                    producer.produce(shop.topic, value, key)
                producer.flush()
                samples.append(rig.megabytes(pid))
                time.sleep(max(0, began + second - time.monotonic()))
            print(
                f"{minute:6} {worker.metric('events_total'):10,.0f} {worker.metric('keys'):8,.0f}",
                f"{worker.metric('evicted_keys_total'):10,.0f} {worker.metric('state_bytes') / 1e6:9.0f}",
                f"{sum(samples) / len(samples):8.0f} {rig.peak_megabytes(pid):8.0f}",
                f"{worker.metric('snapshot_seconds_count'):10.0f}",
                f"{worker.metric('snapshot_seconds_sum'):14.1f}",
                flush=True,
            )
        shop.settle()
        sent, scored = (shop.kafka.ends(topic)[0] for topic in (shop.topic, f"{shop.app}.p.scores"))
        print(f"{sent:,} messages sent, {scored:,} scores")


if __name__ == "__main__":
    main()
