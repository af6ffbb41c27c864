"""Tunes the numbers in stream_ad/kinds/metrics/parameters.py, on all the public sets at once.

search          a coordinate search from round first guesses, on all files
cross-validate  the same search without a third of each set's files, scored on that third, for each third
ablate          the defaults without each statistic or rule in turn

A step must gain 0.3 points. Each made-up case is run on eight seeds, and each failure costs half a point.
The search takes a short cut past the engine. Held-out files go through all of it, so their pages are those
that a user would get, alerts of blindness included.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

import numpy as np

from benchmarks import series_sets
from benchmarks.series import alerts_on
from benchmarks.series_sets import FOLDS, SETS, Series
from stream_ad.alerting.decisions import Decisions
from stream_ad.alerting.manager import AlertManager
from stream_ad.engine.pipeline import Pipeline
from stream_ad.feedback.rule_filter import RuleFilter
from stream_ad.inputs.chunks import Chunk
from stream_ad.inputs.events import Events
from stream_ad.inputs.messages import MessageBatch
from stream_ad.kinds.metrics.columns import Numbers
from stream_ad.kinds.metrics.parameters import Parameters
from stream_ad.kinds.metrics.scorer import SeriesScorer
from stream_ad.kinds.metrics.settings import SeriesSettings
from stream_ad.kinds.metrics.state import STATISTICS
from stream_ad.resources import usable_cpus
from stream_ad.stats.calendar import DAY
from stream_ad.topology.schema import pipeline_settings
from tests.support.series_cases import CASES

# Each number's first guess, and then the values to try. The doubts and the heaviest tail stay within what
# `benchmarks.false_alarms` allows, since these sets have no fleet that would show what they are for.
GRID = {
    "profile_rate": (0.3, [0.1, 0.2, 0.3, 0.5]),
    "clip": (4, [3, 4, 6, 9]),
    "scale_memory": (128, [32, 64, 128, 256, 512]),
    "choice_memory": (64, [16, 32, 64, 128, 256]),
    "least_scale": (0.3, [0.15, 0.3, 0.6]),
    "hourly_share": (0.75, [0.25, 0.5, 0.75, 0.9]),
    "hourly_rate": (0.1, [0.05, 0.1, 0.2]),
    "band_share": (0.75, [0.25, 0.5, 0.75, 0.9]),
    "drift_floor": (0.1, [0.05, 0.075, 0.1, 0.15]),
    "range_share": (1, [0.25, 0.5, 1, 2]),
    "most_tolerance": (0.1, [0.05, 0.075, 0.1, 0.15]),
    "still_odd": (5, [3, 4, 5, 6, 7]),
    "jump": (8, [6, 8, 11]),
    "margin": (0.2, [0.1, 0.2, 0.4]),
    "common": (3, [2, 3, 4, 6]),
    "frequent": (12, [9, 12, 15]),
    "frequent_margin": (0.5, [0.25, 0.5, 1]),
    **dict.fromkeys(("spike", "run", "level", "shift", "drift"), (1, [0.06, 0.25, 1, 2, 4])),
    "upper_share": (0.005, [0.003, 0.005, 0.01]),
    "tail_index": (0.05, [0.025, 0.05, 0.075, 0.1, 0.15]),
    "prior_weight": (1000, [250, 500, 1000, 2000, 4000]),
    "doubt": (0.5, [0.25, 0.5, 1]),
    "scale_doubt": (1.25, [1.25, 2]),
}
ABLATIONS = {name: {name: 0.0} for name in STATISTICS} | {
    "hourly scales": {"hourly_share": 0},
    "scales by level": {"band_share": 0},
    "tolerance by range": {"range_share": 0},
    "common runs as noise": {"common": np.inf},
    "remembered jumps": {"jump": np.inf},
}
_SEEDS, _LEAST_GAIN = 8, 0.3
_SETTINGS = pipeline_settings({"topic": "tuning", "kind": "metrics"})
_PIPELINE = Pipeline("tuning", _SETTINGS)
_RULES = RuleFilter(_PIPELINE.kind, None)


def alerts_in(series, tuned, utc_offsets=None):
    """The rows at which alerts fire and resolve. The product's own code, without the JSON."""
    scorer = SeriesScorer(_SETTINGS, SeriesSettings(), learning=True, tuned=tuned)
    columns = range(series.values.shape[1])
    scorer.sections()["series.columns"].read([dict.fromkeys(map("x{}".format, columns), 0.5)])
    scorer._store._add_series(0, dict.fromkeys(columns, 0))  # new series cost a Python step for each reading
    present, slots = ~np.isnan(series.values), np.zeros(len(series.millis), np.int64)
    numbers = Numbers(
        np.r_[0, present.sum(axis=1).cumsum()], present.nonzero()[1].copy(), series.values[present]
    )
    scored = scorer.score_numbers(
        numbers, slots, series.millis, slots if utc_offsets is None else utc_offsets
    )
    threshold = min(1e-4, np.ptp(series.millis) / len(slots) / DAY)  # the default budget
    count, no = len(slots), np.zeros(len(slots), bool)
    events = Events([{}] * count, [None] * count, series.millis, range(count), [None] * count)
    chunk = Chunk(
        MessageBatch([None] * count, [0] * count, range(count), series.millis), events, series.millis, no
    )
    overrides = _RULES.apply(events, slots, scored, no)
    decided = Decisions(chunk, slots, scored, threshold, overrides, scored.p_values <= threshold)
    rate = count * 1000 / np.ptp(series.millis)
    return series_sets.rows_of(AlertManager(_PIPELINE.alert_writer, _SETTINGS, {}).step(decided, rate).alerts)


