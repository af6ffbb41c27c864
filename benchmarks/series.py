"""The default metrics pipeline on NAB and SKAB: one pipeline a file, and no settings but the time field."""

import argparse
import csv
import runpy
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from tests.support.streams import run

_SKAB_LABELS = ("anomaly", "changepoint")
_SKAB_TRAINING_ROWS = 400  # its leaderboard trains on so many rows of each file


def rows_of(path, delimiter=","):
    with path.open(newline="") as file:
        return list(csv.DictReader(file, delimiter=delimiter))


def open_at(ran, rows):
    """Whether an incident is open at each row."""
    flags = np.zeros(rows, bool)
    for alert in ran.gathered("alerts"):
        flags[alert.offset :] = alert.status == "firing"
    return flags


def nab(data, scorer):
    tool = runpy.run_path(str(scorer))
    series, opened, scores = tool["load"](data / "series/nab"), {}, {}
    for name, one in series.items():
        ran = run(rows_of(one.path), kind="metrics", time="timestamp")
        scores[name] = np.nan_to_num(ran.scores)
        opened[name] = np.isin(np.arange(len(one.worth)), [alert.offset for alert in ran.firing])
    found = sum(opened[name][window].any() for name, one in series.items() for window in one.windows)
    windows = sum(len(one.windows) for one in series.values())
    false = sum((opened[name] & (one.worth < 0)).sum() for name, one in series.items())
    print(f"NAB {tool['score'](series, opened):.1f}: {found} of {windows} windows, {false} incidents outside")
    for group in sorted({name.split("/")[0] for name, one in series.items() if one.windows}):
        chosen = {name: one for name, one in series.items() if name.startswith(f"{group}/")}
        print(f"  {group:24} {tool['score'](chosen, opened):5.1f}")


def skab(data):
    labels, flags, aurocs, found = [], [], [], 0
    files = sorted(path for path in (data / "series/skab").glob("*/*.csv") if path.stem != "anomaly-free")
    for path in files:
        rows = rows_of(path, ";")
        ran = run(rows, kind="metrics", time="datetime", ignore=_SKAB_LABELS)
        label = np.array([float(row["anomaly"]) > 0 for row in rows])
        found += any(label[alert.offset] for alert in ran.firing)
        labels.append(label[_SKAB_TRAINING_ROWS:])
        flags.append(open_at(ran, len(rows))[_SKAB_TRAINING_ROWS:])
        aurocs.append(roc_auc_score(labels[-1], np.nan_to_num(ran.scores)[_SKAB_TRAINING_ROWS:]))
    label, flag = np.concatenate(labels), np.concatenate(flags)
    print(
        f"SKAB, rows with an open incident: F1 {2 * (label & flag).sum() / (label.sum() + flag.sum()):.2f},",
        f"false alarm rate {flag[~label].mean():.1%}, missed alarm rate {1 - flag[label].mean():.1%};",
        f"AUROC {100 * np.mean(aurocs):.1f}; an incident opened during {found} of {len(files)} faults",
    )
    rows = rows_of(data / "series/skab/anomaly-free/anomaly-free.csv", ";")
    print(
        f"  its {len(rows):,} normal rows: {len(run(rows, kind='metrics', time='datetime').firing)} incidents"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--nab-scorer", type=Path, help="by default ../tools/nab_score.py, beside the data")
    arguments = parser.parse_args()
    nab(arguments.data, arguments.nab_scorer or arguments.data / "../tools/nab_score.py")
    skab(arguments.data)


if __name__ == "__main__":
    main()
