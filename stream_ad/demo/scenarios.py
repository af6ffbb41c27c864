"""What `stream-ad demo` streams: the messages, a pipeline to score them, and the faults planted in them."""

import math
import random
from collections import defaultdict
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
from river import datasets

from stream_ad.alerting.alerts import Alert
from stream_ad.demo import cards, shop
from stream_ad.demo.logs import Fleet
from stream_ad.demo.tickets import is_about_the_app, tickets
from stream_ad.neural import require_neural
from stream_ad.neural.settings import DEFAULT_ENCODER

_MONDAY, _STEP, _PER_DAY, _DAYS = 1_767_571_200, 300, 288, 6
_SHOPS = ("berlin", "lyon", "porto", "turin")
_TICKETS, _SPAM, _OUTAGE = 1_400, range(900, 906), range(1_250, 1_400)
PLATES = 260
FLAWED = {130: "scratch", 170: "crack", 195: "missing hole", 220: "failed lamp", 245: "stain"}
_FRAUDS = {
    "card_testing": "A script tries the stolen card {card_id} on small amounts.",
    "impossible_travel": "A copy of the card {card_id} is used far away, just after its owner paid.",
}


@dataclass(frozen=True)
class PlantedFault:
    story: str  # the same in each pipeline in which the fault shows
    key: str | None
    offsets: Container[int]  # of its events; for a silence, of the other keys' events meanwhile
    order: int = 0  # among the faults of all pipelines

    def explains(self, alert: Alert) -> bool:
        return alert.key == self.key and alert.offset in self.offsets


@dataclass(frozen=True)
class Scenario:
    """One pipeline and its input."""

    pipeline: str
    settings: Mapping[str, Any]  # as in a topology, less the topics
    introduction: Sequence[str]
    messages: Sequence[bytes]
    faults: Sequence[PlantedFault] | None = None  # None for data that has no labels


SHOP_STORY = (
    "Two hours of a made-up online shop. After a calm first hour, six things go wrong.",
    "The worker has default settings: no thresholds, no labels, and no hint of what to look for.",
)


def shop_scenarios(seed: int = 0) -> list[Scenario]:
    """One fault of each sort."""
    opening = _MONDAY + 9 * 3_600
    business = shop.Shop(opening + shop.CALM_SECONDS, seed)
    messages: dict[str, list[bytes]] = {name: [] for name in shop.PIPELINES}
    during: dict[shop.Fault, dict[str, set[int]]] = defaultdict(lambda: defaultdict(set))
    second = opening
    while len(during) < len(shop.SORTS) or second < business.fault.start + shop.PAUSE_SECONDS:
        for name, event in business.events(second, shop.PAUSE_SECONDS):
            if second < business.fault.end:
                during[business.fault][name].add(len(messages[name]))
            messages[name].append(msgspec.json.encode(event))
        second += 1

    faults: dict[str, list[PlantedFault]] = {name: [] for name in shop.PIPELINES}
    for fault, offsets in during.items():
        sort = shop.SORTS[fault.sort]
        story = sort.story.format(host=fault.host, name=fault.name)
        for name in sort.pipelines:
            key = fault.host if name == "hosts" else fault.name
            faults[name].append(PlantedFault(story, key, offsets[name], fault.start))
    contents = {
        "hosts": "readings of CPU, latency, memory and requests",
        "services": "log lines",
        "payments": "card payments",
    }
    return [
        Scenario(name, settings, [f"{len(messages[name]):,} {contents[name]}."], messages[name], faults[name])
        for name, settings in shop.PIPELINES.items()
    ]


def records_scenarios() -> list[Scenario]:
    return [_water_flow(), _cards()]


