"""A made-up online shop, second by second: its hosts' metrics, its services' logs and its payments."""

import math
import random
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, NamedTuple

PIPELINES: dict[str, dict[str, Any]] = {
    "hosts": {"kind": "metrics", "key": "host", "time": "at"},
    "services": {"kind": "logs", "key": "service", "time": "at"},
    "payments": {"kind": "records", "key": "merchant", "time": "at", "redact": ["card"]},
}
CALM_SECONDS, PAUSE_SECONDS = 4_200, 420  # before the first fault, and between those that follow

_HOSTS = [*(f"web-{at}" for at in range(8)), "db-0", "db-1", "cache-0", "cache-1"]
_REPORT_SECONDS = 5
_LINES = {
    "checkout": [
        "Order {id} placed with {n} items",
        "Priced cart {id} in {n} ms",
        "Coupon applied to cart {id}",
    ],
    "search": ["Query answered with {n} hits in {n} ms", "Refreshed index segment {n}"],
    "shipping": ["Label printed for parcel {id}", "Carrier quoted {n} options for order {id}"],
}
_TROUBLES = [
    "is locked",
    "is corrupt",
    "has expired",
    "was not found",
    "timed out",
    "is read-only",
    "is full",
]
_THINGS = ["price table", "signing certificate", "outbox", "tax service", "session store", "stock ledger"]
_MERCHANTS = {"bakery": 9, "books": 25, "garden": 60, "bikes": 300}


class Sort(NamedTuple):
    story: str
    pipelines: tuple[str, ...]  # in which it shows


SORTS = {
    "outage": Sort(
        "The database {host} slows down, and the {name} service times out on it.", ("hosts", "services")
    ),
    "cpu": Sort("A runaway process takes all the CPU of {host}.", ("hosts",)),
    "amount": Sort("A payment to the merchant `{name}` is sent in cents, not euros.", ("payments",)),
    "error": Sort("The {name} service starts to fail with an error that it never had.", ("services",)),
    "silence": Sort("The host {host} goes down, and stops reporting.", ("hosts",)),
    "leak": Sort("A program on {host} leaks memory.", ("hosts",)),
}


class Fault(NamedTuple):
    sort: str
    start: int
    end: int
    host: str
    name: str  # of a service or a merchant
    error: str


class Shop:
    def __init__(self, first_fault: int, seed: int = 0) -> None:
        self._chance, self._drift = random.Random(seed), dict.fromkeys(_HOSTS, 0.0)
        self._next_fault, self._faults = first_fault, 0
        self.fault = Fault("", 0, 0, "", "", "")

    def events(self, second: int, pause: int) -> Iterator[tuple[str, dict[str, Any]]]:
        """Each with its pipeline. After a fault that begins now, the next comes in about `pause` seconds."""
        if second >= self._next_fault:
            self._begin_fault(second, pause)
        fault = self.fault if second < self.fault.end else Fault("", 0, 0, "", "", "")
        at = datetime.fromtimestamp(second, UTC).isoformat()
        for host in _HOSTS if second % _REPORT_SECONDS == 0 else ():
            if (fault.sort, fault.host) != ("silence", host):
                yield "hosts", {"at": at, "host": host} | self._reading(host, second, fault)
        yield from (("services", {"at": at} | line) for line in self._lines(second, fault))
        yield "payments", {"at": at} | self._payment(second, fault)

    def expect_fault(self, second: int) -> None:
        self._next_fault = second

    def _begin_fault(self, second: int, pause: int) -> None:
        chance, sort = self._chance, [*SORTS][self._faults % len(SORTS)]
        host = chance.choice(["db-0", "db-1"] if sort == "outage" else _HOSTS)
        name = chance.choice([*(_MERCHANTS if sort == "amount" else _LINES)])
        error = f"Request {{id}} failed: the {chance.choice(_THINGS)} {chance.choice(_TROUBLES)}"
        self.fault = Fault(sort, second, second + chance.randint(75, 110), host, name, error)
        self._next_fault, self._faults = second + round(pause * chance.uniform(1, 1.4)), self._faults + 1

    def _reading(self, host: str, second: int, fault: Fault) -> dict[str, float]:
        noise, sort = self._chance.gauss, fault.sort if fault.host == host else ""
        self._drift[host] = drift = 0.98 * self._drift[host] + noise(0, 0.008)
        load = 1 + 0.2 * math.sin(second / 13_751) + drift
        return {
            "cpu_percent": round(noise(96, 1) if sort == "cpu" else 35 * load + noise(0, 1.5), 1),
            "latency_ms": round((20 + noise(0, 1.2)) * load * (6 if sort == "outage" else 1), 1),
            "memory_mb": round(noise(3_000, 25) + 30 * (second - fault.start) * (sort == "leak")),
            "requests": round(400 * load + noise(0, 15)),
        }

    def _lines(self, second: int, fault: Fault) -> Iterator[dict[str, str]]:
        chance = self._chance
        for service, usual in _LINES.items():
            lines = [("INFO", chance.choice(usual))] * (chance.random() < 0.6)
            lines += [("WARN", "Slow query took {n}0 ms")] * (chance.random() < 0.02)
            is_hit = fault.name == service and second > fault.start + _REPORT_SECONDS
            if is_hit and fault.sort in ("outage", "error") and chance.random() < 0.4:
                is_outage = fault.sort == "outage"
                lines.append(
                    (
                        "ERROR",
                        f"Connection to {fault.host} timed out after {{n}}00 ms"
                        if is_outage
                        else fault.error,
                    )
                )
            for level, text in lines:
                message = text.format(id=f"{chance.getrandbits(32):08x}", n=chance.randint(2, 60))
                yield {"service": service, "level": level, "message": message}

    def _payment(self, second: int, fault: Fault) -> dict[str, Any]:
        chance = self._chance
        is_in_cents = fault.sort == "amount" and second == fault.start
        merchant = fault.name if is_in_cents else chance.choice([*_MERCHANTS])
        return {
            "payment_id": f"pay_{chance.getrandbits(40):010x}",
            "merchant": merchant,
            "amount": round(
                _MERCHANTS[merchant] * chance.lognormvariate(0, 0.3) * (100 if is_in_cents else 1), 2
            ),
            "items": 1 + int(chance.triangular(0, 6, 1)),
            "country": chance.choices(["DE", "FR", "NL"], [6, 3, 2])[0],
            "gateway_ms": round(chance.gauss(180, 20)),
            "card": f"tok_{chance.getrandbits(48):012x}",
        }
