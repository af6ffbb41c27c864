"""How much DATE's training slows down beside busy processes, with and without stream-ad's thread settings.

It keeps to two CPUs, and takes about half a minute. It needs Linux, and a machine that is otherwise idle.
"""

import argparse
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress

from stream_ad.demo.tickets import tickets
from stream_ad.threads import configure_threads

_CPUS, _WARM_UP_STEPS = 2, 3


class _TimeIsUp(Exception):
    pass


def steps_a_second(seconds):
    from stream_ad.neural.date import DateModel
    from stream_ad.neural.settings import DateSettings

    times = []

    def note_step(_):
        times.append(time.monotonic())
        if len(times) > _WARM_UP_STEPS and times[-1] > times[_WARM_UP_STEPS] + seconds:
            raise _TimeIsUp

    texts = [ticket["body"] for ticket in tickets(128, spam=range(0))]
    with suppress(_TimeIsUp):
        DateModel.train(texts, DateSettings(steps=1_000_000), progress=note_step)
    return (len(times) - 1 - _WARM_UP_STEPS) / (times[-1] - times[_WARM_UP_STEPS])


def spin(parent):
    while os.getppid() == parent:  # so that it never outlives a benchmark that is killed
        pass


def measure(configured, busy, seconds):
    """Steps a second, alone and beside the busy processes. It needs a process that has not imported torch."""
    if configured:
        configure_threads()
    alone = steps_a_second(seconds)
    others = [multiprocessing.Process(target=spin, args=(os.getpid(),)) for _ in range(busy)]
    try:
        for process in others:
            process.start()
        return alone, steps_a_second(seconds)
    finally:
        for process in others:
            process.kill()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--busy", type=int, default=4, help="the number of busy processes")
    parser.add_argument("--seconds", type=float, default=4, help="of each of the four measurements")
    arguments = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:_CPUS])
    print(f"{'steps a second':18}{'alone':>8}{f'{arguments.busy} busy':>9}{'slowdown':>10}")
    speeds = []
    for title, configured in (("torch's defaults", False), ("stream-ad", True)):
        with ProcessPoolExecutor(1) as fresh:
            alone, shared = fresh.submit(measure, configured, arguments.busy, arguments.seconds).result()
        print(f"{title:18}{alone:8.1f}{shared:9.2f}{alone / shared:10.1f}", flush=True)
        speeds.append(shared)
    print(f"Beside the busy processes, stream-ad's settings are {speeds[1] / speeds[0]:.1f} times as fast.")


if __name__ == "__main__":
    main()
