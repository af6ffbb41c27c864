"""Seeded traffic for the service's tests. To put another kind under chaos, add it to WORKLOADS."""

import itertools
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import msgspec

from tests.support.logs import CHECKOUT
from tests.support.pictures import SMALL_E3, shape
from tests.support.texts import SMALL_DATE, kitchen, space


@dataclass(frozen=True)
class Workload:
    pipelines: dict[str, dict]  # settings by name, less the topic that they share
    messages: Callable[[int], Iterator[tuple[bytes | None, bytes | None]]]  # endless keys and values, by seed
    slow: bool = False  # each worker has to import torch, so only the long run includes it


def payments(seed=0, keyed=True, shops=12):
    """The Kafka key is the shop, if `keyed`. One payment in 500 is far too large."""
    chance = random.Random(seed)
    while True:
        shop = chance.randrange(shops)
        payment = {
            "shop": f"shop-{shop}",
            "country": chance.choice(("de", "fr", "it", "es", "pl")),
            "amount": round(chance.gauss(50 + shop, 5) * (1e4 if chance.random() < 0.002 else 1), 2),
            "seconds": round(chance.gauss(3, 0.5), 3),
            "items": chance.randint(1, 6),
        }
        yield payment["shop"].encode() if keyed else None, msgspec.json.encode(payment)


def untidy_payments(seed):
    chance = random.Random(seed)
    for key, value in payments(seed):
        luck = chance.random()
        yield key, None if luck < 0.002 else value[:-9] if luck < 0.005 else value


def readings(seed, hosts=12):
    """Each host reports every 15 seconds of event time. Now and then one stops for a while, or spikes."""
    chance, back_at = random.Random(seed), [0] * hosts
    for turn, host in ((turn, host) for turn in itertools.count() for host in range(hosts)):
        if chance.random() < 0.001:
            back_at[host] = turn + chance.randint(20, 120)
        if turn >= back_at[host]:
            load = round(chance.gauss(50 + host, 2) * (20 if chance.random() < 0.001 else 1), 2)
            at = 1_700_000_000 + 15 * turn + host
            reading = {"at": at, "host": f"web-{host}", "zone": f"zone-{host % 4}", "load": load}
            yield reading["host"].encode(), msgspec.json.encode(reading)


def service_logs(seed):
    """Raw lines, of sessions that now and then break off, with some new errors and some binary."""
    chance = random.Random(seed)
    for number in itertools.count():
        order, luck = number // 4, chance.random()
        text = f"INFO {CHECKOUT[number % 4]} for order-{order} in {chance.randint(20, 90)} ms"
        if luck < 0.003:
            text = f"ERROR {''.join(chance.sample('klmnopqr', 5))} is down\n\tat shop.Api.run"
        yield str(order % 12).encode(), b"\0" if luck > 0.998 else text.encode()


def recipes(seed):
    """Raw texts that repeat, with a few on another subject and a few empty."""
    chance, usual, odd = random.Random(seed), kitchen(1_000), space(100)
    while True:
        luck = chance.random()
        text = "" if luck < 0.002 else chance.choice(odd if luck < 0.004 else usual)["text"]
        yield str(chance.randrange(12)).encode(), text.encode()


def shapes(seed):
    """Small pictures, with a few of another shape and a few cut short."""
    chance = random.Random(seed)
    while True:
        luck = chance.random()
        picture = shape(chance.randrange(1_000), odd=luck < 0.004)
        yield str(chance.randrange(12)).encode(), picture[:40] if luck > 0.998 else picture


_TALKATIVE = {"alerts": {"false_alarms": "0.002"}}
_TIMED = _TALKATIVE | {"kind": "metrics", "time": "at"}

WORKLOADS = {
    "records": Workload(
        {
            "all": _TALKATIVE,
            "by-shop": _TALKATIVE | {"key": "shop"},
            "by-country": _TALKATIVE | {"key": "country"},  # not the Kafka key, so it is routed
        },
        untidy_payments,
    ),
    "metrics": Workload({"series": _TALKATIVE | {"kind": "metrics", "key": "shop"}}, untidy_payments),
    "event-time": Workload(
        {
            "silences": _TIMED | {"key": "host"},
            "routed-silences": _TIMED | {"key": "host", "routing": "always"},
            "routed-windows": _TIMED | {"key": "zone", "window": {"every": "1m"}},
        },
        readings,
    ),
    "logs": Workload(
        {
            "lines": _TALKATIVE
            | {
                "kind": "logs",
                "session": r"order-\d+",
                "detectors": [{"templates": {"session_timeout": "1s"}}],
            }
        },
        service_logs,
    ),
    "text": Workload({"words": _TALKATIVE | {"kind": "text", "detectors": ["ngram"]}}, recipes),
    "text-network": Workload(
        {"date": _TALKATIVE | {"kind": "text", "detectors": [{"date": SMALL_DATE}]}}, recipes, slow=True
    ),
    "images": Workload(
        {"e3": _TALKATIVE | {"kind": "images", "detectors": [{"e3": SMALL_E3}]}}, shapes, slow=True
    ),
}
