"""The inputs that `regression.py` records: every kind and detector, and every part of the alert policy."""

import gzip
import json
import math
import random
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import numpy as np

from tests.support import feedback, logs, pictures, series, texts
from tests.support.streams import noise, records

DETECTORS = ["cblof", "hbos", "hst", "iforest", "lof", "ocsvm", "pca", "svdd"]
POLICIES = {
    "default": {},
    "for": {"for": "15m", "resolve_after": "30m", "escalate": True},
    "filtered": {"direction": "up", "min_change": "20%", "min_severity": "critical"},
    "quiet": {
        "quiet": [{"from": "20:00", "to": "06:00"}],
        "storm": False,
        "labels": {"zone": {"field": "zone"}},
    },
}
LOOSE = {"false_alarms": "1/200"}


class Case(NamedTuple):
    name: str
    messages: list[Any]
    settings: dict[str, Any]
    train: list[str] | None = None  # flags, if a model is trained too
    online: bool = True  # whether it runs without a model
    feedback: tuple[dict[str, Any], ...] = ()


def cases(folder: Path, data: Path | None) -> Iterator[Case]:
    for group in (_records(), _metrics(), _logs(), _text(), _images(folder), _public(data) if data else ()):
        yield from group


def _fleet(hosts: int = 12, rounds: int = 1200) -> list[dict[str, Any]]:
    """Spikes, lasting shifts, a storm, a counter that is reset, and a host that stops."""
    dice, rows = np.random.default_rng(0), []
    for turn, second in enumerate(series.clock(rounds).tolist()):
        for host in range(hosts):
            cpu = (
                40
                + 10 * math.sin(second / series.DAY * 2 * np.pi)
                + dice.normal()
                + 60 * (dice.random() < 1e-3)
            )
            cpu += 45 * (700 <= turn < 730 and host < 9) - 30 * (turn > 400 + 60 * host and host % 3 == 0)
            memory = 500 + dice.normal(0, 5) + 400 * (turn > 650 and host == 4)
            row = {"at": second, "host": f"web-{host}", "zone": "ab"[host % 2], "cpu": cpu, "memory": memory}
            if not (host == 11 and 690 < turn < 900):
                rows.append(row | {"sent": 100 * (turn % 1000) + int(dice.integers(20))})
    return rows


def _records() -> Iterator[Case]:
    table = noise(6000)
    table[700::450, 1] += 15
    table[3500:, 2] += 12
    rows = records(table, shop=np.arange(6000) % 7, till=np.where(np.arange(6000) % 997, "front", "back"))
    yield Case("records-plain", rows, {}, [])
    yield Case("records-keyed", rows, {"key": "shop", "redact": ["x2"], "alerts": {"top_percent": 1}}, [])
    for name in DETECTORS:
        yield Case(f"records-{name}", rows, {"key": "shop", "detectors": [{name: {"window": 256}}]})
    yield Case("records-river", rows[:1500], {"detectors": [{"river": {"model": "GaussianScorer"}}]})
    crowd = records(noise(12_000), shop=np.random.default_rng(0).zipf(1.2, 12_000) % 3000)
    yield Case("records-evicting", crowd, {"key": "shop", "memory": "1MiB", "alerts": LOOSE})
    for name, policy in POLICIES.items():
        yield Case(f"records-policy-{name}", _fleet(), {"key": "host", "time": "at", "alerts": policy})
    sales, offsets = feedback.stream(0, [feedback.settlement, *feedback.FAULTS.values()] * 8, every=60)
    labels = tuple(
        {"id": f"stream/0/{it}", "label": at % 8 == 5}
        for at, it in enumerate(offsets[:32])
        if at % 8 in (0, 5)
    )
    yield Case("records-feedback", sales, {"alerts": LOOSE}, ["--rules-only"], feedback=labels)
    marked = [row | {"fraud": row["amount"] > 200} for row in sales]
    for name in ("pnrule", "classifier"):
        settings = {"detectors": [name, "knn"], "ignore": ["fraud"], "redact": ["channel"]}
        yield Case(f"records-{name}", marked, settings, ["--label", "fraud"], online=False)


def _metrics() -> Iterator[Case]:
    base, fleet = {"kind": "metrics", "key": "host", "time": "at"}, _fleet()
    for name, policy in POLICIES.items():
        yield Case(f"metrics-policy-{name}", fleet, base | {"alerts": policy}, None if policy else [])
    yield Case("metrics-redacted", fleet, base | {"redact": ["cpu", "host"], "time_zone": "Europe/Berlin"})
    yield Case("metrics-knn", fleet, base | {"detectors": ["knn"]})
    window = {"every": "15m", "count": True, "mean": ["cpu"], "share": {"hot": {"cpu": {"above": 70}}}}
    yield Case("metrics-windows", fleet, base | {"key": "zone", "window": window}, [])


