"""Incidents caught and pages sent on `web` and `cloud`: stream-ad's defaults beside three other methods.

OpenSearch      its plugin's thresholded Random Cut Forest, with its defaults and its 20% rule
band            over 4 standard deviations from the mean of the last day, or week for hourly data
forecast error  over 14 times the mean absolute error of the same span; the forecast is the last reading

Those flag readings, and stream-ad sends alerts. So that a long fault does not cost a peer many pages, a flag
pages only if none of the 30 readings before it was flagged: the gap that joins labels into incidents.

stream-ad's defaults were tuned on these files, so each peer is also shown tuned: its threshold, that gap and
the forecast's smoothing are chosen without a third of the files and scored on that third. Compare those rows
with `benchmarks.tuning cross-validate`, which has the same folds.
"""

import argparse
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import series_sets
from benchmarks.opensearch import anomaly_grades
from benchmarks.series import alerts_on
from benchmarks.series_sets import FOLDS, ONE_INCIDENT, in_folds
from stream_ad.stats.calendar import DAY, HOUR

SETS = "web", "cloud"
# In each list of settings, the first is the untuned one.
GAPS = ONE_INCIDENT, 10, 60, 120
GRADES = 0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.99
DEVIATIONS = 4, 2.5, 3, 3.5, 4.5, 5, 6, 8
MEAN_ERRORS = 14, 6, 8, 10, 12, 17, 20, 25
SMOOTHINGS = 1, 0.5, 0.3, 0.1, 0.03  # the last reading's weight in an exponential average
_WARM_UP = 32  # readings, as in OpenSearch


def band_scores(series):
    values = pd.Series(series.values[:, 0])
    past = _past(series, values)
    return ((values - past.mean()).abs() / past.std()).to_numpy()


def forecast_scores(series, smoothing):
    values = pd.Series(series.values[:, 0])
    errors = (values - values.ewm(alpha=smoothing, adjust=False, ignore_na=True).mean().shift()).abs()
    return (errors / _past(series, errors).mean()).to_numpy()


def _past(series, values):
    step = np.median(np.diff(series.millis))
    return values.shift().rolling(round((DAY if step < HOUR else 7 * DAY) / step), min_periods=_WARM_UP)


def pages(flags, gap):
    """The rows that are flagged while none of the `gap` rows before them is."""
    rows = np.flatnonzero(flags)
    return rows[np.diff(rows, prepend=-np.inf) > gap]


def tallies_by_setting(files, scores, thresholds, remark=""):
    """For each threshold and gap, each set's list of its files' counts."""
    return {
        f"over {threshold}, gap {gap}{remark}": {
            name: [
                series_sets.tally(name, series, pages(of_file > threshold, gap), None)
                for series, of_file in zip(files[name], scores[name], strict=True)
            ]
            for name in files
        }
        for threshold, gap in product(thresholds, GAPS)
    }


def cross_validate(by_setting):
    """Each set's list of held-out counts, and the setting that was chosen for each fold."""
    held_out, chosen = {}, []
    for fold in range(FOLDS):
        others = set(range(FOLDS)) - {fold}
        merits = {
            setting: series_sets.weighted_figure({n: sum(in_folds(it, others)) for n, it in counts.items()})
            for setting, counts in by_setting.items()
        }
        chosen.append(max(merits, key=merits.get))
        for name, counts in by_setting[chosen[-1]].items():
            held_out.setdefault(name, []).extend(in_folds(counts, {fold}))
    return held_out, chosen


def show(title, counts):
    print(title)
    for name, of_files in counts.items():
        print(f"  {name:6}F1{series_sets.report(name, sum(of_files))}", flush=True)


def show_peer(title, by_setting):
    show(title, next(iter(by_setting.values())))
    held_out, chosen = cross_validate(by_setting)
    show(f"{title}, tuned and cross-validated ({'; '.join(chosen)})", held_out)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=0, help="of the Random Cut Forest")
    arguments = parser.parse_args()
    files = {name: series_sets.load(arguments.data, name) for name in SETS}

    ours = {name: [series_sets.tally(name, it, *alerts_on(it)) for it in files[name]] for name in SETS}
    show("stream-ad", ours)

    scores = {name: anomaly_grades(files[name], arguments.seed) for name in SETS}
    show_peer("OpenSearch", tallies_by_setting(files, scores, GRADES))

    scores = {name: list(map(band_scores, files[name])) for name in SETS}
    show_peer("band", tallies_by_setting(files, scores, DEVIATIONS))

    by_setting = {}
    for smoothing in SMOOTHINGS:
        scores = {name: [forecast_scores(it, smoothing) for it in files[name]] for name in SETS}
        by_setting |= tallies_by_setting(files, scores, MEAN_ERRORS, f", smoothing {smoothing}")
    show_peer("forecast error", by_setting)


if __name__ == "__main__":
    main()
