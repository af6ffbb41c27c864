"""The detectors' events per CPU-second on one core, with refits counted, beside the fastest peers.

Ours refit every half window, as in a pipeline. The peers of `knn` and `lof` cannot slide, so they refit every
256 events; the others refit when ours do. The peer of `iforest` needs `pip install coniferest`.
"""

import argparse
import time
from functools import partial
from importlib.util import find_spec

import numpy as np
from sklearn.neighbors import LocalOutlierFactor, NearestNeighbors
from sklearn.svm import OneClassSVM
from threadpoolctl import threadpool_limits

from stream_ad.detectors import registry
from stream_ad.detectors.base import Queries
from stream_ad.state.stores import Blocks

WINDOW, FIELDS, BATCH = 2048, 16, 512
WINDOWS, WIDTHS = (256, 2048, 16_384, 65_536), (4, 64, 256, 768)


def cpu_seconds(work):
    started = time.process_time()
    work()
    return time.process_time() - started


def fastest(*works, repeats):
    """Each one's least time. They take turns, so that a busy spell hits all alike."""
    return np.min([[cpu_seconds(work) for work in works] for _ in range(repeats)], axis=0)


def stream(window, fields):
    return np.random.default_rng(0).normal(size=(window + window // 2 + 8, fields)).astype(np.float32)


def ours(name, rows, window, events):
    """The refit, with any work that the first score does after it; and the scoring of that many events."""
    detector = registry.lookup(name)(registry.lookup(name).Settings(window=window))
    windows, models, reference = Blocks(np.float32), Blocks(np.float32), np.ascontiguousarray(rows[:window].T)
    windows[0] = rows.T

    def score(first, last):
        ends = np.arange(first, last)
        detector.score(Queries(rows[first:last], np.zeros_like(ends), ends, windows), models)

    def refit():
        models[0] = detector.fit(reference, 1)
        score(window, window + 1)

    def score_all():
        for first in range(window, window + events, BATCH):
            score(first, min(first + BATCH, window + events))

    return refit, score_all


def rate(name, window, fields, repeats):
    events = min(window // 2, 1024)
    refit, scoring = fastest(*ours(name, stream(window, fields), window, events), repeats=repeats)
    return 1 / (refit / (window // 2) + scoring / events)


def peers():
    """For each of ours: its peer's name, the events between its refits, and how it fits and scores."""
    found = {
        "knn": (
            "scikit-learn",
            256,
            lambda old, new: NearestNeighbors(n_neighbors=10).fit(old).kneighbors(new),
        ),
        "lof": (
            "scikit-learn",
            256,
            lambda old, new: LocalOutlierFactor(novelty=True).fit(old).score_samples(new),
        ),
        "ocsvm": (
            "scikit-learn",
            WINDOW // 2,
            lambda old, new: OneClassSVM(nu=0.1, gamma="auto").fit(old).score_samples(new),
        ),
    }
    if find_spec("coniferest"):
        from coniferest.isoforest import IsolationForest

        found["iforest"] = (
            "coniferest",
            WINDOW // 2,
            lambda old, new: IsolationForest(n_jobs=1).fit(old).score_samples(new),
        )
    return found


def beside_peers(repeats):
    rows = stream(WINDOW, FIELDS)
    print(f"{'':8} {'ours':>10} {'peer':>10} {'ratio':>6}")
    for name, (peer, interval, work) in peers().items():
        old, new = rows[:WINDOW], rows[WINDOW : WINDOW + interval]
        works = *ours(name, rows, WINDOW, WINDOW // 2), partial(work, old, new)
        refit, scoring, theirs = fastest(*works, repeats=repeats)
        own, other = WINDOW // 2 / (refit + scoring), interval / theirs
        print(f"{name:8} {own:10,.0f} {other:10,.0f} {own / other:6.1f}  {peer}", flush=True)


def growth(names):
    shapes = [(window, FIELDS) for window in WINDOWS] + [(WINDOW, fields) for fields in WIDTHS]
    print(f"\n{'window':8}", *(f"{window:10,}" for window, _ in shapes))
    print(f"{'fields':8}", *(f"{fields:10}" for _, fields in shapes))
    for name in names:
        longest = next(
            rule.le
            for rule in registry.lookup(name).Settings.model_fields["window"].metadata
            if hasattr(rule, "le")
        )
        rate(name, 64, 2, repeats=1)  # compiles
        rates = [
            window <= longest and rate(name, window, fields, 1 if window * fields > 2**17 else 3)
            for window, fields in shapes
        ]
        print(f"{name:8}", *(f"{one:10,.0f}" if one else f"{'-':>10}" for one in rates), flush=True)


def share_of_peak(repeats):
    """The peak is that of a float32 matrix product. Only the multiply-adds of kNN are counted."""
    square = np.ones((768, 768), np.float32)
    [seconds] = fastest(lambda: square @ square, repeats=repeats)
    peak = 2 * 768**3 / seconds
    print(f"\npeak: {peak / 1e9:.0f} GFLOP/s")
    for fields in (FIELDS, *WIDTHS[1:]):
        share = rate("knn", WINDOW, fields, repeats) * 2 * WINDOW * fields / peak
        print(f"knn at {fields} fields: {share:.0%}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=15)
    parser.add_argument("--growth", nargs="*", metavar="DETECTOR", help="by default all but `river`")
    arguments = parser.parse_args()
    with threadpool_limits(1):
        beside_peers(arguments.repeats)
        share_of_peak(arguments.repeats)
        if arguments.growth is not None:
            growth(arguments.growth or [name for name in list(registry.SETTINGS) if name != "river"])


if __name__ == "__main__":
    main()
