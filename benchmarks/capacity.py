"""A fleet in one worker, on Apache Kafka: its CPU, its memory, its snapshots and its state topic.

Each host reports 200 series every 15 seconds, with no Kafka key, and the hosts are spread over that interval.
The topology names only the topic and its format. A first worker makes the series mature. A second, started as
a user would, restores them and is measured. Near the end one series of one host triples, and must alert.
"""

import argparse
import json
import subprocess
import sys
import time
from contextlib import suppress

from benchmarks import rig
from benchmarks.hosts import FORMATS, INTERVAL, SERIES, Fleet
from tests.support.broker import LocalBroker
from tests.support.workers import until

FIRST_ROUNDS, FAULT_ROUNDS, FAULTY_HOST = 2, 4, "web-7"
TICK = 0.01


def make_mature(shop, fleet, hosts, scores, start):
    command = [sys.executable, "-m", "benchmarks.mature_worker", str(start), str(shop.path), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as worker:
        try:
            for turn in range(FIRST_ROUNDS):
                messages = [it for host in hosts for it in fleet.messages(host, start + turn * INTERVAL)]
                shop.send_values(*messages)
                rig.wait_for_output(shop, scores, (turn + 1) * len(messages))
        finally:
            worker.terminate()
    return len(messages)


def report(producer, topic, fleet, hosts, second, is_faulty):
    """One round, in real time."""
    began = time.monotonic()
    for number, host in enumerate(hosts):
        if (early := began + INTERVAL * number / len(hosts) - time.monotonic()) > TICK:
            time.sleep(early)
        for message in fleet.messages(host, second, 3 if is_faulty and host == FAULTY_HOST else 1):
            producer.produce(topic, message)
        producer.poll(0)
    time.sleep(max(began + INTERVAL - time.monotonic(), 0))


def gigabytes_on_disk(broker, topic):
    total = 0
    for segment in broker.data.glob(f"{topic}-*/*.log"):
        with suppress(FileNotFoundError):  # it has just been compacted
            total += segment.stat().st_size
    return total / 1e9


def run(broker, shop, options):
    fleet, hosts = Fleet(options.format), [f"web-{number}" for number in range(options.hosts)]
    shop.create(options.partitions)
    scores, start = rig.define(shop, format=options.format), int(time.time())
    each_round = make_mature(shop, fleet, hosts, scores, start)

    began, worker = time.monotonic(), shop.start(untouched=True)
    until(lambda: worker.get("/readyz")[0] == 200, "the fleet to be restored", 600)
    print(f"{len(hosts) * len(SERIES):,} series in {each_round:,} keys are restored", end=" ")
    print(f"{time.monotonic() - began:.0f} seconds after the start", flush=True)

    def reading():
        return time.monotonic(), rig.cpu_seconds(worker.process.pid), worker.metric("snapshot_seconds_sum")

    producer, rounds = shop.kafka.producer(), options.minutes * 60 // INTERVAL
    first = last = reading()
    for turn in range(FIRST_ROUNDS, FIRST_ROUNDS + rounds):
        is_faulty = turn >= FIRST_ROUNDS + rounds - FAULT_ROUNDS
        report(producer, shop.topic, fleet, hosts, start + turn * INTERVAL, is_faulty)
        if (turn - FIRST_ROUNDS) % 4 == 3:
            before, last = last, reading()
            lag = (turn + 1) - sum(shop.kafka.ends(scores).values()) / each_round
            print(
                f"{(last[1] - before[1]) / (last[0] - before[0]):4.0%} of a core,",
                f"{rig.megabytes(worker.process.pid):,.0f} MB, {lag * INTERVAL:.1f} s behind,",
                f"a state topic of {gigabytes_on_disk(broker, f'{shop.app}.p.state'):.1f} GB",
                flush=True,
            )
    producer.flush()
    rig.wait_for_output(shop, scores, (FIRST_ROUNDS + rounds) * each_round)

    seconds, cpu, saving = (after - before for before, after in zip(first, reading(), strict=True))
    alerts = [
        it for it in (json.loads(it.value()) for it in shop.output("alerts")) if it["status"] == "firing"
    ]
    planted = sum(f"={FAULTY_HOST}," in f"{it['key']}," for it in alerts)
    peak, state = rig.peak_megabytes(worker.process.pid), worker.metric("state_bytes") / 1e6
    print(
        f"In all: {cpu / seconds:.0%} of a core, and {peak:,.0f} MB at the peak",
        f"{state:,.0f} MB of state, whose snapshots took {saving / seconds:.1%} of the time",
        f"{worker.metric('evicted_keys_total'):.0f} keys were evicted,"
        f" and {worker.metric('warming_up_events_total'):.0f} events were not judged",
        f"{planted} alert(s) for the planted fault, and {len(alerts) - planted} for others",
        sep="\n",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", type=int, default=3_000)
    parser.add_argument("--format", choices=FORMATS, default="telegraf")
    parser.add_argument("--partitions", type=int, default=12)
    parser.add_argument("--minutes", type=int, default=15)
    options = parser.parse_args()
    with LocalBroker() as broker, rig.deployment(broker.address) as shop:
        run(broker, shop, options)


if __name__ == "__main__":
    main()
