"""Made-up card payments, with frauds of three sorts.

Each payment has `is_fraud`, and a fraudulent one has `fraud`, with its sort and its number in that sort.
"""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple

START = datetime(2026, 3, 1, tzinfo=UTC).timestamp()
MINUTE, HOUR, DAY = 60, 3_600, 86_400
CLEAN_DAYS = 4
SORTS = ("card_testing", "impossible_travel", "shared_device")
# How busy each hour of the local day is.
HOURS = (2, 1, 1, 1, 1, 2, 4, 9, 14, 15, 17, 20, 25, 22, 18, 18, 21, 25, 24, 19, 14, 10, 7, 4)

Row = dict[str, Any]


class Town(NamedTuple):
    name: str
    country: str
    lat: float
    lon: float
    residents: int  # its share of the cards


TOWNS = (
    Town("berlin", "DE", 52.52, 13.40, 18),
    Town("hamburg", "DE", 53.55, 9.99, 10),
    Town("munich", "DE", 48.14, 11.58, 9),
    Town("cologne", "DE", 50.94, 6.96, 7),
    Town("paris", "FR", 48.86, 2.35, 16),
    Town("lyon", "FR", 45.76, 4.84, 5),
    Town("amsterdam", "NL", 52.37, 4.90, 8),
    Town("vienna", "AT", 48.21, 16.37, 7),
    Town("madrid", "ES", 40.42, -3.70, 8),
    Town("milan", "IT", 45.46, 9.19, 7),
    Town("warsaw", "PL", 52.23, 21.01, 5),
    Town("london", "GB", 51.51, -0.13, 0),
    Town("lisbon", "PT", 38.72, -9.14, 0),
    Town("athens", "GR", 37.98, 23.73, 0),
    Town("istanbul", "TR", 41.01, 28.98, 0),
    Town("new-york", "US", 40.71, -74.01, 0),
    Town("bangkok", "TH", 13.76, 100.50, 0),
)


def kilometres(one: Town, other: Town) -> float:
    a, b, east = math.radians(one.lat), math.radians(other.lat), math.radians(one.lon - other.lon)
    return 6371 * math.acos(min(1, math.sin(a) * math.sin(b) + math.cos(a) * math.cos(b) * math.cos(east)))


@dataclass
class Card:
    name: str
    home: Town
    devices: list[str]
    usual: float
    a_day: float
    # From when it is in which town. None is in the air.
    moves: list[tuple[float, Town | None]] = field(default_factory=list)
    paid: list[tuple[float, Town]] = field(default_factory=list)  # when and where

    def town_at(self, time: float) -> Town | None:
        return next((town for since, town in reversed(self.moves) if since <= time), self.home)


