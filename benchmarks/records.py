"""Public labelled records, under the default detectors. No pipeline sees the labels.

ranking    AUROC of an untrained pipeline that scores each set in order
trained    what a 1% budget flags in a set's second half, after training on the normal rows of the first
intrusion  NSL-KDD, trained on the normal rows of its training file
"""

import argparse
import csv
import gzip
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from tests.support.streams import records, run, trained

SETS = "annthyroid breastw cardio cover ionosphere mammography musk pendigits satellite shuttle smtp thyroid"
NOT_JUDGED = 256
FEWEST_TO_TRAIN, FEWEST_ANOMALIES = 1000, 20
ATTACKS = 200


def tables(data: Path, rows: int):
    for name in SETS.split():
        table = np.loadtxt(next(data.glob(f"records/{name}.csv*")), delimiter=",", skiprows=1, max_rows=rows)
        yield name, table[:, :-1], table[:, -1] > 0


def print_rows(headings, rows, decimals=1):
    print(f"{'':12}", *(f"{it:>9}" for it in headings))
    figures = []
    for name, row in rows:
        figures.append(row)
        print(f"{name:12}", *(f"{it:9.{decimals}f}" for it in row), flush=True)
    print(f"{'mean':12}", *(f"{it:9.{decimals}f}" for it in np.mean(figures, axis=0)))


def auroc(table, labels, detectors):
    scores = np.nan_to_num(run(records(table), detectors=detectors).scores)
    return 100 * roc_auc_score(labels[NOT_JUDGED:], scores[NOT_JUDGED:])


def ranking(data: Path, detectors: list[str]) -> None:
    choices = [[], *([it] for it in detectors)]
    rows = ((name, [auroc(*rest, it) for it in choices]) for name, *rest in tables(data, 50_000))
    print_rows(["default", *detectors], rows)


def caught_after_training(data: Path) -> None:
    def rows():
        for name, table, labels in tables(data, 20_000):
            half = len(table) // 2
            normal, later = table[:half][~labels[:half]], labels[half:]
            if len(normal) >= FEWEST_TO_TRAIN and later.sum() >= FEWEST_ANOMALIES:
                scores = run(records(table[half:]), model=trained(records(normal))).scores
                yield name, [100 * (scores[it] >= 2).mean() for it in (later, ~later)]

    print_rows(["caught", "false"], rows(), decimals=2)


def intrusion(data: Path) -> None:
    def read(part):
        with gzip.open(data / f"records/nsl_kdd_{part}.csv.gz", "rt") as file:
            rows = list(csv.DictReader(file))
        return rows, np.array([row["label"] == "1" for row in rows])

    (rows, attacks), settings = read("train"), {"ignore": ["attack", "attack_family", "label"]}
    model = trained([row for row, is_attack in zip(rows, attacks, strict=True) if not is_attack], **settings)
    rows, attacks = read("test")
    for seed in range(5):
        kept = ~attacks
        kept[np.random.default_rng(seed).choice(attacks.nonzero()[0], ATTACKS, replace=False)] = True
        some = [rows[at] for at in kept.nonzero()[0]]
        ran = run(some, model=model, alerts={"false_alarms": 1e-3}, **settings)
        flagged, alerted = ran.scores >= 3, attacks[kept][[it.offset for it in ran.firing]]
        print(
            f"{ATTACKS} attacks, budget 0.001, seed {seed}: flags {flagged[attacks[kept]].sum()} of them and "
            f"{flagged[~attacks[kept]].sum()} normal rows, "
            f"with alerts for {alerted.sum()} and {(~alerted).sum()}"
        )
    firing = run(rows, model=model, **settings).firing
    print(f"the whole test file: {len(firing)} alerts, the first at row {firing[0].offset + 1}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="holds records/NAME.csv or NAME.csv.gz")
    parser.add_argument("protocol", choices=["ranking", "trained", "intrusion"])
    parser.add_argument("detectors", nargs="*", help="also rank by each of these alone")
    arguments = parser.parse_args()
    if arguments.protocol == "ranking":
        ranking(arguments.data, arguments.detectors)
    else:
        {"trained": caught_after_training, "intrusion": intrusion}[arguments.protocol](arguments.data)


if __name__ == "__main__":
    main()
