"""What `stream-ad demo` streams for each kind: the messages, and a pipeline to score them."""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
from river import datasets

from stream_ad.demo import cards
from stream_ad.demo.logs import Fleet
from stream_ad.demo.tickets import tickets
from stream_ad.neural import require_neural
from stream_ad.neural.settings import DEFAULT_ENCODER

_MONDAY, _STEP, _PER_DAY, _DAYS = 1_767_571_200, 300, 288, 6
_SHOPS = ("berlin", "lyon", "porto", "turin")
_TICKETS, _SPAM, _OUTAGE = 1_400, range(900, 906), range(1_250, 1_400)
PLATES = 260
FLAWED = {130: "scratch", 170: "crack", 195: "missing hole", 220: "failed lamp", 245: "stain"}


@dataclass(frozen=True)
class Scenario:
    """One pipeline and its input."""

    pipeline: str
    settings: Mapping[str, Any]  # as in a topology, less the topics
    introduction: Sequence[str]
    messages: Sequence[bytes]
    anomalies: Mapping[int, str] | None = None  # by position, which one it is part of, if the data has labels


def records_scenarios() -> list[Scenario]:
    return [_water_flow(), _cards()]


def _water_flow() -> Scenario:
    """Real data that ships with River."""
    messages = [
        msgspec.json.encode({"time": when["Time"], "litres_a_second": flow})
        for when, flow in datasets.WaterFlow()  # type: ignore[no-untyped-call]
    ]
    return Scenario(
        "water-flow",
        {"kind": "records", "time": "time", "alerts": {"false_alarms": "1/month"}},
        [
            f"{len(messages):,} hourly readings from a water main (Tecnojest s.r.l.), "
            "with a budget of one false alarm a month.",
            "The flow drops three times: twice while the model is young, and once when it knows better.",
        ],
        messages,
    )


def _cards() -> Scenario:
    payments = cards.payments(days=10, frauds=3, sorts=("card_testing", "impossible_travel"))
    frauds = {at: str(payment.pop("fraud")) for at, payment in enumerate(payments) if payment.pop("is_fraud")}
    features = {
        "uses": {"count": True, "over": "1m"},
        "kmh": {"speed": ["lat", "lon"]},
        "times_usual": {"ratio_to_usual": "amount"},
    }
    keyed = {"key": "card_id", "routing": "never"}  # they all go to one partition anyway
    return Scenario(
        "cards",
        {"kind": "records", "time": "at", "features": features, "fields": list(features), **keyed},
        [
            f"{len(payments):,} made-up payments of 2,000 cards in ten days, under the default budget.",
            "The topology asks for each card's uses a minute, its speed, and its amount beside the usual.",
            "Three cards are tested by a script, and three are copied and used far away.",
            "While it learns, in the first two days, a few honest trips and large amounts alert too.",
        ],
        list(map(msgspec.json.encode, payments)),
        frauds,
    )


def metrics_scenarios() -> list[Scenario]:
    chance, messages = random.Random(0), []
    for reading in range(_DAYS * _PER_DAY):
        day, hour = reading // _PER_DAY + 1, reading % _PER_DAY * 24 / _PER_DAY
        for shop in _SHOPS:
            peak = 0.0 if (shop, day) == ("lyon", 5) else math.exp(-(((hour - 13) / 3) ** 2))
            stuck = (shop, day) == ("turin", 6) and 8 <= hour < 14
            if (shop, day) != ("porto", 6) or not 16 <= hour < 18:
                figures = {
                    "orders": round(chance.gauss(200 + 300 * peak, 12)),
                    "fridge": 4.2 if stuck else round(chance.gauss(4, 0.3), 2),
                }
                messages.append(
                    msgspec.json.encode({"shop": shop, "at": _MONDAY + reading * _STEP} | figures)
                )
    return [
        Scenario(
            "shops",
            {"kind": "metrics", "key": "shop", "time": "at", "routing": "never"},
            [
                f"{len(messages):,} made-up readings of {len(_SHOPS)} shops over {_DAYS} days.",
                "Lyon misses its lunch peak on day 5. On day 6, Turin's fridge sticks and Porto goes silent.",
                "No value leaves the range that its shop covers each day.",
            ],
            messages,
        )
    ]


def logs_scenarios() -> list[Scenario]:
    fleet = Fleet(services=6, days=4, lines_a_day=2_000, bad_day=3, seed=1)
    entries = fleet.entries()
    bad = next(entry for entry in entries if entry.faulty)
    return [
        Scenario(
            "services",
            {"kind": "logs", "key": "service", "routing": "never"},
            [
                f"{len(entries):,} made-up log lines of {fleet.services} services over {fleet.days} days, "
                "everyday errors included, on default settings.",
                f"Each of the {fleet.services * fleet.days} deploys brings new messages and drops old ones. "
                f"One is bad: that of {bad.service} on the last day.",
                "A rare everyday error is news until it has come a few times, so a deadlock alerts too.",
            ],
            [msgspec.json.encode(entry.document()) for entry in entries],
        )
    ]


def text_scenarios() -> list[Scenario]:
    require_neural("demo --kind text")
    return [
        Scenario(
            "tickets",
            {"kind": "text", "time": "created_at"},
            [
                f"{_TICKETS:,} made-up support tickets of an online shop, on default settings. "
                f"From ticket {_SPAM.start} on, {len(_SPAM)} are spam. "
                f"From ticket {_OUTAGE.start:,} on, three in ten are about an app that crashes.",
                f"A first run downloads the encoder {DEFAULT_ENCODER}, about 90 MB.",
            ],
            [msgspec.json.encode(ticket) for ticket in tickets(_TICKETS, _SPAM, _OUTAGE)],
        )
    ]


def images_scenarios() -> list[Scenario]:
    require_neural("demo --kind images")
    from stream_ad.demo.plates import plate

    plates = [plate(number, FLAWED.get(number)) for number in range(PLATES)]
    return [
        Scenario(
            "plates",
            # The pictures have no time, so a budget for each day would go by the speed of the demo.
            {"kind": "images", "alerts": {"false_alarms": "1/1000"}},
            [
                f"{PLATES} made-up pictures of drilled plates, with a budget of one false alarm in 1,000.",
                "The first run downloads DINOv2-small (88 MB). A CPU core reads about five a second.",
                *(f"Plate {at} has a {flaw} in the box {plates[at].flaw}." for at, flaw in FLAWED.items()),
            ],
            [one.file() for one in plates],
            FLAWED,
        )
    ]


SCENARIOS: dict[str, Callable[[], list[Scenario]]] = {
    "records": records_scenarios,
    "metrics": metrics_scenarios,
    "logs": logs_scenarios,
    "text": text_scenarios,
    "images": images_scenarios,
}
