"""How soon an incident's page opens in Chromium, on a scores topic of ten million messages."""

import argparse
import itertools
import json
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack

import msgspec
import numpy as np
import psutil
from playwright.sync_api import sync_playwright

from benchmarks import rig
from tests.support.broker import any_broker, free_port
from tests.support.console import page_of
from tests.support.workers import until

START, STEP, IN_A_MESSAGE = 1_772_323_200, 15, 500


def messages(series, rounds, faults):
    """Every series in turn. `faults` gives the series that fails in a round."""
    chance, names = np.random.default_rng(0), [f"web-{at}" for at in range(series)]
    for turn in range(rounds):
        values = chance.normal(50, 2, series).round(2)
        values[[at for first, at in faults.items() if first <= turn < first + 10]] += 200
        at = START + STEP * turn
        rows = [{"at": at, "host": name, "cpu": it} for name, it in zip(names, values.tolist(), strict=True)]
        for first in range(0, series, IN_A_MESSAGE):
            yield None, msgspec.json.encode(rows[first : first + IN_A_MESSAGE])


def measure(page, path):
    """The seconds until it has loaded and until no part of it is loading, and the points drawn by each."""

    def points():
        return len(json.loads(page.locator("#charts figure").first.get_attribute("data-readouts")))

    began = time.monotonic()
    page.goto(path)
    opened, first = time.monotonic() - began, points()
    page.locator("#charts [data-load]").wait_for(state="detached")
    whole = time.monotonic() - began
    page.locator("[data-load]").wait_for(state="detached")
    return f"opened in {opened:.2f} s with {first} readings; all {points()} after {whole:.2f} s"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", type=int, default=10_000)
    parser.add_argument("--scores", type=int, default=10_000_000)
    options = parser.parse_args()
    rounds = options.scores // options.series
    faults = {rounds * share // 100: options.series * share // 100 for share in (20, 50, 80, 98)}

    with any_broker() as broker, rig.deployment(broker) as shop, ExitStack() as running:
        shop.create()
        shop.define({"p": {"topic": shop.topic, "kind": "metrics", "key": "host", "time": "at"}})
        worker = shop.start(untouched=True)
        sent = messages(options.series, rounds, faults)
        while some := list(itertools.islice(sent, 2_000)):
            shop.kafka.send(shop.topic, some)
        shop.settle()
        until(lambda: len(list(shop.kafka.read(f"{shop.app}.incidents"))) >= len(faults), "the incidents")
        worker.stop()
        print(f"{shop.kafka.ends(f'{shop.app}.p.scores')[0]:,} scores of {options.series:,} series")

        url = f"http://127.0.0.1:{(port := free_port())}"
        command = [sys.executable, "-m", "stream_ad", "console", shop.path, "--port", str(port)]
        console = running.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE))
        running.callback(console.terminate)
        console.stderr.readline()
        alerts = {it["key"]: it["id"] for it in (json.loads(it.value()) for it in shop.output("alerts"))}
        browser = running.enter_context(sync_playwright()).chromium.launch(
            executable_path=shutil.which("chromium")
        )
        with page_of(browser, url) as page:
            page.goto("/")
            page.locator(".incidents").first.wait_for()
            for turn, at in faults.items():
                print(
                    f"the incident at {turn / rounds:.0%}:", measure(page, f"/alerts/{alerts[f'web-{at}']}")
                )
            print(
                "a look-up:", measure(page, f"/lookup?pipeline=p&key=web-7&at={START + STEP * rounds // 3}")
            )
        print(f"The console holds {psutil.Process(console.pid).memory_info().rss / 1e6:.0f} MB.")


if __name__ == "__main__":
    main()
