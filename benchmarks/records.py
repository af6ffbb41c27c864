"""AUROC on public labelled records, scored in order by a pipeline that never sees the labels."""

import argparse
from pathlib import Path

import msgspec
import numpy as np
from sklearn.metrics import roc_auc_score

from stream_ad.engine.pipeline import Pipeline
from stream_ad.inputs.messages import MessageBatch
from tests.support.settings import settings_of

SETS = "annthyroid breastw cardio cover ionosphere mammography musk pendigits satellite shuttle smtp thyroid"
ROWS, NOT_JUDGED = 50_000, 256


def auroc(table: np.ndarray, detectors: list[str]) -> float:
    *features, labels = table.T
    names = [f"x{at}" for at in range(1, len(features) + 1)]
    rows = np.column_stack(features).tolist()
    batch = MessageBatch.numbered([msgspec.json.encode(dict(zip(names, row, strict=True))) for row in rows])
    pipeline = Pipeline("records", settings_of(topic="records", detectors=detectors))
    scores = pipeline.start().apply(pipeline.prepare(batch)).event_scores
    return 100 * roc_auc_score(labels[NOT_JUDGED:], np.nan_to_num(scores[NOT_JUDGED:]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds records/NAME.csv or NAME.csv.gz")
    parser.add_argument("detectors", nargs="*", help="also measure each of these alone")
    arguments = parser.parse_args()
    choices = {"default": [], **{name: [name] for name in arguments.detectors}}
    print(f"{'':12}", *(f"{name:>9}" for name in choices))
    results = []
    for name in SETS.split():
        path = next((arguments.data / "records").glob(f"{name}.csv*"))
        table = np.loadtxt(path, delimiter=",", skiprows=1, max_rows=ROWS)
        results.append([auroc(table, detectors) for detectors in choices.values()])
        print(f"{name:12}", *(f"{result:9.1f}" for result in results[-1]), flush=True)
    print(f"{'mean':12}", *(f"{mean:9.1f}" for mean in np.mean(results, axis=0)))


if __name__ == "__main__":
    main()
