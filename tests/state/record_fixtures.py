"""Writes the fixtures that are missing for the present format. Run it once for each new format.

    python -m tests.state.record_fixtures

A fixture is a snapshot, and `sequel.json`: its settings, further messages, and what they gave.
"""

import base64
import json
import shutil
import tempfile
from pathlib import Path

import numpy as np

from stream_ad import Stream
from stream_ad.models.folder import load_model
from stream_ad.state.packing import FORMAT
from tests.support import logs, pictures, series, texts
from tests.support.streams import Run, batch_of, noise, pipeline, records, run

FIXTURES = Path(__file__).parent / "fixtures"


def _fleet():
    """At the cut, one host is silent, most are in a storm, and a shift of another is about to be accepted."""
    turns, hosts = np.divmod(np.arange(10 * 420), 10)
    cpu = 40 + series.wobble(len(turns)) + 60 * ((turns > 290) & (turns < 310) & (hosts < 7))
    cpu += 30 * ((turns > 200) & (hosts == 8))
    rows = series.readings(series.MONDAY + 300 * turns, host=hosts, cpu=cpu, sent=7 * turns)
    kept = [
        row for row, gone in zip(rows, (hosts == 9) & (turns > 270) & (turns < 320), strict=True) if not gone
    ]
    return kept[:2970], kept[2970:]


