"""Made-up support tickets of an online shop, with a wave of spam and a new subject among them."""

import random
from collections.abc import Iterator
from typing import Any

_ITEMS = ("kettle", "jacket", "lamp", "rucksack", "blanket", "frying pan", "phone case", "doormat", "scarf")
_OPENINGS = ("", "", "Hello, ", "Hi there, ", "Good morning, ", "Dear team, ")
_CLOSINGS = ("", "", " Thank you.", " Please let me know.", " Can you help?", " Kind regards.")
_REQUESTS = (
    "my {item} has not arrived, and the tracking page has not changed for {days} days.",
    "the parcel with my {item} was delivered to the wrong address.",
    "the {item} arrived damaged, so I would like a replacement.",
    "I sent the {item} back {days} days ago and am still waiting for my refund.",
    "I was charged twice for the {item} in order {order}.",
    "could you send me an invoice for order {order}?",
    "I would like to cancel order {order} before it ships.",
    "I ordered a {item} but the box held a {other}.",
    "can I exchange the {item} for one in another colour?",
    "my discount code was refused when I paid for the {item}.",
    "when will the {item} be back in stock?",
    "how do I print a return label for the {item}?",
)
_SPAM = (
    "Double your bitcoin overnight with our secret trading robot",
    "Congratulations, you have won the jackpot at our online casino",
    "We guarantee first place in search rankings with thousands of backlinks",
    "Lose weight without exercise thanks to one miracle pill",
    "A late prince has left you his fortune, reply with your bank details",
    "Buy real followers and become an influencer by tomorrow",
)
_OUTAGE = (
    "I wanted to order a {item}, but the app crashes when I log in.",
    "the app closes as soon as I open my basket with the {item}.",
    "since the update I cannot log in to the app to see order {order}.",
    "the app shows only a blank screen, so I cannot track my {item}.",
    "your app keeps crashing on my phone when I look at the {item}.",
)
_OUTAGE_SHARE = 0.3


def is_about_the_app(ticket: dict[str, Any]) -> bool:
    return "app" in ticket["body"].split()


def tickets(count: int, spam: range, outage: range = range(0)) -> Iterator[dict[str, Any]]:
    """One a minute. Those at the positions in `spam` are spam. In `outage`, some are about a broken app."""
    chance = random.Random(0)
    for number in range(count):
        item, other = chance.sample(_ITEMS, 2)
        requests = _OUTAGE if number in outage and chance.random() < _OUTAGE_SHARE else _REQUESTS
        request = chance.choice(requests).format(
            item=item, other=other, days=chance.randint(2, 14), order=chance.randint(10_000, 99_999)
        )
        text = chance.choice(_OPENINGS) + request + chance.choice(_CLOSINGS)
        yield {
            "created_at": 1_772_355_600 + 60 * number,
            "channel": chance.choice(("email", "chat")),
            "customer": f"customer-{chance.randrange(5_000)}@example.com",
            "body": chance.choice(_SPAM) if number in spam else text[0].upper() + text[1:],
        }
