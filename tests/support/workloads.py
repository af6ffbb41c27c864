"""Seeded traffic for the service's tests. To put another kind under chaos, add it to WORKLOADS."""

import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import msgspec


@dataclass(frozen=True)
class Workload:
    pipelines: dict[str, dict]  # settings by name, less the topic that they share
    messages: Callable[[int], Iterator[tuple[bytes | None, bytes | None]]]  # endless keys and values, by seed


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


_TALKATIVE = {"alerts": {"false_alarms": "0.002"}}

WORKLOADS = {
    "records": Workload(
        {
            "all": _TALKATIVE,
            "by-shop": _TALKATIVE | {"key": "shop"},
            "by-country": _TALKATIVE | {"key": "country"},  # not the Kafka key, so it is routed
        },
        untidy_payments,
    ),
}