def _logs() -> Iterator[Case]:
    lines = logs.ordinary(4000, heartbeat=True) + logs.ordinary(8000, 4000, heartbeat=False)
    for at in range(2000, 12_000, 1700):
        lines[at] = logs.line(at, f"Disk {'abcdefg'[at % 7] * 3} failed {'badly ' * (at % 5)}", "FATAL")
    for at in range(6000, 12_000, 3):
        lines[at] = logs.line(at, "Slow query took 300 ms in mode shared", "WARN")
    yield Case("logs-plain", lines, {"kind": "logs"}, [])
    yield Case(
        "logs-ngram",
        lines,
        {"kind": "logs", "detectors": [{"templates": {"session_timeout": "5m"}}, "ngram"]},
        [],
    )
    keyed = [{"message": line.decode(), "pod": f"p{at % 5}"} for at, line in enumerate(lines)]
    yield Case("logs-keyed", keyed, {"kind": "logs", "key": "pod"})
    yield Case("logs-redacted", keyed, {"kind": "logs", "redact": ["message"]})
    odd = {900: logs.CHECKOUT[:2], 1300: [*logs.CHECKOUT, "Refund made"], 1400: logs.CHECKOUT[:3]}
    yield Case("logs-sessions", logs.checkouts(1600, odd=odd), {"kind": "logs", "session": r"order-\d+"}, [])
    date = {"kind": "logs", "detectors": [{"date": texts.SMALL_DATE}], "alerts": LOOSE}
    yield Case("logs-date", lines[1000:2400], date)


def _text() -> Iterator[Case]:
    rows = texts.kitchen(1400)
    rows[800::90] = texts.space(len(rows[800::90]))
    rows = [row | {"desk": f"d{at % 2}"} for at, row in enumerate(rows)]
    cvdd = {"contextual": False, "attention_width": 8, "steps": 30, "warm_up": 640, "inference": texts.ALONE}
    chosen = {"ngram": {}, "date": texts.SMALL_DATE, "cvdd": cvdd, "embedding": {"inference": texts.ALONE}}
    for name, given in chosen.items():
        settings = {"kind": "text", "key": "desk", "detectors": [{name: given}], "alerts": LOOSE}
        yield Case(f"text-{name}", rows[-900:] if name == "embedding" else rows, settings, [])
    yield Case(
        "text-redacted", rows, {"kind": "text", "detectors": ["ngram"], "redact": "text", "alerts": LOOSE}
    )
    late = {"kind": "text", "detectors": [{"date": texts.SMALL_DATE | {"warm_up": 1000}}], "alerts": LOOSE}
    yield Case("text-date-late", rows, late)


def _images(folder: Path) -> Iterator[Case]:
    def messages(files: list[bytes]) -> list[dict[str, str]]:
        return [
            {"image": pictures.in_base64(file), "name": f"{at}.jpg", "line": f"l{at % 2}"}
            for at, file in enumerate(files)
        ]

    plates = pictures.sound_plates(300)
    plates[200::30] = [pictures.stained(at).file() for at in range(4)]
    embedding = {
        "encoder": pictures.tiny_encoder(folder / "encoder"),
        "patches": 32,
        "inference": texts.ALONE,
    }
    base = {"kind": "images", "alerts": {"false_alarms": "1/50"}}
    settings = base | {"key": "line", "detectors": [{"embedding": embedding}, "iforest"]}
    yield Case("images-embedding", messages(plates), settings, [])
    shapes = messages([pictures.shape(at, odd=at > 250 and at % 20 == 0) for at in range(350)])
    for name, warm_up in (("images-e3", 160), ("images-e3-late", 240)):
        e3 = pictures.SMALL_E3 | {"warm_up": warm_up, "inference": texts.ALONE}
        yield Case(name, shapes, base | {"detectors": [{"e3": e3}, "knn"]}, [] if warm_up == 160 else None)


def _public(data: Path) -> Iterator[Case]:
    def table(name: str, rows: int) -> list[bytes]:
        found = duckdb.sql(f"select to_json(t) from '{data / name}' t limit {rows}").fetchall()
        return [row.encode() for (row,) in found]

    def lines(name: str, rows: int) -> list[bytes]:
        with gzip.open(data / name) as file:
            return [line.rstrip() for line in islice(file, rows)]

    labels = ["label", "attack", "attack_family"]
    yield Case("records-shuttle", table("records/shuttle.csv.gz", 20_000), {"ignore": labels})
    kdd = table("records/nsl_kdd_train.csv.gz", 8000)
    yield Case("records-nsl-kdd", kdd, {"key": "protocol_type", "ignore": labels, "alerts": LOOSE}, [])
    timed = {"kind": "metrics", "time": "time", "ignore": labels}
    for group in ("web", "cloud"):
        for at, path in enumerate(random.Random(0).sample(sorted(data.glob(f"incidents/{group}/*")), 3)):
            yield Case(f"metrics-{group}-{at}", table(str(path.relative_to(data)), 25_000), timed)
    pods = table("incidents/fleet/boutique.parquet", 20_000)
    yield Case("metrics-pods", pods, timed | {"key": "pod"})
    yield Case("logs-bgl", lines("logs/bgl.log.gz", 40_000), {"kind": "logs"})
    yield Case("logs-hdfs", lines("logs/hdfs.log.gz", 40_000), {"kind": "logs", "session": r"blk_-?\d+"})
    news = [{"text": json.loads(line)["text"]} for line in lines("text/agnews_test.jsonl.gz", 3000)]
    yield Case("text-news", news, {"kind": "text", "detectors": ["ngram"], "alerts": LOOSE})
