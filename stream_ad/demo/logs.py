"""Made-up logs of services that are busy by day, have their everyday errors, and each deploy once a day."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import product
from random import Random
from typing import NamedTuple

DAY = 86_400

_START = datetime(2026, 3, 2, tzinfo=UTC)
_THINGS = ["order", "cart", "invoice", "profile", "parcel", "coupon", "review", "refund"]
_ROLES = ["api", "worker", "store", "gateway", "sync"]
_VERBS = ["Loaded", "Saved", "Checked", "Queued", "Sent", "Indexed", "Priced", "Merged", "Locked", "Traced"]
_PLACES = ["cache", "ledger", "outbox", "replica", "archive", "registry", "planner", "mirror", "journal"]
_HEARTBEATS = ["Health check passed, {n} connections open", "Liveness probe ok with {n} clients"]
_HEARTBEAT_EVERY = 300
_EVERYDAY_TROUBLE = [
    (0.02, "WARN", "Slow query on table {thing}s took {n}0 ms"),
    (0.005, "WARN", "Retrying call to 10.0.{n}.4, attempt 2"),
    (0.002, "ERROR", "Request {id} failed: client closed the connection"),
    (0.0003, "ERROR", "Deadlock on {thing} {id}, transaction rolled back"),
]
_BUG = (
    "Could not price {thing} {id}: currency table is empty\n"
    "java.lang.IllegalStateException: currency table is empty\n\tat shop.Pricing.convert(Pricing.java:88)"
)
_BUG_SHARE, _BUG_LASTS = 0.15, 7200


class Entry(NamedTuple):
    second: float
    service: str
    level: str
    message: str
    faulty: bool = False  # whether the bad release wrote it

    def document(self) -> dict[str, str]:
        time = (_START + timedelta(seconds=self.second)).isoformat(timespec="milliseconds")
        return {"time": time, "service": self.service, "level": self.level, "message": self.message}


@dataclass(frozen=True)
class Fleet:
    services: int  # at most 40
    days: int
    lines_a_day: int  # of a typical service
    bad_day: int | None = None  # on which, counted from 0, the first service's release is bad
    seed: int = 0

    def entries(self) -> list[Entry]:
        names = [f"{thing}-{role}" for role, thing in product(_ROLES, _THINGS)][: self.services]
        return sorted(entry for name in names for entry in self._service(name, name == names[0]))

    def _service(self, name: str, may_break: bool) -> Iterator[Entry]:
        random, thing = Random(f"{self.seed} {name}"), name.split("-")[0]

        def entry(second: float, level: str, text: str, faulty: bool = False) -> Entry:
            values = {"id": f"{random.getrandbits(40):010x}", "n": round(random.lognormvariate(3.5, 0.5))}
            return Entry(second, name, level, text.format(thing=thing, **values), faulty)

        usual, heartbeat = [_new_message(random) for _ in range(12)], _HEARTBEATS[0]
        rate = self.lines_a_day / DAY * random.lognormvariate(0, 0.5)
        deploys = [(day + random.uniform(0.35, 0.7)) * DAY for day in range(self.days)]
        second, beat, release, broken_until = 0.0, random.uniform(0, _HEARTBEAT_EVERY), 0, 0.0
        while (second := second + random.expovariate(rate * _busyness(second))) < self.days * DAY:
            while beat < second:
                yield entry(beat, "INFO", heartbeat)
                beat += _HEARTBEAT_EVERY
            if release < self.days and second > deploys[release]:
                for at, (level, text) in enumerate(_restart(random, release)):
                    yield entry(second + at / 10, level, text)
                for changed in random.sample(range(len(usual)), 3):
                    usual[changed] = _new_message(random)
                heartbeat = random.choice(_HEARTBEATS) + f" in build {_word(random)}" * (
                    random.random() < 0.3
                )
                if may_break and release == self.bad_day:
                    broken_until = second + _BUG_LASTS
                release += 1
            if second < broken_until and random.random() < _BUG_SHARE:
                yield entry(second, "ERROR", _BUG, faulty=True)
            for share, level, text in _EVERYDAY_TROUBLE:
                if random.random() < share:
                    yield entry(second, level, text)
            yield entry(second, "INFO", usual[min(int(random.expovariate(0.3)), len(usual) - 1)])


def _busyness(second: float) -> float:
    return 1 - 0.7 * math.cos(2 * math.pi * second / DAY)


def _word(random: Random) -> str:
    return "".join(random.choice("bdklmnprstv") + random.choice("aeiou") for _ in range(3))


def _new_message(random: Random) -> str:
    ending = random.choice(["in {n} ms", "with {n} items", "for customer {id}", "status=200"])
    return f"{random.choice(_VERBS)} {{thing}} {{id}} via {_word(random)} {random.choice(_PLACES)} {ending}"


def _restart(random: Random, release: int) -> list[tuple[str, str]]:
    return [
        ("INFO", "Received SIGTERM, draining {n} connections"),
        ("INFO", f"Starting version 2.{release}.0, commit {{id}}"),
        *[("DEBUG", "Registered route /{thing}s/{id}")] * 30,
        ("INFO", f"Applied migration add_{_word(random)}_column"),
        *[("WARN", "Database not ready, connection refused; retrying")] * random.randrange(4),
        ("INFO", "Listening on port 8080"),
    ]
