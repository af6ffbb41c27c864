"""What the contract suite runs each scorer on. A new kind or method adds a line to `CASES`."""

import random
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from stream_ad.detectors import registry
from tests.support import logs, pictures, series, texts
from tests.support.streams import records


class Case(NamedTuple):
    settings: dict  # "{encoder}", "{image_encoder}" and "{vectors}" stand for small made-up files
    stream: Callable[[int], list[dict]]  # so many events, some of them odd. They are keyed by `key`
    events: int = 900
    full: int = 2400  # by then it holds all that it ever keeps of a key
    warm: int = 192  # from here on, every event has a score
    trained: bool = False  # whether it starts from a model of its stream
    train_flags: tuple[str, ...] = ()
    also_unkeyed: bool = True  # a keyed run covers the pooled history too, so a network is spared a training


def untidy(count):
    """Categories, gaps, repeats, a late field, and values at the edge of what a float holds."""
    dice = np.random.default_rng(0)
    table = dice.standard_t(2, (count, 3)) * [1, 1e9, 1e-9]
    table[dice.random(count) < 0.2] = 1
    table[dice.random(table.shape) < 0.05] = np.nan
    table[dice.integers(0, 900, 4), dice.integers(0, 3, 4)] = [1e308, -1e308, np.inf, 5e-324]
    rows = records(table, key=dice.choice(["a", "b", "c", ""], count), colour=dice.choice(list("rgb"), count))
    for row in rows[500:]:
        row["late"] = {"value": dice.normal()}
    return rows


def office_days(count):
    """A level that comes back each day, which records learn by the time of day."""
    seconds, dice = series.clock(count, step=240), np.random.default_rng(0)
    table = dice.normal(size=(count, 2)) + 12 * series.office(seconds)[:, None]
    return records(table, at=seconds, key=["a"] * count)


def labelled(count):
    dice = np.random.default_rng(0)
    table = dice.normal(size=(count, 2))
    table[::45, 0] += 8
    return records(table, key=dice.choice(["a", "b"], count), fraud=np.arange(count) % 45 == 0)


def readings(count):
    """Two hosts with a daily cycle, a counter that is reset, gaps, spikes, a lasting shift and a silence."""
    dice, turns = np.random.default_rng(0), np.arange(count) // 2
    cpu = 50 + 20 * np.sin(turns * 2 * np.pi / 288) + dice.normal(size=count) + 40 * (turns > 330)
    cpu[350::211] = 1e308
    cpu[dice.random(count) < 0.03] = np.nan
    sent = 100 * (turns % 250) + dice.integers(0, 20, count)
    hosts = np.tile(["a", "b"], count)[:count]
    rows = series.readings(series.MONDAY + 300 * turns, key=hosts, cpu=cpu, sent=sent)
    return rows[:520] + rows[520:600:2] + rows[600:]


def lines(count):
    """A heartbeat that stops, odd sessions, a burst, and messages that are new."""
    odd = {60: logs.CHECKOUT[:2], 70: logs.CHECKOUT * 2}
    found = logs.ordinary(count // 2) + logs.ordinary(count, count // 2, heartbeat=False)
    found += logs.checkouts(count // 10, odd=odd)
    found += [logs.line(500 + at, "Disk 3 is full", "ERROR") for at in range(40)]
    found += [
        logs.line(9 * at, f"{chr(103 + at % 20)}{chr(103 + at // 20)}x is new", "ERROR") for at in range(99)
    ]
    dice = random.Random(0)
    return [{"key": dice.choice("aaaabc"), "log": line.decode()} for line in sorted(found)[:count]]


def prose(count):
    rows = texts.kitchen(count)
    rows[670::40] = texts.space(len(rows[670::40]))
    rows[700] = {"text": "☃ " * 300}
    return [row | {"key": "ab"[at % 2]} for at, row in enumerate(rows)]


def _pictures(files):
    rows = [{"key": "ab"[at % 2], "image": pictures.in_base64(file)} for at, file in enumerate(files)]
    rows[50]["image"] = pictures.in_base64(files[50][:60])  # a dead letter
    return rows


def plates(count):
    return _pictures(
        [pictures.stained().file() if at % 70 == 69 else pictures.sound(at % 200) for at in range(count)]
    )


def shapes(count):
    return _pictures([pictures.shape(at, odd=at > 170 and at % 10 == 0) for at in range(count)])


def _vector_cases():
    """The window is so short that it slides."""
    variants = {name: (name, {}) for name in registry.SETTINGS} | {
        "river": ("river", {"parameters": {"n_random_cuts": 5}}),  # River's defaults would take minutes
        "svdd-linear": ("svdd", {"kernel": "linear"}),
        "svdd-polynomial": ("svdd", {"kernel": "polynomial", "degree": 4}),
    }
    for label, (name, given) in variants.items():
        yield f"records-{label}", Case({"detectors": [{name: given | {"window": 64}}]}, untidy)


_METRICS = {"kind": "metrics", "time": "at"}
_LOGS = {
    "kind": "logs",
    "session": r"order-\d+",
    "detectors": [{"templates": {"session_timeout": "1m"}}, "ngram"],
}
_TEXT = {
    "ngram": {},
    "embedding": {"encoder": "{encoder}", "window": 64, "inference": texts.ALONE},
    "date": texts.SMALL_DATE,
    "cvdd": {
        "vectors": "{vectors}",
        "attention_width": 8,
        "steps": 30,
        "warm_up": 640,
        "inference": texts.ALONE,
    },
}
_EMBEDDING = {
    "encoder": "{image_encoder}",
    "patches": 32,
    "window": 40,
    "patch_window": 40,
    "inference": texts.ALONE,
}
_IMAGES = {"kind": "images", "detectors": [{"embedding": _EMBEDDING}, {"iforest": {"window": 40}}]}
_E3 = {"kind": "images", "detectors": [{"e3": pictures.SMALL_E3 | {"inference": texts.ALONE}}]}
_SUPERVISED = {
    "detectors": ["pnrule", "classifier", {"knn": {"window": 64}}],
    "ignore": ["fraud"],
    "learn": True,
}

CASES = {
    "records": Case({}, untidy, full=16_000),
    "records-frozen": Case({}, untidy, warm=0, trained=True),
    "records-by-time": Case({"time": "at", "detectors": [{"knn": {"window": 64}}]}, office_days, events=1800),
    "records-supervised": Case(_SUPERVISED, labelled, warm=0, trained=True, train_flags=("--label", "fraud")),
    **dict(_vector_cases()),
    "metrics": Case(_METRICS, readings),
    "metrics-frozen": Case(_METRICS, readings, trained=True),
    "metrics-windows": Case(
        _METRICS | {"window": {"every": "10m", "count": True, "mean": "cpu", "min_events": 1}}, readings
    ),
    "logs": Case(_LOGS, lines, events=1500),
    "logs-frozen": Case(_LOGS, lines, events=1500, warm=0, trained=True),
    "logs-embedding": Case(
        {"kind": "logs", "detectors": [{"embedding": _TEXT["embedding"]}]},
        lines,
        full=6000,
        also_unkeyed=False,
    ),
    **{
        f"text-{name}": Case(
            {"kind": "text", "detectors": [{name: given}]},
            prose,
            warm=given.get("warm_up", 192),
            also_unkeyed=name == "ngram",
        )
        for name, given in _TEXT.items()
    },
    "images-embedding": Case(_IMAGES, plates, events=220, full=440, warm=130, also_unkeyed=False),
    "images-e3": Case(_E3, shapes, events=220, full=440, also_unkeyed=False),
}
