"""Prints made-up card payments as JSON Lines, for payments.yaml. The faults are listed on standard error."""

import argparse
import json
import random
import sys
from datetime import UTC, datetime, timedelta

START = datetime(2026, 3, 1, 9, tzinfo=UTC)
FAULT_EVERY = 6_000
# The merchant category code, and a usual amount.
TRADES = [(5814, 9), (5411, 40), (5541, 60), (5732, 300)]


def payment(number, chance):
    merchant = chance.randrange(12)
    mcc, usual_amount = TRADES[merchant % len(TRADES)]
    return {
        "payment_id": f"pay_{chance.getrandbits(48):012x}",
        "created_at": (START + timedelta(seconds=2 * number)).isoformat(),
        "merchant": {"id": f"m-{merchant}", "mcc": mcc, "country": ["DE", "FR", "NL"][merchant % 3]},
        "amount": round(usual_amount * chance.lognormvariate(0, 0.35), 2),
        "items": 1 + int(chance.triangular(0, 6, 1)),
        "gateway_ms": round(chance.gauss(180, 20)),
        "card": {"issuer": chance.choices(["bank-a", "bank-b", "bank-c"], [6, 3, 1])[0]},
    }


def spoil(record, number):
    """Cents sent as euros, or a gateway that hangs, by turns. Returns the field."""
    field = "amount" if number // FAULT_EVERY % 2 else "gateway_ms"
    record[field] = round(record[field] * 100)
    return field


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=20_000)
    chance = random.Random(0)
    for number in range(parser.parse_args().count):
        record = payment(number, chance)
        if number and number % FAULT_EVERY == 0:
            field = spoil(record, number)
            print(f"fault: {field} at {record['merchant']['id']}, {record['created_at']}", file=sys.stderr)
        print(json.dumps(record))


if __name__ == "__main__":
    main()
