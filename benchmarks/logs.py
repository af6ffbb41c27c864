"""Quality and speed of `kind: logs`, on default settings, through the engine.

    python -m benchmarks.logs --data DIR [PART ...]

DIR holds `logs/` with Loghub's BGL, HDFS and 2,000-line samples (Zhu et al., ISSRE 2023).
The part `grouping` needs `pip install drain3`.
"""

import argparse
import csv
import gzip
import re
import resource
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.series_sets import count_incidents
from stream_ad import limits
from stream_ad.demo.logs import Fleet
from stream_ad.kinds.logs.drain import Drain
from stream_ad.kinds.logs.lines import LineReader
from stream_ad.kinds.logs.settings import LogPipelineSettings, TemplateSettings
from stream_ad.kinds.text.tokens import tokenize
from stream_ad.models.version import ModelVersion
from tests.support.streams import Run, pipeline

BLOCK = r"blk_-?\d+"
# The masks of Drain3's own example configuration, and one that masks any token with a digit, as ours does.
DRAIN3_MASKS = {
    "example": [
        rf"(?<![A-Za-z0-9]){value}(?![A-Za-z0-9])"
        for value in (
            r"([0-9a-f]{2,}:){3,}[0-9a-f]{2,}",
            r"\d{1,3}(\.\d{1,3}){3}",
            r"([0-9a-f]{6,} ?){3,}",
            r"([0-9A-F]{4} ?){4,}",
            r"0x[a-fA-F0-9]+",
            r"[-+]?\d+",
        )
    ],
    "digits": [r"[^\s=,]*\d[^\s=,]*"],
}


def lines_of(path):
    return (gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()).splitlines()


def table_of(path):
    return list(csv.DictReader(line.decode() for line in lines_of(path)))


def replay(lines, train_on=None, **settings):
    model = None
    if train_on is not None:
        trainer = pipeline(kind="logs", **settings)
        trained = Run(trainer, trainer.start(training=True)).feed(train_on)
        model = ModelVersion("trained", {}, trained.partition.trained_files())
    return Run(pipeline(model, kind="logs", **settings)).feed(lines, range(4096, len(lines), 4096))


def bgl(data):
    lines = lines_of(data / "bgl.log.gz")
    labels = np.array([row["label"] == "1" for row in table_of(data / "bgl.labels.csv.gz")])
    half = len(lines) // 2
    normal = [line for line, label in zip(lines[:half], labels, strict=False) if not label]
    fatal = np.array([b" FATAL " in line for line in lines])
    print(f"BGL, the word FATAL: AUROC {100 * roc_auc_score(labels, fatal):.1f} on all lines, ", end="")
    print(f"{100 * roc_auc_score(labels[half:], fatal[half:]):.1f} on the second half")
    for detector in ("templates", "ngram"):
        for name, start, training in (("untrained", 0, None), ("trained", half, normal)):
            run = replay(lines[start:], training, detectors=[detector])
            auroc = roc_auc_score(labels[start:], np.nan_to_num(run.scores))
            print(f"BGL, {detector}, {name}: AUROC {100 * auroc:.1f}, {len(run.firing)} incidents")


def incidents(data):
    """Tagged lines within an hour of each other are one incident. A page catches it within 10 minutes."""
    lines = lines_of(data / "bgl.log.gz")
    labels = np.array([row["label"] == "1" for row in table_of(data / "bgl.labels.csv.gz")])
    seconds = np.array([int(line.split()[0]) for line in lines])
    middle = int(np.searchsorted(seconds, (seconds[0] + seconds[-1]) / 2))
    for name, part in (
        ("whole", slice(None)),
        ("first half", slice(middle)),
        ("second half", slice(middle, None)),
    ):
        opened = seconds[part][[alert.offset for alert in replay(lines[part]).firing]]
        caught, wanted, pages = count_incidents(seconds[part][labels[part]], opened, 3600, (600, 600), 0)
        print(f"BGL, {name}: F1 {200 * caught / (wanted + pages):.1f}, {caught} of {wanted}, {pages} pages")


