"""How soon a new subject alerts under default settings, and how often ordinary texts do.

    python -m benchmarks.text_subjects --data DIR
    python -m benchmarks.text_subjects --data DIR --variant short --variant model --seeds 3

Each topic is held out in turn. After a warm-up on the others it makes up a fifth of the stream, until 100 of
its texts have come. A run is in time if an alert fires by the 20th of them. False alerts are counted on a
stream of all the other topics' texts, in the same variant.

DIR is as for benchmarks.text_networks. Each text is encoded once, and its vector is kept in --cache.
The settings were chosen on the `train` files.
"""

import argparse
import random
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.text import vectors_from_cache
from benchmarks.text_networks import SETS, read_shuffled
from stream_ad import Stream

SHARE, IN_TIME, SUBJECT_TEXTS = 0.2, 20, 100
MIX_LASTS = 300  # texts

Row = dict[str, Any]


@dataclass(frozen=True)
class Variant:
    warm_up: int = 2000
    trained: bool = False  # the warm-up trains a model
    keys: int = 0
    seconds_apart: float = 0.0
    resent: float = 0.0  # the share of texts that come two to five times
    mix: bool = False  # whether the known topics' shares keep changing
    ramp: int = 0  # texts, over which the new topic's share rises


VARIANTS = {
    "plain": Variant(),
    "short": Variant(warm_up=500),
    "long": Variant(warm_up=4000),
    "model": Variant(trained=True),
    "keys": Variant(keys=20, seconds_apart=60),
    "fast": Variant(seconds_apart=1),
    "repeats": Variant(resent=0.1),
    "mix": Variant(mix=True),
    "ramp": Variant(ramp=500),
}


def ordinary(rows: list[Row], variant: Variant, dice: random.Random) -> Iterator[Row]:
    """In a varying mix, each topic has from a third to three times its usual weight."""
    rows = dice.sample(rows, len(rows))
    while rows:
        weights = {topic: 3 ** dice.uniform(-1, 1) for topic in sorted({row["topic"] for row in rows})}
        if variant.mix:
            rows.sort(key=lambda row: dice.expovariate(weights[row["topic"]]))
        yield from dice.sample(rows[:MIX_LASTS], len(rows[:MIX_LASTS]))
        rows = rows[MIX_LASTS:]


def with_repeats(rows: list[Row], variant: Variant, dice: random.Random) -> list[Row]:
    placed = [(float(at), row) for at, row in enumerate(rows)]
    for at, row in enumerate(rows):
        if dice.random() < variant.resent:
            placed += [(at + dice.uniform(0, 20), row) for _ in range(dice.randint(1, 4))]
    return [row for _, row in sorted(placed, key=lambda pair: pair[0])]


def with_subject(known: list[Row], new: list[Row], variant: Variant, dice: random.Random) -> list[Row]:
    rows, rest, new = (
        known[: variant.warm_up],
        iter(known[variant.warm_up :]),
        dice.sample(new, SUBJECT_TEXTS),
    )
    while new:
        share = SHARE * min((len(rows) - variant.warm_up + 1) / (variant.ramp + 1), 1)
        if (row := new.pop() if dice.random() < share else next(rest, None)) is None:
            break
        rows.append(row)
    return rows


def alerts_of(rows: list[Row], variant: Variant, dice: random.Random) -> list[tuple[int, str]]:
    """The position and the summary of each that fires."""
    settings: dict[str, Any] = {"kind": "text"}
    settings |= {"key": "key"} if variant.keys else {}
    settings |= {"time": "at"} if variant.seconds_apart else {}
    messages = [
        {
            "text": row["text"],
            "key": dice.randrange(variant.keys or 1),
            "at": 1.8e9 + at * variant.seconds_apart,
        }
        for at, row in enumerate(rows)
    ]
    first = variant.warm_up * variant.trained
    stream = Stream.train(messages[:first], **settings) if first else Stream(**settings)
    alerts = stream.score(messages[first:]).alerts
    return [(first + it.offset, it.summary) for it in alerts if it.status == "firing"]


def measure(rows: list[Row], topic: str, variant: Variant, options: argparse.Namespace) -> Counter[str]:
    known, new = ([row for row in rows if (row["topic"] == topic) == side] for side in (False, True))
    totals, delays = Counter[str](), []
    for seed in range(options.first_seed, options.first_seed + options.seeds):
        dice = random.Random(f"{topic} {seed}")
        usual = with_repeats(list(ordinary(known, variant, dice)), variant, dice)
        if seed < options.first_seed + options.quiet_seeds:
            false = alerts_of(usual, variant, dice)
            totals.update(texts=len(usual) - variant.warm_up * variant.trained, false=len(false))
            totals.update(false_subjects=sum("new subject" in summary for _, summary in false))
        stream = with_subject(usual, new, variant, dice)
        so_far = np.cumsum([row["topic"] == topic for row in stream])
        found = [(int(so_far[at]), summary) for at, summary in alerts_of(stream, variant, dice) if so_far[at]]
        subjects = [it for it in found if "new subject" in it[1]]
        delays.append(subjects[0][0] if subjects else np.inf)
        totals.update(
            runs=1, in_time=int(delays[-1] <= IN_TIME), once=int(len(found) == 1), never=int(not subjects)
        )
        for count, summary in found if options.show else ():
            print(f"    at its text {count}: {summary}")
    totals["topics"] = int(np.median(delays) <= IN_TIME)
    if options.by_topic:
        print(
            f"  {topic:<9} alerts at its text {', '.join(f'{it:.0f}' for it in sorted(delays))}", flush=True
        )
    return totals


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--set", action="append", choices=SETS, help="repeatable; default: both")
    parser.add_argument("--part", choices=("train", "test"), default="test")
    parser.add_argument("--variant", action="append", choices=VARIANTS, help="repeatable; default: all")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--quiet-seeds", type=int, default=1, help="those that also count false alerts")
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--by-topic", action="store_true")
    parser.add_argument("--show", action="store_true", help="print the alerts")
    parser.add_argument("--cache", type=Path, default=Path(tempfile.gettempdir()) / "text-vectors")
    options = parser.parse_args()

    sets = [
        read_shuffled(options.data / "text" / f"{it}_{options.part}.jsonl.gz") for it in options.set or SETS
    ]
    with vectors_from_cache([row["text"] for rows in sets for row in rows], options.cache):
        for name in options.variant or VARIANTS:
            cases = [(rows, topic) for rows in sets for topic in sorted({row["topic"] for row in rows})]
            it = sum((measure(*case, VARIANTS[name], options) for case in cases), Counter[str]())
            print(
                f"{name:<8} {it['topics']} of {len(cases)} topics in time in most runs. "
                f"Of {it['runs']} runs, {it['in_time']} in time, {it['never']} never, "
                f"{it['once']} with just one alert. "
                f"{it['false']} false alerts in {it['texts']:,} texts, {it['false_subjects']} of a subject",
                flush=True,
            )


if __name__ == "__main__":
    main()
