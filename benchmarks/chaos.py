"""The long chaos run. Exits with 1 unless every output is as the engine gives it over the same sequence."""

import argparse
import sys
import tempfile
from pathlib import Path

from tests.support.broker import LocalBroker
from tests.support.chaos import FAULTS, Chaos
from tests.support.workloads import WORKLOADS


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--faults", type=int, default=60)
    parser.add_argument("--messages", type=int, default=1_000_000, help="for each workload")
    parser.add_argument("--rate", type=int, default=4_000, help="messages a second")
    parser.add_argument("--workload", action="append", choices=WORKLOADS, help="the default is all")
    kinds = {each.__name__: each for each in FAULTS}
    parser.add_argument("--fault", action="append", choices=kinds, help="the default is all")
    parser.add_argument(
        "--control", action="store_true", help="workers restore nothing, so the run must fail"
    )
    options = parser.parse_args()

    folder = Path(tempfile.mkdtemp(prefix="stream-ad-chaos-"))
    print(f"The workers' logs are in {folder}")
    with LocalBroker() as broker:
        chaos = Chaos(
            broker, folder, options.seed, options.workload or WORKLOADS, ["forget"] * options.control
        )
        result = chaos.run(
            options.faults,
            options.messages,
            options.rate,
            lambda line: print(line, flush=True),
            [kinds[name] for name in options.fault or kinds],
        )
    print(f"{chaos.faults.total()} faults: {dict(chaos.faults)}")
    print(f"{chaos.deployment.logs().count('is damaged')} damaged snapshots were met and passed over")
    for name, value in vars(result).items():
        print(f"{name:13} {value}")
    sys.exit(not result.clean)


if __name__ == "__main__":
    main()