def hdfs(data):
    lines = lines_of(data / "hdfs.log.gz")
    anomalous = {row["block_id"] for row in table_of(data / "hdfs.labels.csv") if row["label"] == "1"}
    blocks = [re.search(BLOCK, line.decode())[0] for line in lines]
    in_order = list(dict.fromkeys(blocks))
    normal, tested = set(in_order[: len(in_order) // 2]) - anomalous, set(in_order[len(in_order) // 2 :])
    training, test = (
        [line for line, block in zip(lines, blocks, strict=True) if block in part]
        for part in (normal, tested)
    )
    run = replay(test, training, session=BLOCK)
    scores = run.messages
    opening = {scores[alert.offset]["session"] for alert in run.firing}
    for name, flagged in (
        ("scores with `anomaly: true`", {score["session"] for score in scores if score["anomaly"]}),
        ("the sessions that alerts name", opening.union(*(alert.sessions for alert in run.resolved))),
        ("the sessions that opened an incident", opening),
    ):
        right, wanted = len(flagged & anomalous), len(tested & anomalous)
        print(
            f"HDFS, by {name} under the default budget: F1 {200 * right / (len(flagged) + wanted):.1f} "
            f"({right} of {wanted} anomalous blocks, {len(flagged) - right} false)"
        )


def grouping_accuracy(found, true):
    """The share of lines whose group is exactly a true one."""
    groups = []
    for labels in (found, true):
        members = defaultdict(list)
        for line, label in enumerate(labels):
            members[label].append(line)
        groups.append(set(map(tuple, members.values())))
    return 100 * sum(map(len, groups[0] & groups[1])) / len(true)


def entries_of(path):
    reader = LineReader(LogPipelineSettings(topic="logs", kind="logs"))
    lines = (reader.read({"message": line.decode()}) for line in lines_of(path))
    return [(line.level, line.message) for line in lines]


def our_groups(entries):
    levels = np.array([level for level, _ in entries], np.int64)
    tokens = tokenize([message for _, message in entries], levels, limits.LOG_WORDS)
    return Drain(TemplateSettings().similarity, "", learning=True).match(tokens, levels)["template"].tolist()


def drain3_groups(messages, masks, similarity):
    from drain3 import TemplateMiner
    from drain3.masking import MaskingInstruction
    from drain3.template_miner_config import TemplateMinerConfig

    config = TemplateMinerConfig()
    config.masking_instructions = [MaskingInstruction(mask, "*") for mask in masks]
    config.drain_sim_th = similarity
    miner = TemplateMiner(config=config)
    return [miner.add_log_message(message)["cluster_id"] for message in messages]


def grouping(data):
    """Drain3 is given each line's true message. We are given that, or else the raw line."""
    results = defaultdict(dict)
    for path in sorted((data / "formats").glob("*.log")):
        rows = table_of(path.with_suffix(".templates.csv.gz"))
        messages = [row["content"] for row in rows]
        found = {
            "stream-ad, raw lines": our_groups(entries_of(path)),
            "stream-ad, messages": our_groups([(0, message) for message in messages]),
        }
        for name, masks in DRAIN3_MASKS.items():
            for similarity in (0.4, 0.5, 0.6, 0.7):
                found[f"Drain3, {name}, {similarity}"] = drain3_groups(messages, masks, similarity)
        for name, groups in found.items():
            results[name][path.stem] = grouping_accuracy(groups, [row["event_id"] for row in rows])
    print(f"{'grouping accuracy':22} mean", *(f"{name[:9]:>9}" for name in results["stream-ad, messages"]))
    for name, by_format in results.items():
        print(
            f"{name:22} {np.mean([*by_format.values()]):.1f}", *(f"{one:9.1f}" for one in by_format.values())
        )


def deploys(_):
    for seed in range(10, 15):
        fleet = Fleet(services=40, days=7, lines_a_day=2000, bad_day=5, seed=seed)
        entries = fleet.entries()
        run = replay([entry.document() for entry in entries], key="service")
        bad = [at for at, entry in enumerate(entries) if entry.faulty]
        caught = [alert.offset for alert in run.firing if entries[alert.offset].faulty]
        outcome = f"caught at its error {bad.index(caught[0]) + 1} of {len(bad)}" if caught else "missed"
        print(
            f"{fleet.services * fleet.days} deploys in {len(entries):,} lines: "
            f"{len(run.firing) - len(caught)} false alerts, of {fleet.days} budgeted; "
            f"the bad release was {outcome}, in {len(caught)} incidents"
        )


def speed(data):
    """The whole command, with its start. Each file is repeated to about two million lines."""
    for name, repeats, flags in (
        ("bgl", 24, []),
        ("hdfs", 15, []),
        ("hdfs", 15, ["--set", f"session={BLOCK}"]),
    ):
        lines = lines_of(data / f"{name}.log.gz") * repeats
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "in.log").write_bytes(b"\n".join(lines))
            command = [sys.executable, "-m", "stream_ad", "replay", "in.log", "--scores", "out.jsonl", *flags]
            before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            subprocess.run(command, cwd=folder, check=True, capture_output=True)
            seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
        print(f"replay of {' '.join([name, *flags])}: {len(lines) / seconds:,.0f} lines a CPU-second")


def main():
    parts = {part.__name__: part for part in (bgl, incidents, hdfs, grouping, deploys, speed)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("parts", nargs="*", choices=[*parts, []], help="all, by default")
    arguments = parser.parse_args()
    for name in arguments.parts or parts:
        parts[name](arguments.data / "logs")


if __name__ == "__main__":
    main()
