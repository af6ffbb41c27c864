"""PNrule and the classifiers on NSL-KDD, beside RIPPER (Weka's JRip) and a decision tree.

Each method gives each held-out record one family or none. `--split` says what is held out:

  files   the test file. The two rivals vary with their seed, so theirs are the means of five.
  rows    each third of the training file in turn.
  types   the same, but an attack type stays whole, so every attack is of a type that training lacks.
  pooled  each third of both files together. This is easier than `files`, and no substitute for it.
"""

import argparse
import csv
import gzip
import os
import subprocess
import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.metrics import precision_recall_fscore_support
from sklearn.tree import DecisionTreeClassifier

from stream_ad.fields.rules import FieldRules
from stream_ad.fields.schema import usable_fields
from stream_ad.redaction import Redaction
from stream_ad.supervised import registry
from stream_ad.supervised.conditions import EventColumns
from stream_ad.supervised.examples import NORMAL_CLASS, Examples

FAMILIES = ["dos", "probe", "r2l", "u2r"]
LABELS = ("attack", "attack_family", "label")
CATEGORIES = ("protocol_type", "service", "flag")
SPLITS = {
    "files": "Trained on the training file, and scored on the test file",
    "rows": "Cross-validated on the training file",
    "types": "Cross-validated on the training file, with whole attack types held out",
    "pooled": "Cross-validated on both files pooled, which is not the standard split",
}
FOLDS = 3
WEKA = "nz.ac.waikato.cms.weka:weka-stable:3.8.6 and nz.ac.waikato.cms.weka.thirdparty:bounce:0.18"


def read(data: Path, part: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Records, their families and their attack types."""
    with gzip.open(data / f"records/nsl_kdd_{part}.csv.gz", "rt") as file:
        rows = list(csv.DictReader(file))
    places = {family: at for at, family in enumerate(FAMILIES)}
    labels = [places.get(row["attack_family"], NORMAL_CLASS) for row in rows]
    records = [{name: value for name, value in row.items() if name not in LABELS} for row in rows]
    return np.array(records), np.array(labels), np.array([row["attack"] for row in rows])


def splits_of(data: Path, split: str) -> list[tuple[np.ndarray, ...]]:
    """Training records and labels, and held-out records and labels."""
    if split == "files":
        return [(*read(data, "train")[:2], *read(data, "test")[:2])]
    parts = [read(data, part) for part in ["train", "test"][: 1 + (split == "pooled")]]
    records, labels, types = map(np.concatenate, zip(*parts, strict=True))
    folds = np.empty(len(labels), np.int64)
    folds[np.lexsort([np.random.default_rng(0).random(len(labels)), labels])] = np.arange(len(labels)) % FOLDS
    for family in range(len(FAMILIES)) if split == "types" else ():
        for place, (name, _) in enumerate(Counter(types[labels == family]).most_common()):
            folds[types == name] = place % FOLDS
    helds = (folds == fold for fold in range(FOLDS))
    return [(records[~held], labels[~held], records[held], labels[held]) for held in helds]


def ours(name, settings, train, labels, test):
    chosen, began = registry.SETTINGS[name](**settings), time.process_time()
    fields = usable_fields(list(train), FieldRules([], [], {}, Redaction(())))
    examples = Examples(EventColumns(list(train)), fields, FAMILIES, labels, np.ones(len(labels)))
    model, _ = registry.lookup(name).fit(examples, chosen)
    seconds, table = time.process_time() - began, model.probabilities(EventColumns(list(test)))
    yield np.where(table.max(axis=1) >= chosen.alert_from, table.argmax(axis=1), NORMAL_CLASS), seconds


def tree(seeds, train, labels, test):
    columns = []
    for name in train[0]:
        values = np.array([record[name] for record in (*train, *test)])
        columns.append(values[:, None] == np.unique(values) if name in CATEGORIES else values.astype(float))
    table = np.column_stack(columns)
    for seed in seeds:
        began = time.process_time()
        model = DecisionTreeClassifier(criterion="entropy", random_state=seed).fit(
            table[: len(train)], labels
        )
        seconds = time.process_time() - began
        yield model.predict(table[len(train) :]), seconds


def ripper(jars, seeds, train, labels, test):
    def declared(name):
        values = sorted({record[name] for record in (*train, *test)}) if name in CATEGORIES else None
        return f"@attribute {name} " + ("{" + ",".join(values) + "}" if values else "numeric")

    java = ["java", "-XX:+UseSerialGC", "-cp", jars.resolve() / "*"]
    header = ["@relation kdd", *map(declared, train[0]), "@attribute family {-1,0,1,2,3}", "@data"]
    with tempfile.TemporaryDirectory() as folder:
        for name, records, classes in (("train", train, labels), ("test", test, ["?"] * len(test))):
            rows = (
                ",".join([*one.values(), str(label)]) for one, label in zip(records, classes, strict=True)
            )
            Path(folder, f"{name}.arff").write_text("\n".join([*header, *rows]))
        for seed in seeds:
            began = os.times().children_user
            printed = subprocess.check_output(
                [*java, *f"weka.classifiers.rules.JRip -S {seed} -t train.arff -T test.arff -p 0".split()],
                cwd=folder,
                env=os.environ | {"WEKA_HOME": folder},
                text=True,
            )
            guesses = [
                int(line.split()[2].partition(":")[2]) for line in printed.splitlines() if ":?" in line
            ]
            yield np.array(guesses), os.times().children_user - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="holds records/nsl_kdd_{train,test}.csv.gz")
    parser.add_argument("--weka", type=Path, help=f"a folder with the jars of {WEKA}, from Maven")
    parser.add_argument("--split", choices=SPLITS, default="files")
    parser.add_argument("methods", nargs="*", help="such as pnrule, tree, ripper or svm/smote")
    arguments = parser.parse_args()
    seeds = range(1, 6) if arguments.split == "files" else [1]
    methods = {
        "pnrule": partial(ours, "pnrule", {}),
        "tree": partial(tree, seeds),
        "ripper": partial(ripper, arguments.weka, seeds),
    }
    names = arguments.methods or ["pnrule", "ripper", "tree", "forest", "network", "svm"]
    if "ripper" in names and not arguments.weka:
        parser.error("ripper needs --weka")

    splits = splits_of(arguments.data, arguments.split)
    truth = np.concatenate([split[3] for split in splits])

    print(SPLITS[arguments.split])
    print(f"{'':20}", *(f"{f'{family}: recall, prec., F1':>25}" for family in FAMILIES), " CPU-s to train")
    for name in names:
        settings = dict(zip(("method", "resampling"), name.split("/"), strict=False))
        method = methods.get(name) or partial(ours, "classifier", settings)
        figures, seconds = [], []
        for seeded in zip(*(method(*split[:3]) for split in splits), strict=True):
            guesses = np.concatenate([guessed for guessed, _ in seeded])
            precision, recall, f1, _ = precision_recall_fscore_support(
                truth, guesses, labels=range(len(FAMILIES)), zero_division=0
            )
            figures.append(100 * np.column_stack([recall, precision, f1]))
            seconds += [taken for _, taken in seeded]
        cells = ("{:11.1f} {:6.1f} {:6.1f}".format(*row) for row in np.mean(figures, axis=0))
        print(f"{name:20}", *cells, f"{np.mean(seconds):8.1f}", flush=True)


if __name__ == "__main__":
    main()
