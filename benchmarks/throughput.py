"""Events for each CPU-second of the worker, beside two baselines, on Apache Kafka.

Each program reads a backlog of 16-field records from one partition. The first tenth is not counted, so
that start-up is left out. With --scaling: time and memory for a backlog, and for one ten times as long.
"""

import argparse
import subprocess
import sys
import time

from benchmarks import rig
from tests.support.broker import any_broker
from tests.support.workers import until

KEYS = 10_000


def measure(shop, pid, topic, first, last):
    """Events a CPU-second, and a second, between these counts of output."""

    def reading_at(count):
        until(lambda: shop.kafka.ends(topic).get(0, 0) >= count, f"{count} messages in {topic}", 1_800)
        return shop.kafka.ends(topic)[0], rig.cpu_seconds(pid), time.monotonic()

    start = reading_at(first)
    events, cpu, wall = (after - before for before, after in zip(start, reading_at(last), strict=True))
    return events / cpu, events / wall, rig.peak_megabytes(pid)


def baseline(shop, name, events):
    target = f"{shop.app}.{name}"
    shop.kafka.create(target)
    command = [sys.executable, "-m", "benchmarks.baselines", name, shop.broker, shop.topic, target]
    with subprocess.Popen(command) as program:
        try:
            return measure(shop, program.pid, target, events // 10, events)
        finally:
            program.terminate()


def worker(shop, events, **settings):
    shop.define({"p": {"topic": shop.topic, **settings}}, session_timeout="10s")
    running = shop.start(untouched=True)
    figures = measure(shop, running.process.pid, f"{shop.app}.p.scores", events // 10, events)
    count, seconds = running.metric("snapshot_seconds_count"), running.metric("snapshot_seconds_sum")
    share = seconds / (events / figures[1])
    state = running.metric("state_bytes") / 1e6
    running.stop()
    return *figures, f"{count:.0f} snapshots of up to {state:.0f} MB took {share:.1%} of the time"


def show(name, rate, wall_rate, peak, remark=""):
    print(f"{name:32} {rate:12,.0f} {wall_rate:10,.0f} {peak:8.0f}  {remark}", flush=True)
    return rate


def fill(shop, events, keyed):
    shop.create()
    shop.kafka.send(
        shop.topic, rig.readings(f"d{n * 7_919 % KEYS}" if keyed else None for n in range(events))
    )


def compare(broker, events):
    with rig.deployment(broker) as shop:
        fill(shop, events, keyed=False)
        ceiling = show("aiokafka pass-through", *baseline(shop, "pass-through", events))
        plain = show("Faust agent with River's HST", *baseline(shop, "faust-and-river", events // 50))
        ours = show("stream-ad", *worker(shop, events))
    with rig.deployment(broker) as shop:
        fill(shop, events, keyed=True)
        keyed = show(f"stream-ad, {KEYS:,} keys", *worker(shop, events, key="device"))
    print(f"{ours / ceiling:.1%} of the pass-through, {ours / plain:.1f} times the plain agent")
    print(f"with keys, {keyed / ours:.0%} of that rate")


def scale(broker, events):
    for size in (events // 10, events):
        with rig.deployment(broker) as shop:
            fill(shop, size, keyed=False)
            show(f"stream-ad, {size:,} events", *worker(shop, size))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--scaling", action="store_true")
    options = parser.parse_args()
    with any_broker() as broker:
        print(f"{'':32} a CPU-second   a second  peak MB")
        (scale if options.scaling else compare)(broker, options.events)


if __name__ == "__main__":
    main()