class Month:
    def __init__(self, seed: int, cards: int, days: int) -> None:
        self.chance, self.days = random.Random(seed), days
        self.payments: list[Row] = []
        self.cards: list[Card] = []
        while len(self.cards) < cards:
            self.add_household(
                min(self.chance.choices((1, 2, 3, 4), (60, 25, 10, 5))[0], cards - len(self.cards))
            )

    def device(self) -> str:
        return f"d-{self.chance.getrandbits(40):010x}"

    def add_household(self, people: int) -> None:
        """Each has a phone, and they share a tablet."""
        chance, tablet = self.chance, self.device()
        [home] = chance.choices(TOWNS, [town.residents for town in TOWNS])
        for _ in range(people):
            usual, a_day = chance.lognormvariate(3.2, 0.5), min(chance.lognormvariate(-0.1, 0.8), 8)
            card = Card(f"c-{chance.getrandbits(40):010x}", home, [self.device(), tablet], usual, a_day)
            if chance.random() < 0.15:
                self.plan_trip(card)
            self.spend(card)
            self.cards.append(card)

    def plan_trip(self, card: Card) -> None:
        """A flight at 800 km/h, and up to two hours with no payment around it."""
        chance = self.chance
        away = chance.choice([town for town in TOWNS if town != card.home])
        leaves = chance.randrange(self.days) * DAY + chance.uniform(6, 20) * HOUR
        for time, town in ((leaves, away), (leaves + chance.randint(2, 9) * DAY, card.home)):
            flight = (kilometres(card.home, away) / 800 + chance.uniform(1, 2)) * HOUR
            card.moves += [(time, None), (time + flight, town)]

    def spend(self, card: Card) -> None:
        chance, day = self.chance, 0.0
        while (day := day + chance.expovariate(card.a_day)) < self.days:
            town = card.town_at(day * DAY) or card.home
            [hour] = chance.choices(range(24), HOURS)
            time = int(day) * DAY + (hour + chance.random() - town.lon / 15) % 24 * HOUR
            device = chance.choices(card.devices, (3, 1))[0] if chance.random() < 0.35 else None
            # Now and then several come together: a second try, a split bill, a row of shops.
            for _ in range(chance.choices((1, 2, 3, 4), (88, 8, 3, 1))[0]):
                if here := card.town_at(time):
                    self.pay(card, time, here, self.amount(card), device)
                    card.paid.append((time, here))
                time += chance.lognormvariate(math.log(3 * MINUTE), 1.1)

    def amount(self, card: Card) -> float:
        return card.usual * self.chance.lognormvariate(0, 0.8)

    def pay(
        self, card: Card, time: float, town: Town, amount: float, device: str | None, fraud: Row | None = None
    ) -> None:
        """With a device it is on the web, where a location is far less precise than a shop's."""
        chance = self.chance
        degrees, merchant = (0.1, "web") if device else (0.03, town.name)
        payment: Row = {
            "payment_id": f"pay_{chance.getrandbits(48):012x}",
            "at": time,
            "card_id": card.name,
            "device_id": device,
            "merchant_id": f"{merchant}-{int(300 * chance.random() ** 2)}",
            "amount": max(round(amount, 2), 0.01),
            "country": town.country,
            "lat": round(chance.gauss(town.lat, degrees), 4),
            "lon": round(chance.gauss(town.lon, degrees), 4),
            "is_fraud": fraud is not None,
        }
        self.payments.append(payment | {"fraud": fraud} if fraud else payment)

    def fraud_time(self) -> float:
        return self.chance.uniform(CLEAN_DAYS * DAY, self.days * DAY - 2 * HOUR)

    def pay_by_proxy(self, card: Card, time: float, amount: float, device: str, fraud: Row) -> None:
        """From near the card's owner, so that the place gives nothing away."""
        self.pay(card, time, card.town_at(time) or card.home, amount, device, fraud)

    def card_testing(self, fraud: Row) -> None:
        """A script tries a stolen number on small amounts."""
        chance = self.chance
        card, time, device = chance.choice(self.cards), self.fraud_time(), self.device()
        for _ in range(chance.randint(6, 20)):
            self.pay_by_proxy(card, time, chance.uniform(0.5, 3), device, fraud)
            time += chance.uniform(2, 15)

    def impossible_travel(self, fraud: Row) -> None:
        """A copy of a card is used far away, soon after its owner paid."""
        chance = self.chance
        uses = [(card, *it) for card in self.cards for it in card.paid if it[0] > CLEAN_DAYS * DAY]
        card, time, town = chance.choice(uses)
        far = chance.choice([it for it in TOWNS if kilometres(town, it) > 1_000])
        time += chance.uniform(2, 40) * MINUTE
        for _ in range(chance.randint(1, 3)):
            self.pay(card, time, far, self.amount(card), None, fraud)
            time += chance.uniform(2, 10) * MINUTE

    def shared_device(self, fraud: Row) -> None:
        """One device goes through a list of stolen cards, each for an ordinary amount."""
        chance, time, device = self.chance, self.fraud_time(), self.device()
        for card in chance.sample(self.cards, min(chance.randint(6, 15), len(self.cards))):
            self.pay_by_proxy(card, time, self.amount(card), device, fraud)
            time += chance.uniform(0.5, 5) * MINUTE


def payments(
    seed: int = 0, cards: int = 2_000, days: int = 30, frauds: int = 30, sorts: Sequence[str] = SORTS
) -> list[Row]:
    """In order of time, with so many frauds of each sort."""
    month = Month(seed, cards, days)
    for sort in sorts if days > CLEAN_DAYS else ():
        for number in range(frauds):
            getattr(month, sort)({"sort": sort, "number": number})
    return [
        it | {"at": datetime.fromtimestamp(START + it["at"], UTC).isoformat(timespec="seconds")}
        for it in sorted(month.payments, key=lambda it: it["at"])
    ]
