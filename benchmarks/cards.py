"""Features on the made-up month of topologies/cards.py: the frauds that alert, the speed and the memory.

A fraud is caught if an alert of either pipeline fires at one of its payments. Any other alert is false,
though some are the owner's next payment after a fraud, and those are also counted by themselves.
"""

import argparse
import json
import os
import time
from collections import Counter
from datetime import datetime, timedelta

import numpy as np

from benchmarks import rig
from stream_ad.demo.cards import SORTS, START, payments
from stream_ad.engine.pipeline import Pipeline
from stream_ad.topology.loading import load_topology
from tests.support.examples import TOPOLOGIES
from tests.support.features import SEVEN
from tests.support.streams import Run, batch_of, pipeline

DAYS, BATCH = 30, 4096
THREE = {name: SEVEN[name] for name in ("uses", "kmh", "times_usual")}
COMMON = {"time": "at", "ignore": ["payment_id", "is_fraud", "fraud", "card_id"]}


def frauds_by_sort(rows):
    return Counter(sort for sort, _ in {tuple(row["fraud"].values()) for row in rows if row["is_fraud"]})


def follows_a_fraud(row, frauds):
    at = datetime.fromisoformat(row["at"])
    earlier = (datetime.fromisoformat(it["at"]) for it in frauds if it["card_id"] == row["card_id"])
    return any(timedelta() <= at - it < timedelta(days=1) for it in earlier)


def detection(seeds):
    pipelines = load_topology(TOPOLOGIES / "cards.yaml").pipelines
    for seed in seeds:
        rows = payments(seed, days=DAYS)
        runs = [Run(Pipeline(name, settings)).feed(rows) for name, settings in pipelines.items()]
        alerted = [rows[offset] for run in runs for offset in {alert.offset for alert in run.firing}]
        flagged = [rows[it["offset"]] for run in runs for it in run.messages if it["anomaly"]]
        made, caught, odd = map(frauds_by_sort, (rows, alerted, flagged))
        frauds, false = [it for it in rows if it["is_fraud"]], [it for it in alerted if not it["is_fraud"]]
        echoes = sum(follows_a_fraud(row, frauds) for row in false) / DAYS
        print(f"seed {seed}, {len(rows):,} payments")
        for sort in SORTS:
            shares = caught[sort] / made[sort], odd[sort] / made[sort]
            print("  {:18} {:4.0%} alerted, {:4.0%} had an anomaly".format(sort, *shares))
        print(f"  {len(false) / DAYS:.2f} false alerts a day, {echoes:.2f} of them after a fraud", flush=True)


def cpu_seconds(chosen, partition, batches):
    began = time.process_time()
    for batch in batches:
        partition.apply(chosen.prepare(batch))
    return time.process_time() - began


def speed():
    rows = payments()
    batches = [batch_of(rows[at : at + BATCH], at) for at in range(0, len(rows), BATCH)]
    cases = {
        "no key": pipeline(**COMMON),
        "a model for each card": pipeline(**COMMON, key="card_id"),
        "three features": pipeline(**COMMON, key="card_id", features=THREE),
        "seven features": pipeline(**COMMON, key="card_id", features=SEVEN),
    }
    rounds = [[cpu_seconds(it, it.start(), batches) for it in cases.values()] for _ in range(3)]
    rates = len(rows) / np.min(rounds, axis=0)
    for name, rate in zip(cases, rates, strict=True):
        print(f"{name:24} {rate:8,.0f} events a CPU-second, {rate / rates[0]:.0%}")


def many_cards(cards, uses):
    """The month's payments, dealt to so many cards in turn, with twelve hours between a card's uses."""
    rows = payments(days=2)
    for first in range(0, cards * uses, BATCH):
        numbers = range(first, min(first + BATCH, cards * uses))
        dealt = (
            rows[n % len(rows)] | {"card_id": f"c-{n % cards:016}", "at": START + 43_200 * n / cards}
            for n in numbers
        )
        yield batch_of([json.dumps(row).encode() for row in dealt], first)


def memory(cards):
    chosen = pipeline(**COMMON, key="card_id", features=SEVEN)
    cpu_seconds(chosen, chosen.start(), many_cards(BATCH, 2))  # loads the kernels
    before, partition = rig.peak_megabytes(os.getpid()), chosen.start()
    seconds = sum(cpu_seconds(chosen, partition, [batch]) for batch in many_cards(cards, 2))
    peak = rig.peak_megabytes(os.getpid())
    print(f"{partition.keys:,} cards in one partition: {2 * cards / seconds:,.0f} events a CPU-second")
    print(f"{partition.state_bytes / cards:.0f} bytes each count towards `memory`")
    print(f"{(peak - before) * 1e6 / cards:.0f} bytes each are resident, and the process has {peak:.0f} MB")
    began = time.process_time()
    parts = dict(partition.snapshot())
    size, saved = sum(map(len, parts.values())), time.process_time()
    print(f"a snapshot has {size / 1e6:.0f} MB in {len(parts):,} parts, and takes {saved - began:.1f} s")
    del partition
    chosen.restore(parts)
    seconds, peak = time.process_time() - saved, rig.peak_megabytes(os.getpid())
    print(f"a restore takes {seconds:.1f} s, and up to {peak:.0f} MB with the snapshot in memory")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--speed", action="store_true", help="of the engine, with and without features")
    parser.add_argument("--memory", type=int, metavar="CARDS", help="with seven features")
    options = parser.parse_args()
    if options.speed:
        speed()
    elif options.memory:
        memory(options.memory)
    else:
        detection(options.seeds)


if __name__ == "__main__":
    main()