@cache
def files_of(data, name):
    return series_sets.load(data, name)


@cache
def made_cases():
    return [(name, make(seed)) for name, make in CASES.items() for seed in range(100, 100 + _SEEDS)]


def tallies(data, tuned, folds, alerts=alerts_in):
    return {
        name: sum(
            series_sets.tally(name, series, *alerts(series, tuned))
            for series in series_sets.in_folds(files_of(data, name), folds)
        )
        for name in SETS
    }


@cache
def failing_cases(tuned):
    failing = []
    for name, case in made_cases():
        series = Series(name, 1000 * case.seconds, case.table, None)
        opened, resolved = alerts_in(series, tuned, case.utc_offsets)
        failing += [name] * bool(case.problems(opened, len(resolved)))
    return failing


def search(data, folds):
    @cache
    def figures(tuned):
        return series_sets.weighted_figure(tallies(data, tuned, folds))

    def merit(tuned):
        return figures(tuned) - len(failing_cases(tuned)) / 2

    best = Parameters(**{name: first for name, (first, _) in GRID.items()})
    for _ in range(2):
        for name, (_, values) in GRID.items():
            for step in (1, -1):
                while 0 <= (at := values.index(getattr(best, name)) + step) < len(values):
                    tried, needed = best._replace(**{name: values[at]}), merit(best) + _LEAST_GAIN
                    if figures(tried) < needed or merit(tried) < needed:  # the first saves running the cases
                        break
                    best = tried
    return best


def show(title, counts, remark=""):
    figures = "  ".join(f"{name} {series_sets.figure(name, counts[name]):.1f}" for name in SETS)
    caught = "web caught {:.0f} of {:.0f} with {:.0f} pages".format(*counts["web"])
    print(f"{title:27}{figures}  {caught}  {remark}", flush=True)


def changes(tuned):
    return ", ".join(
        f"{name}={getattr(tuned, name)}" for name in GRID if getattr(tuned, name) != GRID[name][0]
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("jobs", nargs="+", choices=["search", "cross-validate", "ablate"])
    arguments = parser.parse_args()
    data, everything = arguments.data, tuple(range(FOLDS))
    parts = [everything] * ("search" in arguments.jobs)
    if "cross-validate" in arguments.jobs:
        parts += [tuple(it for it in everything if it != fold) for fold in everything]
    held_out = []
    with ProcessPoolExecutor(min(usable_cpus(), FOLDS + 1)) as pool:
        for folds, tuned in zip(parts, pool.map(partial(search, data), parts), strict=True):
            if folds == everything:
                show("all files", tallies(data, tuned, folds), f"{changes(tuned)} {failing_cases(tuned)}")
            else:
                held_out.append(tallies(data, tuned, set(everything) - set(folds), alerts_on))
                show(f"held-out fold {len(held_out)}", held_out[-1], changes(tuned))
    for name in SETS if held_out else ():
        print(f"cross-validated {name:6}{series_sets.report(name, sum(it[name] for it in held_out))}")
    for title, without in ({"nothing": {}} | ABLATIONS).items() if "ablate" in arguments.jobs else ():
        tuned = Parameters()._replace(**without)
        show(f"less {title}", tallies(data, tuned, everything), " ".join(failing_cases(tuned)))


if __name__ == "__main__":
    main()