def _seasons():
    """It is cut in office hours, in the fourth week. One key is too young to have a scale."""
    seconds, cut = series.clock(24 * series.PER_DAY), 22 * series.PER_DAY + 140
    at_work = series.office(seconds) * ((seconds - series.MONDAY) // series.DAY % 7 < 5)
    rows = series.readings(
        seconds, shop=["a"] * len(seconds), orders=20 + 60 * at_work + series.wobble(len(seconds))
    )
    young = series.readings(seconds[cut - 9 : cut], shop=["b"] * 9, orders=series.wobble(9))
    return rows[:cut] + young, rows[cut : cut + 300]


def _accepted():
    """A shift was accepted before the cut, and ends after it."""
    rows = series.readings(x=50 + series.wobble(1700) + 20 * (abs(np.arange(1700) - 1250) < 250))
    return rows[:1400], rows[1400:]


def _shift():
    """Its incident is open at the cut, and is accepted later. So is that of the heartbeat."""
    table = noise(3600, 2).round(2)
    table[1000:, 1] += 40
    rows = records(table, shop=["a"] * 3600)
    return rows[:1020], rows[1020:]


def _heartbeat():
    lines = logs.ordinary(4000) + logs.ordinary(3000, 4000, heartbeat=False)
    return lines[:4600], lines[4600:]


def _sessions():
    lines = logs.checkouts(400, odd={330: logs.CHECKOUT[:2]})
    rows = [{"log": line.decode(), "pod": "ab"[at % 2], "user": "ann"} for at, line in enumerate(lines)]
    return rows[:1300], rows[1300:]


def _payments():
    turns = np.arange(900)
    rows = records(noise(900, 2), card=[f"c{it % 7}" for it in turns], shop=[f"s{it % 3}" for it in turns])
    rows = [row | {"at": series.MONDAY + 7 * turn} for turn, row in enumerate(rows)]
    return rows[:800], rows[800:]


def model_cases():
    """Each has its settings, the messages to train on, and further ones."""
    rows = records(noise(440))
    yield "records-model", {}, (rows[:400], rows[400:])
    yield "metrics-model", {"kind": "metrics", "key": "shop", "time": "at"}, _seasons()
    yield "logs-model", {"kind": "logs"}, _heartbeat()


def cases(folder):
    """Each has its settings, and the messages before and after the snapshot."""
    yield "fleet", {"kind": "metrics", "key": "host", "time": "at", "time_zone": "Etc/GMT+5"}, _fleet()
    yield "seasons", {"kind": "metrics", "key": "shop", "time": "at"}, _seasons()
    yield "accepted", {"kind": "metrics", "time": "at"}, _accepted()
    yield (
        "shift",
        {"key": "shop", "redact": "x1", "detectors": [{"knn": {"window": 256}}, {"hbos": {"window": 256}}]},
        _shift(),
    )
    payments = _payments()
    features = {"uses": {"count": True, "over": "1h"}, "shops": {"distinct": "shop", "over": "1h"}}
    features |= {"pause": {"since_last": True}, "times_usual": {"ratio_to_usual": "x0"}}
    limits = {"limits": {"uses": {"above": 500}}}
    yield "features", {"key": "card", "time": "at", "features": features, "alerts": limits}, payments
    window = {"every": "1m", "count": True, "sum": "x0"}
    yield "windows", {"kind": "metrics", "time": "at", "window": window}, payments
    yield "heartbeat", {"kind": "logs"}, _heartbeat()
    sessions = {"kind": "logs", "key": "pod", "session": r"(order-\d+)|[('\"]x", "redact": "user"}
    yield "sessions", sessions, _sessions()
    prose = texts.kitchen(700, desk="a") + texts.space(10, desk="a")
    for name, method, cut in (
        ("ngram", {"ngram": {}}, 650),
        ("date-collecting", {"date": texts.SMALL_DATE}, 600),
    ):
        yield name, {"kind": "text", "key": "desk", "detectors": [method]}, (prose[:cut], prose[cut:])
    yield "date", {"kind": "text", "detectors": [{"date": texts.SMALL_DATE}]}, (prose[:660], prose[660:])
    shapes = [pictures.shape(at) for at in range(180)]
    e3 = {"kind": "images", "detectors": [{"e3": pictures.SMALL_E3}]}
    yield "e3-collecting", e3, (shapes[:140], shapes[140:])
    yield "e3", e3, (shapes[:170], shapes[170:])
    embedding = {"encoder": pictures.tiny_encoder(folder / "encoder"), "patches": 4}
    plates = pictures.sound_plates(100)
    settings = {"kind": "images", "images": {"crop": [0, 0, 48, 48]}, "detectors": [{"embedding": embedding}]}
    yield "embedding", settings, (plates[:95], plates[95:])


def record(name, settings, before, after, folder):
    chosen = pipeline(**settings)
    partition = Run(chosen).feed(before).partition
    parts = dict(partition.snapshot(everything=True))
    held = {"keys": partition.keys, "open": partition.open_incidents}
    sequel = Run(chosen, partition).feed(after)
    ended = {"resolved": [it.id for it in sequel.resolved], "causes": [it.cause for it in sequel.resolved]}
    for part, content in parts.items():
        (folder / part).write_bytes(content)
    _archive(name, folder, settings, after, sequel, held | ended)


def record_model(name, settings, before, after, folder):
    Stream.train(batch_of(before).values, **settings).save(folder)
    _archive(name, folder, settings, after, run(after, model=load_model(folder), **settings), {})


def _archive(name, folder, settings, after, sequel, more):
    described = more | {
        "settings": settings,
        "messages": [base64.b64encode(value).decode() for value in batch_of(after).values],
        "scores": sequel.scores.round(4).tolist(),
    }
    (folder / "sequel.json").write_text(json.dumps(described).replace(str(folder), "{folder}"))
    shutil.make_archive(FIXTURES / f"{name}-{FORMAT}", "zip", folder)
    print(name, more)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for name, settings, (before, after) in cases(Path(scratch)):
            if not (FIXTURES / f"{name}-{FORMAT}.zip").exists():
                record(name, settings, before, after, Path(scratch))
            for part in Path(scratch).glob("keys-*"):
                part.unlink()
    for name, settings, (before, after) in model_cases():
        if not (FIXTURES / f"{name}-{FORMAT}.zip").exists():
            with tempfile.TemporaryDirectory() as scratch:
                record_model(name, settings, before, after, Path(scratch))