def _water_flow() -> Scenario:
    """Real data that ships with River."""
    messages = [
        msgspec.json.encode({"time": when["Time"], "litres_a_second": flow})
        for when, flow in datasets.WaterFlow()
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
    frauds: dict[tuple[str, str], set[int]] = defaultdict(set)
    for at, payment in enumerate(payments):
        if payment.pop("is_fraud"):
            frauds[_FRAUDS[payment.pop("fraud")["sort"]].format(**payment), payment["card_id"]].add(at)
    features = {
        "uses": {"count": True, "over": "1m"},
        "kmh": {"speed": ["lat", "lon"]},
        "times_usual": {"ratio_to_usual": "amount"},
    }
    return Scenario(
        "cards",
        {"kind": "records", "key": "card_id", "time": "at", "features": features, "fields": list(features)},
        [
            f"{len(payments):,} made-up payments of 2,000 cards in ten days, under the default budget.",
            "The topology asks for each card's uses a minute, its speed, and its amount beside the usual.",
            "While it learns, in the first two days, a few honest trips and large amounts alert too.",
        ],
        list(map(msgspec.json.encode, payments)),
        [PlantedFault(story, card, offsets) for (story, card), offsets in frauds.items()],
    )


def metrics_scenarios() -> list[Scenario]:
    chance, messages = random.Random(0), list[bytes]()
    no_peak, stuck, silent = set[int](), set[int](), set[int]()
    for reading in range(_DAYS * _PER_DAY):
        day, hour = reading // _PER_DAY + 1, reading % _PER_DAY * 24 / _PER_DAY
        for town in _SHOPS:
            if (town, day) == ("porto", 6) and 16 <= hour < 18:
                silent.update(range(len(messages), len(messages) + len(_SHOPS)))
                continue
            lacks_peak = (town, day) == ("lyon", 5)
            is_stuck = (town, day) == ("turin", 6) and 8 <= hour < 14
            no_peak.update([len(messages)] * lacks_peak)
            stuck.update([len(messages)] * is_stuck)
            peak = 0.0 if lacks_peak else math.exp(-(((hour - 13) / 3) ** 2))
            figures = {
                "orders": round(chance.gauss(200 + 300 * peak, 12)),
                "fridge": 4.2 if is_stuck else round(chance.gauss(4, 0.3), 2),
            }
            messages.append(msgspec.json.encode({"shop": town, "at": _MONDAY + reading * _STEP} | figures))
    return [
        Scenario(
            "shops",
            {"kind": "metrics", "key": "shop", "time": "at"},
            [
                f"{len(messages):,} made-up readings of {len(_SHOPS)} shops over {_DAYS} days.",
                "No value leaves the range that its shop covers each day.",
            ],
            messages,
            [
                PlantedFault("Lyon misses its lunch peak on day 5.", "lyon", no_peak),
                PlantedFault("Turin's fridge thermometer sticks on day 6.", "turin", stuck),
                PlantedFault("Porto goes silent for two hours on day 6.", "porto", silent),
            ],
        )
    ]


def logs_scenarios() -> list[Scenario]:
    fleet = Fleet(services=6, days=4, lines_a_day=2_000, bad_day=3, seed=1)
    entries = fleet.entries()
    bad = [at for at, entry in enumerate(entries) if entry.faulty]
    service = entries[bad[0]].service
    return [
        Scenario(
            "services",
            {"kind": "logs", "key": "service"},
            [
                f"{len(entries):,} made-up log lines of {fleet.services} services over {fleet.days} days, "
                "everyday errors included, on default settings.",
                f"Each of the {fleet.services * fleet.days} deploys brings new messages and drops old ones.",
                "A rare everyday error is news until it has come a few times, so a deadlock alerts too.",
            ],
            [msgspec.json.encode(entry.document()) for entry in entries],
            [PlantedFault(f"The last day's release of {service} has a bug.", service, bad)],
        )
    ]


def text_scenarios() -> list[Scenario]:
    require_neural("demo --kind text")
    made = list(tickets(_TICKETS, _SPAM, _OUTAGE))
    crashes = {at for at, ticket in enumerate(made) if is_about_the_app(ticket)}
    return [
        Scenario(
            "tickets",
            {"kind": "text", "time": "created_at"},
            [
                f"{_TICKETS:,} made-up support tickets of an online shop, on default settings.",
                f"A first run downloads the encoder {DEFAULT_ENCODER}, about 90 MB.",
            ],
            list(map(msgspec.json.encode, made)),
            [
                PlantedFault(f"{len(_SPAM)} tickets in a row are spam.", None, _SPAM),
                PlantedFault("Near the end, three in ten are about an app that crashes.", None, crashes),
            ],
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
            ],
            [one.file() for one in plates],
            [
                PlantedFault(f"Plate {at} has a {flaw} in the box {plates[at].flaw}.", None, [at])
                for at, flaw in FLAWED.items()
            ],
        )
    ]


SCENARIOS: dict[str, Callable[[], list[Scenario]]] = {
    "records": records_scenarios,
    "metrics": metrics_scenarios,
    "logs": logs_scenarios,
    "text": text_scenarios,
    "images": images_scenarios,
}
